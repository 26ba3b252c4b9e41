"""Tests of each pooling against a direct implementation, and of the `Pooling` contract."""

import math
from unittest.mock import Mock

import pytest
import torch

from vidrec.heads import dual_attention
from vidrec.heads.base import Head
from vidrec.settings.registry import HEADS

WIDTH = 12
SNIPPET_COUNT = 7


def create_randomized_head(name):
    """Return a head with random parameters, since several terms are zero at initialization."""
    torch.manual_seed(0)
    head = Head(name, WIDTH, 3).double().eval()
    for parameter in head.parameters():
        parameter.data.normal_(0, 0.3)
    return head


def create_features(head_name, snippet_count=SNIPPET_COUNT):
    map_shape = (2, 3) if HEADS[head_name].needs_maps else ()
    return torch.randn(snippet_count, WIDTH, *map_shape, dtype=torch.double)


def create_full_mask(batch):
    return torch.ones(batch.shape[:2], dtype=torch.bool)


def sum_weighted_vectors(weights, vectors):
    return sum(weight * vector for weight, vector in zip(weights, vectors, strict=True))


def compute_average(pooling, vectors):
    return sum(vectors) / len(vectors)


def compute_adaptive(pooling, vectors):
    unit_vectors = [vector / vector.norm() for vector in vectors]
    scores = torch.stack([pooling.key @ vector for vector in unit_vectors])
    weights = (scores * pooling.softmax.log_scale.exp()).softmax(0)
    return sum_weighted_vectors(weights, unit_vectors) * math.sqrt(WIDTH)


def compute_catnet(pooling, vectors):
    summary = compute_adaptive(pooling.adaptive, vectors) / math.sqrt(WIDTH)
    key = torch.sigmoid(pooling.content.weight @ summary + pooling.content.bias)
    scores = torch.stack([(key - 0.5) @ vector / vector.norm() for vector in vectors])
    return sum_weighted_vectors((scores * pooling.softmax.log_scale.exp()).softmax(0), vectors)


def compute_printed_catnet(pooling, vectors):
    unit_vectors = [vector / vector.norm() for vector in vectors]
    summary = sum_weighted_vectors([pooling.key @ vector for vector in unit_vectors], unit_vectors)
    key = torch.sigmoid(pooling.content.weight @ summary + pooling.content.bias)
    return sum_weighted_vectors([key @ vector for vector in vectors], vectors)


def compute_dual_attention(pooling, feature_maps):
    def project(layer, features):
        return layer.weight @ features + layer.bias[:, None]

    pooled_features = []
    for features in feature_maps.flatten(2):  # [channels, positions]
        scores = project(pooling.query, features).T @ project(pooling.key, features)
        spatial = pooling.alpha * project(pooling.value, features) @ scores.softmax(1).T + features
        pooled_features.append(
            (pooling.beta * (spatial @ spatial.T).softmax(1) @ spatial + spatial).mean(1)
        )
    return sum(pooled_features) / len(pooled_features)


@pytest.mark.parametrize(
    ("name", "compute_expected"),
    [
        ("average", compute_average),
        ("adaptive", compute_adaptive),
        ("catnet", compute_catnet),
        ("catnet-printed", compute_printed_catnet),
        ("dual-attention", compute_dual_attention),
    ],
)
def test_pooling_matches_its_equations(name, compute_expected):
    pooling = create_randomized_head(name).pooling
    batch = create_features(name)[None]
    pooled_features, _ = pooling(batch, create_full_mask(batch))
    torch.testing.assert_close(pooled_features[0], compute_expected(pooling, batch[0]))


@pytest.mark.parametrize("name", HEADS)
def test_head_ignores_padding_and_trains_every_parameter(name):
    head = create_randomized_head(name)
    video = create_features(name)
    expected = head(video[None], create_full_mask(video[None]))
    padded_length = SNIPPET_COUNT + 3
    padded_video = torch.cat([video, 9 * create_features(name, 3)])
    batch = torch.stack([padded_video, create_features(name, padded_length)])
    mask = torch.arange(padded_length) < torch.tensor([[SNIPPET_COUNT], [padded_length]])
    output = head(batch, mask)
    assert output.logits.shape == (2, 3)
    assert output.attention.shape[:2] == (2, padded_length)
    torch.testing.assert_close(output.logits[0], expected.logits[0])
    output.logits.square().sum().backward()
    for parameter in head.parameters():
        assert parameter.grad.isfinite().all()
        assert parameter.grad.any()


def test_dual_attention_pads_to_width_that_cuda_can_fuse(monkeypatch):
    attention_spy = Mock(wraps=dual_attention.scaled_dot_product_attention)
    monkeypatch.setattr(dual_attention, "scaled_dot_product_attention", attention_spy)
    batch = torch.rand(2, 1, 8, 7, 7)
    Head("dual-attention", 8, 2)(batch, create_full_mask(batch))
    assert [call.args[0].shape[-1] for call in attention_spy.call_args_list] == [56]


def test_micro_batches_give_gradient_of_full_batch():
    torch.manual_seed(0)
    head = Head("catnet", 8, 3)
    batch = torch.rand(7, 4, 8)
    gradients = []
    for micro_batch_size in (None, 3):
        head.micro_batch_size = micro_batch_size
        head.zero_grad()
        head(batch, create_full_mask(batch)).logits.square().sum().backward()
        gradients.append([parameter.grad.clone() for parameter in head.parameters()])
    torch.testing.assert_close(*gradients)
