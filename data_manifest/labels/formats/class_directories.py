"""Labels from directory names: `CLASS/…/video`, or `SUBSET/CLASS/…/video`."""

import posixpath
from collections.abc import Iterator, Sequence

from data_manifest.errors import DataError
from data_manifest.io.text import normalize_text
from data_manifest.labels.formats.base import DEFAULT_SPLIT, SUBSET_BY_NAME
from data_manifest.schema import TRAIN, Annotation, Coding, SourceLocation, VideoReference
from data_manifest.videos.collection import VideoCollection


def _has_subset_directories(split_paths: Sequence[list[str]]) -> bool:
    """Return whether the top directories name subsets. One class may be called `train`."""
    top_names = {parts[0].casefold() for parts in split_paths}
    subset_names = top_names & SUBSET_BY_NAME.keys()
    subsets = {SUBSET_BY_NAME[name] for name in subset_names}
    if not (TRAIN in subsets and len(subsets) > 1):
        nested_paths = [parts for parts in split_paths if len(parts) > 2]
        class_names = {parts[1] for parts in nested_paths if parts[0].casefold() in subset_names}
        if not class_names:
            return False
        names_with_videos = {parts[0].casefold() for parts in split_paths if len(parts) == 2}
        resembles_class = len(class_names) < 2 or bool(names_with_videos & subset_names)
        if resembles_class and names_with_videos - subset_names:
            return False
    if other_names := top_names - subset_names:
        raise DataError(
            f"the directory {min(other_names)} is beside {min(subset_names)}, so the top "
            "directories are neither all classes nor all subsets; move it, or give a label file",
            code="mixed-directories",
        )
    return True


def read_class_directories(videos: VideoCollection) -> Iterator[Annotation]:
    """Yield an annotation for each video in a class directory. Its reference is its path."""
    location = SourceLocation(videos.root)
    coding = Coding(location)
    for directory, paths in videos.paths_by_directory.items():
        split_paths = [path.split("/") for path in paths if "/" in path]
        has_subsets = _has_subset_directories(split_paths)
        for parts in split_paths:
            video = VideoReference(posixpath.join(directory, *parts))
            if not has_subsets:
                yield Annotation(video, coding, location, normalize_text(parts[0]))
            elif len(parts) > 2:
                subsets = {DEFAULT_SPLIT: SUBSET_BY_NAME[parts[0].casefold()]}
                yield Annotation(video, coding, location, normalize_text(parts[1]), subsets=subsets)
