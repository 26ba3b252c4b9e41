"""The memory layout of one pyramid level's solver state.

The state is [height + 1, block_count + 1, 10 planes, LANES], so that a row is contiguous in memory.
Columns are interleaved as in `image`. Row 0 is padding above the image, and the last block of a row
is scratch space. In the padding columns, the flow and the dual variables remain zero.
"""

from typing import NamedTuple

from cuda_flow.cpu.image import Image, count_blocks
from cuda_flow.cpu.simd import (
    LANES,
    Pointer,
    broadcast,
    compiled,
    inlined,
    load,
    offset_pointer,
    store,
)

# Offsets of the planes in a block. RHO is the residual at zero flow; INVERSE is -1 / |gradient|².
IX, IY, RHO, INVERSE, U, V, UX, UY, VX, VY, BLOCK_SIZE = range(0, 11 * LANES, LANES)
# Offsets of the planes in a block of the column table: x, x < width and x < width - 1.
COLUMN_X, IS_INSIDE, HAS_RIGHT_NEIGHBOR, COLUMN_BLOCK_SIZE = range(0, 4 * LANES, LANES)
PIPELINE_DEPTH = 3  # blocks from the start to the end of a dual update
MARGIN_SIZE = PIPELINE_DEPTH * BLOCK_SIZE  # floats before row 0, which that pipeline accesses


class Level(NamedTuple):
    state: Pointer
    columns: Pointer  # the column table
    height: int
    width: int
    block_count: int
    row_size: int  # floats per row of the state


@compiled
def create_level(state: Pointer, columns: Pointer, height: int, width: int) -> Level:
    """Return a level at the two addresses, with its column table filled."""
    block_count = count_blocks(width)
    for block_index in range(block_count):
        for lane in range(LANES):
            x = lane * block_count + block_index
            offset = block_index * COLUMN_BLOCK_SIZE + lane
            columns[offset + COLUMN_X] = x
            columns[offset + IS_INSIDE] = x < width
            columns[offset + HAS_RIGHT_NEIGHBOR] = x < width - 1
    state = offset_pointer(state, MARGIN_SIZE)
    return Level(state, columns, height, width, block_count, (block_count + 1) * BLOCK_SIZE)


@inlined
def get_plane(level: Level, plane: int) -> Image:
    pixels = offset_pointer(level.state, level.row_size + plane)
    return Image(pixels, level.height, level.width, level.block_count, BLOCK_SIZE, level.row_size)


@inlined
def clear_padding_row(level: Level) -> None:
    for offset in range(-MARGIN_SIZE, level.row_size, LANES):
        store(level.state, offset, broadcast(0))


@inlined
def initialize_row(level: Level, y: int, u: Pointer, v: Pointer) -> None:
    """Copy row y of the flow from the contiguous images `u` and `v`, and set its duals to zero."""
    row = (y + 1) * level.row_size
    for block_index in range(level.block_count):
        block = row + block_index * BLOCK_SIZE
        source = (y * level.block_count + block_index) * LANES
        mask = load(level.columns, block_index * COLUMN_BLOCK_SIZE + IS_INSIDE)
        store(level.state, block + U, load(u, source) * mask)
        store(level.state, block + V, load(v, source) * mask)
    for block in range(row, row + level.row_size, BLOCK_SIZE):  # including the scratch block
        for plane in range(UX, BLOCK_SIZE, LANES):
            store(level.state, block + plane, broadcast(0))
