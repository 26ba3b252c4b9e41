"""Frozen layers that multiply in int16. Each packs its weights at its first call."""

import functools

from torch import Tensor, nn
from torch.nn import functional

from vidrec.backbones.int16.matmul import Int16Matrices, is_weight_supported
from vidrec.backbones.winograd import WinogradConv2d


class Int16Linear(nn.Linear):
    @functools.cached_property
    def _matrices(self) -> Int16Matrices:
        return Int16Matrices(self.weight[None], self.bias)

    def forward(self, x: Tensor) -> Tensor:
        outputs = self._matrices.multiply(x.reshape(1, x.shape[:-1].numel(), x.shape[-1]))
        return outputs.view(*x.shape[:-1], self.out_features)


class Int16Conv2d(nn.Conv2d):
    """Implements a convolution as im2col and a matrix product."""

    @functools.cached_property
    def _matrices(self) -> Int16Matrices:
        return Int16Matrices(self.weight.movedim(1, -1).flatten(1)[None], self.bias)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4:
            return super().forward(x)
        patches = x.movedim(1, -1)
        if self.padding not in ("valid", (0, 0)):
            row_padding, column_padding = map(int, self.padding)
            padding = 0, 0, column_padding, column_padding, row_padding, row_padding
            patches = functional.pad(patches, padding)
        for axis, kernel_size, stride in zip((1, 2), self.kernel_size, self.stride, strict=True):
            patches = patches.unfold(axis, kernel_size, stride)
        rows = patches.movedim(3, -1).flatten(3)  # [N, h, w, kernel height × kernel width × C]
        outputs = self._matrices.multiply(rows.flatten(0, 2)[None])
        return outputs.view(*rows.shape[:3], self.out_channels).movedim(-1, 1)


class Int16WinogradConv2d(WinogradConv2d):
    @functools.cached_property
    def _matrices(self) -> Int16Matrices:
        return Int16Matrices(self.transform_filters().mT, None)

    def multiply_cells(self, cells: Tensor) -> Tensor:
        return self._matrices.multiply(cells)


def _is_dense_strided_convolution(convolution: nn.Conv2d) -> bool:
    return (
        isinstance(convolution.stride, tuple)
        and convolution.stride != (1, 1)
        and convolution.dilation == (1, 1)
        and convolution.groups == 1
        and convolution.padding_mode == "zeros"
    )


def convert_layers_to_int16(network: nn.Module) -> None:
    """Convert the supported layers of a frozen network on the CPU, in place."""
    for module in network.modules():
        if type(module) is WinogradConv2d:
            module.__class__ = Int16WinogradConv2d
            module.convolution.__class__ = Int16Conv2d
        elif type(module) is nn.Linear and is_weight_supported(module.weight):
            module.__class__ = Int16Linear
        elif (
            type(module) is nn.Conv2d
            and _is_dense_strided_convolution(module)
            and is_weight_supported(module.weight)
        ):
            module.__class__ = Int16Conv2d
