"""The sections of the one buffer that a thread uses as working memory."""

from itertools import accumulate
from typing import Any, NamedTuple

from cuda_flow.cpu.image import (
    count_blocks,
)
from cuda_flow.cpu.simd import (
    CACHE_LINE_FLOATS,
    LANES,
)
from cuda_flow.cpu.state import (
    BLOCK_SIZE,
    COLUMN_BLOCK_SIZE,
    MARGIN_SIZE,
)
from cuda_flow.cpu.warp import BORDER, WEIGHT_BLOCK_SIZE, get_tap_stride


class Scratch(NamedTuple):
    """For each section, its size or offset in floats; in compiled code, its address."""

    state: Any
    columns: Any
    first_pyramid: Any
    second_pyramid: Any
    initial_u: Any
    initial_v: Any
    # Warping
    taps: Any
    weights: Any
    tap_offsets: Any  # int32
    # Resizing
    left_indices: Any  # int32
    right_indices: Any  # int32
    fractions: Any
    blended_row: Any


def compute_scratch_layout(level_sizes: list[tuple[int, int]]) -> tuple[Scratch, int]:
    """Return the offset of each section, aligned to a cache line, and the total size in floats."""
    height, width = level_sizes[0]
    block_count = count_blocks(width)
    padded_width = block_count * LANES
    pyramid_size = sum(rows * count_blocks(columns) * LANES for rows, columns in level_sizes)
    section_sizes = Scratch(
        state=MARGIN_SIZE + (height + 1) * (block_count + 1) * BLOCK_SIZE,
        columns=block_count * COLUMN_BLOCK_SIZE,
        first_pyramid=pyramid_size,
        second_pyramid=pyramid_size,
        initial_u=height * padded_width,
        initial_v=height * padded_width,
        taps=(height + 2 * BORDER) * get_tap_stride(block_count),
        weights=block_count * WEIGHT_BLOCK_SIZE,
        tap_offsets=padded_width,
        left_indices=padded_width,
        right_indices=padded_width,
        fractions=padded_width,
        blended_row=padded_width,
    )
    aligned_sizes = [size + -size % CACHE_LINE_FLOATS for size in section_sizes]
    *offsets, total_size = accumulate(aligned_sizes, initial=0)
    return Scratch(*offsets), total_size
