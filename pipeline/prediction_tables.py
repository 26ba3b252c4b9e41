"""Terminal tables for the records that `vidrec predict` returns."""

from collections.abc import Sequence

from data_manifest.schema import UNCERTAIN
from pipeline.tables import print_table
from vidrec.prediction.results import JsonRecord
from vidrec.prediction.timeline_files import format_timestamp
from vidrec.statistics.validation import mark_behaviour

DURATION_TITLES = {
    "seconds": "seconds",
    "count": "bouts",
    "mean_seconds": "mean seconds",
    "first_start": "first start",
}


def print_clip_labels(records: Sequence[JsonRecord]) -> None:
    rows = []
    for record in records:
        label = record["label"]
        if record["reason"]:
            label += f": {record['reason']}"
        rows.append([record["video"], label, f"{record['score']:.1%}"])
    print_table(["video", "label", "score"], rows, text_column_count=2)


def _format_duration_cell(value: float | None) -> str:
    return "" if value is None else f"{round(value, 1):g}"


def print_durations(records: Sequence[JsonRecord]) -> None:
    """Print the totals of each behaviour, in one table for each recording and subject."""
    for record in records:
        has_intervals = any(
            cells["seconds_low"] is not None for cells in record["durations"].values()
        )
        titles = list(DURATION_TITLES.values())
        if has_intervals:
            titles.insert(1, "90% interval")
        rows = []
        for label, cells in record["durations"].items():
            row = [_format_duration_cell(cells[key]) for key in DURATION_TITLES]
            if has_intervals:
                row.insert(1, f"{cells['seconds_low']:.1f} to {cells['seconds_high']:.1f}")
            rows.append([mark_behaviour(label, cells["validation"]), *row])
        title = record["video"]
        if "subject" in record:
            title += f": {record['subject']}"
        print_table([title, *titles], rows)
        if uncertain_seconds := record["seconds"].get(UNCERTAIN):
            fraction = uncertain_seconds / max(segment["end"] for segment in record["segments"])
            print(f"uncertain: {uncertain_seconds:.1f} s, {fraction:.0%} of the recording")


def print_segments(records: Sequence[JsonRecord]) -> None:
    """Print each recording's segments, then the total time of each label."""
    for record in records:
        rows = []
        for segment in record["segments"]:
            times = [format_timestamp(segment["start"]), format_timestamp(segment["end"])]
            rows.append([segment["label"], *times, f"{segment['score']:.1%}"])
        print_table([record["video"], "start", "end", "score"], rows)
        total_seconds = sum(record["seconds"].values())
        rows = [
            [label, format_timestamp(seconds), f"{seconds / total_seconds:.0%}"]
            for label, seconds in record["seconds"].items()
        ]
        print_table(["label", "time", "fraction"], rows)


TIMELINE_PRINTERS = {"clips": print_segments, "recordings": print_durations}  # keyed by task
