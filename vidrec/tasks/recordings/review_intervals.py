"""The parts of a predicted recording that a person should check or code next."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter1d

from vidrec.bouts.decoder import BoutDecoder
from vidrec.bouts.segments import Segment, find_true_runs
from vidrec.tasks.recordings.step_scores import StepScores
from vidrec.tasks.timeline import ReviewCandidate

MAX_REVIEW_FRACTION = 0.1  # relative to a recording's duration
MAX_REVIEW_CONFIDENCE = 0.7
SMOOTHING_STEPS = 7  # longer than the transition between two bouts
CANDIDATE_SECONDS = 10.0
CANDIDATES_PER_RECORDING = 20
REPEAT_DISCOUNT = 0.9  # for each higher-ranked candidate with the same reason
OUT_OF_DISTRIBUTION_REASON = "unlike the training recordings"


def _compute_confidence(scores: StepScores, decoder: BoutDecoder) -> np.ndarray:
    """Return the probability of the best state in each step's least certain track."""
    best_scores = [scores.scores[:, columns].max(1) for columns in decoder.tracks.columns]
    return np.asarray(np.exp(np.min(best_scores, 0)))


def find_low_confidence_segments(scores: StepScores, decoder: BoutDecoder) -> list[Segment]:
    """Return the least confident tenth of the recording, without its confident steps."""
    confidence = uniform_filter1d(_compute_confidence(scores, decoder), SMOOTHING_STEPS)
    threshold = min(MAX_REVIEW_CONFIDENCE, np.quantile(confidence, MAX_REVIEW_FRACTION))
    runs = find_true_runs(confidence < threshold).tolist()
    return [Segment(start * decoder.step, stop * decoder.step, "") for start, stop in runs]


def _name_confused_states(log_probabilities: np.ndarray, decoder: BoutDecoder) -> str:
    """Name the two states of one track that are most often both likely in [steps, states]."""
    best_overlap = -1.0
    best_names: list[str] = []
    for columns in decoder.tracks.columns:
        probabilities = np.exp(log_probabilities[:, columns])
        overlaps = np.triu(probabilities.T @ probabilities, 1)
        if overlaps.max() > best_overlap:
            best_overlap = overlaps.max()
            pair = np.unravel_index(overlaps.argmax(), overlaps.shape)
            best_names = [decoder.tracks.states[columns][index] for index in pair]
    return " or ".join(best_names)


def list_candidates(scores: StepScores, decoder: BoutDecoder) -> list[ReviewCandidate]:
    """Divide the recording into equal intervals, and return the least confident ones."""
    errors = np.where(scores.is_ood, 1, 1 - _compute_confidence(scores, decoder))
    errors[scores.blank] = 0
    interval_count = min(len(errors), math.ceil(scores.seconds / CANDIDATE_SECONDS))
    intervals = np.array_split(np.arange(len(errors)), interval_count)
    intervals.sort(key=lambda steps: -errors[steps].mean())
    candidates = []
    for steps in intervals[:CANDIDATES_PER_RECORDING]:
        if scores.blank[steps].all():
            continue
        reason = _name_confused_states(scores.scores[steps], decoder)
        if scores.is_ood[steps].mean() > 0.5:
            reason = OUT_OF_DISTRIBUTION_REASON
        start = round(int(steps[0]) * decoder.step, 3)
        end = round(min(scores.seconds, int(steps[-1] + 1) * decoder.step), 3)
        candidates.append(ReviewCandidate(start, end, float(errors[steps].mean()), reason))
    return candidates


def rank_candidates(candidates: Sequence[ReviewCandidate]) -> list[int]:
    """Return the indices of `candidates`, the most useful first, with their reasons varied."""
    reason_counts: Counter[str] = Counter()
    values = {}
    for index in sorted(range(len(candidates)), key=lambda index: -candidates[index].priority):
        candidate = candidates[index]
        values[index] = candidate.priority * REPEAT_DISCOUNT ** reason_counts[candidate.reason]
        reason_counts[candidate.reason] += 1
    return sorted(values, key=lambda index: -values[index])
