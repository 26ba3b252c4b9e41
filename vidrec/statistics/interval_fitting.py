"""Prediction intervals for a behaviour's seconds in a recording, from the model's held-out errors.

The method is split conformal prediction with normalised errors. An error is divided by the sum of
the predicted seconds and the seconds that the behaviour usually takes in a recording of that
length, and then by the behaviour's mean of that ratio. The behaviours share one quantile, as a few
recordings cannot give each its own.
"""

import math
from collections.abc import Sequence

import numpy as np

from vidrec.statistics.agreement import Comparison
from vidrec.statistics.validation import BehaviourValidation, ValidationStatus

COVERAGE = 0.9
# A behaviour that was not detected cannot be overestimated, so its interval has only one tail.
UNDETECTED_COVERAGE = (1 + COVERAGE) / 2
MIN_PREVALENCE = 0.001  # so that a behaviour that was never seen has a scale
PRIOR_COUNT = 2  # pseudo-count of the mean error of all behaviours, in each behaviour's mean
MAX_FOLD_COUNT = 10
MIN_TIME_F1 = 0.5  # on held-out recordings, for a behaviour to pass validation


def _fit_margins(errors: np.ndarray, is_used: np.ndarray, coverage: float) -> list[float | None]:
    """Return each behaviour's margin, given scaled absolute errors [recordings, behaviours]."""
    rank = math.ceil(coverage * (is_used.sum() + 1))
    if rank > is_used.sum():
        return [None] * errors.shape[1]
    errors = errors * is_used
    sums = errors.sum(0) + PRIOR_COUNT * max(errors[is_used].mean(), 1e-9)
    counts = is_used.sum(0) + PRIOR_COUNT
    # An error is left out of the mean that it is compared with, as a new recording's would be.
    scores = errors / ((sums - errors) / (counts - 1))
    quantile = np.sort(scores[is_used])[rank - 1]
    return list((quantile * sums / counts).round(6).tolist())


def _get_status(true_seconds: float, predicted_seconds: float, overlap: float) -> ValidationStatus:
    if not true_seconds:
        return "untested"
    return "passed" if 2 * overlap / (true_seconds + predicted_seconds) >= MIN_TIME_F1 else "failed"


def fit_validation(
    comparisons: Sequence[Comparison], behaviours: Sequence[str]
) -> dict[str, BehaviourValidation]:
    """Fit each behaviour's interval to held-out recordings, with `a` as the ground truth."""
    true_seconds = np.array([item.statistics.true_seconds for item in comparisons])
    predicted_seconds = np.array([item.statistics.predicted_seconds for item in comparisons])
    overlap = np.sum([item.statistics.overlap_seconds for item in comparisons], 0)
    seconds = np.array([item.statistics.scored_seconds * item.is_coded for item in comparisons])
    prevalence = (true_seconds + predicted_seconds).sum(0) / (
        2 * seconds.sum(0).clip(1e-9)
    ) + MIN_PREVALENCE
    errors = abs(true_seconds - predicted_seconds) / (
        predicted_seconds + prevalence * seconds
    ).clip(1e-9)
    is_scored = seconds > 0
    detected_margins = _fit_margins(errors, is_scored & (predicted_seconds > 0), COVERAGE)
    undetected_margins = _fit_margins(
        errors, is_scored & (predicted_seconds == 0), UNDETECTED_COVERAGE
    )
    return {
        name: BehaviourValidation(
            status=_get_status(
                true_seconds[:, index].sum(), predicted_seconds[:, index].sum(), overlap[index]
            ),
            prevalence=round(float(prevalence[index]), 6),
            detected_margin=detected_margins[index],
            undetected_margin=undetected_margins[index],
        )
        for index, name in enumerate(behaviours)
    }


def cross_fit_validation(
    comparisons: Sequence[Comparison], behaviours: Sequence[str]
) -> list[dict[str, BehaviourValidation]]:
    """Return, for each comparison, intervals that were fitted without its group.

    The statuses are those of all comparisons.
    """
    groups = sorted({item.group for item in comparisons})
    fold_by_group = {group: index % MAX_FOLD_COUNT for index, group in enumerate(groups)}
    overall_validation = fit_validation(comparisons, behaviours)
    validation_by_fold = {}
    for fold in set(fold_by_group.values()):
        training_comparisons = [item for item in comparisons if fold_by_group[item.group] != fold]
        # With no other group, nothing is known of the errors.
        unbounded_margins = {"detected_margin": None, "undetected_margin": None}
        fitted_validation = (
            fit_validation(training_comparisons, behaviours) if training_comparisons else {}
        )
        validation_by_fold[fold] = {
            name: overall_validation[name].model_copy(
                update=fitted_validation[name].model_dump(exclude={"status"})
                if fitted_validation
                else unbounded_margins
            )
            for name in behaviours
        }
    return [validation_by_fold[fold_by_group[item.group]] for item in comparisons]
