import sys

import numpy as np
import pytest
import torch

from vidrec.heads.base import Head
from vidrec.heads.inference import compute_attention, pad_batch, score_videos
from vidrec.settings.schema import HeadSettings, Training
from vidrec.training.trainer import Examples, Trainer, choose_partners, compute_learning_rate_factor


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("steps", [0.5, 1, 1, 0.1, 0.01]), ("cosine", [0.4992, 0.8536, 0.5, 0.1464, 0])],
)
def test_learning_rate_warms_up_and_decays(schedule, expected):
    progress_values = (0.025, 0.25, 0.5, 0.75, 1)
    factors = [compute_learning_rate_factor(schedule, progress) for progress in progress_values]
    assert factors == pytest.approx(expected, abs=1e-4)


def train_head(name, videos, labels, **settings):
    def load_batch(indices, rng):
        return pad_batch([videos[index] for index in indices], [0] * len(indices))

    torch.manual_seed(0)
    head = Head(name, videos[0].shape[2], labels.max() + 1)
    trainer = Trainer(head, Examples(load_batch, labels), Training(**settings), 0, "cpu")
    for epoch in range(settings["epochs"]):
        trainer.train_epoch(epoch)
    return head


@pytest.mark.slow
def test_catnet_attends_to_informative_snippets():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=900)
    noise = rng.normal(size=(900, 24, 1, 32))
    is_informative = rng.random((900, 24)).argsort(1) < 3
    signal = np.eye(32)[labels] * 2.5 + np.eye(32)[-1] * 3  # the class, and a shared component
    features = noise + is_informative[..., None, None] * signal[:, None, None]
    videos = list(features.astype(np.float16))
    train = slice(600)
    test = slice(600, None)

    def compute_accuracy(head):
        return np.mean(score_videos(head, videos[test], 1).logits.argmax(1) == labels[test])

    average = train_head("average", videos[train], labels[train], epochs=20, rate=0.01)
    catnet = train_head("catnet", videos[train], labels[train], epochs=20, rate=0.01)
    assert compute_accuracy(catnet) > compute_accuracy(average) + 0.15
    weights = np.array([compute_attention(catnet, video) for video in videos[test]])
    assert (weights * is_informative[test]).sum(1).mean() > 0.3  # uniform weights give 0.125
    assert is_informative[test][np.arange(300), weights.argmax(1)].mean() > 0.6


@pytest.mark.parametrize(
    ("viewpoints", "expected"), [(None, [1, 0, 1, 2, 4]), (list("aaabb"), [3, 3, 3, 2, 4])]
)
def test_partner_is_nearest_in_class_from_another_viewpoint(viewpoints, expected):
    angles = torch.tensor([0, 0.1, 1, 3, 0.01])
    norms = torch.tensor([[1], [9], [1], [1], [1]])
    embeddings = torch.stack([angles.cos(), angles.sin()], 1) * norms
    assert choose_partners(embeddings, np.array([0, 0, 0, 0, 1]), viewpoints).tolist() == expected


@pytest.mark.slow
def test_pair_loss_reduces_distance_between_partners():
    labels = np.arange(64) % 2
    noise = np.random.default_rng(0).normal(size=(64, 1, 1, 8, 2, 2))
    videos = list((noise + labels.reshape(-1, 1, 1, 1, 1, 1)).astype(np.float16))

    def measure_partner_distance(weight):
        head = train_head("dual-attention", videos, labels, epochs=15, rate=0.02, pair_loss=weight)
        embeddings = head.train()(*pad_batch(videos, [0] * 64)).embedding.detach()
        return (embeddings - embeddings[choose_partners(embeddings, labels, None)]).square().mean()

    assert measure_partner_distance(5.0) < 0.7 * measure_partner_distance(0.0)


@pytest.mark.parametrize(
    ("memory_format", "expected_operator"),
    [
        (torch.contiguous_format, "aten::_fused_adamw_"),
        (torch.channels_last, "aten::_foreach_addcdiv_"),
    ],
)
def test_optimizer_updates_all_parameters_in_few_kernels(
    memory_format, expected_operator, monkeypatch
):
    # PyTorch selects its `foreach` kernels by default only on a GPU.
    monkeypatch.setattr(
        sys.modules[torch.optim.Optimizer.__module__],
        "_get_foreach_kernels_supported_devices",
        lambda: ["cpu"],
    )
    model = torch.nn.Conv2d(3, 4, 3)
    model.weight.data = model.weight.data.contiguous(memory_format=memory_format)
    trainer = Trainer(model, Examples(None, np.zeros(2)), HeadSettings(), 0, "cpu")
    model(torch.rand(1, 3, 4, 4)).sum().backward()
    with torch.autograd.profiler.profile() as profile:
        trainer.optimizer.step()
    assert expected_operator in {event.name for event in profile.function_events}
