"""Standard estimators. A value that the data do not define is NaN."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

QUANTILES = (0.025, 0.975)  # the bounds of a 95% confidence interval
LIMIT_DEVIATIONS = 1.96  # between the bias and a limit of agreement


class Estimate(NamedTuple):
    """A value and its 95% confidence interval."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def _add_t_interval(value: float, standard_error: float, sample_size: int) -> Estimate:
    margin = float(stats.t.ppf(QUANTILES[1], sample_size - 1)) * standard_error
    return Estimate(value, value - margin, value + margin)


def estimate_mean(values: np.ndarray) -> Estimate:
    """Return the mean with Student's t interval."""
    if len(values) < 2:
        return Estimate(*values.tolist())
    return _add_t_interval(float(values.mean()), float(stats.sem(values)), len(values))


def estimate_limits_of_agreement(differences: np.ndarray) -> tuple[Estimate, Estimate]:
    """Return the lower and the upper limit of Bland and Altman (1986)."""
    count = len(differences)
    if count < 2:
        return Estimate(), Estimate()
    bias = float(differences.mean())
    deviation = float(differences.std(ddof=1))
    standard_error = deviation * math.sqrt(3 / count)
    return (
        _add_t_interval(bias - LIMIT_DEVIATIONS * deviation, standard_error, count),
        _add_t_interval(bias + LIMIT_DEVIATIONS * deviation, standard_error, count),
    )


def estimate_icc(ratings: np.ndarray) -> Estimate:
    """Return ICC(2,1) of [targets, raters]: two-way random effects, absolute agreement, one rater.

    The interval is that of Shrout and Fleiss (1979), whose `n` and `k` are used here.
    """
    n, k = ratings.shape
    if n < 2:
        return Estimate()
    centred_ratings = ratings - ratings.mean()
    target_effects = centred_ratings.mean(1, keepdims=True)
    rater_effects = centred_ratings.mean(0, keepdims=True)
    # The mean squares of a two-way analysis of variance.
    ms_targets = k * np.square(target_effects).sum() / (n - 1)
    ms_raters = n * np.square(rater_effects).sum() / (k - 1)
    ms_error = np.square(centred_ratings - target_effects - rater_effects).sum() / (
        (n - 1) * (k - 1)
    )
    rater_variance = k * ms_raters + (k * n - k - n) * ms_error
    if np.isclose(n * ms_targets + rater_variance, 0, atol=1e-12):
        return Estimate()
    if np.isclose(ms_raters + ms_error, 0, atol=1e-12):
        return Estimate(1.0, 1.0, 1.0)
    icc = n * (ms_targets - ms_error) / (n * ms_targets + rater_variance)

    rater_term = k * icc * ms_raters
    error_term = (n * (1 + (k - 1) * icc) - k * icc) * ms_error
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        # Satterthwaite's approximation.
        degrees_of_freedom = (rater_term + error_term) ** 2 / (
            rater_term**2 / (k - 1) + error_term**2 / ((n - 1) * (k - 1))
        )
        scaled_ms_targets = ms_targets / stats.f.ppf(QUANTILES[::-1], n - 1, degrees_of_freedom)
        limits = n * (scaled_ms_targets - ms_error) / (n * scaled_ms_targets + rater_variance)
    return Estimate(float(icc), *limits.tolist())


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    result = np.full(np.broadcast_shapes(numerator.shape, denominator.shape), np.nan)
    return np.divide(numerator, denominator, out=result, where=denominator > 1e-12)


def compute_kappa(
    first: np.ndarray, second: np.ndarray, overlap: np.ndarray, total: np.ndarray
) -> np.ndarray:
    """Return Cohen's kappa from the seconds that each coder marked, that both did, and in all."""
    chance_overlap = divide_or_nan(first * second, total)
    return divide_or_nan(overlap - chance_overlap, (first + second) / 2 - chance_overlap)


def round_or_none(value: float, digits: int = 4) -> float | None:
    """Return `value` rounded to `digits`, or None if it is not finite, which JSON requires."""
    return round(float(value), digits) + 0.0 if math.isfinite(value) else None
