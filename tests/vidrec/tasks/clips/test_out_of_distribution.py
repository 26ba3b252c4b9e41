import numpy as np
import pytest

from vidrec.tasks.clips.out_of_distribution import RegressionOutput, fit_class_gains, fit_thresholds


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_thresholds_jointly_reject_four_percent(correlation):
    rng = np.random.default_rng(0)
    scores = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 40_000)
    held_out, test = np.split(np.c_[scores, -np.ones(len(scores))], 2)
    assert (test < fit_thresholds(held_out)).any(1).mean() == pytest.approx(0.04, abs=0.005)


def test_hard_class_gets_high_gain_unless_it_has_few_videos():
    labels = np.repeat([0, 1, 2], [100, 100, 1])
    scores = np.eye(4)[labels] * np.array([0.9, 0.3, 0.3, 0])
    output = RegressionOutput(scores, np.zeros(len(labels)))
    easy_gain, hard_gain, rare_gain, unseen_gain = fit_class_gains([output], labels)
    assert easy_gain < unseen_gain < rare_gain < 1.1 * unseen_gain < hard_gain
