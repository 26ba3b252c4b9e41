import numpy as np
import pytest
from scipy.special import softmax

from vidrec.training.fusion import fit_class_fusion, fuse_scores

CLASS_COUNT = 6


def simulate_streams(*strengths, sample_count=3000):
    """Return independent logits and their labels. A stream's optimal weight is its strength."""
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASS_COUNT, size=sample_count)
    one_hot = np.eye(CLASS_COUNT)[labels]
    logits = [strength * one_hot + rng.normal(size=one_hot.shape) for strength in strengths]
    return np.stack(logits), labels


def test_fitted_weights_are_optimal_and_calibrated():
    logits, labels = simulate_streams(2, 1, 0)
    weights = fit_class_fusion(logits, labels, [1, 1, 1], keeps_ratios=False)
    np.testing.assert_allclose(weights, [2, 1, 0], atol=0.15)
    probabilities = softmax(fuse_scores(logits, weights), -1)
    accuracy = np.mean(probabilities.argmax(1) == labels)
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.02)


def test_fixed_weights_keep_their_ratio():
    weights = fit_class_fusion(*simulate_streams(2, 1), [1, 1.5], keeps_ratios=True)
    assert weights[1] / weights[0] == pytest.approx(1.5)


def test_small_error_free_sample_limits_confidence():
    logits, labels = simulate_streams(30, sample_count=8)
    weights = fit_class_fusion(logits, labels, [1], keeps_ratios=False)
    assert 0.8 < softmax(fuse_scores(logits, weights), -1).max() < 0.97
