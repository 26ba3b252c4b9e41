import pytest
import torch
from torch import nn

from vidrec.backbones.winograd import WinogradConv2d


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape", [(2, 64, 8, 8), (3, 128, 10, 7), (1, 64, 1, 1), (1, 64, 1, 5), (2, 64, 4, 4)]
)
@torch.inference_mode()
def test_output_equals_that_of_the_convolution(shape):
    torch.manual_seed(0)
    convolution = nn.Conv2d(shape[1], 128, 3, padding=1)
    images = torch.randn(shape)
    actual = WinogradConv2d(convolution)(images)
    torch.testing.assert_close(actual, convolution(images), atol=5e-5, rtol=0)


@pytest.mark.parametrize(
    "changes",
    [
        {"in_channels": 32},
        {"out_channels": 96},
        {"kernel_size": 1},
        {"stride": 2},
        {"padding": 0},
        {"dilation": 2},
        {"groups": 2},
        {"bias": False},
        {"padding_mode": "reflect"},
    ],
)
def test_other_convolutions_are_not_supported(changes):
    options = {"in_channels": 64, "out_channels": 64, "kernel_size": 3, "padding": 1}
    assert WinogradConv2d.is_supported(nn.Conv2d(**options))
    assert not WinogradConv2d.is_supported(nn.Conv2d(**options | changes))
