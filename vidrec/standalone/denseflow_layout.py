"""The names, sizes and pixel values of denseflow's images, and MMAction2's lists of them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vidrec.standalone.output_directory import OutputNamespace
from vidrec.storage.cache_namespace import CacheIndex
from vidrec.video.flow import BOUND

LIST_FILE_NAME = "list.txt"
CLASSES_FILE_NAME = "classes.txt"
FRAME_PREFIX = "img_"


def format_image_name(prefix: str, index: int) -> str:
    return f"{prefix}{index:05d}.jpg"


@dataclass(frozen=True)
class DenseflowOptions:
    """The options of denseflow output. Their names are stored in the outputs' settings."""

    bound: int = BOUND  # the displacement in pixels that is stored as 255
    step: int = 1  # frames between those of a pair; 0 writes no flow, and below 0 it runs backwards
    short: int | None = None  # the maximum short side
    width: int | None = None
    height: int | None = None
    frames: bool = True  # whether to write the frames too

    def get_output_size(self, height: int, width: int) -> tuple[int, int]:
        """Return (width, height) for frames of this size. Halves round up, as in C."""
        if self.width and self.height:
            return self.width, self.height
        scale = 1.0
        if self.width:
            scale = self.width / width
        elif self.height:
            scale = self.height / height
        elif self.short:
            scale = min(1, self.short / min(height, width))
        return max(1, int(width * scale + 0.5)), max(1, int(height * scale + 0.5))

    @property
    def first_pair_index(self) -> int:
        return max(0, -self.step)

    def list_flow_prefixes(self) -> list[str]:
        """Return the file name prefixes of the x and y images, or none without flow."""
        if self.step == 0:
            return []
        if self.step == 1:
            return ["flow_x_", "flow_y_"]
        step_label = f"p{self.step}" if self.step > 0 else f"m{-self.step}"
        return [f"flow_x_{step_label}_", f"flow_y_{step_label}_"]

    def count_pairs(self, frame_count: int) -> int:
        return max(0, frame_count - abs(self.step))

    def list_image_names(self, frame_count: int) -> set[str]:
        start = self.first_pair_index
        pair_indices = range(start, start + self.count_pairs(frame_count))
        names: set[str] = set()
        for prefix in self.list_flow_prefixes():
            names.update(format_image_name(prefix, index) for index in pair_indices)
        if self.frames:
            names.update(format_image_name(FRAME_PREFIX, index) for index in range(frame_count))
        return names


class DenseflowMetadata(NamedTuple):
    """The summary of a video's record, stored as a JSON list."""

    content_id: str
    settings_id: str
    label: str
    frame_count: int
    format_version: int = 1  # format 1 did not store it


def quantize_to_uint8(flow: np.ndarray, bound: int) -> np.ndarray:
    """Return 255 (flow + bound) / (2 bound), rounded half to even. Zero flow is 128."""
    return np.rint(((flow + bound) * 255 / (2 * bound)).clip(0, 255)).astype(np.uint8)


def replace_whitespace(name: str) -> str:
    """Replace whitespace in a name, because MMAction2 splits the lines of its list on it."""
    return re.sub(r"\s", "_", name)


def get_label(video_path: Path) -> str:
    return replace_whitespace(video_path.parent.name)


def format_lists(
    namespace: OutputNamespace,
    options: DenseflowOptions,
    videos: Mapping[str, Path],
    failed_names: Iterable[str],
) -> dict[Path, str]:
    """Return the texts of list.txt and classes.txt, for `videos` and those of earlier runs."""
    summaries = CacheIndex(namespace, namespace.state_directory).get_summaries()
    records = {}
    for name in summaries.keys() - set(failed_names):
        record = DenseflowMetadata(*summaries[name])
        if record.settings_id == namespace.id:
            records[name] = record
    # A renamed video is listed only under its new name.
    current_ids = {records[name].content_id for name in videos if name in records}
    records = {
        name: record
        for name, record in records.items()
        if name in videos or record.content_id not in current_ids
    }
    labels = {record.label for record in records.values()} | set(map(get_label, videos.values()))
    class_indices = {label: index for index, label in enumerate(sorted(labels))}
    lines = []
    for name, record in sorted(records.items()):
        if pair_count := options.count_pairs(record.frame_count):
            lines.append(f"{name} {pair_count} {class_indices[record.label]}\n")
    directory = namespace.output_directory
    return {
        directory / LIST_FILE_NAME: "".join(lines),
        directory / CLASSES_FILE_NAME: "".join(f"{label}\n" for label in class_indices),
    }
