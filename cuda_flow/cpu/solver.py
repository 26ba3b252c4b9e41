"""The kernel's entry point: the coarse-to-fine loop of TV-L1."""

import numpy as np

from cuda_flow.cpu.compilation import compile_with_cache
from cuda_flow.cpu.constants import Constants
from cuda_flow.cpu.image import export_flow
from cuda_flow.cpu.pyramid import build_pyramid, get_pyramid_image, upsample_flow
from cuda_flow.cpu.scratch import Scratch
from cuda_flow.cpu.simd import get_pointer, offset_pointers
from cuda_flow.cpu.state import U, V, create_level, get_plane
from cuda_flow.cpu.sweep import solve_level
from cuda_flow.cpu.warp import fill_taps


@compile_with_cache
def solve_pair(
    first_frame: np.ndarray,
    second_frame: np.ndarray,
    level_sizes: np.ndarray,
    constants: Constants,
    buffer: np.ndarray,
    layout: Scratch,
    output: np.ndarray,
) -> None:
    """Write the flow between two uint8 frames to `output` [H, W, 2]. All arrays are contiguous."""
    scratch = offset_pointers(get_pointer(buffer), layout)
    sizes = get_pointer(level_sizes)
    level_count = len(level_sizes)
    ratio = constants.level_ratio
    for frame, pyramid in (
        (get_pointer(first_frame), scratch.first_pyramid),
        (get_pointer(second_frame), scratch.second_pyramid),
    ):
        build_pyramid(frame, pyramid, sizes, level_count, ratio, scratch)
    coarsest_image = get_pyramid_image(scratch.first_pyramid, sizes, level_count - 1)
    for i in range(coarsest_image.height * coarsest_image.row_stride):
        scratch.initial_u[i] = 0
        scratch.initial_v[i] = 0
    for level_index in range(level_count - 1, -1, -1):
        first_image = get_pyramid_image(scratch.first_pyramid, sizes, level_index)
        second_image = get_pyramid_image(scratch.second_pyramid, sizes, level_index)
        fill_taps(second_image, constants.flow_unit, scratch.taps)
        level = create_level(scratch.state, scratch.columns, first_image.height, first_image.width)
        solve_level(level, first_image.pixels, constants, scratch)
        if level_index > 0:
            larger_image = get_pyramid_image(scratch.first_pyramid, sizes, level_index - 1)
            upsample_flow(level, larger_image.height, larger_image.width, ratio, scratch)
    export_flow(get_plane(level, U), get_plane(level, V), constants.flow_unit, get_pointer(output))
