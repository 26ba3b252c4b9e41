"""`vidrec summarize`: time budgets and transitions, by recording, subject, bin and condition."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from data_manifest.errors import ScanWarning, format_truncated_list, warn_about
from data_manifest.labels.prediction_import import apply_corrections, remove_superseded_predictions
from data_manifest.schema import RESERVED_LABELS
from vidrec.analysis.conditions import Conditions, read_conditions
from vidrec.analysis.label_files import PathArgument, list_timeline_warnings, read_label_files
from vidrec.analysis.summary_page import write_summary_page
from vidrec.analysis.summary_tables import (
    LEADING_COLUMNS,
    TRAILING_COLUMNS,
    TRANSITION_COLUMNS,
    SummaryTables,
)
from vidrec.analysis.tables import write_tables
from vidrec.analysis.validation_statuses import read_validation_statuses
from vidrec.errors import DataError
from vidrec.statistics.time_budget import (
    TimeBudget,
    compute_time_budget,
    count_transitions,
    get_bin_edges,
)
from vidrec.statistics.timelines import TimelineBuilder, TimelineKey, Timelines, list_behaviours

MAX_ROW_COUNT = 5_000_000


class Summary(SummaryTables):
    """The result of `summarize_bouts`."""

    def write(self, output_directory: PathArgument) -> list[Path]:
        """Write summary.html and the four tables, and return their paths."""
        tables = {
            "time_budget.csv": self.get_time_budget(),
            "totals.csv": self.get_totals(),
            "transitions.csv": self.get_transitions(),
            "condition_means.csv": self.get_condition_means(),
        }
        paths = write_tables(Path(output_directory), tables, "summary.html")
        write_summary_page(paths[0], self)
        return paths


def _compute_budgets(
    timelines: Timelines, behaviours: Sequence[str], bin_seconds: float | None
) -> list[tuple[np.ndarray, TimeBudget]]:
    if bin_seconds:
        seconds = sum(item.observed.end - item.observed.start for item in timelines.values())
        if seconds / bin_seconds * len(behaviours) > MAX_ROW_COUNT:
            raise DataError(
                f"bins of {bin_seconds:g} s would give over {MAX_ROW_COUNT:,} rows; lengthen them",
                code="limit-exceeded",
            )
    budgets = []
    for timeline in timelines.values():
        edges = get_bin_edges(timeline.observed, bin_seconds)
        budgets.append((edges, compute_time_budget(timeline, behaviours, edges)))
    return budgets


def _warn_of_missing_subjects(timelines: Timelines) -> list[ScanWarning]:
    """Return a warning that lists where a subject of most recordings has no timeline."""
    videos = dict.fromkeys(key.video for key in timelines)
    video_counts = Counter(key.subject for key in timelines if key.subject)
    subjects = [name for name, count in video_counts.items() if 2 * count > len(videos)]
    expected_keys = (TimelineKey(video, subject) for video in videos for subject in subjects)
    return warn_about(
        (str(key) for key in expected_keys if key not in timelines),
        "subjects omitted from a recording in which they have no label (add a background bout "
        "if they were present)",
        code="missing-subjects",
    )


def summarize_bouts(
    files: PathArgument | Iterable[PathArgument],
    *,
    bin_seconds: float | None = None,
    conditions: PathArgument | None = None,
    videos: PathArgument | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Summary:
    """Compute the time budgets of the bouts in `files`, which a person or a model made.

    `conditions` is a table with a row for each video or subject. `videos` and `settings` are as for
    `measure_agreement`.
    """
    if bin_seconds is not None and not 0 < bin_seconds < math.inf:
        raise DataError(
            f"the bin must be a positive number of seconds, got {bin_seconds}", code="invalid-bin"
        )
    labels = read_label_files(files, videos, settings, ignores_directories=False)
    sources, warnings = remove_superseded_predictions(labels.sources)
    annotations, correction_warnings = apply_corrections(sources)
    builder = TimelineBuilder(labels.durations, labels.ignores_unlabelled, keeps_point_events=True)
    timelines = builder.build_timelines(annotations)
    names = set(list_behaviours(timelines.values()))
    names.update(*(timeline.ethogram or () for timeline in timelines.values()))
    behaviours = sorted(names.difference(RESERVED_LABELS))
    if not behaviours:
        raise DataError(
            f"{format_truncated_list(map(str, labels.paths))}: no behaviour occurs in coded time",
            code="no-labels",
        )

    table = Conditions([], {key: [] for key in timelines}, [])
    if conditions is not None:
        reserved_columns = {*LEADING_COLUMNS, *TRAILING_COLUMNS, *TRANSITION_COLUMNS}
        table = read_conditions(Path(conditions), timelines, reserved_columns, labels.encoding)
    unbinned_budgets = _compute_budgets(timelines, behaviours, None)
    validation, validation_warnings = read_validation_statuses(annotations)
    warnings = [*labels.warnings, *warnings, *correction_warnings]
    warnings += table.warnings + validation_warnings + _warn_of_missing_subjects(timelines)
    return Summary(
        list(timelines),
        behaviours,
        table,
        bin_seconds,
        _compute_budgets(timelines, behaviours, bin_seconds) if bin_seconds else unbinned_budgets,
        unbinned_budgets,
        [*map(count_transitions, timelines.values())],
        validation,
        warnings + list_timeline_warnings(timelines.items()),
    )
