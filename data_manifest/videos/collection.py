"""The videos of a data set, with the content ids and properties that a scan needs."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from data_manifest.errors import DataError, ScanWarning
from data_manifest.videos.discovery import find_videos, format_skipped_counts
from data_manifest.videos.path_matching import PathMatcher


class VideoProbe(Protocol):
    """Reads video files. The first two methods raise `DataError` for an unreadable video."""

    def read_frame_times(self, path: Path) -> Sequence[float]:
        """Return the time of each frame, followed by the end of the last frame."""

    def read_duration(self, path: Path) -> float: ...

    def compute_content_ids(self, paths: Sequence[str]) -> Mapping[str, str | OSError]: ...


@dataclass(frozen=True)
class VideoCollection:
    root: Path  # absolute
    # A directory is relative to `root`, or absolute if on another drive. Paths are relative to it.
    paths_by_directory: Mapping[str, Sequence[str]]
    probe: VideoProbe

    @cached_property
    def paths(self) -> list[str]:
        """The paths of all videos: relative to `root`, or absolute if on another drive."""
        return [
            posixpath.normpath(posixpath.join(directory, path))
            for directory, paths in self.paths_by_directory.items()
            for path in paths
        ]

    @cached_property
    def matcher(self) -> PathMatcher:
        return PathMatcher(self.paths, self.root.name)

    @cached_property
    def _root_prefixes(self) -> set[str]:
        roots = (Path(os.path.normpath(self.root)), self.root.resolve())
        return {posixpath.join(root.as_posix(), "") for root in roots}

    def get_relative_path(self, absolute_path: str) -> str | None:
        """Convert a normalized absolute path to the form of `paths`; None if it is outside."""
        for prefix in self._root_prefixes:
            if os.path.normcase(absolute_path).startswith(os.path.normcase(prefix)):
                return absolute_path[len(prefix) :]
        return self.matcher.find_equivalent_path(absolute_path)

    def read_frame_times(self, path: str) -> Sequence[float]:
        times = self.probe.read_frame_times(self.root / path)
        if len(times) < 2:
            raise DataError("has no frames", code="unreadable-video")
        return times

    def read_duration(self, path: str) -> float:
        return self.probe.read_duration(self.root / path)

    def compute_content_ids(self, paths: Iterable[str]) -> dict[str, str | OSError]:
        """Return the content id or read error of each path, absolute or relative to `root`."""
        root = str(self.root)
        absolute_paths = {path: os.path.join(root, path) for path in paths}  # noqa: PTH118
        results = self.probe.compute_content_ids(list(absolute_paths.values()))
        return {path: results[absolute_path] for path, absolute_path in absolute_paths.items()}

    @cached_property
    def paths_by_content_id(self) -> dict[str | OSError, list[str]]:
        """Computing this hashes every video, including unlabelled ones."""
        paths: dict[str | OSError, list[str]] = {}
        for path, content_id in self.compute_content_ids(self.paths).items():
            paths.setdefault(content_id, []).append(path)
        return paths


def get_failure_reason(error: DataError | OSError) -> str:
    """Return why a video is unreadable, without its path."""
    if isinstance(error, OSError):
        return f"cannot be read: {error.strerror}"
    return str(getattr(error, "reason", error))


def discover_videos(
    root: Path,
    probe: VideoProbe,
    directories: Sequence[str] = (),
    excluded: Sequence[Path] = (),
    is_generated: Callable[[Path], bool] | None = None,
) -> tuple[VideoCollection, list[ScanWarning]]:
    """Find the videos in `directories` below `root`; by default, in all of `root`."""
    skipped_counts = Counter[str]()
    paths_by_directory = {
        directory: find_videos(root / directory, excluded, skipped_counts)
        for directory in directories or [""]
    }
    if is_generated:
        for directory, paths in paths_by_directory.items():
            generated_paths = {path for path in paths if is_generated(root / directory / path)}
            paths[:] = [path for path in paths if path not in generated_paths]
            skipped_counts.update(Path(path).suffix.lower() for path in generated_paths)
    warnings = []
    if skipped_counts:
        warnings.append(ScanWarning(format_skipped_counts(skipped_counts), code="non-video-files"))
    if not any(paths_by_directory.values()):
        message = "; ".join([f"{root}: contains no videos", *map(str, warnings)])
        raise DataError(message, code="no-videos")
    return VideoCollection(root.absolute(), paths_by_directory, probe), warnings
