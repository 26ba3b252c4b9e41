import numpy as np
import pytest
import scipy.stats

from vidrec.tasks.clips.metrics import compute_accuracies, compute_wilson_interval

IS_CORRECT = np.arange(100) < 80


def test_accuracies_follow_the_rank_of_the_label():
    actual = compute_accuracies(np.tile(-np.arange(7.0), (4, 1)), np.array([0, 0, 4, 5]))
    assert actual == {"top1": 0.5, "top5": 0.75, "mean_class": pytest.approx(1 / 3)}


def test_interval_of_independent_videos_matches_scipy():
    expected = scipy.stats.binomtest(80, 100).proportion_ci(method="wilson")
    assert compute_wilson_interval(IS_CORRECT, np.arange(100)) == pytest.approx(expected, abs=0.002)


def test_correlated_groups_widen_the_interval():
    low, high = compute_wilson_interval(IS_CORRECT, np.arange(100))
    grouped_low, grouped_high = compute_wilson_interval(IS_CORRECT, np.arange(100) // 10)
    assert grouped_high - grouped_low > 2.5 * (high - low)
