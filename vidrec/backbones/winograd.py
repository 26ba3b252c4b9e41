"""3×3 convolutions by Winograd's algorithm F(4×4, 3×3) (Lavin and Gray, 2016), for inference.

A tile of 4×4 outputs takes 36 multiplications for each pair of channels, instead of 144. Numba
transforms the tiles, and PyTorch multiplies the matrices. The relative error is about 2e-6.
"""

import functools

import numba
import numpy as np
import torch
from torch import Tensor, nn

OUTPUT_SIDE = 4
INPUT_SIDE = 6
CELL_COUNT = INPUT_SIDE**2
# Channels are transformed in blocks. A tile's block is a flat array [6, 6, BLOCK_SIZE], whose
# constant strides let the compiler vectorize the transforms. Copies read the block size from a
# shape instead, since a loop of constant length is unrolled before it can be vectorized.
BLOCK_SIZE = 64
ROW_STRIDE = INPUT_SIDE * BLOCK_SIZE
FILTER_TRANSFORM = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
TWO, FOUR, FIVE, EIGHT = np.array([2, 4, 5, 8], np.float32)


@numba.njit(inline="always")
def _transform_input_line(tile: np.ndarray, start: int, stride: int) -> None:
    """Multiply the six cells from `start` by the input transform, in place."""
    for channel in range(BLOCK_SIZE):
        index = start + channel
        x0 = tile[index]
        x1 = tile[index + stride]
        x2 = tile[index + 2 * stride]
        x3 = tile[index + 3 * stride]
        x4 = tile[index + 4 * stride]
        x5 = tile[index + 5 * stride]
        tile[index] = FOUR * x0 - FIVE * x2 + x4
        tile[index + stride] = (x4 - FOUR * x2) + (x3 - FOUR * x1)
        tile[index + 2 * stride] = (x4 - FOUR * x2) - (x3 - FOUR * x1)
        tile[index + 3 * stride] = (x4 - x2) + TWO * (x3 - x1)
        tile[index + 4 * stride] = (x4 - x2) - TWO * (x3 - x1)
        tile[index + 5 * stride] = FOUR * x1 - FIVE * x3 + x5


@numba.njit(inline="always")
def _transform_output_line(tile: np.ndarray, start: int, stride: int) -> None:
    """Multiply the six cells from `start` by the output transform, into the first four."""
    for channel in range(BLOCK_SIZE):
        index = start + channel
        x1 = tile[index + stride]
        x2 = tile[index + 2 * stride]
        x3 = tile[index + 3 * stride]
        x4 = tile[index + 4 * stride]
        x5 = tile[index + 5 * stride]
        tile[index] += (x1 + x2) + (x3 + x4)
        tile[index + stride] = (x1 - x2) + TWO * (x3 - x4)
        tile[index + 2 * stride] = (x1 + x2) + FOUR * (x3 + x4)
        tile[index + 3 * stride] = (x1 - x2) + EIGHT * (x3 - x4) + x5


@numba.njit(nogil=True, cache=True)
def _transform_inputs(images: np.ndarray, cells: np.ndarray) -> None:
    """Fill `cells` [36, N, rows, columns, blocks, 64] from `images` [N, H, W, blocks, 64]."""
    _, height, width, _, block_size = images.shape
    tile = np.empty(CELL_COUNT * BLOCK_SIZE, np.float32)
    for image, row, column, block in np.ndindex(cells.shape[1:5]):
        for cell in range(CELL_COUNT):
            y = OUTPUT_SIDE * row + cell // INPUT_SIDE - 1
            x = OUTPUT_SIDE * column + cell % INPUT_SIDE - 1
            if 0 <= y < height and 0 <= x < width:
                for channel in range(block_size):
                    tile[cell * BLOCK_SIZE + channel] = images[image, y, x, block, channel]
            else:
                for channel in range(block_size):
                    tile[cell * BLOCK_SIZE + channel] = 0
        for line in range(INPUT_SIDE):
            _transform_input_line(tile, line * BLOCK_SIZE, ROW_STRIDE)
        for line in range(INPUT_SIDE):
            _transform_input_line(tile, line * ROW_STRIDE, BLOCK_SIZE)
        for cell in range(CELL_COUNT):
            for channel in range(block_size):
                cells[cell, image, row, column, block, channel] = tile[cell * BLOCK_SIZE + channel]


@numba.njit(nogil=True, cache=True)
def _transform_outputs(cells: np.ndarray, bias: np.ndarray, images: np.ndarray) -> None:
    """Fill `images` from `cells`, both shaped as for `_transform_inputs`, and add `bias`."""
    _, height, width, _, block_size = images.shape
    tile = np.empty(CELL_COUNT * BLOCK_SIZE, np.float32)
    for image, row, column, block in np.ndindex(cells.shape[1:5]):
        for cell in range(CELL_COUNT):
            for channel in range(block_size):
                tile[cell * BLOCK_SIZE + channel] = cells[cell, image, row, column, block, channel]
        for line in range(INPUT_SIDE):
            _transform_output_line(tile, line * BLOCK_SIZE, ROW_STRIDE)
        for line in range(OUTPUT_SIDE):
            _transform_output_line(tile, line * ROW_STRIDE, BLOCK_SIZE)
        top = OUTPUT_SIDE * row
        left = OUTPUT_SIDE * column
        for y in range(min(OUTPUT_SIDE, height - top)):
            for x in range(min(OUTPUT_SIDE, width - left)):
                for channel in range(block_size):
                    value = tile[y * ROW_STRIDE + x * BLOCK_SIZE + channel] + bias[block, channel]
                    images[image, top + y, left + x, block, channel] = value


def _split_channels(tensor: Tensor) -> np.ndarray:
    """Return a view whose last axis is divided into [blocks, BLOCK_SIZE]."""
    return tensor.detach().unflatten(-1, (-1, BLOCK_SIZE)).numpy()


class WinogradConv2d(nn.Module):
    """Replaces a frozen float32 convolution on the CPU, for which `is_supported` holds."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution = convolution

    @staticmethod
    def is_supported(module: nn.Module) -> bool:
        return (
            type(module) is nn.Conv2d
            and module.kernel_size == (3, 3)
            and module.stride == module.padding == module.dilation == (1, 1)
            and module.padding_mode == "zeros"
            and module.groups == 1
            and module.bias is not None
            and module.in_channels % BLOCK_SIZE == module.out_channels % BLOCK_SIZE == 0
        )

    def transform_filters(self) -> Tensor:
        """Return the transformed filters, [36, input channels, output channels]."""
        transform = torch.tensor(FILTER_TRANSFORM)
        filters = self.convolution.weight.detach().permute(2, 3, 1, 0).flatten(0, 1)
        return torch.tensordot(torch.kron(transform, transform), filters, 1)

    _filter_cells = functools.cached_property(transform_filters)

    def multiply_cells(self, cells: Tensor) -> Tensor:
        """Return [36, tiles, output channels] for `cells` [36, tiles, input channels]."""
        return cells @ self._filter_cells

    def forward(self, x: Tensor) -> Tensor:
        image_count, channel_count, height, width = x.shape
        if max(height, width) <= OUTPUT_SIDE:  # reading the larger filters would take longer
            return self.convolution(x)
        tile_shape = image_count, -(-height // OUTPUT_SIDE), -(-width // OUTPUT_SIDE)
        cells = x.new_empty(CELL_COUNT, *tile_shape, channel_count)
        _transform_inputs(_split_channels(x.movedim(1, -1).contiguous()), _split_channels(cells))
        products = self.multiply_cells(cells.flatten(1, 3)).unflatten(1, tile_shape)
        output = x.new_empty(image_count, height, width, self.convolution.out_channels)
        assert self.convolution.bias is not None
        _transform_outputs(*map(_split_channels, (products, self.convolution.bias, output)))
        return output.movedim(-1, 1)
