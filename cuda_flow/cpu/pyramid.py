"""Bilinear resizing: of the frames to each pyramid level, and of the flow to the next level."""

from numpy import float32 as f32

from cuda_flow.cpu.image import (
    Image,
    count_blocks,
    create_image,
    get_column_offset,
    import_frame,
)
from cuda_flow.cpu.scratch import Scratch
from cuda_flow.cpu.simd import (
    LANES,
    Pointer,
    cast_to_int32_pointer,
    compiled,
    fma,
    gather,
    inlined,
    load,
    offset_pointer,
    store,
)
from cuda_flow.cpu.state import (
    Level,
    U,
    V,
    get_plane,
)


@compiled
def resize_bilinear(
    source: Image, output: Image, step_y: f32, step_x: f32, gain: f32, scratch: Scratch
) -> None:
    """Fill `output` with `gain` × `source`. Pixel i samples at i × step: no half-pixel offset.

    The padding repeats the last column.
    """
    left_indices = cast_to_int32_pointer(scratch.left_indices)
    right_indices = cast_to_int32_pointer(scratch.right_indices)
    fractions = scratch.fractions
    blended_row = scratch.blended_row
    for i in range(output.block_count * LANES):
        x = min(i % LANES * output.block_count + i // LANES, output.width - 1)
        left_x = min(int(f32(x) * step_x), source.width - 1)
        right_x = min(left_x + 1, source.width - 1)
        left_indices[i] = get_column_offset(left_x, source.block_count, LANES)
        right_indices[i] = get_column_offset(right_x, source.block_count, LANES)
        fractions[i] = f32(x) * step_x - f32(left_x)
    for y in range(output.height):
        top_y = min(int(f32(y) * step_y), source.height - 1)
        bottom_y = min(top_y + 1, source.height - 1)
        fraction_y = f32(y) * step_y - f32(top_y)
        for block_index in range(source.block_count):
            block = block_index * source.block_stride
            top = load(source.pixels, top_y * source.row_stride + block)
            bottom = load(source.pixels, bottom_y * source.row_stride + block)
            store(blended_row, block_index * LANES, fma(bottom - top, fraction_y, top) * gain)
        for block_index in range(output.block_count):
            left = gather(blended_row, left_indices, block_index * LANES)
            right = gather(blended_row, right_indices, block_index * LANES)
            values = fma(right - left, load(fractions, block_index * LANES), left)
            store(output.pixels, y * output.row_stride + block_index * output.block_stride, values)


@compiled
def get_pyramid_image(pyramid: Pointer, sizes: Pointer, level_index: int) -> Image:
    """Return one of the consecutive images in `pyramid`. `sizes` is [levels, (height, width)]."""
    offset = 0
    for i in range(level_index):
        offset += sizes[2 * i] * count_blocks(sizes[2 * i + 1]) * LANES
    pixels = offset_pointer(pyramid, offset)
    return create_image(pixels, sizes[2 * level_index], sizes[2 * level_index + 1])


@compiled
def build_pyramid(
    frame: Pointer, pyramid: Pointer, sizes: Pointer, level_count: int, ratio: f32, scratch: Scratch
) -> None:
    image = create_image(pyramid, sizes[0], sizes[1])
    import_frame(frame, image)
    for level_index in range(1, level_count):
        smaller_image = get_pyramid_image(pyramid, sizes, level_index)
        resize_bilinear(image, smaller_image, ratio, ratio, f32(1), scratch)
        image = smaller_image


@inlined
def upsample_flow(level: Level, height: int, width: int, ratio: f32, scratch: Scratch) -> None:
    """Set the initial flow of the next level, of `height` × `width`, from the flow of `level`."""
    step_y = f32(level.height / height)
    step_x = f32(level.width / width)
    for plane, pixels in ((U, scratch.initial_u), (V, scratch.initial_v)):
        output = create_image(pixels, height, width)
        resize_bilinear(get_plane(level, plane), output, step_y, step_x, ratio, scratch)
