"""Decoding of per-step scores into bouts, with a hidden Markov model for each label group.

The exit rate of a state is the inverse of its mean bout length. So long bouts are not fragmented,
and short bouts stay short. Field names are keys of model.json.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
from pydantic import Field
from scipy.special import logit

from data_manifest.schema import BACKGROUND, UNCERTAIN
from vidrec.bouts.label_groups import UNKNOWN, LabelGroups
from vidrec.bouts.segments import Segment, find_constant_runs, find_true_runs, merge_adjacent_bouts
from vidrec.settings.schema import Section
from vidrec.step_grid import count_steps_before

MIN_THRESHOLD = 1e-6
NEUTRAL_THRESHOLD = 0.5
PRIOR_TRANSITION_COUNT = 0.05  # added to each count, so that unseen transitions are possible


class BoutModel(Section):
    """The hidden Markov model of one label group."""

    lengths: list[float]  # the mean bout length of each state in steps; 0 if it never occurs
    changes: list[list[float]]  # transition counts, [from, to]

    @classmethod
    def fit(cls, sequences: Iterable[np.ndarray], state_count: int) -> Self:
        """Estimate the model from `sequences` of states, each [steps], which may hold UNKNOWN."""
        transition_counts = np.zeros((state_count, state_count))
        bout_lengths: list[list[int]] = [[] for _ in range(state_count)]
        for sequence in sequences:
            states = []
            for start, stop in find_constant_runs(sequence):
                state = int(sequence[start])
                if state != UNKNOWN:
                    states.append(state)
                    bout_lengths[state].append(stop - start)
            for source, target in itertools.pairwise(states):
                if source != target:
                    transition_counts[source, target] += 1
        mean_lengths = [float(np.mean(lengths)) if lengths else 0.0 for lengths in bout_lengths]
        return cls(lengths=mean_lengths, changes=transition_counts.tolist())

    def decode_states(self, log_scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return the most probable states [steps]. See `find_best_paths` for the arguments."""
        from vidrec.bouts.viterbi import find_best_paths

        lengths = np.array(self.lengths)
        identity = np.eye(len(lengths))
        exit_rates = (1 / lengths.clip(1)).clip(1e-6, 0.9)[:, None]
        counts = (np.array(self.changes) + PRIOR_TRANSITION_COUNT) * (1 - identity)
        transitions = exit_rates * counts / counts.sum(1, keepdims=True)
        transitions += (1 - exit_rates) * identity
        log_emissions = np.ascontiguousarray(np.where(lengths > 0, log_scores, -1e9), np.float64)
        return np.asarray(find_best_paths(log_emissions, np.log(transitions), offsets))


class BoutDecoder(Section):
    """Fuses the streams' per-step scores, and decodes them into bouts."""

    step: float  # seconds
    tracks: LabelGroups
    weights: dict[str, float]  # keyed by stream; their sum is the inverse temperature
    shares: list[float]  # each state's fraction of the time
    models: list[BoutModel]  # one for each label group
    sharpness: float = 1.0  # the weight of the emissions relative to the transitions
    rarity: float = 0.5  # a state's probability is divided by its fraction to this power
    # Keyed by stream. A step whose novelty exceeds any of them is out of distribution.
    novelty_thresholds: dict[str, float] = Field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        step_seconds: float,
        label_groups: LabelGroups,
        weights: dict[str, float],
        targets: Sequence[np.ndarray],
    ) -> Self:
        """Estimate the states' frequencies and bout models from `targets`, each [steps, groups]."""
        counts = label_groups.count_states(targets) + 1
        fractions = [counts[columns] / counts[columns].sum() for columns in label_groups.columns]
        models = []
        for group_index, names in enumerate(label_groups.names):
            sequences = (states[:, group_index] for states in targets)
            models.append(BoutModel.fit(sequences, len(names) + 1))
        return cls(
            step=step_seconds,
            tracks=label_groups,
            weights=weights,
            shares=np.concatenate(fractions).tolist(),
            models=models,
        )

    def find_ood_steps(self, novelties: Mapping[str, np.ndarray], step_count: int) -> np.ndarray:
        """Return bool [steps], from each stream's novelty [steps]."""
        is_ood = np.zeros(step_count, bool)
        for name, threshold in self.novelty_thresholds.items():
            is_ood |= novelties[name] > threshold
        return is_ood

    def fuse_scores(self, streams: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return calibrated log probabilities [steps, states], from those of each stream."""
        logits = sum(weight * streams[name] for name, weight in self.weights.items())
        return self.tracks.compute_log_probabilities(np.asarray(logits, np.float32))

    def decode_states(
        self, scores: np.ndarray, offsets: np.ndarray, background_bias: float = 0
    ) -> np.ndarray:
        """Return the states [steps, groups] of the sequences between adjacent `offsets`."""
        evidence = scores - self.rarity * np.log(self.shares, dtype=np.float32)
        paths = []
        for columns, model in zip(self.tracks.columns, self.models, strict=True):
            evidence[:, columns.start] += background_bias
            paths.append(model.decode_states(self.sharpness * evidence[:, columns], offsets))
        return np.stack(paths, 1)

    def decode_bouts(
        self,
        scores: np.ndarray,
        start: float,
        end: float,
        threshold: float | None = None,
        is_uncertain: np.ndarray | None = None,
    ) -> list[Segment]:
        """Return segments that cover `start` to `end`, whose steps have these log probabilities.

        A `threshold` below ½ requires less evidence against background. One above ½ removes the
        bouts that score below it. In a label group that was trained without background, any
        threshold instead marks the bouts that score below it as uncertain.
        """
        boundaries = (np.arange(len(scores) + 1) + count_steps_before(start, self.step)) * self.step
        boundaries[[0, -1]] = start, end
        times = boundaries.round(3).tolist()
        if is_uncertain is None:
            is_uncertain = np.zeros(len(scores), bool)
        bias_threshold = NEUTRAL_THRESHOLD if threshold is None else threshold
        background_bias = logit(np.clip(bias_threshold, MIN_THRESHOLD, NEUTRAL_THRESHOLD))
        paths = self.decode_states(scores, np.array([0, len(scores)]), background_bias).T
        is_background = ~is_uncertain
        background_scores = np.ones(len(scores))
        segments = []
        groups = zip(self.tracks.names, self.tracks.columns, self.models, paths, strict=True)
        for names, columns, model, path in groups:
            path[is_uncertain] = 0
            has_background = bool(model.lengths[0])
            min_score = threshold or 0
            if has_background and min_score <= NEUTRAL_THRESHOLD:
                min_score = 0
            for first, stop in find_constant_runs(path):
                state = int(path[first])
                if state == 0:
                    continue
                score = float(np.exp(scores[first:stop, columns.start + state]).mean())
                if score >= min_score and min_score < 1:
                    segments.append(Segment(times[first], times[stop], names[state - 1], score))
                elif has_background:
                    path[first:stop] = 0
                else:
                    segments.append(Segment(times[first], times[stop], UNCERTAIN, score))
            is_background &= path == 0
            background_scores *= np.exp(scores[:, columns.start])
        for first, stop in find_true_runs(is_background):
            score = float(background_scores[first:stop].mean())
            segments.append(Segment(times[first], times[stop], BACKGROUND, score))
        for first, stop in find_true_runs(is_uncertain):
            segments.append(Segment(times[first], times[stop], UNCERTAIN, 0.0))
        return merge_adjacent_bouts(segment for segment in segments if segment.end > segment.start)
