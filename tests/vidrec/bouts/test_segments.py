import numpy as np
import pytest

from vidrec.bouts.segments import BoutStatistics, Segment, compute_durations

BEHAVIOURS = ["a", "b", "c"]
TICK_COUNT = 3000


def create_random_bouts(rng):
    starts = rng.uniform(0, 26, 9)
    return [Segment(start, start + rng.uniform(0.1, 4), rng.choice(BEHAVIOURS)) for start in starts]


def rasterize_ticks(bouts):
    """Return bool [behaviours, ticks], with a column for each hundredth of a second."""
    mask = np.zeros((len(BEHAVIOURS), TICK_COUNT), bool)
    for bout in bouts:
        mask[BEHAVIOURS.index(bout.label), round(100 * bout.start) : round(100 * bout.end)] = True
    return mask


def list_tick_sets(row):
    """Return each run of True as the set of its indices."""
    runs = np.flatnonzero(np.diff(row, prepend=False, append=False)).reshape(-1, 2)
    return [frozenset(range(start, stop)) for start, stop in runs]


def match_exhaustively(true_bouts, predicted_bouts):
    """Return the IoUs of a greedy one-to-one matching, chosen from all pairs."""
    pairs = [(len(a & b) / len(a | b), a, b) for a in true_bouts for b in predicted_bouts]
    ious = []
    while pairs:
        iou, true, predicted = max(pairs, key=lambda pair: (pair[0], min(pair[1]), min(pair[2])))
        pairs = [pair for pair in pairs if pair[1] != true and pair[2] != predicted]
        ious.append(iou)
    return ious


def compute_reference_metrics(true, predicted):
    """Return the metrics of two masks from `rasterize_ticks`, by brute force."""
    bout_count = 0
    ious = []
    for true_row, predicted_row in zip(true, predicted, strict=True):
        true_bouts = list_tick_sets(true_row)
        predicted_bouts = list_tick_sets(predicted_row)
        bout_count += len(true_bouts) + len(predicted_bouts)
        ious += match_exhaustively(true_bouts, predicted_bouts)
    totals = true.sum(1) + predicted.sum(1)
    return {
        "time_accuracy": (true == predicted).all(0).mean(),
        "time_f1": np.mean(2 * (true & predicted).sum(1)[totals > 0] / totals[totals > 0]),
        "bout_f1_25": 2 * sum(iou >= 0.25 for iou in ious) / bout_count,
        "bout_f1_50": 2 * sum(iou >= 0.5 for iou in ious) / bout_count,
        "duration_error": abs(true.sum(1) - predicted.sum(1)).sum() / true.sum(),
    }


@pytest.mark.parametrize("ignores_unlabelled", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_metrics_match_per_tick_reference(seed, ignores_unlabelled):
    rng = np.random.default_rng(seed)
    true = create_random_bouts(rng)
    predicted_bouts = create_random_bouts(rng)
    true_mask = rasterize_ticks(true)
    ticks = true_mask.any(0) if ignores_unlabelled else slice(None)
    expected = compute_reference_metrics(
        true_mask[:, ticks], rasterize_ticks(predicted_bouts)[:, ticks]
    )
    predicted_bouts.append(Segment(0, 30, "background"))
    statistics = BoutStatistics.from_bouts(
        true, predicted_bouts, BEHAVIOURS, ignores_unlabelled=ignores_unlabelled
    )
    assert statistics.compute_metrics() == pytest.approx(expected)


def test_durations_merge_adjacent_bouts_and_include_absent_labels():
    bouts = [Segment(4, 5, "a"), Segment(1, 2, "a"), Segment(2, 3, "a"), Segment(0, 9, "other")]
    assert compute_durations(bouts, ["a", "b"]) == {"a": [3, 2, 1.5, 1], "b": [0, 0, None, None]}
