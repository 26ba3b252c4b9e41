"""Layers that multiply in int16, against their float32 originals."""

import copy

import pytest
import torch
from torch import nn

from vidrec.backbones.int16.layers import convert_layers_to_int16
from vidrec.backbones.winograd import WinogradConv2d

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def run_seeded_inference():
    torch.manual_seed(0)
    with torch.inference_mode():
        yield


def copy_as_int16(layer):
    converted_layer = copy.deepcopy(layer)
    convert_layers_to_int16(converted_layer)
    return converted_layer


def compute_relative_error(layer, x):
    """Return the largest error of an output, relative to the outputs' root mean square."""
    expected = layer(x)
    actual = copy_as_int16(layer)(x)
    assert actual.shape == expected.shape
    return (actual - expected).abs().max() / expected.square().mean().sqrt()


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("shape", [(7,), (1, 2), (5, 147), (2, 37, 384), (3, 4096)])
def test_linear_layer_differs_only_by_rounding(shape, has_bias):
    layer = nn.Linear(shape[-1], 96, has_bias)
    assert 0 < compute_relative_error(layer, torch.randn(shape)) < 5e-3


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 7, "stride": 2, "padding": 3},
        {"kernel_size": 1, "stride": 2, "bias": False},
        {"kernel_size": 4, "stride": 4, "padding": "valid"},
        {"kernel_size": (3, 2), "stride": (1, 2), "padding": (2, 1)},
    ],
)
def test_strided_convolution_differs_only_by_rounding(options):
    layer = nn.Conv2d(3, 32, **options)
    assert 0 < compute_relative_error(layer, torch.randn(2, 3, 17, 22)) < 2e-3


def test_padding_that_is_assigned_after_construction_applies():
    layer = nn.Conv2d(3, 32, 4, 4)
    layer.padding = (1, 2)
    assert 0 < compute_relative_error(layer, torch.randn(2, 3, 16, 16)) < 2e-3


def test_bias_of_one_element_is_broadcast():
    layer = nn.Linear(8, 32)
    layer.bias = nn.Parameter(torch.ones(1))
    assert 0 < compute_relative_error(layer, torch.randn(3, 8)) < 2e-3


@pytest.mark.parametrize("shape", [(2, 64, 10, 7), (1, 128, 4, 4)])
def test_winograd_convolution_differs_only_by_rounding(shape):
    layer = WinogradConv2d(nn.Conv2d(shape[1], 128, 3, padding=1))
    assert 1e-4 < compute_relative_error(layer, torch.randn(shape)) < 2e-2


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(8, 10), (3, 8)),
        (nn.Linear(8, 32, dtype=torch.float64), (3, 8)),
        (nn.Conv2d(4, 32, 3, stride=2, groups=2), (1, 4, 9, 9)),
        (nn.Conv2d(4, 32, 3, stride=2, dilation=2), (1, 4, 9, 9)),
        (nn.Conv2d(4, 32, 3, stride=2, padding=1, padding_mode="reflect"), (1, 4, 9, 9)),
    ],
)
def test_unsupported_layer_is_unchanged(layer, shape):
    assert compute_relative_error(layer, torch.randn(shape, dtype=layer.weight.dtype)) == 0


def test_rows_of_any_magnitude_neither_overflow_nor_underflow():
    layer = nn.Linear(4096, 32, bias=False)
    layer.weight[0] = 1  # parallel to a constant row, which gives the largest possible sum
    layer.weight[1] = torch.eye(4096)[0]  # gives the largest possible element
    x = torch.tensor([0, 1e-9, -1, 1e9])[:, None].expand(-1, 4096)
    torch.testing.assert_close(copy_as_int16(layer)(x)[:, :2], layer(x)[:, :2], rtol=2e-3, atol=0)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_input_gives_non_finite_outputs_in_its_row_only(value):
    x = torch.randn(3, 8)
    x[1, 2] = value
    is_finite = copy_as_int16(nn.Linear(8, 32))(x).isfinite()
    assert is_finite.sum(1).tolist() == [32, 0, 32]


def test_outputs_do_not_depend_on_the_batch_or_the_thread_count(monkeypatch):
    layer = copy_as_int16(nn.Linear(384, 64))
    x = torch.randn(83, 384)
    expected = layer(x)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert torch.equal(layer(x), expected)
    assert torch.equal(layer(x[41:43]), expected[41:43])


def test_input_of_the_wrong_width_is_rejected():
    with pytest.raises(RuntimeError, match=r"inputs \[1, 3, 9\] do not fit"):
        copy_as_int16(nn.Linear(8, 32))(torch.ones(3, 9))
