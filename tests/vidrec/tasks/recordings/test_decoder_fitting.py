import numpy as np

from vidrec.bouts.label_groups import UNKNOWN, LabelGroups
from vidrec.tasks.recordings.decoder_fitting import HeldOutSteps

LABEL_GROUPS = LabelGroups(names=[["sit", "walk"]])


def compare_states(targets, states, offsets):
    steps = HeldOutSteps({}, np.array(targets)[:, None], np.array(offsets))
    return steps.compare_states(LABEL_GROUPS, np.array(states)[:, None])


def test_bouts_of_adjacent_intervals_are_counted_separately():
    statistics = compare_states([1, 1, 1, 1], [1, 1, 2, 2], offsets=[0, 2, 4])
    assert statistics.true_count.tolist() == [2, 0]
    assert statistics.match_count_50.tolist() == [1, 0]
    assert statistics.compute_metrics()["time_accuracy"] == 0.5


def test_uncoded_steps_are_not_scored():
    statistics = compare_states([1, UNKNOWN, 1, 0], [1, 2, 1, 0], offsets=[0, 4])
    assert statistics.predicted_count.tolist() == [1, 0]
    assert statistics.compute_metrics()["time_accuracy"] == 1
