"""Groups of mutually exclusive behaviours. Each step has one state in each group.

State 0 of a group means none of its behaviours. So exclusive labels share one softmax, freely
overlapping labels get one binary output each, and postures beside calls get a mixture.
"""

import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.special import log_softmax

from data_manifest.manifest import RecordingManifest
from data_manifest.schema import BACKGROUND, TRAIN, UNCERTAIN, Recording, Sample
from vidrec.bouts.segments import (
    TICKS_PER_SECOND,
    Segment,
    find_boundaries,
    find_true_runs,
    rasterize_bouts,
)
from vidrec.settings.schema import Section, Settings
from vidrec.step_grid import count_steps, count_steps_before

UNKNOWN = -1  # the target of a step that is not coded
OVERLAP_TOLERANCE_SECONDS = 0.25  # a shorter overlap is attributed to the coder's reaction time
# Two exclusive behaviours may overlap for this fraction of the rarer one's duration.
MAX_OVERLAP_FRACTION = 0.03
# Expected overlaps under independence that are required to infer exclusion.
MIN_EXPECTED_OVERLAP_COUNT = 10


def is_trained_on(sample: Sample, split: str | None) -> bool:
    """Return whether the model of `split` trains on `sample`. Split None trains on all."""
    return split is None or sample.subsets[split] == TRAIN


def is_unlabelled_ignored(settings: Settings) -> bool:
    """Return whether time without a label is excluded, rather than taken as background."""
    return settings.unlabelled == "ignore"


def _find_overlaps(manifest: RecordingManifest, split: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return which pairs may overlap, bool [behaviours, behaviours], and each one's seconds."""
    behaviours = manifest.behaviours
    overlap_seconds = np.zeros((len(behaviours), len(behaviours)))
    behaviour_seconds = np.zeros(len(behaviours))
    bout_counts = np.zeros(len(behaviours))
    total_seconds = 1e-9
    for recording in manifest.recordings.values():
        pairs = zip(recording.bouts, recording.list_bout_samples(), strict=True)
        bouts = [Segment.from_bout(bout) for bout, sample in pairs if is_trained_on(sample, split)]
        if not bouts:
            continue
        boundaries = find_boundaries(bouts)
        mask = rasterize_bouts(bouts, behaviours, boundaries)
        seconds = np.diff(boundaries) / TICKS_PER_SECOND
        overlap_seconds += mask * np.where(seconds > OVERLAP_TOLERANCE_SECONDS, seconds, 0) @ mask.T
        behaviour_seconds += mask @ seconds
        total_seconds += seconds.sum()
        bout_counts += [len(find_true_runs(row)) for row in mask]
    rarer_seconds = np.minimum.outer(behaviour_seconds, behaviour_seconds)
    overlaps = overlap_seconds > MAX_OVERLAP_FRACTION * rarer_seconds
    # If two behaviours each overlap others, the lack of a mutual overlap may be due to chance.
    overlaps_others = overlaps.sum(1) > 1
    expected_counts = np.outer(bout_counts, behaviour_seconds) / total_seconds
    is_inconclusive = expected_counts + expected_counts.T < MIN_EXPECTED_OVERLAP_COUNT
    overlaps |= np.outer(overlaps_others, overlaps_others) & is_inconclusive
    return overlaps, behaviour_seconds


class LabelGroups(Section):
    names: list[list[str]]  # the behaviours of each group

    @classmethod
    def from_manifest(cls, manifest: RecordingManifest, split: str | None) -> Self:
        """Group the behaviours greedily, by the overlaps among the training bouts of `split`."""
        behaviours = manifest.behaviours
        conflicts, behaviour_seconds = _find_overlaps(manifest, split)
        # A group is known or unknown as a whole, so its behaviours must be coded together.
        for recording in manifest.recordings.values():
            is_uncoded = [name in recording.uncoded_behaviours for name in behaviours]
            conflicts |= np.not_equal.outer(is_uncoded, is_uncoded)
        groups: list[list[int]] = []
        for index in np.argsort(-behaviour_seconds, kind="stable").tolist():
            for group in groups:
                if not conflicts[index, group].any():
                    group.append(index)
                    break
            else:
                groups.append([index])
        return cls(names=[[behaviours[index] for index in sorted(group)] for group in groups])

    @property
    def columns(self) -> list[slice]:
        """Each group's slice of `states`."""
        offsets = itertools.accumulate((len(group) + 1 for group in self.names), initial=0)
        return [slice(start, stop) for start, stop in itertools.pairwise(offsets)]

    @property
    def states(self) -> list[str]:
        """The states of all groups, in the order of a head's outputs."""
        return [name for group in self.names for name in (BACKGROUND, *group)]

    def compute_log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Apply the log-softmax to `logits` [..., states], within each group."""
        group_outputs = [log_softmax(logits[..., columns], -1) for columns in self.columns]
        return np.concatenate(group_outputs, -1)

    def encode_targets(
        self, recording: Recording, step_seconds: float, *, ignores_unlabelled: bool = False
    ) -> np.ndarray:
        """Return the states of `recording`, int16 [steps, groups]. A bout gets at least 1 step."""
        step_count = count_steps(recording.duration, step_seconds)
        default_state = UNKNOWN if ignores_unlabelled else 0
        targets = np.full((step_count, len(self.names)), default_state, np.int16)
        state_by_label = {}
        for group_index, group in enumerate(self.names):
            for state, name in enumerate(group, 1):
                state_by_label[name] = (group_index, state)
        # Shorter bouts overwrite longer ones, and uncertain time overwrites all.
        for bout in sorted(
            recording.bouts, key=lambda bout: (bout.label == UNCERTAIN, bout.start - bout.end)
        ):
            start = count_steps_before(bout.start, step_seconds)
            stop = count_steps_before(bout.end, step_seconds)
            if start == stop:
                start = min(int((bout.start + bout.end) / 2 / step_seconds), step_count - 1)
            rows = targets[start : max(stop, start + 1)]
            rows[:] = UNKNOWN if bout.label == UNCERTAIN else rows.clip(0)
            if bout.label in state_by_label:
                group_index, state = state_by_label[bout.label]
                rows[:, group_index] = state
        for group_index, group in enumerate(self.names):
            if recording.uncoded_behaviours.intersection(group):
                targets[:, group_index] = UNKNOWN
        return targets

    def expand_states(self, states: np.ndarray) -> np.ndarray:
        """Convert `states` [steps, groups] to bool [behaviours, steps], in the order of `names`."""
        masks = [
            np.arange(1, len(names) + 1)[:, None] == group_states
            for names, group_states in zip(self.names, states.T, strict=True)
        ]
        return np.concatenate(masks)

    def count_states(self, targets: Sequence[np.ndarray]) -> np.ndarray:
        """Return the step count of each state, [states], from `targets`, each [steps, groups]."""
        counts = np.zeros(len(self.states), np.int64)
        for group_index, columns in enumerate(self.columns):
            for sequence in targets:
                states = sequence[:, group_index]
                known_states = states[states != UNKNOWN]
                counts[columns] += np.bincount(known_states, minlength=len(counts[columns]))
        return counts
