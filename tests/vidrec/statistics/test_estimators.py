import numpy as np
import pytest
from scipy import stats

from vidrec.statistics.estimators import estimate_icc, estimate_limits_of_agreement, estimate_mean


@pytest.mark.slow
@pytest.mark.parametrize(("target_count", "rater_count"), [(5, 2), (30, 2), (12, 3)])
def test_icc_and_its_interval_equal_pingouin(target_count, rater_count):
    import pandas as pd
    import pingouin

    rng = np.random.default_rng(target_count)
    ratings = rng.normal(50, 10, (target_count, 1)) + rng.normal(0, 4, (target_count, rater_count))
    ratings += 5 * np.arange(rater_count)  # a bias, which only absolute agreement counts
    rows = [(*index, rating) for index, rating in np.ndenumerate(ratings)]
    table = pd.DataFrame(rows, columns=["target", "rater", "rating"])
    results = pingouin.intraclass_corr(table, "target", "rater", "rating").set_index("Type")
    expected = results.loc["ICC(A,1)"]

    icc, low, high = estimate_icc(ratings)

    assert icc == pytest.approx(expected["ICC"])
    assert [low, high] == pytest.approx(list(expected["CI95"]), abs=0.0051)  # it rounds them


def test_icc_of_identical_raters_is_one():
    assert estimate_icc(np.array([[1.0, 1.0], [4.0, 4.0], [9.0, 9.0]])) == (1, 1, 1)


@pytest.mark.parametrize("ratings", [np.zeros((5, 2)), np.array([[1.0, 2.0]]), np.zeros((0, 2))])
def test_icc_is_undefined_without_variance(ratings):
    assert np.isnan(estimate_icc(ratings)).all()


def test_mean_interval_equals_scipy():
    values = np.array([1.0, 4.0, 2.5, 9.0])
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert estimate_mean(values) == pytest.approx((4.125, *expected))


def test_limits_of_agreement_contain_95_percent_of_normal_differences():
    differences = np.random.default_rng(0).normal(3, 2, 20_000)
    lower, upper = estimate_limits_of_agreement(differences)
    is_inside = (lower.value < differences) & (differences < upper.value)
    assert is_inside.mean() == pytest.approx(0.95, abs=0.005)
