"""Classification of each true bout as a clip, for predictions.csv and suspects.csv."""

from collections.abc import Iterator, Sequence

import numpy as np

from data_manifest.schema import ClipSample, create_bout_sample
from vidrec.step_grid import count_steps_before
from vidrec.tasks.evaluation import LabelErrorCandidate, SamplePrediction
from vidrec.tasks.recordings.scoring import IntervalPrediction


def classify_true_bouts(
    predictions: Sequence[IntervalPrediction],
) -> tuple[list[SamplePrediction], list[LabelErrorCandidate]]:
    """Return each true bout's most probable states, and all bouts ranked as label errors."""
    bout_predictions = []
    candidates = []
    for prediction in predictions:
        for sample, states, means in _average_bout_probabilities(prediction):
            best_states = [(states[mean.argmax()], float(mean.max())) for mean in means]
            bout_predictions.append(SamplePrediction(sample, prediction.split, best_states))
            candidates.append(_score_label_error(sample, states, means[0]))
    candidates.sort(key=lambda candidate: -candidate.score)
    return bout_predictions, candidates


def _average_bout_probabilities(
    prediction: IntervalPrediction,
) -> Iterator[tuple[ClipSample, list[str], list[np.ndarray]]]:
    """Yield each bout that starts in the interval, its label group's states, and their means.

    The mean probabilities, each [states], are those of the fusion and then of each stream.
    """
    scored_interval = prediction.scored
    decoder = prediction.decoder
    log_probabilities = [
        decoder.fuse_scores(scored_interval.logits),
        *scored_interval.logits.values(),
    ]
    probabilities = [np.exp(scores) for scores in log_probabilities]
    columns_by_label: dict[str, slice] = {}
    for names, columns in zip(decoder.tracks.names, decoder.tracks.columns, strict=True):
        columns_by_label |= dict.fromkeys(names, columns)
    interval_start, interval_end = scored_interval.interval.bounds
    offset = count_steps_before(interval_start, decoder.step)
    for bout in scored_interval.true_bouts:
        if bout.label not in columns_by_label or not interval_start <= bout.start < interval_end:
            continue
        start = min(
            count_steps_before(bout.start, decoder.step) - offset, len(scored_interval.targets) - 1
        )
        stop = max(count_steps_before(bout.end, decoder.step) - offset, start + 1)
        columns = columns_by_label[bout.label]
        means = [values[start:stop, columns].mean(0) for values in probabilities]
        sample = create_bout_sample(scored_interval.interval, bout.label, bout.start, bout.end)
        yield sample, decoder.tracks.states[columns], means


def _score_label_error(
    sample: ClipSample, states: list[str], probabilities: np.ndarray
) -> LabelErrorCandidate:
    label_index = states.index(sample.label)
    alternatives = probabilities.copy()
    alternatives[label_index] = 0
    score = alternatives.max() / (alternatives.max() + probabilities[label_index])
    return LabelErrorCandidate(sample, states[alternatives.argmax()], float(score))
