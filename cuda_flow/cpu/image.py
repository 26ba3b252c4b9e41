"""Images with interleaved columns, and their conversion from and to row-major arrays.

A row consists of `block_count` vectors, and lane l of block b holds column l × block_count + b. The
left and right neighbors of a block's pixels are therefore the adjacent blocks, and lanes are
shifted only at the ends of a row. Columns from `width` onward are padding, with finite values.
"""

from typing import NamedTuple

from numba.extending import register_jitable
from numpy import float32 as f32

from cuda_flow.cpu.simd import (
    LANES,
    Pointer,
    compiled,
    inlined,
)


class Image(NamedTuple):
    pixels: Pointer
    height: int
    width: int
    block_count: int
    block_stride: int  # floats between the blocks of a row
    row_stride: int


@register_jitable
def count_blocks(width: int) -> int:
    return (width + LANES - 1) // LANES


@inlined
def create_image(pixels: Pointer, height: int, width: int) -> Image:
    """Return a contiguous image at the address `pixels`."""
    block_count = count_blocks(width)
    return Image(pixels, height, width, block_count, LANES, block_count * LANES)


@inlined
def get_column_offset(x: int, block_count: int, block_stride: int) -> int:
    return x % block_count * block_stride + x // block_count


@compiled
def import_frame(frame: Pointer, output: Image) -> None:
    """Fill `output` from a row-major uint8 `frame`. The padding repeats the last column."""
    for y in range(output.height):
        for block_index in range(output.block_count):
            block = y * output.row_stride + block_index * output.block_stride
            for lane in range(LANES):
                x = min(lane * output.block_count + block_index, output.width - 1)
                output.pixels[block + lane] = frame[y * output.width + x]


@compiled
def export_flow(u: Image, v: Image, gain: f32, output: Pointer) -> None:
    """Fill the row-major `output` [H, W, 2] with `gain` × two images of the same layout."""
    for y in range(u.height):
        for lane in range(LANES):
            first_x = lane * u.block_count
            for block_index in range(min(u.block_count, u.width - first_x)):
                source = y * u.row_stride + block_index * u.block_stride + lane
                target = 2 * (y * u.width + first_x + block_index)
                output[target] = gain * u.pixels[source]
                output[target + 1] = gain * v.pixels[source]
