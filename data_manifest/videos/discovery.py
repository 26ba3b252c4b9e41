"""Finding the videos below a directory."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from data_manifest.errors import DataError, format_truncated_list
from data_manifest.videos.image_sequences import IMAGE_SUFFIXES, find_image_sequence
from data_manifest.videos.signatures import (
    TIFF_SUFFIXES,
    VIDEO_SIGNATURE,
    is_tiff_stack,
    read_file_header,
)


def _parse_suffixes(*lines: str) -> tuple[str, ...]:
    return tuple(f".{suffix}" for line in lines for suffix in line.split())


VIDEO_SUFFIXES = _parse_suffixes(
    "mp4 m4v mov qt 3gp 3g2 f4v mkv webm avi divx flv wmv asf ogv rm rmvb",
    "mpg mpeg m2v vob mod tod ts mts m2ts m2t mxf dv y4m gif",
    "h261 h263 h264 264 h265 265 hevc h266 vvc obu vc1 drc dnxhd dnxhr mjpeg mjpg",
    "nut ivf dav cine wtv nsv nuv gxf lxf mxg ifv mj2 apng flc fli bik smk",
)
# A file whose suffix is in neither list is identified by its first bytes.
NON_VIDEO_SUFFIXES = IMAGE_SUFFIXES + _parse_suffixes(
    "txt csv tsv json xml yaml yml md html pdf xlsx eaf boris vtt srt npy npz h5 mat pkl pt flo",
    "wav mp3 m4a mka wma aac flac opus heic dng",
    "lrv lrf part crdownload",  # cameras' proxy videos, and incomplete downloads
)
SYSTEM_DIRECTORIES = {
    "__MACOSX",
    "@eaDir",
    "$RECYCLE.BIN",
    "lost+found",
    "System Volume Information",
}
MAX_DEPTH = 64


def find_videos(
    root: Path, excluded: Iterable[Path] = (), skipped_counts: Counter[str] | None = None
) -> list[str]:
    """Return the sorted relative paths of video files and frame directories; `.` is `root` itself.

    The directories in `excluded` are not entered. Files that are neither a video nor a frame are
    counted by suffix in `skipped_counts`.
    """
    if not root.is_dir():
        raise DataError(f"{root}: no such directory", code="file-not-found")
    if skipped_counts is None:
        skipped_counts = Counter()
    return sorted(_walk_directory(root, "", {path.resolve() for path in excluded}, skipped_counts))


def format_skipped_counts(skipped_counts: Counter[str]) -> str:
    counts = skipped_counts.most_common()
    entries = (f"{count:,} {suffix or 'with no extension'}" for suffix, count in counts)
    return f"skipped files that are not videos: {format_truncated_list(entries, 10)}"


def _is_video(directory: Path, name: str) -> bool:
    lowercase_name = name.lower()
    if lowercase_name.endswith(VIDEO_SUFFIXES):
        return True
    if lowercase_name.endswith(NON_VIDEO_SUFFIXES):
        return lowercase_name.endswith(TIFF_SUFFIXES) and is_tiff_stack(directory / name)
    return bool(VIDEO_SIGNATURE.match(read_file_header(directory / name)))


def _list_entries(directory: Path) -> tuple[list[str], list[str]]:
    """Return the names of the subdirectories and of the files, except hidden and system entries."""
    subdirectories = []
    files = []
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in SYSTEM_DIRECTORIES:
                continue
            if entry.is_dir():
                subdirectories.append(entry.name)
            else:
                files.append(entry.name)
    return subdirectories, files


def _find_frame_names(directory: Path, files: Iterable[str]) -> set[str]:
    names = find_image_sequence(files).names
    if not names:
        return set()
    # Only three files are opened. The decoder rejects a TIFF stack among the others.
    inspected_names = {names[0], names[len(names) // 2], names[-1]}
    return set() if any(_is_video(directory, name) for name in inspected_names) else set(names)


def _walk_directory(
    directory: Path, prefix: str, excluded: set[Path], skipped_counts: Counter[str]
) -> list[str]:
    """List the videos. `excluded` includes the ancestors, so that a link cycle ends the walk."""
    real_path = directory.resolve()
    if real_path in excluded:
        return []
    if prefix.count("/") > MAX_DEPTH:
        raise DataError(
            f"{directory}: more than {MAX_DEPTH} directories deep", code="limit-exceeded"
        )
    subdirectories, files = _list_entries(directory)
    frame_names = _find_frame_names(directory, files)
    used_names = {name for name in files if name not in frame_names and _is_video(directory, name)}
    video_paths = [prefix + name for name in used_names]
    for name in subdirectories:
        video_paths += _walk_directory(
            directory / name, f"{prefix}{name}/", excluded | {real_path}, skipped_counts
        )
    if not video_paths and len(frame_names) > 1:  # images beside videos are thumbnails
        video_paths = [prefix.removesuffix("/") or "."]
        used_names = frame_names
    skipped_counts.update(Path(name).suffix.lower() for name in files if name not in used_names)
    return video_paths
