"""The warps and iterations of one pyramid level: their order in memory, and the stopping rule."""

from numpy import float32 as f32

from cuda_flow.cpu.constants import Constants
from cuda_flow.cpu.iteration import update_last_duals, update_rows
from cuda_flow.cpu.scratch import Scratch
from cuda_flow.cpu.simd import (
    Pointer,
    cast_to_int32_pointer,
    compiled,
    inlined,
)
from cuda_flow.cpu.state import (
    BLOCK_SIZE,
    Level,
    clear_padding_row,
    initialize_row,
)
from cuda_flow.cpu.warp import warp_row

SWEEP_WORKING_SET_BYTES = 384 << 10  # the rows that one sweep updates should fit the L2 cache
MIN_SWEEP_ITERATIONS = 8
BAND_BLOCKS = 256  # the size of a band, which is rounded to whole rows
NO_WARP = -1


@inlined
def iterate_band(
    level: Level, band_y: int, band_height: int, iteration_count: int, constants: Constants
) -> f32:
    """Run each iteration on `band_height` rows, and return the last iteration's squared change.

    The first iteration starts at row `band_y`, and each other one a row above the previous one.
    Together they prefetch the next band.
    """
    next_band = (band_y + band_height + 1) * level.row_size
    prefetch_size = band_height * level.row_size // iteration_count
    prefetch_step = BLOCK_SIZE // iteration_count + 1
    squared_change = f32(0)
    for iteration in range(iteration_count):
        first_y = band_y - iteration
        start_y = max(first_y, 0)
        stop_y = min(first_y + band_height, level.height)
        prefetch_range = next_band + iteration * prefetch_size, prefetch_step
        if start_y < stop_y:
            if start_y == 0:  # the previous iteration wrote duals to the padding row
                clear_padding_row(level)
            if iteration == iteration_count - 1:
                squared_change = update_rows(level, start_y, stop_y, constants, prefetch_range)
            else:  # in this inlined copy, LLVM removes the unused sum
                update_rows(level, start_y, stop_y, constants, prefetch_range)
        if first_y <= level.height < first_y + band_height:
            update_last_duals(level)
    return squared_change


@inlined
def run_sweep(
    level: Level,
    first_frame: Pointer,
    iteration_count: int,
    warp_index: int,
    constants: Constants,
    scratch: Scratch,
) -> f32:
    """Run iterations in one pass over memory, and return the last iteration's squared change.

    Unless `warp_index` is `NO_WARP`, the same pass first warps each row, and for warp 0 initializes
    it.
    """
    window_buffers = scratch.taps, scratch.weights, cast_to_int32_pointer(scratch.tap_offsets)
    band_height = max(1, BAND_BLOCKS // level.block_count)
    squared_change = f32(0)
    for band_y in range(0, level.height + iteration_count, band_height):
        if warp_index != NO_WARP:
            for y in range(band_y, min(band_y + band_height, level.height)):
                if warp_index == 0:
                    initialize_row(level, y, scratch.initial_u, scratch.initial_v)
                warp_row(level, y, first_frame, constants.flow_unit, window_buffers)
        squared_change += iterate_band(level, band_y, band_height, iteration_count, constants)
    return squared_change


@compiled
def solve_level(level: Level, first_frame: Pointer, constants: Constants, scratch: Scratch) -> None:
    """Refine the initial flow in `scratch`, and leave the result in the state of `level`."""
    max_iterations = constants.max_iterations
    sweep_limit = max(MIN_SWEEP_ITERATIONS, SWEEP_WORKING_SET_BYTES // (4 * level.row_size))
    tolerance = constants.epsilon**2 * level.height * level.width
    for warp_index in range(constants.warp_count):
        completed_iterations = 0
        check_interval = 2  # iterations until the next convergence check
        while check_interval > 0:
            sweep_warp_index = warp_index if completed_iterations == 0 else NO_WARP
            for start in range(0, check_interval, sweep_limit):
                iteration_count = min(sweep_limit, check_interval - start)
                error = run_sweep(
                    level, first_frame, iteration_count, sweep_warp_index, constants, scratch
                )
            completed_iterations += check_interval
            # As in OpenCV's CUDA version, the interval grows with the error.
            interval = (int(min(error / tolerance, max_iterations)) + 2) // 2 * 2
            remaining_iterations = max_iterations - completed_iterations
            check_interval = min(interval, remaining_iterations) if error > tolerance else 0
