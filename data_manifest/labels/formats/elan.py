"""ELAN's `.eaf` files. An annotation's label is its value or, if that is empty, its tier."""

import itertools
import mimetypes
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from data_manifest.errors import DataError
from data_manifest.intervals import ALL_TIME, Interval
from data_manifest.io.text import normalize_text
from data_manifest.labels.formats.base import (
    LabelSource,
    ParseContext,
    create_bout_annotation,
    create_subject_annotations,
    get_relative_link,
)
from data_manifest.labels.formats.elan_document import Tier, parse_tiers, parse_xml
from data_manifest.labels.prediction_marker import MODEL_MARKER, format_marker, parse_marker
from data_manifest.schema import (
    MULTI_VIEW_SUFFIX,
    Annotation,
    AnnotationKind,
    Authorship,
    Bout,
    Coding,
    PredictedRecording,
    SourceLocation,
    VideoReference,
)

SUFFIX = ".eaf"
# A value that only indicates that the tier's behaviour occurs.
PRESENCE_VALUE = re.compile(r"[x1y+*✓✔-]|yes|true|on|present", re.IGNORECASE)

type _TierBout = tuple[Tier, SourceLocation, Bout]  # on the document's clock


def parse_url(url: str) -> str:
    """Return the path of a media URL. `file://HOST/a` and `file:////HOST/a` give `//HOST/a`."""
    path = re.sub(r"^file://localhost/", "file:///", url)
    path = re.sub(r"^file:(//|/{4,})(?!/)", "//", path)
    path = re.sub(r"^file:/*", "/", path)
    return normalize_text(re.sub(r"^/+(?=[A-Za-z]:/)", "", path))


def format_url(path: Path) -> str:
    """Return the media URL of an absolute path, without percent-encoding."""
    posix_path = path.as_posix()
    if posix_path.startswith("//"):
        return f"file:{posix_path}"
    return f"file:///{posix_path.lstrip('/')}"


def _read_media(root: Element, path: Path, context: ParseContext) -> dict[VideoReference, float]:
    """Return each video's time at the document's time 0. The default video has the file's name."""
    origins = {}
    for descriptor in root.iterfind("HEADER/MEDIA_DESCRIPTOR"):
        if descriptor.get("MIME_TYPE", "").startswith("audio"):
            continue
        urls = filter(None, map(descriptor.get, ("MEDIA_URL", "RELATIVE_MEDIA_URL")))
        names = [parse_url(spelling) for url in urls for spelling in (url, unquote(url))]
        # ELAN tries the absolute path, the relative one, and the document's directory.
        links = tuple(dict.fromkeys([*names, *map(posixpath.basename, names)]))
        known_names = (name for name in names if context.find_video(VideoReference(name), path))
        video = VideoReference(next(known_names, names[0]), links)
        origins[video] = int(descriptor.get("TIME_ORIGIN", 0)) / 1000
    return origins or {VideoReference(normalize_text(path.stem), (path.stem,)): 0.0}


def _format_tier_name(label: str, subject: str) -> str:
    """Return `label@subject`, ELAN's convention for the same tier of several participants."""
    return f"{label}@{subject}" if subject else label


def _get_predicted_label(tier: Tier) -> str:
    return normalize_text(tier.name).removesuffix(f"@{tier.participant}")


def _read_bouts(tier: Tier, path: Path, context: ParseContext) -> Iterator[_TierBout]:
    is_selected = context.options.label_filter.selects_tier(tier.name)
    # On a dependent tier, an empty annotation is usually a field that was not filled in.
    skips_empty = tier.is_dependent and any(
        entry.value or entry.is_reference or entry.is_interpolated for entry in tier.entries
    )
    for entry in tier.entries:
        location = SourceLocation(path, f"tier {tier.name}, annotation {entry.id}")
        if skips_empty and not entry.value:
            continue
        if entry.interval:
            is_model_tier = tier.annotator == MODEL_MARKER
            label = entry.value or (_get_predicted_label(tier) if is_model_tier else tier.name)
            yield tier, location, Bout(*entry.interval, label, tier.participant)
        elif is_selected:
            raise DataError(
                f"{location}: has no time; align it, or choose annotations.tiers",
                code="missing-time",
            )
        if entry.is_interpolated and is_selected:
            context.add_warning(
                tier.name,
                "tiers with subdivisions that have no times, and get equal parts of their parent",
                code="interpolated-times",
            )


def label_presence_tiers(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Use each tier's name as its label if several tiers have only a value such as `x`.

    This needs all documents: in a single one, `1` may be just one of a tier's several codes.
    """
    values_by_tier = defaultdict(set)
    for annotation in annotations:
        if _is_tier_value(annotation):
            values_by_tier[annotation.tier].add(annotation.label.casefold())
    presence_values = {
        tier: value
        for tier, (value, *other_values) in values_by_tier.items()
        if not other_values and PRESENCE_VALUE.fullmatch(value)
    }
    tier_counts = Counter(presence_values.values())
    tiers = {tier for tier, value in presence_values.items() if tier_counts[value] > 1}
    return [
        replace(annotation, label=annotation.tier)
        if annotation.tier and annotation.tier in tiers and _is_tier_value(annotation)
        else annotation
        for annotation in annotations
    ]


def _is_tier_value(annotation: Annotation) -> bool:
    is_from_elan = bool(annotation.coding.tiers)
    return is_from_elan and annotation.is_labelled and annotation.label != annotation.tier


def _format_document(recording: PredictedRecording, labels: Sequence[str], path: Path) -> str:
    bouts = [
        bout._replace(start=round(bout.start, 3), end=round(bout.end, 3))
        for bout in sorted(recording.bouts)
    ]
    root = Element(
        "ANNOTATION_DOCUMENT",
        {
            "AUTHOR": format_marker(bouts, recording.content_id, recording.generator),
            "DATE": datetime.now().astimezone().isoformat(timespec="seconds"),
            "FORMAT": "2.8",
            "VERSION": "2.8",
            "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
            "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv2.8.xsd",
        },
    )
    video = recording.path.resolve()
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    descriptor = SubElement(
        header,
        "MEDIA_DESCRIPTOR",
        MEDIA_URL=format_url(video),
        MIME_TYPE=mimetypes.guess_type(video.name)[0] or "video/*",
    )
    link = get_relative_link(video, path.parent)
    if link != video.as_posix():  # a video on another drive has no relative path
        descriptor.set("RELATIVE_MEDIA_URL", f"./{link}")
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(bouts))

    # Each boundary has its own time slot, and the slots are in order of time.
    time_order = SubElement(root, "TIME_ORDER")
    times = list(itertools.chain(*(bout.interval for bout in bouts)))
    for index in sorted(range(len(times)), key=times.__getitem__):
        milliseconds = str(round(1000 * times[index]))
        SubElement(time_order, "TIME_SLOT", TIME_SLOT_ID=f"ts{index + 1}", TIME_VALUE=milliseconds)
    tier_attributes = {"ANNOTATOR": MODEL_MARKER, "LINGUISTIC_TYPE_REF": "default-lt"}
    tiers = {}
    for subject, label in itertools.product(recording.subjects or [""], labels):
        tier = SubElement(root, "TIER", tier_attributes, TIER_ID=_format_tier_name(label, subject))
        if subject:
            tier.set("PARTICIPANT", subject)
        tiers[subject, label] = tier
    for number, bout in enumerate(bouts, 1):
        annotation = SubElement(
            SubElement(tiers[bout.subject, bout.label], "ANNOTATION"),
            "ALIGNABLE_ANNOTATION",
            ANNOTATION_ID=f"a{number}",
            TIME_SLOT_REF1=f"ts{2 * number - 1}",
            TIME_SLOT_REF2=f"ts{2 * number}",
        )
        SubElement(annotation, "ANNOTATION_VALUE").text = bout.label
    SubElement(
        root,
        "LINGUISTIC_TYPE",
        GRAPHIC_REFERENCES="false",
        LINGUISTIC_TYPE_ID="default-lt",
        TIME_ALIGNABLE="true",
    )
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


class ElanFormat:
    name = "ELAN"
    option_name = "eaf"
    codes_recordings = True

    def matches(self, source: LabelSource) -> bool:
        return source.path.suffix.lower() == SUFFIX

    def read(self, source: LabelSource, context: ParseContext) -> Iterator[Annotation]:
        path = source.path
        root = parse_xml(path)
        tiers = parse_tiers(root)
        tier_bouts = [entry for tier in tiers for entry in _read_bouts(tier, path, context)]
        status = context.options.get_output_status(path)
        bouts = (bout for _, _, bout in tier_bouts)
        provenance = parse_marker(root.get("AUTHOR", ""), bouts, status)
        is_predicted = provenance.authorship is not Authorship.PERSON
        origins = _read_media(root, path, context)
        document_coding = Coding(
            SourceLocation(path),
            authorship=provenance.authorship,
            tiers=frozenset(normalize_text(tier.name) for tier in tiers),
        )
        if is_predicted:
            ethogram = frozenset(map(_get_predicted_label, tiers))
            ethogram |= {bout.label for _, _, bout in tier_bouts}
            document_coding = document_coding._replace(
                confirmed_interval=ALL_TIME, ethogram=ethogram
            )
        if len(origins) > 1:
            session = min(video.name for video in origins) + MULTI_VIEW_SUFFIX
            document_coding = document_coding._replace(session=session)
        for video, origin in origins.items():
            if len(origins) == 1:
                video = video._replace(content_id=provenance.content_id)
            coding = document_coding._replace(coded_interval=Interval(origin, ALL_TIME.end))
            for tier, location, bout in tier_bouts:
                yield create_bout_annotation(
                    video,
                    coding if is_predicted else coding._replace(coder=tier.annotator),
                    location,
                    bout.label,
                    (origin + bout.start, origin + bout.end),
                    tier=tier.name,
                    subject=tier.participant,
                )
            if is_predicted:
                yield Annotation(video, coding, coding.location, kind=AnnotationKind.REVIEWED)
                subjects = {tier.participant for tier in tiers}
                subjects -= {tier.participant for tier, _, _ in tier_bouts}
                yield from create_subject_annotations(video, coding, subjects, context)
            elif not tier_bouts:
                yield Annotation(video, coding, coding.location, kind=AnnotationKind.LISTED)

    def list_output_paths(self, directory: Path, names: Iterable[str]) -> list[Path]:
        return [directory / f"{name}{SUFFIX}" for name in names]

    def serialize(
        self,
        directory: Path,
        recordings: Sequence[PredictedRecording],
        labels: Sequence[str],
        step_seconds: float | None,
    ) -> dict[Path, str]:
        """Return a document for each recording, with a tier for each subject and label."""
        paths = self.list_output_paths(directory, (recording.name for recording in recordings))
        return {
            path: _format_document(recording, labels, path)
            for path, recording in zip(paths, recordings, strict=True)
        }
