"""The heads' scores of annotated intervals, and the comparison of decoded bouts with the labels."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from data_manifest.intervals import Interval
from data_manifest.manifest import RecordingManifest
from data_manifest.schema import AnnotatedInterval
from data_manifest.subjects.track import find_times_in_gaps
from vidrec.bouts.decoder import BoutDecoder
from vidrec.bouts.label_groups import LabelGroups, is_unlabelled_ignored
from vidrec.bouts.segments import (
    BoutAlignment,
    BoutStatistics,
    Segment,
    align_bouts,
    merge_adjacent_bouts,
)
from vidrec.settings.schema import Settings
from vidrec.step_grid import count_steps, get_step_slice
from vidrec.tasks.head_jobs import StreamScores
from vidrec.training.fusion import FUSED


class ScoredInterval(NamedTuple):
    """An annotated interval, with scores from heads that did not train on it."""

    interval: AnnotatedInterval
    logits: dict[str, np.ndarray]  # keyed by stream, [steps, states]
    targets: np.ndarray  # [steps, label groups]
    true_bouts: list[Segment]  # all bouts of the recording
    novelties: dict[str, np.ndarray]  # [steps], for the streams that have `head.novelty`
    box_gaps: Sequence[Interval] = ()  # all gaps of the recording

    def find_missing_boxes(self, step_seconds: float) -> np.ndarray:
        """Return bool [steps]: whether the subject has no box at the centre of each step."""
        steps = get_step_slice(self.interval, step_seconds)
        times = (np.arange(steps.start, steps.stop) + 0.5) * step_seconds
        return find_times_in_gaps(self.box_gaps, times)


class IntervalPrediction(NamedTuple):
    split: str
    scored: ScoredInterval
    decoder: BoutDecoder  # decodes the fused scores
    bouts: dict[str, list[Segment]]  # keyed by stream, and FUSED


class RecordingBouts(NamedTuple):
    true: list[Segment]
    predicted: list[Segment]


def group_bouts_by_recording(
    predictions: Sequence[IntervalPrediction], stream: str = FUSED
) -> dict[str, RecordingBouts]:
    """Return each recording's bouts in order of key, with its intervals' predictions merged."""
    true_bouts = {}
    predicted_bouts: dict[str, list[Segment]] = defaultdict(list)
    for prediction in predictions:
        key = prediction.scored.interval.recording_key
        true_bouts[key] = prediction.scored.true_bouts
        predicted_bouts[key] += prediction.bouts[stream]
    return {
        key: RecordingBouts(true_bouts[key], merge_adjacent_bouts(predicted_bouts[key]))
        for key in sorted(true_bouts)
    }


@dataclass(frozen=True)
class Scorer:
    """Applies a workspace's labels, and its rules on which time is scored."""

    manifest: RecordingManifest
    settings: Settings

    def align_bouts(
        self, key: str, true_bouts: Sequence[Segment], predicted_bouts: Sequence[Segment]
    ) -> BoutAlignment:
        """Rasterize the true and predicted bouts of the recording `key`."""
        return align_bouts(
            true_bouts,
            predicted_bouts,
            self.manifest.behaviours,
            ignores_unlabelled=is_unlabelled_ignored(self.settings),
            uncoded_behaviours=self.manifest.recordings[key].uncoded_behaviours,
        )

    def compare_bouts(
        self, key: str, true_bouts: Sequence[Segment], predicted_bouts: Sequence[Segment]
    ) -> BoutStatistics:
        """Return the statistics of the recording `key`."""
        return BoutStatistics.from_alignment(self.align_bouts(key, true_bouts, predicted_bouts))

    def compute_metrics(
        self, predictions: Sequence[IntervalPrediction], stream: str = FUSED
    ) -> dict[str, float]:
        """Return the metrics of `stream`, pooled over the recordings of `predictions`."""
        recordings = group_bouts_by_recording(predictions, stream)
        statistics = [self.compare_bouts(key, *bouts) for key, bouts in recordings.items()]
        return BoutStatistics.combine(statistics).compute_metrics()

    def list_scored_intervals(
        self, label_groups: LabelGroups, scores: Mapping[str, StreamScores]
    ) -> list[ScoredInterval]:
        """Return the annotated intervals that have scores from every stream, by content id."""
        step_seconds = self.settings.step_seconds
        intervals = self.manifest.samples
        step_counts = {
            interval.recording_key: count_steps(interval.recording_seconds, step_seconds)
            for interval in intervals
        }
        offsets = {}  # keyed by stream and key: the row of the recording's first step
        for name, stream_scores in scores.items():
            counts = (step_counts[key] for key in stream_scores.names)
            starts = itertools.accumulate(counts, initial=0)
            offsets[name] = dict(zip(stream_scores.names, starts, strict=False))
        scored_intervals = []
        for interval in sorted(intervals, key=lambda item: (item.content_id, item.start or 0)):
            steps = get_step_slice(interval, step_seconds)
            has_scores = all(interval.recording_key in offsets[name] for name in scores)
            if steps.start >= steps.stop or not has_scores:
                continue
            logits = {}
            novelties = {}
            for name, stream_scores in scores.items():
                offset = offsets[name][interval.recording_key]
                rows = slice(offset + steps.start, offset + steps.stop)
                logits[name] = stream_scores.logits[rows]
                if self.settings.streams[name].head.novelty:
                    novelties[name] = 1 - stream_scores.similarity[rows]
            recording = self.manifest.recordings[interval.recording_key]
            targets = label_groups.encode_targets(
                recording, step_seconds, ignores_unlabelled=is_unlabelled_ignored(self.settings)
            )
            true_bouts = [Segment.from_bout(bout) for bout in recording.bouts]
            scored_intervals.append(
                ScoredInterval(
                    interval, logits, targets[steps], true_bouts, novelties, recording.box_gaps
                )
            )
        return scored_intervals
