"""Stand-alone extraction of flow and frames as JPEG images, as denseflow writes them."""

import functools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from cuda_flow import Parameters
from data_manifest.io.atomic import create_temporary_path
from vidrec.cache.namespaces import EXTRACT_FLOW
from vidrec.compute import ComputeOptions
from vidrec.errors import DataError, VideoError
from vidrec.migrations import format1_denseflow
from vidrec.runtime.jobs import Runner, WorkloadType
from vidrec.standalone import denseflow_layout as layout
from vidrec.standalone.denseflow_layout import DenseflowMetadata, DenseflowOptions
from vidrec.standalone.output_directory import (
    ExtractionResult,
    InputFile,
    OutputNamespace,
    update_outputs,
)
from vidrec.storage import hdf5, ownership
from vidrec.storage.files import delete_managed_paths, move_file, write_text
from vidrec.storage.signatures import JPEG_COMMENT
from vidrec.storage.video_paths import expand_video_paths, index_by_output_name, normalize_path
from vidrec.versions import ALGORITHMS, FORMAT_VERSION
from vidrec.video import flow
from vidrec.video.duplicate_frames import GrayFrame, convert_to_gray
from vidrec.video.jpeg import encode_jpeg
from vidrec.video.reader import read_frames


def _pair_frames(frames: Iterable[GrayFrame], step: int) -> Iterator[flow.Pair]:
    """Yield each frame with the one `step` later. For step 0, only consume `frames`."""
    window: deque[GrayFrame] = deque(maxlen=abs(step) + 1)
    for frame in frames:
        window.append(frame)
        if step and len(window) > abs(step):
            yield (window[0], frame) if step > 0 else (frame, window[0])


def _write_signed_jpeg(path: Path, image: np.ndarray) -> None:
    """Write `image` with vidrec's comment segment after the JFIF header."""
    jpeg_bytes = encode_jpeg(image).tobytes()
    header_end = 4 + int.from_bytes(jpeg_bytes[4:6])
    comment = b"\xff\xfe" + (2 + len(JPEG_COMMENT)).to_bytes(2) + JPEG_COMMENT
    path.write_bytes(jpeg_bytes[:header_end] + comment + jpeg_bytes[header_end:])


def _write_images(
    video_path: Path,
    directory: Path,
    options: DenseflowOptions,
    parameters: Parameters,
    compute: ComputeOptions,
) -> int:
    """Write a video's frames and flow into `directory`, and return its number of frames."""
    frame_count = 0

    def write_frames() -> Iterator[GrayFrame]:
        nonlocal frame_count
        for seconds, frame in read_frames(video_path, None, None):
            size = options.get_output_size(*frame.shape[:2])
            if options.frames:
                name = layout.format_image_name(layout.FRAME_PREFIX, frame_count)
                _write_signed_jpeg(directory / name, cv2.resize(frame, size))
            frame_count += 1
            yield GrayFrame(seconds, cv2.resize(convert_to_gray(seconds, frame).pixels, size))

    solved_pairs = flow.solve_pairs(_pair_frames(write_frames(), options.step), parameters, compute)
    for index, (_, values) in enumerate(solved_pairs, options.first_pair_index):
        planes = cv2.split(layout.quantize_to_uint8(values, options.bound))
        for prefix, plane in zip(options.list_flow_prefixes(), planes, strict=True):
            _write_signed_jpeg(directory / layout.format_image_name(prefix, index), plane)
    return frame_count


def _list_replaced_images(directory: Path, options: DenseflowOptions) -> list[Path]:
    """Return the existing images of the kinds that `options` write, but not of other steps."""
    prefixes = options.list_flow_prefixes()
    if options.frames:
        prefixes.append(layout.FRAME_PREFIX)
    pattern = re.compile(rf"({'|'.join(prefixes)})\d{{5,}}\.jpg")
    return [path for path in directory.glob("*.jpg") if pattern.fullmatch(path.name)]


def _write_video_output(
    namespace: OutputNamespace,
    options: DenseflowOptions,
    parameters: Parameters,
    compute: ComputeOptions,
    video: InputFile,
) -> list[Any]:
    """Replace a video's images, write the record that marks them complete, and return that."""
    directory = namespace.output_directory / video.name
    record_path = namespace.get_path(video.name)
    old_paths = _list_replaced_images(directory, options)
    with create_temporary_path(namespace.cache) as temporary_directory:
        temporary_directory.mkdir()
        frame_count = _write_images(video.path, temporary_directory, options, parameters, compute)
        format1_paths = format1_denseflow.list_format1_images(
            namespace.output_directory, video.name
        )
        try:
            delete_managed_paths(*old_paths, record_path, trusted_paths=format1_paths)
        except ownership.UnmanagedFileError as error:
            raise VideoError(video.path, str(error), code="output-conflict") from error
        directory.mkdir(parents=True, exist_ok=True)
        for path in temporary_directory.iterdir():
            move_file(path, directory / path.name)
    label = layout.get_label(video.path)
    metadata = DenseflowMetadata(video.content_id, namespace.id, label, frame_count, FORMAT_VERSION)
    with hdf5.create_file(record_path, namespace.settings) as file:
        hdf5.set_json(file, "summary", list(metadata))
    return list(metadata)


def _check_lists_are_replaceable(output_directory: Path) -> None:
    """Raise `UnmanagedFileError` before any work if the lists are the user's."""
    format1_denseflow.adopt_format1_lists(output_directory)
    list_path = output_directory / layout.LIST_FILE_NAME
    # If the ownership records were deleted, a list in vidrec's format may still be managed. It is
    # checked at the end, when it can be compared with the new text.
    if list_path.is_file() and re.fullmatch(rb"(\S+ \d+ \d+\r?\n)+", list_path.read_bytes()):
        return
    ownership.check_managed_paths(list_path, output_directory / layout.CLASSES_FILE_NAME)


def _find_videos(
    paths: Sequence[Path], output_directory: Path, *, class_directories: bool
) -> dict[str, Path]:
    """Return the videos in `paths` by the name of their directory of images."""
    named_paths = []
    for _, relative_path in expand_video_paths(paths, excluded_directories=[output_directory]):
        path = normalize_path(relative_path)
        stem = path.name if path.is_dir() else path.stem
        name = f"{path.parent.name}/{stem}" if class_directories else stem
        name = layout.replace_whitespace(name).lstrip("/")
        if (output_directory / name).resolve() == path.resolve() or not stem.strip("."):
            raise DataError(
                f"{path}: its images would overwrite other files; choose another --out",
                code="output-conflict",
            )
        named_paths.append((name, path))
    return index_by_output_name(named_paths, "rename one, or use --class-folders")


def extract_images(
    paths: Sequence[Path],
    output_directory: Path,
    options: DenseflowOptions,
    parameters: Parameters,
    runner: Runner,
    *,
    class_directories: bool = False,
) -> ExtractionResult:
    """Write a directory of images for each video in `paths`, then list.txt and classes.txt.

    With `class_directories`, each lies in a directory named as the video's parent.
    """
    output_directory = output_directory.absolute()
    videos = _find_videos(paths, output_directory, class_directories=class_directories)
    versions = {name: ALGORITHMS[name] for name in ("frames", "flow", "features", "finetune")}
    key = {"algorithm": versions, **asdict(options), **asdict(parameters)}
    namespace = OutputNamespace.from_directory(
        output_directory, f"denseflow{options.step}", key, uses_records=True
    )

    def is_complete(name: str, summary: list[Any]) -> bool:
        metadata = DenseflowMetadata(*summary)
        if format1_denseflow.has_incorrect_format1_images(metadata, videos[name]):
            return False
        if metadata.label != layout.get_label(videos[name]):
            return False
        existing_names = {path.name for path in (output_directory / name).glob("*.jpg")}
        return options.list_image_names(metadata.frame_count) <= existing_names

    if not runner.shard:
        _check_lists_are_replaceable(output_directory)
    result = update_outputs(
        runner,
        namespace,
        videos,
        title=EXTRACT_FLOW,
        workload=WorkloadType.FLOW,
        write_output=functools.partial(
            _write_video_output, namespace, options, parameters, runner.compute
        ),
        is_complete=is_complete,
    )
    if not runner.shard:
        for path, text in layout.format_lists(namespace, options, videos, result.failures).items():
            write_text(path, text)
    return result
