import numpy as np
import pytest
import torch

from vidrec.bouts.label_groups import LabelGroups
from vidrec.settings.schema import HeadSettings
from vidrec.tasks.recordings.heads.step_features import StepFeatures, StepGrid
from vidrec.tasks.recordings.heads.temporal import TemporalHead
from vidrec.tasks.recordings.training.folds import TrainingRecording, TrainingSpan
from vidrec.tasks.recordings.training.temporal_head import StackedHeads, fit_temporal_heads

STEP_COUNT = 200
FEATURE_WIDTH = 64


def test_stacked_heads_match_each_head_alone():
    torch.manual_seed(0)
    heads = [TemporalHead(FEATURE_WIDTH, 3).eval() for _ in range(3)]
    x = torch.randn(2, 40, FEATURE_WIDTH)
    masks = (torch.rand(2, 3, 40) > 0.3).float()

    logits = StackedHeads(heads).eval()(x, masks).logits

    for index, head in enumerate(heads):
        torch.testing.assert_close(logits[:, index], head(x, masks[:, index]).logits)


@pytest.mark.slow
def test_head_memorizes_only_the_steps_of_its_own_spans():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(STEP_COUNT, 1, FEATURE_WIDTH)).astype(np.float32)
    targets = rng.integers(2, size=(STEP_COUNT, 1))  # independent of the features
    features = StepFeatures([vectors], StepGrid(STEP_COUNT, 1))
    recording = TrainingRecording(features, targets, np.zeros(STEP_COUNT, np.int8), 0)
    halves = [[TrainingSpan(recording, 0, 100)], [TrainingSpan(recording, 100, 200)]]
    spans = [TrainingSpan(recording, 0, STEP_COUNT)]
    settings = HeadSettings(name="temporal", epochs=8, dropout=0, batch=4, rate=0.01)

    heads, _ = fit_temporal_heads(spans, halves, LabelGroups(names=[["wave"]]), settings, 0, "cpu")

    x = torch.from_numpy(vectors).transpose(0, 1)
    for index, head in enumerate(heads):
        states = head.eval()(x, torch.ones(1, STEP_COUNT)).logits[0].argmax(1).numpy()
        accuracies = (states == targets[:, 0]).reshape(2, -1).mean(1)
        assert accuracies[index] > 0.9
        assert accuracies[1 - index] < 0.65
