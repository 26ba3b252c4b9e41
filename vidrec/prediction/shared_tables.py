"""Tables with rows for many recordings, to which each `predict` call adds its own."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from data_manifest.errors import format_truncated_list
from vidrec.model.model_metadata import ModelMetadata
from vidrec.prediction.output_directory import Origin, update_entries
from vidrec.prediction.results import RecordingResult, tabulate_timeline
from vidrec.statistics.durations import EXTENDED_COLUMNS
from vidrec.storage.artifacts import DURATION_COLUMNS
from vidrec.storage.files import write_subject_csv
from vidrec.tasks.timeline import ReviewCandidate, Timeline, TimelineOptions
from vidrec.versions import __version__

logger = logging.getLogger(__name__)

type Row = Sequence[Any]
type VideoRow = tuple[
    str, str, Row
]  # a video's path, a subject or "", and one of their stored rows

# Rows may come from several calls, so each names its model, threshold and version. Stored rows are
# positional and are padded if they are shorter, so a new column must be appended.
DURATIONS_HEADER = (
    "video",
    "label",
    *DURATION_COLUMNS,
    "model",
    "threshold",
    "vidrec_version",
    *EXTENDED_COLUMNS,
)
LABEL_NEXT_HEADER = ("video", "start", "end", "rank", "reason")


class SharedTable(NamedTuple):
    file_name: str
    header: Sequence[str]
    # Returns the rows that are stored for one recording.
    build_rows: Callable[[Timeline, ModelMetadata, TimelineOptions], Sequence[Row]]
    # Returns the rows for `write_subject_csv`, given the stored rows of all recordings.
    format_rows: Callable[[Sequence[VideoRow]], list[Row]]

    def update_file(
        self,
        directory: Path,
        results: Sequence[RecordingResult],
        metadata: ModelMetadata,
        options: TimelineOptions,
    ) -> None:
        """Replace the rows of the recordings in `results`, and keep those of other recordings."""
        path = directory / self.file_name
        new_entries = {}
        for origin, video_path, timeline in results:
            rows_by_subject = {
                subject: self.build_rows(subject_timeline, metadata, options)
                for subject, subject_timeline in timeline.split_by_subject().items()
            }
            new_entries[origin] = (str(video_path), rows_by_subject.get("", rows_by_subject))
        with update_entries(path, new_entries) as entries:
            write_subject_csv(path, self.header, self.format_rows(list(_flatten_entries(entries))))
        log_written_files([path], len(entries) - len(new_entries))


def log_written_files(paths: Sequence[Path], earlier_recording_count: int) -> None:
    message = f"wrote {format_truncated_list(map(str, paths), 3)}"
    if earlier_recording_count:
        message += f"; recordings kept from earlier calls: {earlier_recording_count:,}"
    logger.info("%s", message)


def _flatten_entries(entries: Mapping[Origin, Any]) -> Iterator[VideoRow]:
    """Yield the rows of all entries, each of which is (path as given, rows or rows by subject)."""
    # Calls from different working directories may have given equal relative paths.
    path_counts = Counter(input_path for input_path, _ in entries.values())
    for origin, (input_path, rows) in entries.items():
        video = input_path if path_counts[input_path] == 1 else origin.path
        rows_by_subject = rows if isinstance(rows, dict) else {"": rows}
        for subject, subject_rows in rows_by_subject.items():
            for row in subject_rows:
                yield video, subject, row


def _build_duration_rows(
    timeline: Timeline, metadata: ModelMetadata, options: TimelineOptions
) -> list[Row]:
    provenance = (metadata.compute_id(), options.get_threshold(), __version__)
    rows: list[Row] = []
    for label, cells in tabulate_timeline(timeline, metadata, options).items():
        basic_cells = [cells[column] for column in DURATION_COLUMNS]
        extended_cells = [cells[column] for column in EXTENDED_COLUMNS]
        rows.append([label, *basic_cells, *provenance, *extended_cells])
    return rows


def _format_duration_rows(video_rows: Sequence[VideoRow]) -> list[Row]:
    rows: list[Row] = []
    for video, subject, row in video_rows:
        padding = [""] * (len(DURATIONS_HEADER) - 1 - len(row))  # vidrec 0.2.0 stored fewer
        rows.append([video, subject, *row, *padding])
    return rows


def _get_review_candidates(
    timeline: Timeline, metadata: ModelMetadata, options: TimelineOptions
) -> Sequence[Row]:
    return timeline.review_candidates


def _rank_review_candidates(video_rows: Sequence[VideoRow]) -> list[Row]:
    from vidrec.tasks.recordings.review_intervals import rank_candidates  # loads SciPy

    candidates = [ReviewCandidate(*row) for _, _, row in video_rows]
    rows: list[Row] = []
    for rank, index in enumerate(rank_candidates(candidates), 1):
        video, subject, _ = video_rows[index]
        candidate = candidates[index]
        rows.append([video, subject, candidate.start, candidate.end, rank, candidate.reason])
    return rows


DURATIONS_TABLE = SharedTable(
    "durations.csv", DURATIONS_HEADER, _build_duration_rows, _format_duration_rows
)
LABEL_NEXT_TABLE = SharedTable(
    "label_next.csv", LABEL_NEXT_HEADER, _get_review_candidates, _rank_review_candidates
)
