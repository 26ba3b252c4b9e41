"""Stand-alone extraction of flow or features, with one output file for each video."""

import functools
import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from vidrec.backbones.weights import BackboneSpec, fetch_weights
from vidrec.cache.namespaces import EXTRACT_FEATURES, EXTRACT_FLOW
from vidrec.errors import DataError
from vidrec.features.extractor import TimedFeatures, extract_batches, open_chunks, process_clip
from vidrec.features.precision import FLOAT32, PRECISION_ATTRIBUTE, meets_precision
from vidrec.features.sampling import FrameRequirements
from vidrec.features.store import write_features
from vidrec.migrations.format1_outputs import has_correct_format1_output, is_format1_summary
from vidrec.runtime.jobs import Runner, WorkloadType
from vidrec.settings import cache_keys
from vidrec.settings.schema import Settings, Stream
from vidrec.standalone.output_directory import (
    COLLISION_ADVICE,
    ExtractionResult,
    InputFile,
    OutputMetadata,
    OutputNamespace,
    update_outputs,
)
from vidrec.storage import hdf5
from vidrec.storage.video_paths import FLOW_VIDEO_SUFFIX, expand_video_paths, index_by_output_name
from vidrec.video import duplicate_frames, flow
from vidrec.video.chunks import divide_into_chunks
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.flow_files import write_flow_with_common_bound
from vidrec.video.frame_providers import FrameProvider
from vidrec.video.source import TimedFrame, VideoSource, read_duration
from vidrec.video.writer import write_mp4

FULL_SATURATION_SPEED = 0.02  # short sides per frame, in a flow video
NPY_SUFFIX = ".npy"


def _create_decode_options(settings: Settings, runner: Runner) -> DecodeOptions:
    """Return options that skip JPEG compression, since no frame is cached."""
    frames = settings.frames.model_copy(update={"keep_frames": False})
    return DecodeOptions(frames, settings.flow, runner.compute)


def _find_videos(paths: Sequence[Path], output_directory: Path) -> dict[str, Path]:
    """Return the videos in `paths` by output name."""
    named_paths = expand_video_paths(paths, excluded_directories=[output_directory])
    return index_by_output_name(named_paths, COLLISION_ADVICE)


def _is_output_complete(
    namespace: OutputNamespace, suffix: str, name: str, summary: list[Any]
) -> bool:
    """Return whether the output exists and is valid. One of format 1 must be verified first."""
    path = namespace.output_directory / f"{name}{suffix}"
    return not is_format1_summary(OutputMetadata(*summary)) and path.exists()


def _compute_flow(
    options: DecodeOptions, frames: Iterable[TimedFrame]
) -> Iterator[flow.QuantizedFlow]:
    gray_frames = itertools.starmap(duplicate_frames.convert_to_gray, frames)
    pairs = duplicate_frames.pair_distinct_frames(
        gray_frames, itertools.repeat(object=True), options.frames.still_tolerance
    )
    return options.compute_flow(pairs)


def _write_flow_file(
    namespace: OutputNamespace, options: DecodeOptions, video: InputFile
) -> list[Any]:
    """Write NAME.h5, and return its summary."""
    if has_correct_format1_output(namespace, video, options, uses_flow=True, stores_flow=True):
        return namespace.build_summary(video)
    timestamps: list[float] = []

    def read_frames() -> Iterator[TimedFrame]:
        for seconds, frame in VideoSource(video.path).read_frames(options.frames):
            timestamps.append(seconds)
            yield seconds, frame

    with namespace.create_hdf5_output(video, "flow", {}) as file:
        frames = read_frames()
        first_seconds, first_frame = next(frames)
        flows = _compute_flow(options, itertools.chain([(first_seconds, first_frame)], frames))
        write_flow_with_common_bound(file, flows, first_frame.shape[:2])
        hdf5.write_dataset(file, "seconds", np.array(timestamps))
    return namespace.build_summary(video)


def _write_flow_video(
    namespace: OutputNamespace, options: DecodeOptions, video: InputFile
) -> list[Any]:
    """Write a video of each frame beside its flow to the next, and return the summary."""
    pending_frames: deque[TimedFrame] = deque()

    def read_frames() -> Iterator[TimedFrame]:
        for timed_frame in VideoSource(video.path).read_frames(options.frames):
            pending_frames.append(timed_frame)
            yield timed_frame

    def render_frames() -> Iterator[TimedFrame]:
        for quantized_flow in _compute_flow(options, read_frames()):
            seconds, frame = pending_frames.popleft()
            max_speed = FULL_SATURATION_SPEED * min(frame.shape[:2]) * 127 / flow.BOUND
            flow_image = flow.colorize_flow(quantized_flow.apply_scale(), max_speed)
            yield seconds, np.hstack([frame, flow_image])
        for seconds, frame in pending_frames:  # the last frame has no flow
            yield seconds, np.hstack([frame, np.full_like(frame, 255)])

    with namespace.create_binary_output(video, FLOW_VIDEO_SUFFIX, {}) as file:
        write_mp4(file, render_frames(), quality=20)
    return namespace.build_summary(video)


def extract_flow(
    paths: Sequence[Path],
    output_directory: Path,
    settings: Settings,
    runner: Runner,
    *,
    as_video: bool = False,
) -> ExtractionResult:
    """Write NAME.h5, or NAME.flow.mp4, for each video in `paths`. Current outputs are kept."""
    options = _create_decode_options(settings, runner)
    key = cache_keys.build_flow_key(settings, options.frames)
    output_type = "flow-video" if as_video else "flow"
    suffix = FLOW_VIDEO_SUFFIX if as_video else ".h5"
    write_output = _write_flow_video if as_video else _write_flow_file
    namespace = OutputNamespace.from_directory(
        output_directory, output_type, key, uses_records=as_video
    )
    return update_outputs(
        runner,
        namespace,
        _find_videos(paths, output_directory),
        title=EXTRACT_FLOW,
        workload=WorkloadType.FLOW,
        write_output=functools.partial(write_output, namespace, options),
        is_complete=functools.partial(_is_output_complete, namespace, suffix),
    )


def _write_npy(file: BinaryIO, batches: Iterable[TimedFeatures]) -> None:
    """Write float32 [rows, D], batch by batch."""
    row_count = 0
    for _, features in batches:
        row_count += len(features)
        header = {"descr": "<f4", "fortran_order": False, "shape": (row_count, features[0].size)}
        file.seek(0)  # NumPy's header leaves room for the first axis to grow
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(0, os.SEEK_END)
        file.write(features.astype("<f4").tobytes())


def _write_features_file(
    namespace: OutputNamespace,
    options: DecodeOptions,
    network: BackboneSpec,
    video: InputFile,
    *,
    as_npy: bool,
) -> list[Any]:
    """Write NAME.h5 or NAME.npy, and return the summary. A single view has no axis."""
    from vidrec.backbones.runtime import get_precision_name, get_shared_encoder

    stream = network.stream
    may_keep_format1 = not as_npy and options.compute.precision != FLOAT32
    if may_keep_format1 and has_correct_format1_output(
        namespace, video, options, uses_flow=stream.input == "flow", stores_flow=False
    ):
        return namespace.build_summary(video)
    encoder = get_shared_encoder(network, options.compute)
    attributes = {PRECISION_ATTRIBUTE: get_precision_name(stream, options.compute)}

    def generate_batches(providers: Iterable[FrameProvider]) -> Iterator[TimedFeatures]:
        for provider in providers:
            for seconds, features in extract_batches(provider, stream, encoder, video.content_id):
                yield TimedFeatures(seconds, features[:, 0] if features.shape[1] == 1 else features)

    def write_output(providers: Iterable[FrameProvider]) -> None:
        if as_npy:
            with namespace.create_binary_output(video, NPY_SUFFIX, attributes) as npy_file:
                _write_npy(npy_file, generate_batches(providers))
        else:
            with namespace.create_hdf5_output(video, "features", attributes) as file:
                write_features(file, generate_batches(providers))

    source = VideoSource(video.path)
    if step_seconds := stream.sampling.every:
        chunks = divide_into_chunks(read_duration(video.path, options.frames.fps))
        chunks = [chunk for chunk in chunks if chunk.get_steps(step_seconds)]
        requirements = FrameRequirements.from_streams([stream])
        write_output(open_chunks(source, options, chunks, requirements))
    else:
        process_clip(source, options, [stream], lambda provider: write_output([provider]))
    return namespace.build_summary(video)


def extract_features(
    paths: Sequence[Path],
    output_directory: Path,
    settings: Settings,
    stream: Stream,
    runner: Runner,
    *,
    as_npy: bool = False,
) -> ExtractionResult:
    """Write NAME.h5, or NAME.npy, for each video in `paths`. Current outputs are kept."""
    if stream.finetune:
        raise DataError(
            "the stream has `finetune`, which needs labels: use a workspace",
            code="finetune-needs-workspace",
        )
    options = _create_decode_options(settings, runner)
    videos = _find_videos(paths, output_directory)
    weights = fetch_weights(stream.backbone, Path.cwd())
    network = BackboneSpec(stream.features, weights.content, weights.file)
    key = cache_keys.build_features_key(settings, options.frames, stream, weights.content)
    output_type = "npy" if as_npy else "features"
    suffix = NPY_SUFFIX if as_npy else ".h5"
    namespace = OutputNamespace.from_directory(
        output_directory, output_type, key, uses_records=as_npy
    )

    def is_complete(name: str, summary: list[Any]) -> bool:
        if not _is_output_complete(namespace, suffix, name, summary):
            return False
        return meets_precision(namespace.get_path(name), runner.compute.precision)

    return update_outputs(
        runner,
        namespace,
        videos,
        title=EXTRACT_FEATURES,
        workload=WorkloadType.NETWORK,
        write_output=functools.partial(
            _write_features_file, namespace, options, network, as_npy=as_npy
        ),
        is_complete=is_complete,
        required_paths=network.files,
    )
