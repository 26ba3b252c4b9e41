"""Expansion of input paths (files, directories and list files) into named video paths."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from data_manifest.errors import format_truncated_list
from data_manifest.io.paths import find_common_directory
from data_manifest.io.text import read_lines
from data_manifest.videos.discovery import VIDEO_SUFFIXES, find_videos, format_skipped_counts
from data_manifest.videos.image_sequences import list_frame_files
from vidrec.errors import DataError
from vidrec.storage.ownership import get_record_path

logger = logging.getLogger(__name__)

PREVIEW_SUFFIX = ".preview.mp4"
FLOW_VIDEO_SUFFIX = ".flow.mp4"
TIMELINE_PAGE_SUFFIX = ".timeline.html"
TIMELINE_IMAGE_SUFFIX = ".timeline.png"


def is_rendered_output(path: Path) -> bool:
    """Return whether `path` is vidrec's own preview, flow video or directory of plots."""
    if path.name.endswith(PREVIEW_SUFFIX):
        page_path = path.with_name(path.name.removesuffix(PREVIEW_SUFFIX) + TIMELINE_PAGE_SUFFIX)
        return page_path.exists() or get_record_path(path).exists()
    if path.name.endswith(FLOW_VIDEO_SUFFIX):
        source_name = path.name.removesuffix(FLOW_VIDEO_SUFFIX)
        return source_name.lower().endswith(VIDEO_SUFFIXES) or get_record_path(path).exists()
    if not path.name.lower().endswith(VIDEO_SUFFIXES) and path.is_dir():
        # The plots of numbered recordings look like an image sequence.
        frames = list_frame_files(path)
        return bool(frames) and all(frame.name.endswith(TIMELINE_IMAGE_SUFFIX) for frame in frames)
    return False


def normalize_path(path: Path) -> Path:
    """Return the absolute path without `..` components. Symbolic links are not resolved."""
    return Path(os.path.normpath(path.absolute()))


def expand_video_paths(
    paths: Sequence[Path], *, excluded_directories: Sequence[Path] = ()
) -> list[tuple[str, Path]]:
    """Return a unique (name, path) for each video in `paths`: files, directories or .txt lists.

    A name is the video's path relative to its input directory. A missing file is included, so
    that it fails individually when it is decoded. Skipped files are logged.
    """
    named_paths: list[tuple[str, Path]] = []
    skipped_counts = Counter[str]()
    for path in paths:
        if path.is_dir():
            named_paths += _search_directory(path, excluded_directories, skipped_counts)
        elif path.suffix.lower() == ".txt":
            named_paths += _read_list_file(path)
        else:
            named_paths.append((normalize_path(path).name, path))
    if skipped_counts:
        logger.info("%s", format_skipped_counts(skipped_counts))
    is_single_file = len(paths) == 1 and len(named_paths) == 1 and not paths[0].is_dir()
    if not is_single_file:
        named_paths = _exclude_rendered_outputs(named_paths)
    if not named_paths:
        raise DataError(f"no videos in {', '.join(map(str, paths))}", code="no-videos")
    unique_paths = {(name, normalize_path(path)): (name, path) for name, path in named_paths}
    return list(unique_paths.values())


def _search_directory(
    directory: Path, excluded_directories: Sequence[Path], skipped_counts: Counter[str]
) -> list[tuple[str, Path]]:
    """Return (name, path) of the videos under `directory`, and update `skipped_counts`."""
    exclusions = [path for path in excluded_directories if path.resolve() != directory.resolve()]
    directory_name = normalize_path(directory).name
    return [
        (directory_name if name == "." else name, directory / name)
        for name in find_videos(directory, exclusions, skipped_counts)
    ]


def _read_list_file(list_path: Path) -> list[tuple[str, Path]]:
    """Return (name, path) for each line. A name is relative to the videos' common directory.

    As in denseflow, relative paths are resolved against the working directory.
    """
    video_paths = [normalize_path(Path(line)) for _, line in read_lines(list_path)]
    if not video_paths:
        return []
    common_directory = find_common_directory([path.parent for path in video_paths])
    return [(_get_output_name(path, common_directory), path) for path in video_paths]


def _get_output_name(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory`, or as `E/videos/a.mp4` if it is on another drive."""
    if path.is_relative_to(directory):
        return path.relative_to(directory).as_posix()
    return "/".join([*re.findall(r"[^\\:?]+", path.drive), *path.parts[1:]])


def _exclude_rendered_outputs(named_paths: list[tuple[str, Path]]) -> list[tuple[str, Path]]:
    rendered_paths = {path for _, path in named_paths if is_rendered_output(path)}
    if rendered_paths:
        names = format_truncated_list(sorted(map(str, rendered_paths)))
        logger.info("skipped vidrec's own outputs: %s", names)
    return [(name, path) for name, path in named_paths if path not in rendered_paths]


def index_by_output_name(named_paths: Iterable[tuple[str, Path]], advice: str) -> dict[str, Path]:
    """Return the paths by name. On a name collision, raise a `DataError` that ends in `advice`."""
    entries: dict[str, tuple[str, Path]] = {}
    for name, path in named_paths:
        _, first_path = entries.setdefault(os.path.normcase(name), (name, path))
        if normalize_path(first_path) != normalize_path(path):
            raise DataError(
                f"{first_path} and {path} would both be written as {name}; {advice}",
                code="output-name-collision",
            )
    return dict(entries.values())
