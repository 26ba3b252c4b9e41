"""Products of float32 matrices, computed in int16.

Each row of both operands is scaled to the Euclidean norm `ROW_NORM`, and rounded. So its elements
fit in int16 and, by the Cauchy-Schwarz inequality, every partial sum fits in int32. An output's
error is about 1.3e-5 × the product of the norms of its two rows.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from cuda_flow.cpu import simd
from cuda_flow.cpu.compilation import compile_with_cache
from cuda_flow.cpu.simd import LANES

ROW_NORM = np.float32(32000)
MIN_SQUARED_NORM = np.float32(1e-30)  # avoids a division by zero for a row of zeros
# A tile's sums occupy 12 of AVX2's 16 registers.
TILE_ROWS = 6
TILE_VECTORS = 2
TILE_COLUMNS = TILE_VECTORS * LANES
BLOCK_ROWS = 6 * TILE_ROWS  # input rows that stay in the L2 cache for all weights

_multiply_tile = simd.create_int16_product(TILE_ROWS, TILE_VECTORS)
# Its threads do not survive a fork, but `limit_threads_if_forked` keeps a child from using them.
_get_executor = functools.cache(ThreadPoolExecutor)


class PackedWeights(NamedTuple):
    """Weights [outputs, inputs]. `outputs` is a multiple of TILE_COLUMNS, and `inputs` is even."""

    panels: np.ndarray  # [outputs / TILE_COLUMNS, inputs / 2, TILE_COLUMNS] pairs of int16
    scales: np.ndarray  # float32 [outputs]
    bias: np.ndarray  # float32 [outputs]


@numba.njit(fastmath={"reassoc"}, error_model="numpy")
def _quantize_rows(matrix: np.ndarray, quantized: np.ndarray, scales: np.ndarray) -> None:
    """Fill the leading elements, so that `quantized * scales[:, None]` approximates `matrix`."""
    for row in range(len(matrix)):
        squared_norm = MIN_SQUARED_NORM
        for column in range(matrix.shape[1]):
            squared_norm += matrix[row, column] * matrix[row, column]
        norm = np.sqrt(squared_norm)
        scales[row] = norm / ROW_NORM
        factor = ROW_NORM / norm
        for column in range(matrix.shape[1]):
            quantized[row, column] = np.int32(np.rint(matrix[row, column] * factor))


@numba.njit(cache=True)
def _pack_weights(weight: np.ndarray, bias: np.ndarray) -> PackedWeights:
    """Quantize `weight` [outputs, inputs], padded with zeros to an even number of inputs."""
    pair_count = (weight.shape[1] + 1) // 2
    panels = np.empty((len(weight) // TILE_COLUMNS, pair_count, TILE_COLUMNS), np.int32)
    scales = np.empty(len(weight), np.float32)
    rows = np.zeros((TILE_COLUMNS, 2 * pair_count), np.int16)
    row_pairs = rows.view(np.int32)
    for index in range(len(panels)):
        start = index * TILE_COLUMNS
        _quantize_rows(weight[start : start + TILE_COLUMNS], rows, scales[start:])
        for pair in range(pair_count):
            for row in range(TILE_COLUMNS):
                panels[index, pair, row] = row_pairs[row, pair]
    return PackedWeights(panels, scales, bias)


@simd.compiled
def _multiply_rows(
    inputs: np.ndarray, weights: PackedWeights, first_output: int, outputs: np.ndarray
) -> None:
    """Fill `outputs` with `inputs` times the weights from `first_output` on, plus their bias.

    Both arrays are contiguous. No access checks bounds.
    """
    pair_count = weights.panels.shape[1]
    padded_width = 2 * pair_count
    output_count = outputs.shape[1]
    rows = np.zeros((BLOCK_ROWS, padded_width), np.int16)
    row_scales = np.empty(BLOCK_ROWS, np.float32)
    sums = np.empty((TILE_ROWS, TILE_COLUMNS), np.float32)
    panels = simd.offset_pointer(simd.get_pointer(weights.panels), first_output * pair_count)
    scales = simd.offset_pointer(simd.get_pointer(weights.scales), first_output)
    bias = simd.offset_pointer(simd.get_pointer(weights.bias), first_output)
    for block_start in range(0, len(inputs), BLOCK_ROWS):
        row_count = min(BLOCK_ROWS, len(inputs) - block_start)
        _quantize_rows(inputs[block_start : block_start + row_count], rows, row_scales)
        block_outputs = simd.offset_pointer(simd.get_pointer(outputs), block_start * output_count)
        for tile_column in range(0, output_count, TILE_COLUMNS):
            panel = simd.offset_pointer(panels, tile_column * pair_count)
            for tile_row in range(0, row_count, TILE_ROWS):
                tile_inputs = simd.offset_pointer(simd.get_pointer(rows), tile_row * padded_width)
                _multiply_tile(tile_inputs, panel, pair_count, simd.get_pointer(sums))
                for row in range(min(TILE_ROWS, row_count - tile_row)):
                    row_scale = row_scales[np.uintp(tile_row + row)]
                    row_outputs = simd.offset_pointer(
                        block_outputs, (tile_row + row) * output_count
                    )
                    for lane in range(0, TILE_COLUMNS, LANES):
                        column = tile_column + lane
                        values = simd.load(simd.get_pointer(sums), row * TILE_COLUMNS + lane)
                        factors = simd.load(scales, column) * row_scale
                        values = simd.fma(values, factors, simd.load(bias, column))
                        simd.store(row_outputs, column, values)


@compile_with_cache
def _multiply_batch(
    inputs: np.ndarray, weights: PackedWeights, outputs: np.ndarray, start: int, stop: int
) -> None:
    """Fill the rows from `start` to `stop` of each matrix of `outputs`."""
    for index in range(len(inputs)):
        first_output = index * outputs.shape[2]
        _multiply_rows(inputs[index, start:stop], weights, first_output, outputs[index, start:stop])


def is_weight_supported(weight: Tensor) -> bool:
    """Return whether `Int16Matrices` accepts a layer's `weight` [outputs, …]."""
    return weight.dtype == torch.float32 and len(weight) % TILE_COLUMNS == 0


class Int16Matrices:
    """Constant weights [matrices, outputs, inputs], for which `is_weight_supported` holds."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._shape = weight.shape
        rows = weight.detach().flatten(0, 1).contiguous()
        row_biases = rows.new_zeros(len(rows))
        if bias is not None:
            row_biases += bias.detach()
        self._weights = _pack_weights(rows.numpy(), row_biases.numpy())

    def multiply(self, inputs: Tensor) -> Tensor:
        """Return [matrices, rows, outputs] for `inputs` [matrices, rows, inputs]."""
        matrix_count, output_count, input_count = self._shape
        if len(inputs) != matrix_count or inputs.shape[2] != input_count:
            raise RuntimeError(
                f"inputs {list(inputs.shape)} do not fit weights {list(self._shape)}"
            )
        row_count = inputs.shape[1]
        outputs = torch.empty(matrix_count, row_count, output_count, dtype=torch.float32)
        arguments = inputs.detach().float().contiguous().numpy(), self._weights, outputs.numpy()
        thread_count = torch.get_num_threads()
        bounds = [index * row_count // thread_count for index in range(thread_count + 1)]
        map_ranges = _get_executor(thread_count).map if thread_count > 1 else map
        list(map_ranges(functools.partial(_multiply_batch, *arguments), bounds, bounds[1:]))
        return outputs
