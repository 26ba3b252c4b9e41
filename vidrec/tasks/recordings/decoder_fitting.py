"""Fitting of the fusion weights, decoder parameters and novelty thresholds on held-out time."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from vidrec.bouts.decoder import BoutDecoder
from vidrec.bouts.label_groups import UNKNOWN, LabelGroups
from vidrec.bouts.segments import BoutAlignment, BoutStatistics
from vidrec.settings.schema import Settings
from vidrec.tasks.recordings.scoring import ScoredInterval
from vidrec.training.fusion import FUSED, fit_fusion_weights

MAX_HELD_OUT_STEPS = 100_000  # sufficient for these few parameters
WEIGHT_BOUNDS = (0.02, 4)
# Alternatives to the decoder's defaults, tried in this order. The earlier value wins a tie.
PARAMETER_CANDIDATES = {"rarity": (0.25, 0.75, 0.0, 1.0), "sharpness": (0.5, 2.0, 0.25)}
# The novelty threshold is at least this multiple of this quantile of the held-out steps.
NOVELTY_MARGIN = 1.1
NOVELTY_QUANTILE = 0.98
# A single stream replaces the fusion if its held-out quality is higher by this much.
SINGLE_STREAM_MARGIN = 0.02
QUALITY_METRICS = ("time_accuracy", "time_f1", "bout_f1_25", "bout_f1_50")


class HeldOutSteps(NamedTuple):
    """The steps of several intervals, concatenated, so that a decoder is scored in one pass."""

    logits: dict[str, np.ndarray]  # keyed by stream, [steps, states]
    targets: np.ndarray  # [steps, label groups]
    offsets: np.ndarray  # [intervals + 1]

    @classmethod
    def from_intervals(cls, intervals: Sequence[ScoredInterval]) -> Self:
        """Concatenate the first of `intervals`, until they hold MAX_HELD_OUT_STEPS."""
        offsets = np.cumsum([0, *(len(item.targets) for item in intervals)])
        intervals = intervals[: int(offsets.searchsorted(MAX_HELD_OUT_STEPS))]
        logits = {
            name: np.concatenate([item.logits[name] for item in intervals])
            for name in intervals[0].logits
        }
        targets = np.concatenate([item.targets for item in intervals])
        return cls(logits, targets, offsets[: len(intervals) + 1])

    def compare_states(self, label_groups: LabelGroups, states: np.ndarray) -> BoutStatistics:
        """Return the statistics of the decoded `states` [steps, label groups], in steps."""
        is_coded = self.targets != UNKNOWN
        # A scored step without duration or behaviours separates the bouts of adjacent intervals.
        true_mask, predicted_mask = (
            label_groups.expand_states(np.insert(values * is_coded, self.offsets, 0, 0))
            for values in (self.targets, states)
        )
        is_scored = np.insert(is_coded.any(1), self.offsets, values=True)
        durations = np.insert(np.ones(len(states)), self.offsets, 0)
        boundaries = np.cumulative_sum(durations, include_initial=True)
        alignment = BoutAlignment(boundaries, true_mask, predicted_mask, is_scored)
        return BoutStatistics.from_alignment(alignment)


def fit_decoders(
    settings: Settings, label_groups: LabelGroups, held_out: Sequence[ScoredInterval]
) -> dict[str, BoutDecoder]:
    """Return the decoder of each stream alone, and that of the model under FUSED."""
    steps = HeldOutSteps.from_intervals(held_out)
    targets = [scored_interval.targets for scored_interval in held_out]
    default_decoder = BoutDecoder.fit(settings.step_seconds, label_groups, {}, targets)

    def fit_decoder(names: Sequence[str]) -> tuple[BoutDecoder, float]:
        weights = _fit_stream_weights(settings, label_groups, held_out, names)
        return _tune_decoder(default_decoder.model_copy(update={"weights": weights}), steps)

    stream_names = list(steps.logits)
    fused_decoder, quality = fit_decoder(stream_names)
    required_quality = quality + SINGLE_STREAM_MARGIN
    decoders = {}
    for name in stream_names:
        decoders[name], quality = fit_decoder([name])
        if quality > required_quality and settings.fusion != "fixed":
            weights = dict.fromkeys(stream_names, 0.0) | decoders[name].weights
            fused_decoder = decoders[name].model_copy(update={"weights": weights})
            required_quality = quality
    thresholds = _fit_novelty_thresholds(settings, held_out)
    return decoders | {FUSED: fused_decoder.model_copy(update={"novelty_thresholds": thresholds})}


def _tune_decoder(decoder: BoutDecoder, steps: HeldOutSteps) -> tuple[BoutDecoder, float]:
    """Return `decoder` with the best PARAMETER_CANDIDATES, and its mean of QUALITY_METRICS."""
    scores = decoder.fuse_scores(steps.logits)

    def measure_quality(candidate: BoutDecoder) -> float:
        states = candidate.decode_states(scores, steps.offsets)
        metrics = steps.compare_states(decoder.tracks, states).compute_metrics()
        return sum(metrics[name] for name in QUALITY_METRICS) / len(QUALITY_METRICS)

    quality = measure_quality(decoder)
    for parameter, values in PARAMETER_CANDIDATES.items():
        for value in values:
            candidate = decoder.model_copy(update={parameter: value})
            candidate_quality = measure_quality(candidate)
            if candidate_quality > quality:
                decoder = candidate
                quality = candidate_quality
    return decoder, quality


def _fit_stream_weights(
    settings: Settings,
    label_groups: LabelGroups,
    held_out: Sequence[ScoredInterval],
    stream_names: Sequence[str],
) -> dict[str, float]:
    """Return the weights with the least log loss, summed over the coded label groups.

    No bias is fitted for the states: it would favour the behaviours that the heads miss.
    """
    step_count = sum(len(scored_interval.targets) for scored_interval in held_out)
    stride = math.ceil(step_count / MAX_HELD_OUT_STEPS)
    states = np.concatenate([scored_interval.targets[::stride] for scored_interval in held_out])
    stream_logits = []
    for name in stream_names:
        stream_logits.append(
            np.concatenate([scored_interval.logits[name][::stride] for scored_interval in held_out])
        )
    is_labelled = (states != UNKNOWN).any(1)
    states = states[is_labelled]
    logits = np.stack(stream_logits)[:, is_labelled]
    is_group_coded = states != UNKNOWN
    is_state_coded = is_group_coded.repeat([len(names) + 1 for names in label_groups.names], 1)
    targets = np.zeros(logits.shape[1:])
    target_columns = states.clip(0) + [columns.start for columns in label_groups.columns]
    np.put_along_axis(targets, target_columns, is_group_coded, 1)

    def compute_probabilities(fused_logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_probabilities = label_groups.compute_log_probabilities(fused_logits)
        return np.exp(log_probabilities) * is_state_coded, log_probabilities

    weights = fit_fusion_weights(
        logits,
        targets,
        compute_probabilities,
        [settings.streams[name].weight for name in stream_names],
        WEIGHT_BOUNDS,
        keeps_ratios=settings.fusion == "fixed",
    )
    return dict(zip(stream_names, weights, strict=True))


def _fit_novelty_thresholds(
    settings: Settings, held_out: Sequence[ScoredInterval]
) -> dict[str, float]:
    """Return each stream's threshold. Unlabelled time, such as an empty scene, does not count."""
    is_labelled = np.concatenate([(item.targets != UNKNOWN).any(1) for item in held_out])
    thresholds = {}
    for name in held_out[0].novelties:
        novelty = np.concatenate([scored_interval.novelties[name] for scored_interval in held_out])
        fitted_threshold = NOVELTY_MARGIN * float(
            np.quantile(novelty[is_labelled], NOVELTY_QUANTILE)
        )
        thresholds[name] = max(fitted_threshold, settings.streams[name].head.novelty or 0)
    return thresholds
