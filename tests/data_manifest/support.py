"""A data set of placeholder videos on which tests run the real scan, and label file builders."""

import contextlib
import csv
import json
from pathlib import Path

import pytest

from data_manifest import DataError
from data_manifest.io.content_hash import compute_content_id, compute_content_ids
from data_manifest.labels.formats import WRITABLE_FORMATS
from data_manifest.labels.formats.base import LabelOptions
from data_manifest.labels.label_filter import LabelFilter
from data_manifest.labels.prediction_marker import OutputStatus
from data_manifest.scan import BoxOptions, ScanOptions, scan_clips, scan_recordings
from data_manifest.schema import Bout, PredictedRecording
from data_manifest.splits.strategies import SplitOptions
from data_manifest.videos.collection import discover_videos

FRAME_RATE = 10
FRAME_SIZE = (400, 200)
BOUT_HEADER = "video,label,start,end"


@contextlib.contextmanager
def raises_code(code, *values):
    """Expect a DataError with `code`, whose message names each of `values`."""
    with pytest.raises(DataError) as error_info:
        yield
    assert error_info.value.code == code, str(error_info.value)
    for value in values:
        assert value in str(error_info.value)


def get_warnings(result):
    """Return the items of each warning, by code."""
    items = {}
    for warning in result.warnings:
        items.setdefault(warning.code, []).extend(warning.items)
    return items


def get_bouts(result, path):
    """Return (label, start, end) for each bout of a behaviour."""
    bouts = result.manifest.recordings[path].bouts
    return [(b.label, round(b.start, 3), round(b.end, 3)) for b in bouts if b.is_behaviour]


def get_all_bouts(result):
    return {path: get_bouts(result, path) for path in result.manifest.recordings}


def get_state(result, path, time):
    """Return "excluded", "background" or the behaviours at `time`, if unlabelled is background."""
    recording = result.manifest.recordings.get(path)
    intervals = recording.annotated_intervals if recording else ()
    if not any(interval.bounds.start <= time < interval.bounds.end for interval in intervals):
        return "excluded"
    labels = {bout.label for bout in recording.bouts if bout.start <= time < bout.end}
    if "uncertain" in labels:
        return "excluded"
    return "+".join(sorted(labels - {"background"})) or "background"


class Dataset:
    """Its videos are text files in `videos/`. It serves as their VideoProbe."""

    def __init__(self, root):
        self.root = root
        self.durations = {}  # keyed by content
        self.frame_sizes = {}  # keyed by name, where it is not FRAME_SIZE
        self.content_history = {}
        self.output_statuses = {}

    def add_videos(self, *names, seconds=30):
        for name in names:
            self.write(f"videos/{name}", name)
            self.durations[name] = seconds

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def write_json(self, name, document):
        return self.write(name, json.dumps(document))

    def write_bouts(self, *lines, name="bouts.csv", header=BOUT_HEADER):
        return self.write(name, "\n".join([header, *lines]))

    def write_rows(self, name, rows):
        path = self.write(name, "")
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        return path

    def write_prediction(
        self, format_name, directory, bouts_by_video, labels=("nod",), subjects=()
    ):
        """Write what `predict --format` would, given (label, start, end[, subject]) of bouts."""
        recordings = []
        for name, bouts in bouts_by_video.items():
            path = self.root / "videos" / name
            bouts = tuple(
                Bout(start, end, label, *subject, score=0.9)
                for label, start, end, *subject in bouts
            )
            duration = self.read_duration(path)
            recordings.append(
                PredictedRecording(
                    name,
                    path,
                    compute_content_id(path),
                    duration,
                    FRAME_RATE,
                    bouts,
                    subjects=subjects,
                )
            )
        writer = WRITABLE_FORMATS[format_name]
        texts = writer.serialize(self.root / directory, recordings, labels, 0.25)
        paths = [self.write(path, text) for path, text in texts.items()]
        return paths[0]

    def read_duration(self, path):
        if path.read_text() not in self.durations:
            raise DataError("is corrupt")
        return self.durations[path.read_text()]

    def read_frame_times(self, path):
        frame_count = round(self.read_duration(path) * FRAME_RATE)
        return [index / FRAME_RATE for index in range(frame_count + 1)]

    def read_frame_size(self, path):
        return self.frame_sizes.get(path.name, FRAME_SIZE)

    def compute_content_ids(self, paths):
        return compute_content_ids(paths, self.root / "content_ids.json")

    def _run_scan(
        self,
        scan,
        label_paths,
        *,
        patterns=None,
        unlabelled="background",
        boxes=None,
        pools_subjects=True,
        **settings,
    ):
        """`settings` are fields of SplitOptions, LabelOptions and LabelFilter."""

        def extract_fields(options_class):
            names = settings.keys() & options_class.__dataclass_fields__.keys()
            return {name: settings.pop(name) for name in names}

        label_options = LabelOptions(
            LabelFilter(**extract_fields(LabelFilter)),
            get_output_status=lambda path: self.output_statuses.get(path, OutputStatus.UNRECORDED),
            **extract_fields(LabelOptions),
        )
        options = ScanOptions(
            SplitOptions(self.root / "splits.csv", **settings),
            [self.root / path for path in label_paths],
            label_options,
            patterns or {},
            unlabelled_is_background=unlabelled == "background",
            content_history=self.content_history,
            boxes=boxes and BoxOptions([boxes], self.read_frame_size),
            pools_subjects=pools_subjects,
        )
        videos, _ = discover_videos(self.root / "videos", self)
        result = scan(videos, options)
        self.content_history = result.content_history
        return result

    def scan_recordings(self, *label_paths, **settings):
        return self._run_scan(scan_recordings, label_paths, **settings)

    def scan_clips(self, files=(), labels=None, *, test_fraction=0.25, **settings):
        """Add `files`, a list of names or a content by name. `labels` is a path or a table."""
        for name in files:
            self.write(f"videos/{name}", files[name] if isinstance(files, dict) else name)
        if isinstance(labels, str | bytes):
            labels = self.write("labels.csv", labels)
        label_paths = [labels] if isinstance(labels, Path) else labels or []
        return self._run_scan(scan_clips, label_paths, test_fraction=test_fraction, **settings)


def create_state_events(label, *times, subject=""):
    return [[time, subject, label, "", ""] for time in times]


def create_observation(video, events, **fields):
    """Return a BORIS observation."""
    return {"type": "MEDIA", "file": {"1": [video]}, "events": events} | fields


def create_project(*observations, states=("groom", "rear"), points=("peck",)):
    """Return a BORIS project whose observations are called o1, o2 and so on."""
    types = dict.fromkeys(states, "State event") | dict.fromkeys(points, "Point event")
    return {
        "behaviors_conf": {code: {"code": code, "type": types[code]} for code in types},
        "observations": {f"o{number}": entry for number, entry in enumerate(observations, 1)},
    }


def format_eaf(*tiers, header="", tail=""):
    """Return an ELAN document with the slot tsN at N seconds, and the unaligned slots u1 and u2."""
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="ts{n}" TIME_VALUE="{n}000"/>' for n in range(30))
    slots += '<TIME_SLOT TIME_SLOT_ID="u1"/><TIME_SLOT TIME_SLOT_ID="u2"/>'
    return (
        f'<ANNOTATION_DOCUMENT VERSION="3.0"><HEADER>{header}</HEADER>'
        f"<TIME_ORDER>{slots}</TIME_ORDER>{''.join(tiers)}{tail}</ANNOTATION_DOCUMENT>"
    )


def _format_element(tag, attributes, content=""):
    text = "".join(f' {name.upper()}="{value}"' for name, value in attributes.items())
    return f"<{tag}{text}>{content}</{tag}>"


def format_tier(name, *annotations, **attributes):
    content = "".join(f"<ANNOTATION>{annotation}</ANNOTATION>" for annotation in annotations)
    return _format_element("TIER", {"tier_id": name, **attributes}, content)


def format_aligned_annotation(value, start, end, annotation_id=None):
    """`start` and `end` are whole seconds, or the ids of slots."""
    first, last = (time if isinstance(time, str) else f"ts{time}" for time in (start, end))
    attributes = {
        "annotation_id": annotation_id or f"{value}-{start}",
        "time_slot_ref1": first,
        "time_slot_ref2": last,
    }
    content = f"<ANNOTATION_VALUE>{value}</ANNOTATION_VALUE>"
    return _format_element("ALIGNABLE_ANNOTATION", attributes, content)


def format_reference(value, parent_id, **attributes):
    """Return a reference annotation whose id is its value."""
    attributes |= {"annotation_id": value or "empty", "annotation_ref": parent_id}
    content = f"<ANNOTATION_VALUE>{value}</ANNOTATION_VALUE>"
    return _format_element("REF_ANNOTATION", attributes, content)


def format_media(media_url, **attributes):
    return _format_element("MEDIA_DESCRIPTOR", {"media_url": media_url, **attributes})


def create_timeline_result(label, start, end, frame_rate=24):
    frames = {"start": start * frame_rate + 1, "end": end * frame_rate}
    return {"value": {"ranges": [frames], "timelinelabels": [label]}}


def create_task(video, *submissions, **data):
    """Return a Label Studio task. Each submission is the next coder's list of results."""
    annotations = [
        {"completed_by": number, "result": results, "updated_at": f"2026-05-0{number}"}
        for number, results in enumerate(submissions, 1)
    ]
    return {"data": data | {"video": video}, "annotations": annotations}
