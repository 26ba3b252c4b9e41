"""Loading of the `boxes` setting: the tracks of each video."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_manifest.errors import DataError, ScanWarning, format_truncated_list, warn_about
from data_manifest.io.workbook import WORKBOOK_SUFFIXES
from data_manifest.schema import VideoReference
from data_manifest.subjects.box_series import BoxSeries
from data_manifest.subjects.box_table import read_box_table
from data_manifest.subjects.track import SubjectTrack
from data_manifest.subjects.tracker_files import SLEAP_SUFFIXES, read_tracker_file
from data_manifest.videos.collection import VideoCollection
from data_manifest.videos.references import resolve_references

BOX_FILE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES, *SLEAP_SUFFIXES)
# Boxes further apart than this indicate a tracking gap. In a table, they must also be
# further apart than a multiple of the median step, as its rows may be sparse keyframes.
MAX_STEP_SECONDS = 1.0
MAX_STEP_TO_MEDIAN_RATIO = 10
MAX_OVERHANG_FRACTION = 0.05  # a fixed box may extend this far beyond the frame
FRAME_COUNT_TOLERANCE = 2

type FrameSize = tuple[float, float]  # width and height as displayed


class VideoTracks(NamedTuple):
    frame_size: FrameSize
    tracks: Mapping[str, SubjectTrack]  # keyed by subject


def _list_box_files(paths: Iterable[Path]) -> list[Path]:
    files = []
    for path in paths:
        if path.is_file():
            files.append(path)
        elif path.is_dir():
            for file in sorted(path.rglob("*")):
                is_hidden = any(p.startswith((".", "~$")) for p in file.relative_to(path).parts)
                if file.name.lower().endswith(BOX_FILE_SUFFIXES) and not is_hidden:
                    files.append(file)
        else:
            raise DataError(f"boxes: {path}: no such file or directory", code="file-not-found")
    # DeepLabCut writes its CSV file beside an HDF5 file with the same content.
    csv_stems = {file.with_suffix("") for file in files if file.suffix == ".csv"}
    return [file for file in files if file.suffix != ".h5" or file.with_suffix("") not in csv_stems]


def read_box_files(
    paths: Sequence[Path], encoding: str | None = None
) -> tuple[list[BoxSeries], list[ScanWarning]]:
    """Return the boxes of files, and of all files in directories."""
    all_series = []
    warnings = []
    for path in _list_box_files(paths):
        is_workbook = path.name.lower().endswith(WORKBOOK_SUFFIXES)
        file_series = None if is_workbook else read_tracker_file(path, encoding)
        if file_series is None:
            file_series, file_warnings = read_box_table(path, encoding)
            warnings += file_warnings
        if not file_series:
            raise DataError(
                f"{path}: has no boxes; give a table with the columns video, subject, time, left, "
                "top, right and bottom, or a SLEAP, DeepLabCut or MOTChallenge file "
                "(a pose needs two points)",
                code="no-boxes",
            )
        all_series += file_series
    if not all_series:
        raise DataError(
            f"{format_truncated_list(map(str, paths))}: contains no file of boxes", code="no-boxes"
        )
    return all_series, warnings


def _match_videos(
    all_series: Sequence[BoxSeries], videos: VideoCollection
) -> tuple[dict[str, list[BoxSeries]], list[ScanWarning]]:
    """Return the series by video path; under "" those for every recording."""
    locations = {
        (series.location.file, VideoReference(name)): series.location
        for series in all_series
        for name in series.video_names
    }
    # A tracker may have read a re-encoded copy, so the content is not compared.
    resolved_references = resolve_references(locations, videos, accepted_paths=set(videos.paths))
    sources = {(series.location.file, series.video_names) for series in all_series}
    has_single_pair = len(sources) == len(videos.paths) == 1
    series_by_path = defaultdict(list)
    absent_names = []
    assumed_names = []
    for series in all_series:
        keys = [(series.location.file, VideoReference(name)) for name in series.video_names]
        path = next(
            (resolved_references.paths[key] for key in keys if key in resolved_references.paths), ""
        )
        names_other_file = not resolved_references.external_keys.isdisjoint(keys)
        if not path and series.is_from_tracker and has_single_pair and not names_other_file:
            path = videos.paths[0]
            assumed_names.append(f"{series.video_names[0]} is {path}")
        if path or not keys:
            series_by_path[path].append(series)
        else:
            absent_names.append(series.video_names[0])
    warnings = warn_about(absent_names, "videos with boxes but absent", code="absent-videos")
    warnings += warn_about(
        assumed_names, "tracks assigned to the only video, despite its name", code="renamed-videos"
    )
    return series_by_path, warnings


@dataclass(frozen=True)
class _TrackBuilder:
    """Converts the series of one video to tracks."""

    videos: VideoCollection
    path: str
    frame_size: FrameSize

    @cached_property
    def _frame_times(self) -> np.ndarray:
        return np.array(self.videos.read_frame_times(self.path))

    def _convert_to_fractions(self, series: BoxSeries) -> np.ndarray:
        """Return [N, 4] in fractions of the frame. Raise `DataError` if most lie outside it."""
        boxes = series.boxes / np.tile(self.frame_size, 2) if series.is_in_pixels else series.boxes
        valid_boxes = boxes[np.isfinite(boxes).all(1)]
        if series.times is None:
            is_outside = np.abs(valid_boxes - 0.5).max(1) > 0.5 + MAX_OVERHANG_FRACTION
            is_outside |= ((valid_boxes[:, :2] >= 1) | (valid_boxes[:, 2:] <= 0)).any(1)
        else:
            # Tests the box's centre.
            is_outside = (valid_boxes[:, :2] + valid_boxes[:, 2:] > 2).any(1)
        if 2 * is_outside.sum() > len(is_outside):
            width, height = self.frame_size
            raise DataError(
                f"{series.location}: the box of {series.subject} is outside {self.path}, which is "
                f"{width:.0f}×{height:.0f}; measure it in the pixels of that video",
                code="box-outside-frame",
            )
        return boxes

    def _convert_to_seconds(self, series: BoxSeries, times: np.ndarray) -> np.ndarray:
        """Return `times` in seconds. Raise `DataError` if they exceed the video's length."""
        if series.has_frame_indices:
            frame_count = len(self._frame_times) - 1
            if times[-1] < frame_count + FRAME_COUNT_TOLERANCE:
                overshoot = np.maximum(times - frame_count, 0) * 1e-3  # keeps the times increasing
                return np.asarray(
                    self._frame_times[times.astype(int).clip(0, frame_count)] + overshoot
                )
            cause = f"at frame {times[-1]:.0f}, but {self.path} has {frame_count:,} frames"
        else:
            duration = self.videos.read_duration(self.path)
            if times[-1] <= duration + MAX_STEP_SECONDS or not series.video_names:
                return times
            cause = f"at {times[-1]:g} s, but {self.path} lasts {duration:.1f} s"
        raise DataError(
            f"{series.location}: {series.subject} has a box {cause}", code="time-outside-video"
        )

    def build_track(self, series: BoxSeries) -> SubjectTrack | None:
        """Return the subject's track, or None if it is absent from the whole recording."""
        boxes = self._convert_to_fractions(series)
        if series.times is None:
            return None if np.isnan(boxes).any() else SubjectTrack.from_fixed_box(boxes[0])
        times = self._convert_to_seconds(series, series.times)
        max_step_seconds = MAX_STEP_SECONDS
        if not series.is_from_tracker:
            if len(times) == 1:
                raise DataError(
                    f"{series.location}: {series.subject} has a box at one time only; leave the "
                    "time blank for a fixed box",
                    code="invalid-box",
                )
            median_step = float(np.median(np.diff(times)))
            max_step_seconds = max(max_step_seconds, MAX_STEP_TO_MEDIAN_RATIO * median_step)
        duration = round(self.videos.read_duration(self.path), 6)
        return SubjectTrack.from_samples(times, boxes, duration, max_step_seconds)


def _index_by_subject(all_series: Iterable[BoxSeries]) -> dict[str, BoxSeries]:
    series_by_subject: dict[str, BoxSeries] = {}
    for series in all_series:
        first = series_by_subject.setdefault(series.subject, series)
        if first is not series:
            raise DataError(
                f"{series.location}: {series.subject} has boxes for the same video in "
                f"{first.location}; keep one of them",
                code="conflicting-boxes",
            )
    return series_by_subject


def load_tracks(
    box_paths: Sequence[Path],
    videos: VideoCollection,
    video_paths: Iterable[str],
    read_frame_size: Callable[[Path], FrameSize],
    encoding: str | None = None,
) -> tuple[dict[str, VideoTracks], list[ScanWarning]]:
    """Return the tracks of each of `video_paths`, which are readable members of `videos`.

    A video's own boxes for a subject replace those for every recording.
    """
    all_series, warnings = read_box_files(box_paths, encoding)
    series_by_path, match_warnings = _match_videos(all_series, videos)
    shared_series = _index_by_subject(series_by_path.get("", ()))
    path_by_size = {}  # only videos that use shared boxes in pixels
    tracks_by_path = {}
    for path in video_paths:
        frame_size = read_frame_size(videos.root / path)
        builder = _TrackBuilder(videos, path, frame_size)
        series_by_subject = shared_series | _index_by_subject(series_by_path.get(path, ()))
        tracks = {}
        for subject, series in series_by_subject.items():
            if series.is_in_pixels and not series.video_names:
                path_by_size[frame_size] = path
                _check_one_size(series, path_by_size)
            if track := builder.build_track(series):
                tracks[subject] = track
        tracks_by_path[path] = VideoTracks(frame_size, tracks)
    return tracks_by_path, warnings + match_warnings


def _check_one_size(series: BoxSeries, path_by_size: Mapping[FrameSize, str]) -> None:
    if len(path_by_size) > 1:
        sizes = (f"{path} is {w:.0f}×{h:.0f}" for (w, h), path in path_by_size.items())
        raise DataError(
            f"{series.location}: the box is in pixels and for every recording, but "
            f"{' and '.join(sizes)}; name the video in each row, or give fractions from 0 to 1",
            code="box-size-mismatch",
        )
