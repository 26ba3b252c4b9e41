"""The outputs that differ between the tasks, as data that is available before PyTorch loads."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from data_manifest.labels.formats.prediction_table import BOUT_COLUMNS
from vidrec.bouts.segments import Segment, format_bout_rows
from vidrec.model.model_metadata import ModelMetadata
from vidrec.prediction.shared_tables import DURATIONS_TABLE, LABEL_NEXT_TABLE, SharedTable

SEGMENT_COLUMNS = ("video", "start", "end", "label", "score")


class OutputProfile(NamedTuple):
    classifies_clips: bool  # if not, every prediction is a timeline, and has no window
    scores_suffix: str | None  # names the file that caches a recording's step scores
    shared_tables: Sequence[SharedTable]
    table_columns: Sequence[str]  # the header of --csv for timelines
    format_table_rows: Callable[[Sequence[Segment]], Iterable[Sequence[Any]]]  # without the video


def _format_segment_rows(segments: Sequence[Segment]) -> list[list[Any]]:
    return [[item.start, item.end, item.label, item.score] for item in segments]


_PROFILES = {
    "clips": OutputProfile(
        classifies_clips=True,
        scores_suffix=None,
        shared_tables=(),
        table_columns=SEGMENT_COLUMNS,
        format_table_rows=_format_segment_rows,
    ),
    "recordings": OutputProfile(
        classifies_clips=False,
        scores_suffix=".scores.h5",
        shared_tables=(DURATIONS_TABLE, LABEL_NEXT_TABLE),
        table_columns=BOUT_COLUMNS,
        format_table_rows=format_bout_rows,
    ),
}


def get_output_profile(metadata: ModelMetadata) -> OutputProfile:
    return _PROFILES[metadata.task]
