"""Color metadata and bit depth of decoded frames. Tag values are those of ITU-T H.273."""

from collections.abc import Iterable

import av

UNSPECIFIED = 2
HDR_TRANSFERS = (16, 18)  # PQ and HLG
BT2020_MATRIX = 9
BT2020_MATRIX_VARIANTS = range(10, 16)
# FFmpeg's scaler rejects all other values, even if it has no conversion to apply.
SUPPORTED_TRANSFERS = {1, 2, 4, 5, 6, 7, 8, *range(11, 19)}
SUPPORTED_PRIMARIES = {1, 2, *range(4, 13), 22}
SUPPORTED_MATRICES = {0, 1, 2, 4, 5, 6, 7, 9}

SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)


def normalize_color_tags(frame: av.VideoFrame) -> av.VideoFrame:
    """Replace, in place, each unsupported color tag by the closest supported one."""
    if frame.color_trc not in SUPPORTED_TRANSFERS:
        frame.color_trc = UNSPECIFIED
    if frame.color_primaries not in SUPPORTED_PRIMARIES:
        frame.color_primaries = UNSPECIFIED
    if frame.colorspace in BT2020_MATRIX_VARIANTS:
        frame.colorspace = BT2020_MATRIX
    elif frame.colorspace not in SUPPORTED_MATRICES:
        frame.colorspace = UNSPECIFIED
    return frame


def get_gain_pixel_format(frame: av.VideoFrame) -> str | None:
    """Return the pixel format in which to apply gain; None unless `frame` is 16-bit gray or RGB.

    Scientific cameras store 8 to 14 significant bits in such frames.
    """
    pixel_format = frame.format
    if pixel_format.components[0].bits != 16 or "f16" in pixel_format.name:
        return None
    if pixel_format.is_rgb:
        return "rgb48le"
    return "gray16le" if len(pixel_format.components) < 3 else None


def estimate_gain(frames: Iterable[av.VideoFrame]) -> int:
    """Return the factor from the lowest sensor bit depth that can hold `frames` to 16 bits."""
    max_value = 0
    for frame in frames:
        pixel_format = get_gain_pixel_format(frame)
        if pixel_format is None:
            return 1
        pixels = normalize_color_tags(frame).to_ndarray(format=pixel_format)
        max_value = max(max_value, int(pixels.max()))
        if max_value.bit_length() > SENSOR_BIT_DEPTHS[-2]:
            return 1
    if max_value == 0:
        return 1
    bit_depth = min(depth for depth in SENSOR_BIT_DEPTHS if depth >= max_value.bit_length())
    return 1 << (16 - bit_depth)
