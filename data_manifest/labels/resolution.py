"""Binding annotations to video files, by path and by content."""

import hashlib
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from data_manifest.errors import DataError, ScanWarning, format_truncated_list, warn_about
from data_manifest.labels.prediction_import import is_predicted_clip
from data_manifest.schema import Annotation, SourceLocation, VideoReference
from data_manifest.videos.collection import VideoCollection
from data_manifest.videos.references import ReferenceKey, resolve_references

# For each reference to a recording at the previous scan: the content id of its video, and a
# checksum of its annotations. Most label files do not identify the content themselves.
type ContentHistory = Mapping[str, Sequence[str]]


class ResolvedAnnotations(NamedTuple):
    annotations: list[Annotation]  # the `name` of each reference is now a path
    absent_names: list[str]
    content_history: ContentHistory
    warnings: list[ScanWarning]


def _get_key(annotation: Annotation) -> ReferenceKey:
    return annotation.location.file, annotation.video


def _get_depth_key(annotation: Annotation) -> ReferenceKey:
    return annotation.location.file, VideoReference(annotation.depth_path)


def _get_history_key(key: ReferenceKey) -> str:
    label_file, reference = key
    return f"{label_file.parent.name}/{label_file.name}: {reference.name}"


def _compute_checksums(annotations: Iterable[Annotation]) -> dict[ReferenceKey, str]:
    """Hash the times that are coded for each reference. Renaming labels does not change them."""
    times = defaultdict(set)
    for annotation in annotations:
        frame_values = [value.value for value in annotation.time_values]
        if annotation.start is None and annotation.end is None:
            times[_get_key(annotation)].add(repr(frame_values))
        else:
            times[_get_key(annotation)].add(repr([annotation.start, annotation.end]))
    return {
        key: hashlib.sha256("".join(sorted(entries)).encode()).hexdigest()[:16]
        for key, entries in times.items()
    }


class _ContentVerifier:
    """Checks that each reference leads to the content that was coded, or finds that content."""

    def __init__(
        self, videos: VideoCollection, paths: Iterable[str], accepted_paths: Sequence[str]
    ) -> None:
        self._videos = videos
        self._accepted_paths = accepted_paths
        self.content_ids = videos.compute_content_ids(paths)

    def find_path(
        self, path: str | None, content_id: str, location: SourceLocation, *, is_stated: bool
    ) -> str | None:
        """Return the video that has `content_id`. `path` is where the reference leads, if anywhere.

        Unless the label file states the id, a reference that leads to other content is an error
        even if the content is elsewhere: the user may have exchanged two names on purpose.
        """
        if path:
            actual_id = self.content_ids[path]
            if actual_id == content_id or isinstance(actual_id, OSError):
                return path
            if path in self._accepted_paths:
                return path
        other_paths = self._videos.paths_by_content_id.get(content_id, [])
        if path and not (is_stated and other_paths):
            hint = f" (it is now {format_truncated_list(other_paths)})" if other_paths else ""
            raise DataError(
                f"{location}: the labels were made for other content than {path} has now{hint}. "
                f"Restore that video or, if the labels fit this one, add {path} to "
                "annotations.accept_changed",
                code="content-mismatch",
            )
        if not other_paths:
            return None
        self.content_ids[other_paths[0]] = content_id
        return other_paths[0]


def resolve_video_paths(
    annotations: Sequence[Annotation],
    videos: VideoCollection,
    accepted_paths: Sequence[str],
    history: ContentHistory | None,
) -> ResolvedAnnotations:
    """Resolve the annotations of one source, and omit those whose video is absent.

    With `history`, labels remain bound to the content that they had at the previous scan.
    """
    locations: dict[ReferenceKey, SourceLocation] = {}
    for annotation in annotations:
        locations.setdefault(_get_key(annotation), annotation.location)
        if annotation.depth_path:
            locations.setdefault(_get_depth_key(annotation), annotation.location)
    paths, external_keys, warnings = resolve_references(locations, videos, accepted_paths)

    checksums = {} if history is None else _compute_checksums(annotations)
    tracked_keys = [key for key in locations if key[1].content_id or key in checksums]
    tracked_paths = (paths[key] for key in tracked_keys if key in paths)
    verifier = _ContentVerifier(videos, tracked_paths, accepted_paths)
    new_history = {}
    rename_descriptions = []
    for key in tracked_keys:
        path = paths.get(key)
        content_id = key[1].content_id
        previous_entry = (history or {}).get(_get_history_key(key))
        # Where both the video and its labels changed, the new video was coded.
        if not content_id and previous_entry and (not path or previous_entry[1] == checksums[key]):
            content_id = previous_entry[0]
        if content_id and key not in external_keys:
            is_stated = bool(key[1].content_id)
            path = verifier.find_path(path, content_id, locations[key], is_stated=is_stated)
        if path and path != paths.get(key):
            rename_descriptions.append(f"{key[1].name} is {path}")
            paths[key] = path
        if path and key in checksums and isinstance(verifier.content_ids[path], str):
            new_history[_get_history_key(key)] = [str(verifier.content_ids[path]), checksums[key]]
    warnings += warn_about(
        rename_descriptions, "videos found by content, under another name", code="renamed-videos"
    )

    resolved_annotations = []
    absent_names = []
    for annotation in annotations:
        path = paths.get(_get_key(annotation))
        if not path:
            absent_names.append(annotation.video.name)
            continue
        depth_path = paths.get(_get_depth_key(annotation), "") if annotation.depth_path else ""
        if (path, depth_path) != (annotation.video.name, annotation.depth_path):
            video = annotation.video._replace(name=path)
            annotation = replace(annotation, video=video, depth_path=depth_path)
        resolved_annotations.append(annotation)
    return ResolvedAnnotations(resolved_annotations, absent_names, new_history, warnings)


def is_name_collision(annotation: Annotation, labelled_paths: Container[str]) -> bool:
    """Return whether a deleted predicted clip matches a labelled video by file name only."""
    if not is_predicted_clip(annotation) or annotation.video.name not in labelled_paths:
        return False
    listed_name = annotation.video.links[0].replace("\\", "/")
    return not f"/{listed_name}".endswith(f"/{annotation.video.name}")
