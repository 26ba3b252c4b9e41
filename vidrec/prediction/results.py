"""The results of a batch, and their JSON form."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from data_manifest.io.atomic import FileInUseError
from vidrec.errors import DataError
from vidrec.model.model_metadata import ModelMetadata
from vidrec.prediction.output_directory import Origin
from vidrec.statistics.durations import tabulate_durations
from vidrec.tasks.timeline import DEFAULT_THRESHOLD, Timeline, TimelineOptions, sum_seconds_by_label
from vidrec.versions import get_provenance

logger = logging.getLogger(__name__)

SEGMENT_KEYS = ("start", "end", "label", "score")

type JsonRecord = dict[str, Any]


@dataclass(frozen=True)
class BatchResult:
    records: list[JsonRecord]  # one for each predicted video and subject, in input order
    errors: list[DataError]  # each cost one video or file, and did not stop the batch
    agreement: JsonRecord | None = None  # with the given labels, as a pair of `vidrec agreement`


def tabulate_timeline(
    timeline: Timeline, metadata: ModelMetadata, options: TimelineOptions
) -> dict[str, dict[str, Any]]:
    """Return the cells of durations.csv for one subject, by behaviour and column."""
    # The errors were measured at the default threshold, and say nothing of another.
    has_intervals = options.get_threshold() == DEFAULT_THRESHOLD
    return tabulate_durations(
        timeline.segments, metadata.classes, metadata.validation, has_intervals=has_intervals
    )


class RecordingResult(NamedTuple):
    origin: Origin
    path: Path  # as given by the caller
    timeline: Timeline

    def build_records(self, metadata: ModelMetadata, options: TimelineOptions) -> list[JsonRecord]:
        """Return the JSON form of each subject's timeline, or of the only one."""
        timelines = self.timeline.split_by_subject()
        return [self._build_record(metadata, options, *item) for item in timelines.items()]

    def _build_record(
        self, metadata: ModelMetadata, options: TimelineOptions, subject: str, timeline: Timeline
    ) -> JsonRecord:
        """The key "label" has the label with the highest total duration."""
        segments = timeline.segments
        seconds = sum_seconds_by_label(segments)
        main_segment = max(segments, key=lambda item: (seconds[item.label], item.end - item.start))
        return {
            "video": str(self.path),
            **({"subject": subject} if subject else {}),
            "label": main_segment.label,
            "score": main_segment.score,
            "seconds": seconds,
            "durations": tabulate_timeline(timeline, metadata, options),
            "segments": [{key: getattr(item, key) for key in SEGMENT_KEYS} for item in segments],
            **get_provenance(metadata.compute_id()),
        }


def record_error(errors: list[DataError], error: DataError) -> None:
    """Log an error that does not stop the batch, and append it to `errors`."""
    logger.error("failed: %s [%s]", error, error.code)
    errors.append(error)


@contextmanager
def record_file_in_use(errors: list[DataError]) -> Iterator[None]:
    """Record a `FileInUseError` from the block, so that the other files are still written."""
    try:
        yield
    except FileInUseError as error:
        record_error(errors, error)
