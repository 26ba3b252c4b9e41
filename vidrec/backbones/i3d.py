"""I3D (Carreira and Zisserman, 2017), with the keys of github.com/piergiaj/pytorch-i3d."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from vidrec.backbones.base import DEFAULT_INPUT_SIZE, Backbone, Pretrained, exclude_by_prefix

# Output channels of the branches b0; b1a, b1b; b2a, b2b; b3b.
BLOCKS = {
    "Mixed_3b": (64, 96, 128, 16, 32, 32),
    "Mixed_3c": (128, 128, 192, 32, 96, 64),
    "Mixed_4b": (192, 96, 208, 16, 48, 64),
    "Mixed_4c": (160, 112, 224, 24, 64, 64),
    "Mixed_4d": (128, 128, 256, 24, 64, 64),
    "Mixed_4e": (112, 144, 288, 32, 64, 64),
    "Mixed_4f": (256, 160, 320, 32, 128, 128),
    "Mixed_5b": (256, 160, 320, 32, 128, 128),
    "Mixed_5c": (384, 192, 384, 48, 128, 128),
}
# The kernel size and stride of the max pooling that precedes a block.
POOLING_BY_BLOCK = {
    "Mixed_3b": ((1, 3, 3), (1, 2, 2)),
    "Mixed_4b": ((3, 3, 3), (2, 2, 2)),
    "Mixed_5b": ((2, 2, 2), (2, 2, 2)),
}


def pad_same(x: Tensor, kernel_size: Sequence[int], stride: Sequence[int]) -> Tensor:
    """Apply TensorFlow's SAME padding to [N, C, L, H, W]. An odd amount pads the end more."""
    padding: list[int] = []
    for length, extent, step in zip(x.shape[2:], kernel_size, stride, strict=True):
        total = max(extent - (length % step or step), 0)
        padding = [total // 2, total - total // 2, *padding]  # `pad` lists the last axis first
    return functional.pad(x, padding)


def apply_max_pool(x: Tensor, kernel_size: Sequence[int], stride: Sequence[int]) -> Tensor:
    # Some CPU convolutions return channels-first memory, where pooling is several times slower.
    x = pad_same(x, kernel_size, stride).contiguous(memory_format=torch.channels_last_3d)
    return functional.max_pool3d(x, list(kernel_size), list(stride))


class ConvUnit(nn.Module):
    """A 3D convolution with SAME padding, batch normalisation and a ReLU."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
    ) -> None:
        super().__init__()
        padding = kernel_size // 2 if stride == 1 else 0
        self.conv3d = nn.Conv3d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
        self.bn = nn.BatchNorm3d(out_channels, eps=1e-3, momentum=0.01)

    def forward(self, x: Tensor) -> Tensor:
        if self.conv3d.stride[0] > 1:
            x = pad_same(x, self.conv3d.kernel_size, self.conv3d.stride)
        return functional.relu(self.bn(self.conv3d(x)), inplace=True)


class InceptionBlock(nn.Module):
    def __init__(self, in_channels: int, branch_channels: Sequence[int]) -> None:
        super().__init__()
        b0, b1a, b1b, b2a, b2b, b3b = branch_channels
        self.b0 = ConvUnit(in_channels, b0, 1)
        self.b3b = ConvUnit(in_channels, b3b, 1)
        self.b1a = ConvUnit(in_channels, b1a, 1)
        self.b1b = ConvUnit(b1a, b1b, 3)
        self.b2a = ConvUnit(in_channels, b2a, 1)
        self.b2b = ConvUnit(b2a, b2b, 3)
        self.out_channels = b0 + b1b + b2b + b3b

    def forward(self, x: Tensor) -> Tensor:
        pooled_maps = self.b3b(apply_max_pool(x, (3, 3, 3), (1, 1, 1)))
        return torch.cat([self.b0(x), self.b1b(self.b1a(x)), self.b2b(self.b2a(x)), pooled_maps], 1)


class I3D(Backbone):
    mean = (0.5, 0.5, 0.5)
    std = (0.5, 0.5, 0.5)
    first_conv = "Conv3d_1a_7x7.conv3d"

    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__()
        self.size = pretrained.size or DEFAULT_INPUT_SIZE
        in_channels = pretrained.state[f"{self.first_conv}.weight"].shape[1]
        self.Conv3d_1a_7x7 = ConvUnit(in_channels, 64, 7, stride=2)
        self.Conv3d_2b_1x1 = ConvUnit(64, 64, 1)
        self.Conv3d_2c_3x3 = ConvUnit(64, 192, 3)
        channel_count = 192
        for block_name, branch_channels in BLOCKS.items():
            block = InceptionBlock(channel_count, branch_channels)
            self.add_module(block_name, block)
            channel_count = block.out_channels
        self.load_state_dict(exclude_by_prefix(pretrained.state, "logits."))

    def encode(self, x: Tensor, snippets: int) -> Tensor:
        """Return the last feature map, averaged over time: [N, 1024, h, w]."""
        x = apply_max_pool(self.Conv3d_1a_7x7(x), (1, 3, 3), (1, 2, 2))
        x = self.Conv3d_2c_3x3(self.Conv3d_2b_1x1(x))
        for block_name in BLOCKS:
            if block_name in POOLING_BY_BLOCK:
                x = apply_max_pool(x, *POOLING_BY_BLOCK[block_name])
            x = self.get_submodule(block_name)(x)
        return x.mean(2)
