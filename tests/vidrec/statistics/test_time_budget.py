import numpy as np
import pytest

from data_manifest.intervals import Interval
from data_manifest.schema import Bout
from vidrec.statistics.time_budget import compute_time_budget, count_transitions, get_bin_edges
from vidrec.statistics.timelines import Timeline


def create_timeline(bouts, coded=((0, 100),)):
    intervals = [Interval(*bounds) for bounds in coded]
    return Timeline([Bout(*bout) for bout in bouts], Interval(0, 100), intervals)


@pytest.mark.parametrize("seed", range(5))
def test_seconds_equal_a_count_of_single_seconds(seed):
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, 90, 12)
    bouts = [(start, start + rng.integers(1, 10), "walk") for start in starts]
    coded_intervals = np.sort(rng.choice(100, 8, replace=False)).reshape(-1, 2)
    is_walking = np.zeros(100, bool)
    for start, end, _ in bouts:
        is_walking[start:end] = True
    is_coded = np.zeros(100, bool)
    for start, end in coded_intervals:
        is_coded[start:end] = True

    budget = compute_time_budget(
        create_timeline(bouts, coded_intervals), ["walk"], np.arange(0, 101, 20)
    )

    expected_seconds = (is_walking & is_coded).reshape(5, 20).sum(1)
    assert np.nan_to_num(budget.seconds[0]) == pytest.approx(expected_seconds)
    assert budget.uncertain_seconds[0] == pytest.approx((~is_coded).reshape(5, 20).sum(1))


@pytest.mark.parametrize(
    ("bouts", "coded", "latency", "censored_at"),
    [
        ([(30, 40, "walk")], [(0, 100)], 30, np.nan),
        ([], [(0, 100)], np.nan, 100),
        ([], [(0, 60), (70, 100)], np.nan, 60),
        ([(80, 90, "walk")], [(0, 60), (70, 100)], 80, 60),
        ([(65, 90, "walk")], [(0, 60), (70, 100)], 70, 60),
        ([(30, 40, "walk")], [(0, 60), (70, 100)], 30, np.nan),
        ([(100, 100, "walk")], [(0, 100)], 100, np.nan),
    ],
)
def test_latency_is_censored_at_the_first_unknown_time(bouts, coded, latency, censored_at):
    budget = compute_time_budget(create_timeline(bouts, coded), ["walk"], np.array([0, 100]))
    assert budget.latency.item() == pytest.approx(latency, nan_ok=True)
    assert budget.censored_at.item() == pytest.approx(censored_at, nan_ok=True)


def test_bins_are_multiples_of_their_length_within_the_observation():
    assert get_bin_edges(Interval(15, 70), 30).tolist() == [15, 30, 60, 70]
    assert get_bin_edges(Interval(0, 0.3), 0.1).tolist() == [0, 0.1, 0.2, 0.3]


def test_transitions_do_not_cross_uncertain_time():
    bouts = [(0, 5, "a"), (6, 9, "b"), (10, 12, "b"), (62, 65, "c"), (80, 90, "a"), (91, 95, "b")]
    counts = count_transitions(create_timeline(bouts, [(0, 60), (70, 100)]))
    assert counts == {("a", "b"): 2, ("b", "b"): 1}
