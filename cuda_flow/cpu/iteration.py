"""One TV-L1 iteration on a range of rows: the updates of the flow and of the dual variables."""

from numpy import float32 as f32

from cuda_flow.cpu.constants import Constants
from cuda_flow.cpu.simd import (
    CACHE_LINE_FLOATS,
    LANES,
    Pointer,
    Vector,
    broadcast,
    compiled,
    fma,
    inlined,
    load,
    maximum,
    minimum,
    prefetch,
    shift_in_from_left,
    shift_in_from_right,
    sqrt,
    store,
    sum_lanes,
)
from cuda_flow.cpu.state import (
    BLOCK_SIZE,
    COLUMN_BLOCK_SIZE,
    HAS_RIGHT_NEIGHBOR,
    INVERSE,
    IX,
    IY,
    PIPELINE_DEPTH,
    RHO,
    UX,
    UY,
    VX,
    VY,
    Level,
    U,
    V,
)

# For u and v: the squared gradient norms of one block, the norms of the block before it, and the
# normalization factors of the block before that.
Pipeline = tuple[Vector, Vector, Vector, Vector, Vector, Vector]


@inlined
def compute_divergence(state: Pointer, block: int, upper_block: int, x_plane: int) -> Vector:
    """Return the backward-difference divergence of the duals in `x_plane` and the next plane."""
    y_plane = x_plane + LANES
    dx = load(state, block + x_plane) - load(state, block - BLOCK_SIZE + x_plane)
    return dx + load(state, block + y_plane) - load(state, upper_block + y_plane)


@inlined
def update_flow(
    state: Pointer, block: int, upper_block: int, constants: Constants
) -> tuple[Vector, Vector, Vector]:
    """Update the flow of one block. Return the new u and v, and their squared change."""
    ix = load(state, block + IX)
    iy = load(state, block + IY)
    u = load(state, block + U)
    v = load(state, block + V)
    step = fma(ix, u, fma(iy, v, load(state, block + RHO))) * load(state, block + INVERSE)
    step = minimum(maximum(step, -constants.max_data_step), constants.max_data_step)
    u_divergence = compute_divergence(state, block, upper_block, UX)
    v_divergence = compute_divergence(state, block, upper_block, VX)
    new_u = fma(step, ix, fma(u_divergence, constants.tau, u))
    new_v = fma(step, iy, fma(v_divergence, constants.tau, v))
    store(state, block + U, new_u)
    store(state, block + V, new_v)
    du = new_u - u
    dv = new_v - v
    return new_u, new_v, fma(du, du, dv * dv)


@inlined
def step_duals(
    state: Pointer, block: int, plane: int, x_plane: int, below: Vector, mask: Vector
) -> Vector:
    """Add the gradient of `plane` to `x_plane` and the next plane; return its squared norm."""
    y_plane = x_plane + LANES
    center = load(state, block + plane)
    dx = (load(state, block + BLOCK_SIZE + plane) - center) * mask
    dy = below - center
    store(state, block + x_plane, load(state, block + x_plane) + dx)
    store(state, block + y_plane, load(state, block + y_plane) + dy)
    # The constant prevents denormal numbers, which are slow, in static regions.
    return fma(dx, dx, fma(dy, dy, 1e-30))


@inlined
def create_pipeline() -> Pipeline:
    """Return a pipeline that multiplies the `PIPELINE_DEPTH` blocks before a row by exactly 1."""
    return broadcast(0), broadcast(0), broadcast(0), broadcast(0), broadcast(1), broadcast(1)


@inlined
def advance_pipeline(state: Pointer, block: int, pipeline: Pipeline) -> Pipeline:
    """Advance the division of the duals by 1 + |gradient| in the 3 blocks before `block`.

    The square root, the division and the multiplication each work on a different block. As one
    dependency chain, they would exceed the CPU's scheduling window. Unless `update_duals` follows,
    `block` enters the pipeline with a gradient of zero, and so gets a factor of 1.
    """
    u_square, v_square, u_norm, v_norm, u_factor, v_factor = pipeline
    block -= PIPELINE_DEPTH * BLOCK_SIZE
    store(state, block + UX, load(state, block + UX) * u_factor)
    store(state, block + UY, load(state, block + UY) * u_factor)
    store(state, block + VX, load(state, block + VX) * v_factor)
    store(state, block + VY, load(state, block + VY) * v_factor)
    # One division yields both reciprocals: it computes 1 / ((1 + u_norm) (1 + v_norm)).
    u_divisor = u_norm + 1
    inverse_product = 1 / fma(v_norm, u_divisor, u_divisor)
    u_factor = fma(inverse_product, v_norm, inverse_product)
    v_factor = inverse_product * u_divisor
    return broadcast(0), broadcast(0), sqrt(u_square), sqrt(v_square), u_factor, v_factor


@inlined
def update_duals(
    level: Level, row: int, block_index: int, u_below: Vector, v_below: Vector, pipeline: Pipeline
) -> Pipeline:
    """Start the update of one block's duals, which the next `PIPELINE_DEPTH` advances complete."""
    block = row + block_index * BLOCK_SIZE
    mask = load(level.columns, block_index * COLUMN_BLOCK_SIZE + HAS_RIGHT_NEIGHBOR)
    u_square = step_duals(level.state, block, U, UX, u_below, mask)
    v_square = step_duals(level.state, block, V, VX, v_below, mask)
    return u_square, v_square, pipeline[2], pipeline[3], pipeline[4], pipeline[5]


@inlined
def drain_pipeline(state: Pointer, block: int, pipeline: Pipeline) -> None:
    """Complete the updates of the blocks before `block`."""
    for i in range(PIPELINE_DEPTH):
        pipeline = advance_pipeline(state, block + i * BLOCK_SIZE, pipeline)


@inlined
def wrap_flow(level: Level, row: int) -> None:
    """Copy the right neighbors of the flow in a row's last block to the scratch block after it."""
    for plane in (U, V):
        neighbors = shift_in_from_right(load(level.state, row + plane), broadcast(0))
        store(level.state, row + level.block_count * BLOCK_SIZE + plane, neighbors)


@inlined
def wrap_duals(level: Level, row: int) -> None:
    """Copy the left neighbors of a row's first block of duals to the scratch block before it."""
    last_block = row + (level.block_count - 1) * BLOCK_SIZE
    for plane in (UX, VX):
        neighbors = shift_in_from_left(broadcast(0), load(level.state, last_block + plane))
        store(level.state, row - BLOCK_SIZE + plane, neighbors)


@inlined
def update_rows(
    level: Level, start_y: int, stop_y: int, constants: Constants, prefetch_range: tuple[int, int]
) -> f32:
    """Update the flow in a range of rows and the duals one row above; return the squared change.

    Both share one loop, so that the duals' square roots overlap with the flow's arithmetic.
    `prefetch_range` is the first offset of the state to prefetch, and its increment per block.
    """
    prefetch_offset, prefetch_step = prefetch_range
    squared_change = broadcast(0)
    pipeline = create_pipeline()
    for y in range(start_y, stop_y):
        upper_row = y * level.row_size
        row = upper_row + level.row_size
        wrap_flow(level, upper_row)
        wrap_duals(level, row)
        for block_index in range(level.block_count):
            block = row + block_index * BLOCK_SIZE
            upper_block = block - level.row_size
            for line in range(0, 4 * LANES, CACHE_LINE_FLOATS):
                prefetch(level.state, prefetch_offset + line)
            prefetch_offset += prefetch_step
            pipeline = advance_pipeline(level.state, upper_block, pipeline)
            u, v, block_change = update_flow(level.state, block, upper_block, constants)
            squared_change += block_change
            pipeline = update_duals(level, upper_row, block_index, u, v, pipeline)
        pipeline = advance_pipeline(level.state, row - BLOCK_SIZE, pipeline)  # the scratch block
    drain_pipeline(level.state, stop_y * level.row_size, pipeline)
    return sum_lanes(squared_change)


@compiled
def update_last_duals(level: Level) -> None:
    """Update the duals of the last row, where the vertical gradient is zero."""
    row = level.height * level.row_size
    wrap_flow(level, row)
    pipeline = create_pipeline()
    for block_index in range(level.block_count):
        block = row + block_index * BLOCK_SIZE
        pipeline = advance_pipeline(level.state, block, pipeline)
        u = load(level.state, block + U)
        v = load(level.state, block + V)
        pipeline = update_duals(level, row, block_index, u, v, pipeline)
    drain_pipeline(level.state, row + level.block_count * BLOCK_SIZE, pipeline)
