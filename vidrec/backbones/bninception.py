"""BN-Inception (Ioffe and Szegedy, 2015), with the state-dict keys of `pretrainedmodels`."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, max_pool2d, relu

from vidrec.backbones.base import DEFAULT_INPUT_SIZE, Backbone, Pretrained, exclude_by_prefix


class BlockChannels(NamedTuple):
    """The output channels of the convolutions of an Inception block."""

    conv_1x1: int  # 0 in a block that halves the map's height and width
    reduce_3x3: int
    conv_3x3: int
    reduce_double_3x3: int
    double_3x3: int
    pool_projection: int  # 0 in a block that halves the map's height and width


BLOCKS = {
    "3a": BlockChannels(64, 64, 64, 64, 96, 32),
    "3b": BlockChannels(64, 64, 96, 64, 96, 64),
    "3c": BlockChannels(0, 128, 160, 64, 96, 0),
    "4a": BlockChannels(224, 64, 96, 96, 128, 128),
    "4b": BlockChannels(192, 96, 128, 96, 128, 128),
    "4c": BlockChannels(160, 128, 160, 128, 160, 128),
    "4d": BlockChannels(96, 128, 192, 160, 192, 128),
    "4e": BlockChannels(0, 128, 192, 192, 256, 0),
    "5a": BlockChannels(352, 192, 320, 160, 224, 128),
    "5b": BlockChannels(352, 192, 320, 192, 224, 128),
}


class BNInception(Backbone):
    # The weights expect BGR from 0 to 255. The first filters are reversed to accept RGB.
    mean = (128 / 255, 117 / 255, 104 / 255)
    std = (1 / 255, 1 / 255, 1 / 255)
    first_conv = "conv1_7x7_s2"

    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__()
        self.size = pretrained.size or DEFAULT_INPUT_SIZE
        state = exclude_by_prefix(pretrained.state, "last_linear.")
        first_weight = state["conv1_7x7_s2.weight"]
        if first_weight.shape[1] == 3:
            state["conv1_7x7_s2.weight"] = first_weight.flip(1)
        self._add_layer("conv1_7x7_s2", first_weight.shape[1], 64, 7, stride=2)
        self._add_layer("conv2_3x3_reduce", 64, 64, 1)
        self._add_layer("conv2_3x3", 64, 192, 3)
        channel_count = 192
        for block_name, channels in BLOCKS.items():
            channel_count = self._add_block(f"inception_{block_name}_", channel_count, channels)
        for name, tensor in state.items():
            if tensor.ndim == 2:  # files converted from Caffe store batch norm vectors as [1, C]
                state[name] = tensor.flatten()
        self.load_state_dict(state)

    def _add_layer(
        self, name: str, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
    ) -> None:
        """Add a convolution and its batch normalisation."""
        padding = kernel_size // 2
        self.add_module(name, nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding))
        self.add_module(f"{name}_bn", nn.BatchNorm2d(out_channels))

    def _add_block(self, prefix: str, in_channels: int, channels: BlockChannels) -> int:
        """Add the layers of an Inception block, and return its output channel count."""
        stride = 1 if channels.conv_1x1 else 2
        double_channels = channels.double_3x3
        if channels.conv_1x1:
            self._add_layer(prefix + "1x1", in_channels, channels.conv_1x1, 1)
            self._add_layer(prefix + "pool_proj", in_channels, channels.pool_projection, 1)
        self._add_layer(prefix + "3x3_reduce", in_channels, channels.reduce_3x3, 1)
        self._add_layer(prefix + "3x3", channels.reduce_3x3, channels.conv_3x3, 3, stride)
        self._add_layer(prefix + "double_3x3_reduce", in_channels, channels.reduce_double_3x3, 1)
        self._add_layer(prefix + "double_3x3_1", channels.reduce_double_3x3, double_channels, 3)
        self._add_layer(prefix + "double_3x3_2", double_channels, double_channels, 3, stride)
        pooled_channels = channels.pool_projection or in_channels
        return channels.conv_1x1 + channels.conv_3x3 + double_channels + pooled_channels

    def _apply_layers(self, x: Tensor, prefix: str, *names: str) -> Tensor:
        """Apply each named convolution, followed by its batch normalisation and a ReLU."""
        for name in names:
            x = self.get_submodule(prefix + name)(x)
            x = relu(self.get_submodule(f"{prefix}{name}_bn")(x), inplace=True)
        return x

    def _apply_block(self, x: Tensor, block_name: str) -> Tensor:
        prefix = f"inception_{block_name}_"
        branches = [
            self._apply_layers(x, prefix, "3x3_reduce", "3x3"),
            self._apply_layers(x, prefix + "double_3x3_", "reduce", "1", "2"),
        ]
        if BLOCKS[block_name].conv_1x1:
            pooled_maps = max_pool2d(x, 3, 1, 1) if block_name == "5b" else avg_pool2d(x, 3, 1, 1)
            branches.insert(0, self._apply_layers(x, prefix, "1x1"))
            branches.append(self._apply_layers(pooled_maps, prefix, "pool_proj"))
        else:
            branches.append(max_pool2d(x, 3, 2, ceil_mode=True))
        return torch.cat(branches, 1)

    def encode(self, x: Tensor, snippets: int) -> Tensor:
        """Return the last feature map, [N, 1024, h, w]."""
        x = max_pool2d(self._apply_layers(x, "conv1_", "7x7_s2"), 3, 2, ceil_mode=True)
        x = max_pool2d(self._apply_layers(x, "conv2_", "3x3_reduce", "3x3"), 3, 2, ceil_mode=True)
        for block_name in BLOCKS:
            x = self._apply_block(x, block_name)
        return x
