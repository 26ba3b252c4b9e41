"""Bicubic sampling of the second frame and its gradient at the current flow.

A tap is a quad of 4 floats: a pixel's value, x gradient, y gradient, and an unused float. A row of
a bicubic window is thus 16 contiguous floats, and sampling needs no gather instruction.
"""

import numpy as np
from numba.extending import register_jitable
from numpy import float32 as f32

from cuda_flow.cpu.image import Image
from cuda_flow.cpu.simd import (
    CACHE_LINE_FLOATS,
    LANES,
    Pointer,
    Vector,
    broadcast,
    compiled,
    create_load,
    create_shuffle,
    floor,
    fma,
    get_pointer,
    inlined,
    load,
    maximum,
    minimum,
    offset_pointer,
    prefetch,
    shift_in_from_left,
    shift_in_from_right,
    store,
    store_offsets,
    store_quads,
    sum_registers,
)
from cuda_flow.cpu.state import (
    BLOCK_SIZE,
    COLUMN_BLOCK_SIZE,
    COLUMN_X,
    INVERSE,
    IS_INSIDE,
    IX,
    IY,
    RHO,
    Level,
    U,
    V,
)

Samples = tuple[Vector, Vector, Vector]  # value, x gradient, y gradient

BORDER = 4  # padding of the taps: positions are clamped to 2 pixels outside, and bicubic reads 2
PREFETCH_ROWS = 6  # the distance from the warped row to the prefetched row of taps
# Offsets of the planes in a block of weights: the x fraction, and the 4 rows' weights.
FRACTION_X, ROW_WEIGHTS, WEIGHT_BLOCK_SIZE = 0, LANES, 5 * LANES
# The weights of 4 adjacent taps are cubic polynomials; a row has the coefficients of one power.
CATMULL_ROM = np.array([[-1, 3, -3, 1], [2, -5, 4, -1], [-1, 0, 1, 0], [0, 2, 0, 0]], f32) / 2
TAP_COEFFICIENTS = np.repeat(CATMULL_ROM, 4)

load_window_row = create_load(16)
load_repeated_quad = create_load(4, repeat_count=4)
select_even_quads = create_shuffle(lambda i, n: i + i // 4 * 4)
select_odd_quads = create_shuffle(lambda i, n: i + i // 4 * 4 + 4)
# These interleave the low or the high halves of corresponding quads.
unpack_low = create_shuffle(lambda i, n: i // 4 * 4 + i % 4 // 2 + i % 2 * n)
unpack_high = create_shuffle(lambda i, n: i // 4 * 4 + i % 4 // 2 + i % 2 * n + 2)


@register_jitable
def get_tap_stride(block_count: int) -> int:
    return 4 * (block_count * LANES + 2 * BORDER)


@inlined
def transpose_quads(a: Vector, b: Vector, c: Vector, d: Vector) -> tuple[Vector, ...]:
    """Transpose each 4×4 matrix whose rows are corresponding quads of the arguments."""
    low_ac = unpack_low(a, c)
    low_bd = unpack_low(b, d)
    high_ac = unpack_high(a, c)
    high_bd = unpack_high(b, d)
    return (
        unpack_low(low_ac, low_bd),
        unpack_high(low_ac, low_bd),
        unpack_low(high_ac, high_bd),
        unpack_high(high_ac, high_bd),
    )


@compiled
def fill_taps(image: Image, flow_unit: f32, taps: Pointer) -> None:
    """Write a contiguous `image` and its gradient per `flow_unit` to edge-padded `taps`."""
    pixels, height, width, block_count, _, row_stride = image
    stride = get_tap_stride(block_count)
    gradient_scale = f32(0.5) * flow_unit  # for central differences
    for padded_y in range(height + 2 * BORDER):
        y = min(max(padded_y - BORDER, 0), height - 1)
        row = y * row_stride
        row_above = max(y - 1, 0) * row_stride
        row_below = min(y + 1, height - 1) * row_stride
        first_tap = padded_y * stride + 4 * BORDER
        left = shift_in_from_left(pixels[row], load(pixels, row + row_stride - LANES))
        last_right = shift_in_from_right(load(pixels, row), pixels[row + row_stride - 1])
        for block_index in range(block_count):
            block = block_index * LANES
            values = load(pixels, row + block)
            right = load(pixels, row + block + LANES) if block + LANES < row_stride else last_right
            above = load(pixels, row_above + block)
            dx = (right - left) * gradient_scale
            dy = (load(pixels, row_below + block) - above) * gradient_scale
            left = values
            tap = first_tap + 4 * block_index
            quads = transpose_quads(values, dx, dy, broadcast(0))
            for lane in range(4):
                store_quads(taps, tap + 4 * block_count * lane, 16 * block_count, quads[lane])
        last_tap = first_tap + 4 * (width - 1)
        for i in range(4 * BORDER):
            taps[first_tap - 4 * BORDER + i] = taps[first_tap + i % 4]
            taps[last_tap + 4 + i] = taps[last_tap + i % 4]


@inlined
def blend_rows(taps: Pointer, stride: int, weights: Pointer, offsets: Pointer, lane: int) -> Vector:
    """Return the weighted sum over the 4 rows of one lane's window."""
    window = offset_pointer(taps, offsets[lane])
    total = load_window_row(window, 0) * weights[ROW_WEIGHTS + lane]
    for i in range(1, 4):
        weight = weights[ROW_WEIGHTS + i * LANES + lane]
        total = fma(load_window_row(window, i * stride), weight, total)
    return total


@inlined
def sample_four_lanes(
    taps: Pointer, stride: int, weights: Pointer, offsets: Pointer, lane: int
) -> Samples:
    """Return vectors whose quads add up to the samples of lanes `lane` to `lane` + 3."""
    coefficients = get_pointer(TAP_COEFFICIENTS)
    fractions = load_repeated_quad(weights, FRACTION_X + lane)
    column_weights = load_window_row(coefficients, 0)
    for i in range(1, 4):
        column_weights = fma(column_weights, fractions, load_window_row(coefficients, 16 * i))
    values, ix, iy, _ = transpose_quads(
        blend_rows(taps, stride, weights, offsets, lane),
        blend_rows(taps, stride, weights, offsets, lane + 1),
        blend_rows(taps, stride, weights, offsets, lane + 2),
        blend_rows(taps, stride, weights, offsets, lane + 3),
    )
    return (
        sum_registers(values * column_weights),
        sum_registers(ix * column_weights),
        sum_registers(iy * column_weights),
    )


@inlined
def add_adjacent_quads(a: Samples, b: Samples) -> Samples:
    """Add each pair of quads: those of `a` fill the lower lanes, and those of `b` the upper."""
    return (
        select_even_quads(a[0], b[0]) + select_odd_quads(a[0], b[0]),
        select_even_quads(a[1], b[1]) + select_odd_quads(a[1], b[1]),
        select_even_quads(a[2], b[2]) + select_odd_quads(a[2], b[2]),
    )


@inlined
def sample_block(taps: Pointer, stride: int, weights: Pointer, offsets: Pointer) -> Samples:
    """Return the samples of all lanes. Each doubling of `LANES` adds a level of sums."""
    samples = sample_four_lanes(taps, stride, weights, offsets, 0)
    if LANES >= 8:
        samples = add_adjacent_quads(samples, sample_four_lanes(taps, stride, weights, offsets, 4))
    if LANES == 16:
        third = sample_four_lanes(taps, stride, weights, offsets, 8)
        fourth = sample_four_lanes(taps, stride, weights, offsets, 12)
        samples = add_adjacent_quads(samples, add_adjacent_quads(third, fourth))
    return samples


@inlined
def locate_windows(
    level: Level, y: int, flow_unit: f32, weights: Pointer, offsets: Pointer
) -> None:
    """Compute the interpolation weights and the top left tap's offset for each pixel of row y."""
    for block_index in range(level.block_count):
        block = (y + 1) * level.row_size + block_index * BLOCK_SIZE
        x = load(level.columns, block_index * COLUMN_BLOCK_SIZE + COLUMN_X)
        warped_x = fma(load(level.state, block + U), flow_unit, x)
        warped_y = fma(load(level.state, block + V), flow_unit, y)
        warped_x = minimum(maximum(warped_x, -2), level.width)  # also replaces NaN
        warped_y = minimum(maximum(warped_y, -2), level.height)
        floor_x = floor(warped_x)
        floor_y = floor(warped_y)
        weight_block = block_index * WEIGHT_BLOCK_SIZE
        store(weights, weight_block + FRACTION_X, warped_x - floor_x)
        fraction_y = warped_y - floor_y
        for i in range(4):
            weight = fma(fraction_y, CATMULL_ROM[0, i], CATMULL_ROM[1, i])
            weight = fma(weight, fraction_y, CATMULL_ROM[2, i])
            weight = fma(weight, fraction_y, CATMULL_ROM[3, i])
            store(weights, weight_block + ROW_WEIGHTS + i * LANES, weight)
        tap_y = floor_y + (BORDER - 1)
        tap_x = fma(floor_x, 4, 4 * (BORDER - 1))
        store_offsets(offsets, block_index * LANES, tap_y, get_tap_stride(level.block_count), tap_x)


@inlined
def sample_row(level: Level, y: int, taps: Pointer, weights: Pointer, offsets: Pointer) -> None:
    """Write the samples of row y to the state: the gradient to IX and IY, and the value to RHO."""
    stride = get_tap_stride(level.block_count)
    for block_index in range(level.block_count):
        block = (y + 1) * level.row_size + block_index * BLOCK_SIZE
        # Sampling is compute-bound, so a later row of taps is prefetched during it.
        for line in range(0, 4 * LANES, CACHE_LINE_FLOATS):
            prefetch(taps, (y + BORDER + PREFETCH_ROWS) * stride + block_index * 4 * LANES + line)
        block_weights = offset_pointer(weights, block_index * WEIGHT_BLOCK_SIZE)
        block_offsets = offset_pointer(offsets, block_index * LANES)
        values, ix, iy = sample_block(taps, stride, block_weights, block_offsets)
        store(level.state, block + IX, ix)
        store(level.state, block + IY, iy)
        store(level.state, block + RHO, values)


@inlined
def linearize_row(level: Level, y: int, first_frame: Pointer) -> None:
    """Derive IX, IY, RHO and INVERSE in row y from the samples that `sample_row` wrote."""
    state = level.state
    for block_index in range(level.block_count):
        block = (y + 1) * level.row_size + block_index * BLOCK_SIZE
        pixel = (y * level.block_count + block_index) * LANES
        prefetch(first_frame, pixel + level.block_count * LANES)
        mask = load(level.columns, block_index * COLUMN_BLOCK_SIZE + IS_INSIDE)
        ix = load(state, block + IX) * mask
        iy = load(state, block + IY) * mask
        flow_term = fma(ix, load(state, block + U), iy * load(state, block + V))
        store(state, block + IX, ix)
        store(state, block + IY, iy)
        store(state, block + RHO, load(state, block + RHO) - load(first_frame, pixel) - flow_term)
        store(state, block + INVERSE, -1 / maximum(fma(ix, ix, iy * iy), 1e-12))


@compiled
def warp_row(
    level: Level, y: int, first_frame: Pointer, flow_unit: f32, buffers: tuple[Pointer, ...]
) -> None:
    """Linearize the second frame around the flow of row y. `first_frame` is a contiguous image.

    `buffers` holds the second frame's taps, and scratch space for weights and int32 offsets.
    The three loops are separate to keep their dependency chains short.
    """
    taps, weights, offsets = buffers
    locate_windows(level, y, flow_unit, weights, offsets)
    sample_row(level, y, taps, weights, offsets)
    linearize_row(level, y, first_frame)
