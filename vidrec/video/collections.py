"""Video collections outside a workspace, against which label and box files are resolved."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from data_manifest.io.content_hash import compute_content_id
from data_manifest.io.paths import find_common_directory, get_name_below
from data_manifest.videos.collection import VideoCollection
from vidrec.video.reader import read_frame_times


class FileProbe:
    """Implements `VideoProbe` without a cache file. `fps` is for a source with no frame rate."""

    def __init__(self, fps: float | None) -> None:
        self._read_times = functools.lru_cache(1)(functools.partial(read_frame_times, fps=fps))
        self._durations: dict[Path, float] = {}

    def read_frame_times(self, path: Path) -> list[float]:
        return list(self._read_times(path).tolist())

    def read_duration(self, path: Path) -> float:
        if path not in self._durations:
            self._durations[path] = float(self._read_times(path)[-1])
        return self._durations[path]

    def compute_content_ids(self, paths: Sequence[str]) -> Mapping[str, str | OSError]:
        return {path: compute_content_id(Path(path)) for path in paths}


def collect_videos(
    paths: Iterable[Path], fps: float | None
) -> tuple[VideoCollection, dict[Path, str]]:
    """Return the collection of `paths` below their common directory, and each one's name in it."""
    absolute_paths = {path: Path(os.path.normpath(path.absolute())) for path in paths}
    root = find_common_directory([path.parent for path in absolute_paths.values()])
    names = {path: get_name_below(item, root) for path, item in absolute_paths.items()}
    return VideoCollection(root, {"": list(names.values())}, FileProbe(fps)), names
