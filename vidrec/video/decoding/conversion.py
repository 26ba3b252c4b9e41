"""Conversion of decoded frames to their displayed form: progressive, upright, square-pixel RGB."""

import itertools
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

import av
import av.filter
import numpy as np

from vidrec.video.decoding.color import HDR_TRANSFERS, get_gain_pixel_format
from vidrec.video.decoding.frame_source import TimedFrame
from vidrec.video.decoding.protocol import (
    MAX_ASPECT_RATIO,
    DecodeRequest,
    UnreadableError,
    check_frame_size,
)
from vidrec.video.region import FrameSize, convert_to_fractions, format_size, is_in_pixels

type FilterSpec = tuple[str, str]  # an FFmpeg filter's name and options

TONE_MAPPING_OPTIONS = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"
# FFmpeg 8 assumes centered chroma samples. FFmpeg 9 defaults to the file's tag, which would change
# the input of saved models.
CHROMA_LOCATION_OPTIONS = "in_chroma_loc=center:out_chroma_loc=center"
TIME_BASE = Fraction(1, 1000)
FULL_REGION: tuple[float, ...] = (0, 0, 1, 1)
MAX_REGION_FRACTION = 1.001  # allows for rounding
MIN_FILL_FRACTION = 0.97  # a frame that fills more of each output side is stretched, not padded
QUICK_PIXEL_FORMATS = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p")


class Orientation(NamedTuple):
    """The operations that make a stored frame upright, in the order of their application."""

    transpose: bool = False
    flip_horizontal: bool = False
    flip_vertical: bool = False


def _read_orientation(frame: av.VideoFrame) -> Orientation | None:
    """Return the orientation in the frame's display matrix; None if it has no matrix."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    xx, xy, _, yx, yy = struct.unpack_from("=5i", bytes(matrix))
    if abs(xy) > abs(xx):
        return Orientation(transpose=True, flip_horizontal=yx < 0, flip_vertical=xy < 0)
    return Orientation(transpose=False, flip_horizontal=xx < 0, flip_vertical=yy < 0)


def get_display_size(
    frame: av.VideoFrame, pixel_aspect: Fraction, orientation: Orientation | None = None
) -> FrameSize:
    """Return the upright size in square pixels. `orientation` defaults to the frame's own."""
    orientation = orientation or _read_orientation(frame) or Orientation()
    width = float(frame.width * pixel_aspect)
    height = float(frame.height)
    return (height, width) if orientation.transpose else (width, height)


def _get_layout(frame: av.VideoFrame) -> tuple[int, int, str, int, int, int]:
    """Return the properties that all frames of one filter graph must share."""
    color_tags = int(frame.colorspace), int(frame.color_range), int(frame.color_trc)
    return frame.width, frame.height, frame.format.name, *color_tags


def _build_filter_graph(frame: av.VideoFrame, filters: Iterable[FilterSpec]) -> av.filter.Graph:
    """Return a linear graph of `filters`, for frames with the layout of `frame`."""
    width, height, pixel_format, colorspace, color_range, _ = _get_layout(frame)
    source_options = (
        f"video_size={width}x{height}:pix_fmt={pixel_format}:time_base={TIME_BASE}"
        f":pixel_aspect=1/1:colorspace={colorspace}:range={color_range}"
    )
    graph = av.filter.Graph()
    graph.threads = 1
    specs = [("buffer", source_options), *filters, ("buffersink", "")]
    nodes = [graph.add(name, options or None) for name, options in specs]
    graph.link_nodes(*nodes).configure()
    return graph


def deinterlace_frames(frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
    """Yield one frame per input frame, deinterlacing those that are flagged as interlaced."""

    def get_group_key(timed_frame: TimedFrame) -> tuple[bool, object]:
        _, frame = timed_frame
        return frame.interlaced_frame, _get_layout(frame)

    for (is_interlaced, _), group in itertools.groupby(frames, get_group_key):
        if is_interlaced:
            yield from _apply_yadif(group)
        else:
            yield from group


def _apply_yadif(frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
    """Yield `frames` deinterlaced by FFmpeg's yadif filter, with their original times."""
    graph = None
    pending_times: deque[float] = deque()
    for index, (seconds, frame) in enumerate(frames):
        if graph is None:
            graph = _build_filter_graph(frame, [("yadif", "mode=send_frame")])
        frame.pts = index
        frame.time_base = TIME_BASE
        graph.vpush(frame)
        pending_times.append(seconds)
        if len(pending_times) > 1:  # the filter has a lookahead of one frame
            yield pending_times.popleft(), graph.vpull()
    if graph is not None:
        graph.vpush(None)
        yield pending_times.popleft(), graph.vpull()


def _resolve_region(request: DecodeRequest, frame_size: FrameSize) -> tuple[float, ...]:
    """Return the requested region as fractions of `frame_size`."""
    if not request.region:
        return FULL_REGION
    region = tuple(request.region)
    if is_in_pixels(region):
        region = convert_to_fractions(region, frame_size)
    if max(region) > MAX_REGION_FRACTION:
        raise UnreadableError(f"the region lies outside its {format_size(frame_size)} pixels")
    return region


def _convert_to_pixels(fraction: float, size: int, minimum: int = 0) -> int:
    return min(size, max(minimum, round(fraction * size)))


class FrameConverter:
    """Converts frames to RGB arrays of one size, which the first frame determines.

    A later frame with another aspect ratio is letterboxed.
    """

    def __init__(
        self, first_frame: av.VideoFrame, pixel_aspect: Fraction, request: DecodeRequest, gain: int
    ) -> None:
        self._pixel_aspect = pixel_aspect
        self._gain = gain
        self._is_quick = request.is_quick
        self._orientation = _read_orientation(first_frame) or Orientation()
        self._region = _resolve_region(request, get_display_size(first_frame, pixel_aspect))
        width, height = self._get_region_size(first_frame)
        if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
            raise UnreadableError(
                f"the aspect ratio of {format_size((width, height))} exceeds {MAX_ASPECT_RATIO}:1"
            )
        scale = request.short_side / min(width, height) if request.short_side else 1
        if not request.allow_upscale:
            scale = min(scale, 1)
        self._output_width = max(1, round(width * scale))
        self._output_height = max(1, round(height * scale))
        check_frame_size(self._output_width, self._output_height)
        self._graph: av.filter.Graph | None = None
        self._graph_key: object = None

    def convert_frame(self, frame: av.VideoFrame) -> np.ndarray:
        """Return uint8 [H, W, 3]."""
        self._orientation = _read_orientation(frame) or self._orientation
        graph_key = _get_layout(frame), self._orientation
        if self._graph is None or graph_key != self._graph_key:
            self._graph = _build_filter_graph(frame, self._generate_filters(frame))
            self._graph_key = graph_key
        self._graph.vpush(frame)
        return np.ascontiguousarray(self._graph.vpull().to_ndarray())

    def _get_region_size(self, frame: av.VideoFrame) -> FrameSize:
        """Return the displayed size of the region in `frame`, before scaling."""
        width, height = get_display_size(frame, self._pixel_aspect, self._orientation)
        left, top, right, bottom = self._region
        return width * (right - left), height * (bottom - top)

    def _format_crop_options(self, frame: av.VideoFrame) -> str:
        """Return the region as `width:height:x:y`, in pixels of the stored, unrotated frame."""
        left, top, right, bottom = self._region
        x = 1 - right if self._orientation.flip_horizontal else left
        y = 1 - bottom if self._orientation.flip_vertical else top
        width = right - left
        height = bottom - top
        if self._orientation.transpose:
            x, y = y, x
            width, height = height, width
        values = (
            _convert_to_pixels(width, frame.width, minimum=2),
            _convert_to_pixels(height, frame.height, minimum=2),
            _convert_to_pixels(x, frame.width),
            _convert_to_pixels(y, frame.height),
        )
        return ":".join(map(str, values))

    def _generate_filters(self, frame: av.VideoFrame) -> Iterator[FilterSpec]:
        """Yield the filters for `frame`: crop, gain, scaling to RGB, orientation and padding."""
        region_width, region_height = self._get_region_size(frame)
        scale = min(self._output_width / region_width, self._output_height / region_height)
        width = max(1, round(region_width * scale))
        height = max(1, round(region_height * scale))
        fill_fraction = min(width / self._output_width, height / self._output_height)
        needs_padding = fill_fraction <= MIN_FILL_FRACTION
        if not needs_padding:
            width = self._output_width
            height = self._output_height
        scaled_size = f"{height}:{width}" if self._orientation.transpose else f"{width}:{height}"

        if self._region != FULL_REGION:
            yield "crop", self._format_crop_options(frame)
        if self._gain > 1 and (pixel_format := get_gain_pixel_format(frame)):
            yield "format", pixel_format
            yield "lut", ":".join(f"c{channel}=val*{self._gain}" for channel in range(3))
        yield from self._generate_scale_filters(frame, scaled_size, is_downscale=scale < 1)
        yield "format", "rgb24"
        if self._orientation.transpose:
            yield "transpose", "cclock_flip"
        if self._orientation.flip_horizontal:
            yield "hflip", ""
        if self._orientation.flip_vertical:
            yield "vflip", ""
        if needs_padding:
            yield "pad", f"{self._output_width}:{self._output_height}:-1:-1"

    def _generate_scale_filters(
        self, frame: av.VideoFrame, size: str, *, is_downscale: bool
    ) -> Iterator[FilterSpec]:
        """Yield filters that scale to `size` (`width:height`). The last one converts the colors."""
        exact_options = (
            f"{size}:flags=bicubic+accurate_rnd+full_chroma_int:{CHROMA_LOCATION_OPTIONS}"
        )
        if int(frame.color_trc) in HDR_TRANSFERS:
            # Tone mapping has a high cost per pixel, so it follows the scaling.
            yield "scale", f"{size}:{CHROMA_LOCATION_OPTIONS}"
            yield "format", "yuv444p10le"
            yield "scale", f"{exact_options}:{TONE_MAPPING_OPTIONS}"
        elif self._is_quick and frame.format.name in QUICK_PIXEL_FORMATS:
            interpolation = "bilinear" if is_downscale else "bicubic"
            yield "scale", f"{size}:flags={interpolation}:{CHROMA_LOCATION_OPTIONS}"
            yield "format", frame.format.name
            yield "scale", CHROMA_LOCATION_OPTIONS
        else:
            yield "scale", exact_options
