"""The messages between the reader and the decoder process, and the limits on input videos."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple

MAX_SIDE = 16384  # pixels
MAX_PIXELS = 8192 * 8192
MAX_ASPECT_RATIO = 16
MAX_HOURS = 25  # a daily file overruns by seconds, or by an hour when daylight saving time ends
DURATION_TOLERANCE_SECONDS = 600
DEFAULT_FPS = 25  # for sources that declare no frame rate, such as image sequences

# A request is one line of JSON. Each reply is this header, then a payload.
REPLY_HEADER = struct.Struct("<BdII")  # reply type, seconds, height, width


class ReplyType(IntEnum):
    FRAME = 0  # the payload is height × width × 3 bytes of RGB
    HEARTBEAT = 1  # no payload
    END = 2  # the payload is `width` bytes of JSON: the result of a query
    ERROR = 3  # the payload is `width` bytes of UTF-8: the error message


@dataclass(frozen=True)
class DecodeRequest:
    """A request for frames or, if `query` is set, for metadata. Times are in seconds."""

    path: str
    fps: float | None
    short_side: int | None
    start: float | None = None
    end: float | None = None
    # Ascending indices of the frames to return. None selects all; [] returns only timestamps.
    requested_indices: list[int] | None = None
    seek_seconds: float = 0.0  # the time of the first requested frame, if known; enables seeking
    include_all_times: bool = False  # also return unrequested frames, without pixels
    # Measure times from `start`. If `start` is in a gap, the preceding frame is returned for it.
    from_start: bool = False
    thread_count: int = 1
    use_gain: bool = True  # apply `VideoProperties.gain`
    is_quick: bool = False  # scale before the conversion to RGB, with a cheaper filter
    allow_upscale: bool = True
    region: Sequence[float] | None = None  # left, top, right, bottom; pixels or fractions
    query: Literal["properties", "times", "estimated_times"] | None = None


class VideoProperties(NamedTuple):
    delay: float  # seconds from the start of the file to its first frame
    gain: int  # the multiplier of 16-bit pixel values that fills their unused high bits
    has_frame_rate: bool  # if False, the source is read at the request's `fps`
    is_playable: bool  # common browsers play it, with the same timestamps as the decoder
    width: float  # as displayed: upright, with square pixels
    height: float


class UnreadableError(Exception):
    """The video cannot be decoded. The reader raises the message as a `VideoError`."""


def check_frame_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise UnreadableError(
            f"frame size {width}×{height} exceeds the limit of {MAX_SIDE} pixels per side "
            f"and {MAX_PIXELS // 10**6} megapixels"
        )


def check_duration(seconds: float) -> None:
    if seconds > MAX_HOURS * 3600 + DURATION_TOLERANCE_SECONDS:
        raise UnreadableError(
            f"duration of {seconds / 3600:.1f} hours exceeds the limit of {MAX_HOURS} hours"
        )
