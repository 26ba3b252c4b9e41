"""Optical flow of a video: solved in batches, scaled by time, and quantized to int8."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from cuda_flow import Parameters, tvl1
from cuda_flow.backends import BACKENDS
from cuda_flow.devices import get_cpu_thread_count
from cuda_flow.quantization import MAX_LEVEL, scale_to_levels
from cuda_flow.solver import solve_quantized
from vidrec.compute import ComputeOptions
from vidrec.prefetch import prefetch
from vidrec.video.duplicate_frames import FramePair, GrayFrame

NO_MOTION = 128  # zero flow in a uint8 image
BOUND = 20  # pixels of motion that are quantized to ±127
SATURATION_LEVEL = 126.5  # larger values round to the limit of int8
# In units of 1 / fps. Flow divided by a longer frame interval would round to zero.
MAX_FRAME_INTERVAL = 6.5
# This fraction of a pair's pixels may exceed the bound, and are clipped.
MAX_OUTLIER_FRACTION = 0.01
MIN_GRADIENT_CORRELATION = 0.62  # real motion aligns two frames' gradients better; a cut, worse
MAX_SCALE = 16
GPU_BATCH_PIXELS = 96_000_000  # for all videos in progress together
CPU_BATCH_PIXELS = 1_000_000  # for each thread

Pair = tuple[GrayFrame, GrayFrame]


class QuantizedFlow(NamedTuple):
    """The flow of one pair."""

    values: np.ndarray  # int8 [H, W, 2]
    scale: int = 1  # above 1 where the motion is too fast for int8
    periods: float = 1  # its duration in units of 1 / fps; above 1 only for a slow camera

    def apply_scale(self) -> np.ndarray:
        """Return a model's input, in which 127 is BOUND pixels: int8, or int16 if it is scaled."""
        return self.values if self.scale == 1 else self.values.astype(np.int16) * self.scale


class BatchBudget:
    """The batch size of one device, which the videos in progress on it divide among them.

    A GPU joins their batches, so a video that is alone takes a larger one.
    """

    def __init__(self, device: str) -> None:
        self._device = device
        self._video_count = 0
        self._lock = threading.RLock()  # the garbage collector may close a generator under it

    @contextmanager
    def register_video(self) -> Iterator[None]:
        with self._lock:
            self._video_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._video_count -= 1

    def get_batch_size(self, frame_pixel_count: int) -> int:
        """Return the number of pairs in the next batch of a registered video."""
        if self._device == "cpu":
            return get_cpu_thread_count() * max(1, CPU_BATCH_PIXELS // frame_pixel_count)
        return max(2, GPU_BATCH_PIXELS // max(1, self._video_count) // frame_pixel_count)


@functools.cache
def get_batch_budget(device: str) -> BatchBudget:
    """Return the budget that all threads share, as they share the device's memory."""
    return BatchBudget(device)


def _stack_frames(batch: Sequence[Pair | FramePair]) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Return the distinct frames [T, H, W] of `batch`, and each pair as indices into them."""
    pixels_by_id = {id(frame): frame.pixels for pair in batch for frame in pair[:2]}
    index_by_id = {frame_id: index for index, frame_id in enumerate(pixels_by_id)}
    index_pairs = [(index_by_id[id(pair[0])], index_by_id[id(pair[1])]) for pair in batch]
    return np.stack(list(pixels_by_id.values())), index_pairs


def _solve_batch(
    batch: Sequence[Pair | FramePair], parameters: Parameters, compute: ComputeOptions
) -> Iterable[np.ndarray]:
    """Return the flow of each pair. A repeated frame or pair is passed to the solver once."""
    if not batch:
        return ()
    device, backend = compute.resolve_flow_backend()
    frames, index_pairs = _stack_frames(batch)
    distinct_pairs: list[tuple[int, int]] = list(dict.fromkeys(index_pairs))
    flows: np.ndarray = tvl1(
        frames, device, backend=backend, parameters=parameters, pairs=distinct_pairs
    )
    if len(distinct_pairs) < len(batch):
        rows: dict[tuple[int, int], int] = {pair: row for row, pair in enumerate(distinct_pairs)}
        flows = flows[[rows[pair] for pair in index_pairs]]
    return flows


def _map_batches[P: (Pair, FramePair), Result](
    pairs: Iterable[P], compute: ComputeOptions, process: Callable[[list[P]], Iterable[Result]]
) -> Iterator[Result]:
    """Yield the results of `process` for each batch. Reading and solving run in the background."""
    device, _ = compute.resolve_flow_backend()
    budget = get_batch_budget(device)
    pairs = iter(pairs)
    first_pair = next(pairs, None)
    if first_pair is None:
        return
    pixel_count = first_pair[0].pixels.size
    pairs = itertools.chain([first_pair], pairs)

    def read_batch() -> list[P]:
        return list(itertools.islice(pairs, budget.get_batch_size(pixel_count)))

    with budget.register_video():
        for results in prefetch(map(process, prefetch(iter(read_batch, [])))):
            yield from results


def solve_pairs(
    pairs: Iterable[Pair], parameters: Parameters, compute: ComputeOptions
) -> Iterator[tuple[Pair, np.ndarray]]:
    """Yield each pair with its flow, float32 [H, W, 2] in pixels."""

    def solve_batch(batch: list[Pair]) -> Iterable[tuple[Pair, np.ndarray]]:
        return zip(batch, _solve_batch(batch, parameters, compute), strict=True)

    return _map_batches(pairs, compute, solve_batch)


def is_from_slow_camera(pair: FramePair, fps: float | None) -> bool:
    return fps is not None and pair.frame_interval * fps > MAX_FRAME_INTERVAL


def _sample_magnitudes(flow: np.ndarray) -> np.ndarray:
    """Return the larger of |x| and |y| at every fourth row and column of `flow` [H, W, 2]."""
    return np.asarray(np.maximum(abs(flow[::4, ::4, 0]), abs(flow[::4, ::4, 1])))


def is_saturated(values: np.ndarray) -> bool:
    """Return whether more than outliers of int8 [H, W, 2] reach the limits of int8."""
    is_at_limit = _sample_magnitudes(values) > SATURATION_LEVEL
    return bool(is_at_limit.mean() > MAX_OUTLIER_FRACTION)


def _sample_gradients(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the signed roots of the gradients at `mask`. Unrooted, one edge would dominate."""
    gradients = np.dstack(cv2.spatialGradient(image))[::4, ::4][mask].astype(float).ravel()
    return np.asarray(np.sign(gradients) * np.sqrt(abs(gradients)))


def _select_scale(pair: FramePair, flow: np.ndarray, gain: float) -> int:
    """Return the factor by which to widen the range: above 1 for fast motion, but not for a cut."""
    magnitudes = _sample_magnitudes(flow) * gain
    is_fast = magnitudes > SATURATION_LEVEL
    if is_fast.mean() <= MAX_OUTLIER_FRACTION:
        return 1
    height, width = flow.shape[:2]
    targets = flow + np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    is_fast &= ((targets >= 0) & (targets < (width, height))).all(2)[::4, ::4]
    warped_image = cv2.remap(pair.second.pixels, *cv2.split(targets), cv2.INTER_LINEAR)
    expected = _sample_gradients(pair.first.pixels, is_fast)
    actual = _sample_gradients(warped_image, is_fast)
    norm = math.sqrt((expected @ expected) * (actual @ actual))
    if expected @ actual <= MIN_GRADIENT_CORRELATION * norm:
        return 1
    max_magnitude = np.quantile(magnitudes, 1 - MAX_OUTLIER_FRACTION)
    return min(math.ceil(max_magnitude / SATURATION_LEVEL), MAX_SCALE)


@dataclass(frozen=True)
class QuantizingSolver:
    """Solves pairs, and quantizes `zoom` times their motion in 1 / `fps` seconds.

    Without `fps`, or for a slow camera, it is the motion in one frame interval.
    """

    parameters: Parameters
    compute: ComputeOptions
    fps: float | None
    zoom: float
    clips_fast_flow: bool

    def solve_pairs(self, pairs: Iterable[FramePair]) -> Iterator[QuantizedFlow]:
        """Yield the flow of each pair. That of a still pair is zero, and is not solved."""
        return _map_batches(pairs, self.compute, self._solve_batch)

    def _get_periods(self, pair: FramePair) -> float:
        if self.fps and is_from_slow_camera(pair, self.fps):
            return pair.frame_interval * self.fps
        return 1

    def _get_gain(self, pair: FramePair) -> float:
        """Return the quantization levels for each pixel of the solver's flow."""
        if self.fps:
            duration = pair.elapsed_seconds * self.fps / self._get_periods(pair)
        elif pair.has_duplicate_frames:
            duration = pair.elapsed_seconds / pair.frame_interval
        else:
            duration = 1
        return MAX_LEVEL / BOUND / duration * self.zoom

    def _quantize_on_host(self, pair: FramePair, flow: np.ndarray) -> QuantizedFlow:
        """Quantize `flow`, with a wider range if it is fast. This overwrites `flow`."""
        gain = self._get_gain(pair)
        scale = 1 if self.clips_fast_flow else _select_scale(pair, flow, gain)
        [levels] = scale_to_levels(flow[None], np.array([gain / scale], np.float32))
        return QuantizedFlow(levels.astype(np.int8), scale, self._get_periods(pair))

    def _quantize_on_device(self, pairs: Sequence[FramePair]) -> list[QuantizedFlow | None]:
        """Return each pair's flow, or None where the host must choose its range."""
        device, backend = self.compute.resolve_flow_backend()
        if not pairs or not BACKENDS[backend].can_quantize:
            return [None] * len(pairs)
        frames, index_pairs = _stack_frames(pairs)
        gains = np.array([self._get_gain(pair) for pair in pairs], np.float32)
        flows = solve_quantized(
            frames,
            device,
            backend=backend,
            parameters=self.parameters,
            pairs=index_pairs,
            gains=gains,
        )
        return [
            QuantizedFlow(values, 1, self._get_periods(pair))
            if self.clips_fast_flow or not is_saturated(values)
            else None
            for pair, values in zip(pairs, flows, strict=True)
        ]

    def _solve_batch(self, batch: list[FramePair]) -> list[QuantizedFlow]:
        zeros = np.zeros((*batch[0].first.pixels.shape, 2), np.int8)
        flows = [QuantizedFlow(zeros, 1, self._get_periods(pair)) for pair in batch]
        moving_rows = [row for row, pair in enumerate(batch) if pair.first is not pair.second]
        host_rows = []
        device_flows = self._quantize_on_device([batch[row] for row in moving_rows])
        for row, device_flow in zip(moving_rows, device_flows, strict=True):
            if device_flow:
                flows[row] = device_flow
            else:
                host_rows.append(row)
        host_flows = _solve_batch([batch[row] for row in host_rows], self.parameters, self.compute)
        for row, values in zip(host_rows, host_flows, strict=True):
            flows[row] = self._quantize_on_host(batch[row], values)
        return flows


def colorize_flow(flow: np.ndarray, max_speed: float) -> np.ndarray:
    """Return uint8 RGB in Middlebury's colours (Baker et al., 2011).

    Hue shows direction. Saturation shows speed, up to `max_speed` in the units of `flow`.
    """
    speed, angle = cv2.cartToPolar(*cv2.split(flow.astype(np.float32)), angleInDegrees=True)
    hue = np.interp(angle * 55 / 360, (0, 15, 21, 25, 36, 49, 55), np.arange(7) * 60)
    hsv = cv2.merge([hue.astype(np.float32), np.minimum(speed / max_speed, 1), np.ones_like(speed)])
    return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB) * 255).astype(np.uint8)
