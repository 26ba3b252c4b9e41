import numpy as np
import pytest

from vidrec.bouts.segments import Segment, align_bouts
from vidrec.statistics.agreement import Comparison
from vidrec.statistics.interval_fitting import cross_fit_validation, fit_validation
from vidrec.statistics.timelines import TimelineKey

RECORDING_SECONDS = 600
RELATIVE_ERRORS = {"easy": 0.03, "hard": 0.3}


def compare_totals(true_seconds, predicted_seconds):
    """Each behaviour is one bout from time 0."""
    true = [Segment(0, seconds, label) for label, seconds in true_seconds.items()]
    predicted = [Segment(0, seconds, label) for label, seconds in predicted_seconds.items()]
    predicted.append(Segment(0, RECORDING_SECONDS, "background"))
    alignment = align_bouts(true, predicted, list(true_seconds))
    return Comparison.from_alignment(TimelineKey("video"), alignment, [True] * len(true))


def simulate_totals(rng):
    true = {label: rng.uniform(20, 200) for label in RELATIVE_ERRORS}
    predicted = {label: true[label] * rng.lognormal(0, sd) for label, sd in RELATIVE_ERRORS.items()}
    return true, predicted


@pytest.mark.parametrize("behaviour", RELATIVE_ERRORS)
def test_intervals_contain_90_percent_of_new_durations_of_each_behaviour(behaviour):
    rng = np.random.default_rng(0)
    comparisons = [compare_totals(*simulate_totals(rng)) for _ in range(300)]
    validation = fit_validation(comparisons, list(RELATIVE_ERRORS))[behaviour]
    hits = []
    for _ in range(2000):
        true, predicted = simulate_totals(rng)
        low, high = validation.predict_interval(predicted[behaviour], RECORDING_SECONDS)
        hits.append(low <= true[behaviour] <= high)
    assert np.mean(hits) == pytest.approx(0.9, abs=0.04)


def test_too_few_errors_give_the_whole_recording_as_interval():
    comparisons = [compare_totals({"walk": 50}, {"walk": 51}) for _ in range(8)]
    assert fit_validation(comparisons, ["walk"])["walk"].predict_interval(40, 300) == (0, 300)


def test_uncertain_time_raises_only_the_upper_limit():
    comparisons = [compare_totals({"walk": 50}, {"walk": 55}) for _ in range(20)]
    validation = fit_validation(comparisons, ["walk"])["walk"]
    low, high = validation.predict_interval(40, 300)
    assert validation.predict_interval(40, 300, 25) == pytest.approx((low, high + 25))


def test_status_follows_the_held_out_time_f1():
    true = {"found": 50, "missed": 50, "absent": 0}
    comparison = compare_totals(true, {"found": 20, "missed": 15, "absent": 5})
    statuses = [item.status for item in fit_validation([comparison], list(true)).values()]
    assert statuses == ["passed", "failed", "untested"]


def test_cross_fitted_interval_does_not_depend_on_its_own_group():
    comparisons = [compare_totals({"walk": 50}, {"walk": 51}) for _ in range(20)]
    outlier = compare_totals({"walk": 500}, {"walk": 51})._replace(group="other")
    *_, validation = cross_fit_validation([*comparisons, *[outlier] * 5], ["walk"])
    expected = fit_validation(comparisons, ["walk"])["walk"].predict_interval(51, 600)
    assert validation["walk"].predict_interval(51, 600) == expected
