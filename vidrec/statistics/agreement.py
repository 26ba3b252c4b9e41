"""Agreement between two codings, `a` and `b`. Where one is the reference, it is `a`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from data_manifest.intervals import Interval, intersect_intervals, subtract_intervals
from data_manifest.schema import BACKGROUND, UNCERTAIN
from vidrec.bouts.segments import (
    TICKS_PER_SECOND,
    BoutAlignment,
    BoutStatistics,
    Segment,
    align_bouts,
)
from vidrec.statistics.estimators import (
    QUANTILES,
    Estimate,
    compute_kappa,
    divide_or_nan,
    estimate_icc,
    estimate_limits_of_agreement,
    estimate_mean,
    round_or_none,
)
from vidrec.statistics.timelines import Timeline, TimelineKey, Timelines, pool_subjects

BOOTSTRAP_SAMPLE_COUNT = 2000
MIN_BOOTSTRAP_GROUPS = 3


class Comparison(NamedTuple):
    """Two codings of one subject in one recording, over the time that both coded."""

    key: TimelineKey
    group: str  # comparisons with equal values are resampled together
    statistics: BoutStatistics  # computed with `a` as the reference
    is_coded: np.ndarray  # bool [behaviours]: both codings looked for it
    confusion: np.ndarray  # see `compute_confusion`

    @classmethod
    def from_alignment(
        cls, key: TimelineKey, alignment: BoutAlignment, is_coded: Sequence[bool], group: str = ""
    ) -> Self:
        """Compare `alignment.true` as `a` with its prediction. `group` defaults to the video."""
        statistics = BoutStatistics.from_alignment(alignment)
        confusion = compute_confusion(alignment)
        return cls(key, group or key.video, statistics, np.array(is_coded), confusion)


def compute_confusion(alignment: BoutAlignment) -> np.ndarray:
    """Return seconds [behaviours + 1, behaviours + 1], with `a` in the rows and background last.

    Behaviours may overlap: one that only `a` marks is divided equally among those that only `b`
    marks at that time, so that each behaviour's row sums to its seconds in `a`.
    """
    a_mask = alignment.true
    b_mask = alignment.predicted
    seconds = np.diff(alignment.boundaries) * alignment.is_scored / TICKS_PER_SECOND
    only_a = a_mask & ~b_mask
    only_b = b_mask & ~a_mask
    b_counts = only_b.sum(0)
    is_background = ~(a_mask | b_mask).any(0)
    matrix = np.diag(np.vstack([a_mask & b_mask, is_background]) @ seconds)
    matrix[:-1, :-1] += (only_a * seconds / b_counts.clip(1)) @ only_b.T
    matrix[:-1, -1] = only_a @ (seconds * (b_counts == 0))
    matrix[-1, :-1] = only_b @ (seconds * ~only_a.any(0))
    return matrix


def _compare_timelines(
    key: TimelineKey, a: Timeline, b: Timeline, behaviours: Sequence[str]
) -> Comparison | None:
    """Return the comparison over the time that both coded, or None if there is none."""
    coded_time = intersect_intervals(a.coded, b.coded)
    if not coded_time:
        return None
    span = Interval(0.0, max(a.observed.end, b.observed.end))
    uncoded_behaviours = {
        name
        for name in behaviours
        if not (a.includes_behaviour(name) and b.includes_behaviour(name))
    }
    a_bouts = [Segment.from_bout(bout) for bout in a.bouts if bout.label not in uncoded_behaviours]
    a_bouts += [Segment(*gap, UNCERTAIN) for gap in subtract_intervals([span], coded_time)]
    b_bouts = [*map(Segment.from_bout, b.bouts), Segment(*span, BACKGROUND)]
    alignment = align_bouts(a_bouts, b_bouts, behaviours, uncoded_behaviours=uncoded_behaviours)
    return Comparison.from_alignment(
        key, alignment, [name not in uncoded_behaviours for name in behaviours]
    )


def compare_codings(a: Timelines, b: Timelines, behaviours: Sequence[str]) -> list[Comparison]:
    """Compare the timelines that both have. If only one has subjects, they are pooled."""
    if any(key.subject for key in a) != any(key.subject for key in b):
        a = pool_subjects(a)
        b = pool_subjects(b)
    keys = sorted(a.keys() & b.keys())
    comparisons = (_compare_timelines(key, a[key], b[key], behaviours) for key in keys)
    return list(filter(None, comparisons))


def get_totals(comparisons: Sequence[Comparison], index: int) -> np.ndarray:
    """Return the seconds [recordings, 2] of behaviour `index` in `a` and `b`, where coded."""
    statistics = (item.statistics for item in comparisons if item.is_coded[index])
    totals = [(item.true_seconds[index], item.predicted_seconds[index]) for item in statistics]
    return np.reshape(totals, (-1, 2))


def _compute_pooled_scores(totals: BoutStatistics) -> dict[str, np.ndarray]:
    a_seconds = totals.true_seconds
    b_seconds = totals.predicted_seconds
    bout_count = totals.true_count + totals.predicted_count
    return {
        "kappa": compute_kappa(a_seconds, b_seconds, totals.overlap_seconds, totals.scored_seconds),
        "time_f1": divide_or_nan(2 * totals.overlap_seconds, a_seconds + b_seconds),
        "bout_f1_50": divide_or_nan(2 * totals.match_count_50, bout_count),
    }


def _estimate_pooled_scores(comparisons: Sequence[Comparison]) -> list[dict[str, Estimate]]:
    """Return each behaviour's scores over all time, with percentile bootstrap intervals."""
    groups, group_indices = np.unique([item.group for item in comparisons], return_inverse=True)
    counts = np.array([np.array(item.statistics) * item.is_coded for item in comparisons])
    group_counts = np.zeros((len(groups), *counts.shape[1:]))  # [groups, fields, behaviours]
    np.add.at(group_counts, group_indices, counts)
    probabilities = np.full(len(groups), 1 / len(groups))
    rng = np.random.default_rng(0)
    weights = rng.multinomial(len(groups), probabilities, BOOTSTRAP_SAMPLE_COUNT)
    resampled_counts = np.tensordot(weights, group_counts, 1).swapaxes(0, 1)
    samples = _compute_pooled_scores(BoutStatistics(*resampled_counts))

    estimates: list[dict[str, Estimate]] = [{} for _ in comparisons[0].is_coded]
    for name, values in _compute_pooled_scores(BoutStatistics(*group_counts.sum(0))).items():
        for index, value in enumerate(values):
            limits = []
            if len(groups) >= MIN_BOOTSTRAP_GROUPS and np.isfinite(value):
                limits = np.nanquantile(samples[name][:, index], QUANTILES).tolist()
            estimates[index][name] = Estimate(value, *limits)
    return estimates


def _format_interval(estimate: Estimate) -> list[float | None] | None:
    limits = [round_or_none(estimate.low), round_or_none(estimate.high)]
    return None if None in limits else limits


def compute_agreement(
    comparisons: Sequence[Comparison], behaviours: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Return the statistics of each behaviour, as docs/analysis.md lists them for JSON."""
    results = {}
    for index, pooled_scores in enumerate(_estimate_pooled_scores(comparisons)):
        totals = get_totals(comparisons, index)
        differences = totals[:, 1] - totals[:, 0]
        lower_limit, upper_limit = estimate_limits_of_agreement(differences)
        estimates = pooled_scores | {
            "icc": estimate_icc(totals),
            "bias_seconds": estimate_mean(differences),
        }
        intervals = estimates | {"lower_limit": lower_limit, "upper_limit": upper_limit}
        limits = Estimate(low=lower_limit.value, high=upper_limit.value)
        results[behaviours[index]] = {
            **{name: round_or_none(estimate.value) for name, estimate in estimates.items()},
            "limits_of_agreement": _format_interval(limits),
            "a_seconds": round_or_none(totals[:, 0].sum()),
            "b_seconds": round_or_none(totals[:, 1].sum()),
            "n": len(totals),
            "intervals": {name: _format_interval(estimate) for name, estimate in intervals.items()},
        }
    return results


def summarize_comparisons(
    comparisons: Sequence[Comparison], behaviours: Sequence[str]
) -> dict[str, Any]:
    """Return a pair's JSON object, without its names: over all subjects, and for each."""
    subjects = {}
    for subject in sorted({item.key.subject for item in comparisons} - {""}):
        subject_comparisons = [item for item in comparisons if item.key.subject == subject]
        subjects[subject] = {"behaviours": compute_agreement(subject_comparisons, behaviours)}
    confusion = np.sum([item.confusion for item in comparisons], 0)
    return {
        "recordings": len({item.key.video for item in comparisons}),
        "seconds": round_or_none(sum(item.statistics.scored_seconds[0] for item in comparisons)),
        "behaviours": compute_agreement(comparisons, behaviours),
        "subjects": subjects,
        "confusion": {"labels": [*behaviours, BACKGROUND], "seconds": confusion.round(2).tolist()},
    }
