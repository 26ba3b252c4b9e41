"""The columns of durations.csv for one subject in one recording."""

from collections.abc import Mapping, Sequence
from typing import Any

from data_manifest.intervals import Interval, sum_seconds
from data_manifest.schema import UNCERTAIN
from vidrec.bouts.segments import Segment, compute_durations
from vidrec.statistics.validation import BehaviourValidation
from vidrec.storage.artifacts import DURATION_COLUMNS

# These follow DURATION_COLUMNS, and any other columns that earlier releases wrote.
EXTENDED_COLUMNS = (
    "recording_seconds",
    "uncertain_seconds",
    "fraction",
    "bouts_per_minute",
    "seconds_low",
    "seconds_high",
    "validation",
)


def tabulate_durations(
    segments: Sequence[Segment],
    behaviours: Sequence[str],
    validation: Mapping[str, BehaviourValidation] | None,
    *,
    has_intervals: bool = True,
) -> dict[str, dict[str, Any]]:
    """Return each behaviour's cells by column. `segments` cover all the time that was predicted.

    Rates are of the time that is not uncertain. A cell that is not known is None.
    """
    intervals = [Interval(segment.start, segment.end) for segment in segments]
    recording_seconds = round(sum_seconds(intervals), 3)
    uncertain_intervals = (
        Interval(item.start, item.end) for item in segments if item.label == UNCERTAIN
    )
    uncertain_seconds = round(sum_seconds(uncertain_intervals), 3)
    decided_seconds = recording_seconds - uncertain_seconds
    table = {}
    for behaviour, basic_cells in compute_durations(segments, behaviours).items():
        cells: dict[str, Any] = dict(zip(DURATION_COLUMNS, basic_cells, strict=True))
        cells |= dict.fromkeys(EXTENDED_COLUMNS)
        cells["recording_seconds"] = recording_seconds
        cells["uncertain_seconds"] = uncertain_seconds
        if decided_seconds > 0:
            cells["fraction"] = round(cells["seconds"] / decided_seconds, 6)
            cells["bouts_per_minute"] = round(60 * cells["count"] / decided_seconds, 4)
        if validation:
            cells["validation"] = validation[behaviour].status
        if validation and has_intervals:
            cells["seconds_low"], cells["seconds_high"] = validation[behaviour].predict_interval(
                cells["seconds"], recording_seconds, uncertain_seconds
            )
        table[behaviour] = cells
    return table
