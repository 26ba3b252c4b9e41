"""The metrics and tables of recordings, over the test intervals of all splits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_manifest.intervals import Interval, subtract_intervals
from data_manifest.manifest import SUBJECT_COLUMN
from vidrec.bouts.decoder import BoutDecoder
from vidrec.bouts.segments import (
    TICKS_PER_SECOND,
    BoutStatistics,
    bootstrap_intervals,
    compute_durations,
    crop_bouts,
    format_bout_rows,
)
from vidrec.statistics.agreement import Comparison, summarize_comparisons
from vidrec.statistics.durations import EXTENDED_COLUMNS, tabulate_durations
from vidrec.statistics.interval_fitting import cross_fit_validation, fit_validation
from vidrec.statistics.timelines import TimelineKey
from vidrec.storage.artifacts import BOUTS, DURATION_COLUMNS, DURATIONS
from vidrec.storage.files import write_subject_csv
from vidrec.tasks.evaluation import MAX_COLUMN_VALUES
from vidrec.tasks.recordings.scoring import IntervalPrediction, Scorer, group_bouts_by_recording
from vidrec.training.fusion import FUSED
from vidrec.versions import FORMAT_VERSION


class SplitResult(NamedTuple):
    decoder: BoutDecoder
    predictions: list[IntervalPrediction]  # one per test interval


class RecordingEvaluation:
    """Pools `results` by split. An interval counts once, in the first split that tests it."""

    def __init__(self, scorer: Scorer, results: Mapping[str, SplitResult]) -> None:
        self.scorer = scorer
        self.results = results
        predictions: dict[str, IntervalPrediction] = {}
        for result in results.values():
            split_predictions = {item.scored.interval.name: item for item in result.predictions}
            predictions = split_predictions | predictions
        self.predictions = list(predictions.values())
        # The following are keyed by `Recording.key`.
        self.intervals = {
            item.scored.interval.recording_key: item.scored.interval for item in self.predictions
        }
        self.bouts = group_bouts_by_recording(self.predictions)
        self.comparisons = {key: self._compare_recording(key) for key in self.bouts}
        self.statistics = {key: item.statistics for key, item in self.comparisons.items()}
        comparisons = list(self.comparisons.values())
        behaviours = scorer.manifest.behaviours
        self.validation = fit_validation(comparisons, behaviours)  # for new recordings
        self._held_out_validation = dict(
            zip(self.comparisons, cross_fit_validation(comparisons, behaviours), strict=True)
        )

    def _compare_recording(self, key: str) -> Comparison:
        manifest = self.scorer.manifest
        interval = self.intervals[key]
        uncoded_behaviours = manifest.recordings[key].uncoded_behaviours
        return Comparison.from_alignment(
            TimelineKey(interval.path, interval.subject_name),
            self.scorer.align_bouts(key, *self.bouts[key]),
            [name not in uncoded_behaviours for name in manifest.behaviours],
            interval.group,
        )

    def compute_metrics(self, scan_record: Mapping[str, Any], failure_count: int) -> dict[str, Any]:
        """Return the contents of metrics.json, without the learning curve and the model id."""
        manifest = self.scorer.manifest
        total = BoutStatistics.combine(list(self.statistics.values()))
        return self._compute_stream_metrics(self.predictions) | {
            "task": "recordings",
            "behaviours": {
                name: self._compute_behaviour_metrics(total, index)
                for index, name in enumerate(manifest.behaviours)
            },
            "agreement": summarize_comparisons(
                list(self.comparisons.values()), manifest.behaviours
            ),
            "coder_agreement": scan_record.get("coder_agreement"),
            "duration_intervals": self._measure_interval_coverage(),
            "background_detections": self._measure_background_detections(),
            "intervals": bootstrap_intervals(list(self._group_statistics("group").values())),
            "splits": {
                split: self._compute_stream_metrics(predictions) | {"weights": decoder.weights}
                for split, (decoder, predictions) in self.results.items()
            },
            "counts": {
                "videos": len({sample.path for sample in manifest.samples}),
                "classes": len(manifest.behaviours),
                "set_aside": failure_count,
                "test": len({interval.path for interval in self.intervals.values()}),
                "test_seconds": round(float(total.scored_seconds[0]), 2),
            },
            "how_split": scan_record["how_split"],
            "cross_validated": scan_record["cross_validated"],
            "by": self._compute_column_metrics(),
            "format_version": FORMAT_VERSION,
        }

    def _compute_behaviour_metrics(self, total: BoutStatistics, index: int) -> dict[str, Any]:
        """Return those of behaviour `index`. Its `duration_error` sums absolute errors."""
        true_seconds = total.true_seconds[index]
        error_seconds = total.duration_error_seconds[index]
        return total.compute_behaviour_metrics(index) | {
            "duration_error": float(error_seconds / true_seconds) if true_seconds else None,
            "validation": self.validation[self.scorer.manifest.behaviours[index]].status,
        }

    def _measure_interval_coverage(self) -> dict[str, int]:
        """Count the held-out durations that have a bounded interval, and those inside it."""
        counts = {"count": 0, "covered_count": 0}
        for key, comparison in self.comparisons.items():
            statistics = comparison.statistics
            for index, validation in enumerate(self._held_out_validation[key].values()):
                predicted_seconds = statistics.predicted_seconds[index]
                is_bounded = validation.get_margin(predicted_seconds) is not None
                if comparison.is_coded[index] and is_bounded:
                    scored_seconds = statistics.scored_seconds[index]
                    low, high = validation.predict_interval(predicted_seconds, scored_seconds)
                    counts["count"] += 1
                    counts["covered_count"] += int(
                        low <= round(statistics.true_seconds[index], 3) <= high
                    )
        return counts

    def _compute_stream_metrics(self, predictions: Sequence[IntervalPrediction]) -> dict[str, Any]:
        metrics = {
            name: self.scorer.compute_metrics(predictions, name) for name in predictions[0].bouts
        }
        fused_metrics = metrics.pop(FUSED)
        return {FUSED: fused_metrics, "streams": metrics}

    def _group_statistics(self, column: str) -> dict[str, BoutStatistics]:
        """Return the statistics by value of `column`. A recording without a group is its own."""
        statistics_by_value = defaultdict(list)
        for key, interval in self.intervals.items():
            default_value = interval.path if column == "group" else ""
            value = interval.get_value(column) or default_value
            statistics_by_value[value].append(self.statistics[key])
        return {
            value: BoutStatistics.combine(statistics_by_value[value])
            for value in sorted(statistics_by_value)
        }

    def _compute_column_metrics(self) -> dict[str, dict[str, Any]]:
        """Return the metrics by column and value, for columns that divide the recordings."""
        max_value_count = min(MAX_COLUMN_VALUES, len(self.bouts) // 2)
        metrics = {}
        for column in self.scorer.manifest.columns:
            groups = self._group_statistics(column)
            is_boxed_subject = column == SUBJECT_COLUMN and self.scorer.manifest.subjects
            if is_boxed_subject or 1 < len(groups) <= max_value_count:
                metrics[column] = {
                    value: statistics.compute_metrics() for value, statistics in groups.items()
                }
        return metrics

    def _measure_background_detections(self) -> dict[str, float]:
        """Return, by behaviour, the seconds of coded background in which it was predicted."""
        behaviours = self.scorer.manifest.behaviours
        ticks = np.zeros(len(behaviours))
        for key, bouts in self.bouts.items():
            alignment = self.scorer.align_bouts(key, *bouts)
            ticks += alignment.predicted @ (np.diff(alignment.boundaries) * alignment.is_background)
        return dict(zip(behaviours, (ticks / TICKS_PER_SECOND).tolist(), strict=True))

    def write_bouts(self, output_directory: Path) -> None:
        """Write bouts.csv and durations.csv."""
        manifest = self.scorer.manifest
        bout_rows = []
        duration_rows = []
        for key, (true_bouts, predicted_bouts) in self.bouts.items():
            row_names = [self.intervals[key].path, self.intervals[key].subject_name]
            bout_rows += [[*row_names, *row] for row in format_bout_rows(predicted_bouts)]
            span = Interval(predicted_bouts[0].start, max(bout.end for bout in predicted_bouts))
            tested_bouts = []
            for interval in subtract_intervals([span], manifest.recordings[key].box_gaps):
                tested_bouts += crop_bouts(true_bouts, *interval)
            true_durations = compute_durations(tested_bouts, manifest.behaviours)
            for name in manifest.recordings[key].uncoded_behaviours:
                true_durations[name] = [None] * len(DURATION_COLUMNS)
            validation = self._held_out_validation[key]
            for name, cells in tabulate_durations(
                predicted_bouts, manifest.behaviours, validation
            ).items():
                row = [*row_names, name, *(cells[column] for column in DURATION_COLUMNS)]
                row += [*true_durations[name], *(cells[column] for column in EXTENDED_COLUMNS)]
                duration_rows.append(row)
        write_subject_csv(output_directory / BOUTS.name, BOUTS.fields, bout_rows)
        header = (*DURATIONS.fields, *EXTENDED_COLUMNS)
        write_subject_csv(output_directory / DURATIONS.name, header, duration_rows)
