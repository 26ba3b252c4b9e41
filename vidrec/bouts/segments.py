"""Labelled time segments, and the agreement of predicted bouts with true bouts."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from data_manifest.schema import BACKGROUND, UNCERTAIN, Bout

TICKS_PER_SECOND = 100  # the resolution at which times are compared
ADJACENCY_TOLERANCE_SECONDS = 1e-6
METRICS = ("time_accuracy", "time_f1", "bout_f1_25", "bout_f1_50", "duration_error")
MIN_BOOTSTRAP_GROUP_COUNT = 3
BOOTSTRAP_SAMPLE_COUNT = 400


@dataclass(frozen=True)
class Segment:
    """A label from `start` to `end`, in seconds."""

    start: float
    end: float
    label: str
    score: float = 1.0  # the label's probability; if it is uncertain, that of the best class
    subject: str = ""  # empty unless the model was trained with boxes

    @classmethod
    def from_bout(cls, bout: Bout) -> Self:
        return cls(bout.start, bout.end, bout.label)


def find_boundaries(bouts: Iterable[Segment]) -> np.ndarray:
    """Return the distinct ticks at which a bout starts or ends, in ascending order."""
    times = [time for bout in bouts for time in (bout.start, bout.end)]
    return np.unique(np.rint(np.multiply(times, TICKS_PER_SECOND)))


def rasterize_bouts(
    bouts: Iterable[Segment], labels: Sequence[str], boundaries: np.ndarray
) -> np.ndarray:
    """Return bool [labels, intervals]: the labels that apply between adjacent `boundaries`."""
    row_by_label = {label: row for row, label in enumerate(labels)}
    mask = np.zeros((len(labels), len(boundaries)), bool)
    for bout in bouts:
        if bout.label in row_by_label:
            ticks = (round(bout.start * TICKS_PER_SECOND), round(bout.end * TICKS_PER_SECOND))
            start, stop = boundaries.searchsorted(ticks)
            mask[row_by_label[bout.label], start:stop] = True
    return mask[:, :-1]


def find_true_runs(mask: np.ndarray) -> np.ndarray:
    """Return [runs, 2]: the start and stop index of each run of True."""
    padded_mask = np.concatenate([[False], mask, [False]])  # faster than `np.diff` with padding
    return np.flatnonzero(padded_mask[1:] != padded_mask[:-1]).reshape(-1, 2)


def find_constant_runs(values: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and stop index of each run of equal values."""
    if not len(values):
        return []
    changes = (np.flatnonzero(values[1:] != values[:-1]) + 1).tolist()
    return list(zip([0, *changes], [*changes, len(values)], strict=True))


def merge_adjacent_bouts(bouts: Iterable[Segment]) -> list[Segment]:
    """Return `bouts` in order of time, with those of one label that touch or overlap merged."""
    bouts_by_label: dict[str, list[Segment]] = defaultdict(list)
    for bout in sorted(bouts, key=lambda bout: bout.start):
        merged_bouts = bouts_by_label[bout.label]
        if merged_bouts and bout.start <= merged_bouts[-1].end + ADJACENCY_TOLERANCE_SECONDS:
            previous_bout = merged_bouts[-1]
            durations = [previous_bout.end - previous_bout.start, bout.end - bout.start]
            score = float(np.average([previous_bout.score, bout.score], weights=durations))
            merged_bouts[-1] = replace(
                previous_bout, end=max(previous_bout.end, bout.end), score=score
            )
        else:
            merged_bouts.append(bout)
    all_bouts = (bout for merged_bouts in bouts_by_label.values() for bout in merged_bouts)
    return sorted(all_bouts, key=lambda bout: (bout.start, bout.end))


def crop_bouts(bouts: Iterable[Segment], start: float, end: float) -> list[Segment]:
    """Return the parts of `bouts` that lie between `start` and `end` seconds."""
    parts = (replace(bout, start=max(start, bout.start), end=min(end, bout.end)) for bout in bouts)
    return [part for part in parts if part.start < part.end]


class BoutAlignment(NamedTuple):
    """True and predicted bouts on common intervals, within which no bout starts or ends."""

    boundaries: np.ndarray  # [intervals + 1], in ticks
    true: np.ndarray  # bool [behaviours, intervals]
    predicted: np.ndarray  # bool [behaviours, intervals]
    is_scored: np.ndarray  # bool [intervals]

    @property
    def is_background(self) -> np.ndarray:
        """bool [intervals]: scored, and without a true behaviour."""
        return np.asarray(self.is_scored & ~self.true.any(0))


def align_bouts(
    true_bouts: Sequence[Segment],
    predicted_bouts: Sequence[Segment],
    behaviours: Sequence[str],
    *,
    ignores_unlabelled: bool = False,
    uncoded_behaviours: Container[str] = (),
) -> BoutAlignment:
    """Rasterize both lists of bouts, and select the time that is scored.

    That is the time in `predicted_bouts`, except where the true label is `uncertain` or, with
    `ignores_unlabelled`, missing. Predictions of `uncoded_behaviours` are dropped.
    """
    boundaries = find_boundaries([*true_bouts, *predicted_bouts])
    predicted_labels = list({bout.label for bout in predicted_bouts})
    is_scored = np.asarray(rasterize_bouts(predicted_bouts, predicted_labels, boundaries).any(0))
    is_scored &= ~rasterize_bouts(true_bouts, [UNCERTAIN], boundaries)[0]
    if ignores_unlabelled:
        is_scored &= rasterize_bouts(true_bouts, [*behaviours, BACKGROUND], boundaries).any(0)
    scored_bouts = (bout for bout in predicted_bouts if bout.label not in uncoded_behaviours)
    true_mask = rasterize_bouts(true_bouts, behaviours, boundaries)
    predicted_mask = rasterize_bouts(scored_bouts, behaviours, boundaries)
    return BoutAlignment(boundaries, true_mask, predicted_mask, is_scored)


def _match_bouts(true_bouts: np.ndarray, predicted_bouts: np.ndarray) -> np.ndarray:
    """Match sorted intervals [bouts, 2] one to one, greedily by IoU; return each pair's IoU."""
    candidates = []
    for true_index, (start, end) in enumerate(true_bouts):
        first = predicted_bouts[:, 1].searchsorted(start)
        stop = predicted_bouts[:, 0].searchsorted(end)
        for predicted_index in range(first, stop):
            predicted_start, predicted_end = predicted_bouts[predicted_index]
            intersection = min(end, predicted_end) - max(start, predicted_start)
            union = max(end, predicted_end) - min(start, predicted_start)
            candidates.append((intersection / union, true_index, predicted_index))
    ious = []
    matched_true = set()
    matched_predicted = set()
    for iou, true_index, predicted_index in sorted(candidates, reverse=True):
        if true_index not in matched_true and predicted_index not in matched_predicted:
            ious.append(iou)
            matched_true.add(true_index)
            matched_predicted.add(predicted_index)
    return np.array(ious)


def _divide_or_zero(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else 0.0


class BoutStatistics(NamedTuple):
    """Sums that are additive over recordings. Each has the shape [behaviours]."""

    true_seconds: np.ndarray
    predicted_seconds: np.ndarray
    overlap_seconds: np.ndarray
    duration_error_seconds: np.ndarray  # the absolute difference of a recording's totals
    true_count: np.ndarray
    predicted_count: np.ndarray
    match_count_25: np.ndarray  # with an IoU of at least 0.25
    match_count_50: np.ndarray
    scored_seconds: np.ndarray  # equal for all behaviours
    correct_seconds: np.ndarray  # time with every behaviour correct; equal for all behaviours

    @classmethod
    def from_bouts(
        cls,
        true_bouts: Sequence[Segment],
        predicted_bouts: Sequence[Segment],
        behaviours: Sequence[str],
        *,
        ignores_unlabelled: bool = False,
    ) -> Self:
        """Compare the bouts of one recording, over the time that `align_bouts` selects."""
        alignment = align_bouts(
            true_bouts, predicted_bouts, behaviours, ignores_unlabelled=ignores_unlabelled
        )
        return cls.from_alignment(alignment)

    @classmethod
    def from_alignment(cls, alignment: BoutAlignment) -> Self:
        """Compare the bouts of one recording, with the time that is not scored removed."""
        true_mask = alignment.true[:, alignment.is_scored]
        predicted_mask = alignment.predicted[:, alignment.is_scored]
        ticks = np.diff(alignment.boundaries)[alignment.is_scored]
        boundaries = np.r_[0, ticks.cumsum()]
        counts = []
        for true_row, predicted_row in zip(true_mask, predicted_mask, strict=True):
            true_runs = find_true_runs(true_row)
            predicted_runs = find_true_runs(predicted_row)
            ious = _match_bouts(boundaries[true_runs], boundaries[predicted_runs])
            match_counts = [(ious >= 0.25).sum(), (ious >= 0.5).sum()]
            counts.append([len(true_runs), len(predicted_runs), *match_counts])
        true_count, predicted_count, match_count_25, match_count_50 = np.array(counts).T
        seconds = ticks / TICKS_PER_SECOND
        true_seconds = true_mask @ seconds
        predicted_seconds = predicted_mask @ seconds
        return cls(
            true_seconds=true_seconds,
            predicted_seconds=predicted_seconds,
            overlap_seconds=(true_mask & predicted_mask) @ seconds,
            duration_error_seconds=abs(true_seconds - predicted_seconds),
            true_count=true_count,
            predicted_count=predicted_count,
            match_count_25=match_count_25,
            match_count_50=match_count_50,
            scored_seconds=np.full(len(true_mask), seconds.sum()),
            correct_seconds=np.full(len(true_mask), (true_mask == predicted_mask).all(0) @ seconds),
        )

    @classmethod
    def combine(cls, statistics: Sequence["BoutStatistics"] | np.ndarray) -> Self:
        """Return the sum of several recordings' statistics."""
        return cls(*np.sum(statistics, 0))

    def compute_metrics(self) -> dict[str, float]:
        """Return METRICS as fractions. `time_f1` is the mean over the behaviours that occur."""
        total_seconds = self.true_seconds + self.predicted_seconds
        is_present = total_seconds > 0
        time_f1_sum = np.sum(2 * self.overlap_seconds[is_present] / total_seconds[is_present])
        bout_count = self.true_count.sum() + self.predicted_count.sum()
        error_seconds = self.duration_error_seconds.sum()
        return {
            "time_accuracy": _divide_or_zero(self.correct_seconds[0], self.scored_seconds[0]),
            "time_f1": _divide_or_zero(time_f1_sum, np.sum(is_present)),
            "bout_f1_25": _divide_or_zero(2 * self.match_count_25.sum(), bout_count),
            "bout_f1_50": _divide_or_zero(2 * self.match_count_50.sum(), bout_count),
            "duration_error": _divide_or_zero(error_seconds, self.true_seconds.sum()),
        }

    def compute_behaviour_metrics(self, index: int) -> dict[str, float]:
        """Return the metrics and totals of the behaviour at `index`."""
        true_seconds = self.true_seconds[index]
        predicted_seconds = self.predicted_seconds[index]
        overlap_seconds = self.overlap_seconds[index]
        bout_count = self.true_count[index] + self.predicted_count[index]
        return {
            "precision": _divide_or_zero(overlap_seconds, predicted_seconds),
            "recall": _divide_or_zero(overlap_seconds, true_seconds),
            "time_f1": _divide_or_zero(2 * overlap_seconds, true_seconds + predicted_seconds),
            "bout_f1_50": _divide_or_zero(2 * self.match_count_50[index], bout_count),
            "true_seconds": round(float(true_seconds), 2),
            "predicted_seconds": round(float(predicted_seconds), 2),
            "true_count": int(self.true_count[index]),
            "predicted_count": int(self.predicted_count[index]),
        }


def bootstrap_intervals(groups: Sequence[BoutStatistics]) -> dict[str, dict[str, float]]:
    """Return each metric's 95% confidence interval by resampling `groups`; {} if too few."""
    if len(groups) < MIN_BOOTSTRAP_GROUP_COUNT:
        return {}
    statistics = np.array(groups)
    rng = np.random.default_rng(0)
    samples = []
    for _ in range(BOOTSTRAP_SAMPLE_COUNT):
        indices = rng.integers(len(groups), size=len(groups))
        metrics = BoutStatistics.combine(statistics[indices]).compute_metrics()
        samples.append([metrics[name] for name in METRICS])
    bounds = np.quantile(samples, (0.025, 0.975), 0).T.tolist()
    return {
        name: {"low": low, "high": high} for name, (low, high) in zip(METRICS, bounds, strict=True)
    }


def compute_durations(
    bouts: Iterable[Segment], labels: Sequence[str]
) -> dict[str, list[float | None]]:
    """Return the total seconds, bout count, mean seconds and first start of each of `labels`."""
    bouts_by_label = defaultdict(list)
    for bout in merge_adjacent_bouts(bouts):
        bouts_by_label[bout.label].append(bout)
    durations: dict[str, list[float | None]] = {}
    for label in labels:
        if label_bouts := bouts_by_label[label]:
            seconds = round(sum(bout.end - bout.start for bout in label_bouts), 3)
            mean_seconds = round(seconds / len(label_bouts), 3)
            durations[label] = [seconds, len(label_bouts), mean_seconds, label_bouts[0].start]
        else:
            durations[label] = [0, 0, None, None]
    return durations


def format_bout_rows(bouts: Iterable[Segment]) -> list[list[str | float]]:
    """Return for each bout the cells of BOUT_COLUMNS that follow the video."""
    rows: list[list[str | float]] = []
    for bout in bouts:
        seconds = round(bout.end - bout.start, 3)
        rows.append([bout.label, bout.start, bout.end, seconds, round(bout.score, 4)])
    return rows
