"""All files that one call writes for its timelines: their paths, checks and writing order."""

import logging
from collections.abc import Callable, Container, Sequence
from pathlib import Path

from data_manifest.labels.formats import WRITABLE_FORMATS
from data_manifest.labels.formats.prediction_table import MARKER_COLUMN
from data_manifest.labels.prediction_marker import format_marker
from data_manifest.schema import Bout
from vidrec.errors import DataError
from vidrec.prediction.output_directory import OutputDirectory, read_entries
from vidrec.prediction.output_profiles import get_output_profile
from vidrec.prediction.protected_paths import ProtectedPaths
from vidrec.prediction.reference_labels import ReferenceLabels
from vidrec.prediction.results import RecordingResult, record_file_in_use, tabulate_timeline
from vidrec.prediction.saved_model import SavedModel
from vidrec.prediction.timeline_files import list_timeline_paths, write_timeline_files
from vidrec.prediction.tool_files import ToolFiles
from vidrec.report.timeline_page import TimelineSection, list_page_paths, write_timeline_page
from vidrec.storage import ownership
from vidrec.storage.files import write_subject_csv
from vidrec.tasks.timeline import Timeline, TimelineOptions
from vidrec.versions import format_provenance

logger = logging.getLogger(__name__)


def _remove_duplicates(results: Sequence[RecordingResult]) -> list[RecordingResult]:
    """Return the first result for each content id."""
    result_by_content_id: dict[str, RecordingResult] = {}
    for result in results:
        first = result_by_content_id.setdefault(result.origin.content, result)
        if first is not result:
            logger.info(
                "%s has the same content as %s, and is counted once", result.path, first.path
            )
    return list(result_by_content_id.values())


class TimelineOutputs:
    """Checks and writes the output files of one call's recordings.

    A recording is identified by its `name`, which is the stem of its files in `directory`.
    """

    def __init__(
        self,
        directory: Path,
        model: SavedModel,
        options: TimelineOptions,
        tool_formats: Container[str],
        protected_paths: ProtectedPaths,
    ) -> None:
        self._directory = OutputDirectory(directory, model.metadata.frames.fps)
        self._metadata = model.metadata
        self._profile = get_output_profile(model.metadata)
        self._options = options
        self._protected_paths = protected_paths
        self._tools = [
            ToolFiles(
                name,
                name in tool_formats,
                directory,
                model.metadata,
                options.background_label,
                protected_paths,
            )
            for name in WRITABLE_FORMATS
        ]

    def get_scores_path(self, name: str) -> Path | None:
        suffix = self._profile.scores_suffix
        return self._directory.path / f"{name}{suffix}" if suffix else None

    def _list_recording_paths(self, name: str) -> list[Path]:
        """Return the files that are always written for a recording."""
        stem = self._directory.path / name
        paths = [*list_timeline_paths(stem), *list_page_paths(stem)]
        if scores_path := self.get_scores_path(name):
            paths.append(scores_path)
        return paths

    def _list_replaced_paths(self, name: str) -> list[Path]:
        """Return the files of one recording that predicting it replaces."""
        paths = self._list_recording_paths(name)
        for tool in self._tools:
            if not tool.list_paths():
                paths += filter(ownership.is_managed, tool.list_paths([name]))
        return paths

    def check_batch_paths(self, names: Sequence[str], table_path: Path | None) -> None:
        """Raise `DataError` if an output path is protected or a shared file cannot be updated."""
        shared_paths = [
            self._directory.path / table.file_name for table in self._profile.shared_tables
        ]
        requested_tools = [tool for tool in self._tools if tool.is_requested]
        tool_paths = [path for tool in requested_tools for path in tool.list_paths(names)]
        recording_paths = [path for name in names for path in self._list_recording_paths(name)]
        all_paths = [*recording_paths, *shared_paths, *tool_paths]
        self._protected_paths.check_not_stage_outputs(all_paths)
        self._protected_paths.check_not_label_files(tool_paths)
        if table_path:
            self._protected_paths.check_table_path(table_path, all_paths)
        file_groups = [[path] for path in shared_paths]
        file_groups += [tool.list_paths() for tool in requested_tools]
        for paths in filter(None, file_groups):
            ownership.check_managed_paths(*paths)
            read_entries(paths[0])

    def check_recording_paths(self, name: str, video_path: Path) -> None:
        """Raise `DataError` if a file of `name` was edited or belongs to another recording."""
        ownership.check_managed_paths(*self._list_recording_paths(name))
        self._directory.check_origin(name, video_path, self._list_replaced_paths(name))

    def write_recording(
        self,
        name: str,
        video_path: Path,
        build_timeline: Callable[[], Timeline],
        labels: ReferenceLabels,
    ) -> RecordingResult:
        """Write one recording's files, holding the lock on `name`.

        `build_timeline` is called under that lock, so it may write the scores file.
        """
        stem = self._directory.path / name
        replaced_paths = self._list_replaced_paths(name)
        with self._directory.claim_name(name, video_path, replaced_paths) as origin:
            timeline = build_timeline()
            duration_seconds = max(segment.end for segment in timeline.segments)
            self._directory.record_fingerprint(origin, duration_seconds)
            write_timeline_files(
                stem, timeline.segments, self._metadata.compute_id(), self._metadata.validation
            )
            true_segments = labels.get_segments(video_path, origin.content)
            sections = [
                TimelineSection(
                    subject,
                    predicted_segments=part.segments,
                    true_segments=[item for item in true_segments if subject in ("", item.subject)],
                    low_confidence_segments=part.low_confidence_segments,
                    reported_classes=part.reported_classes,
                    track=part.track,
                    durations=tabulate_timeline(part, self._metadata, self._options),
                )
                for subject, part in timeline.split_by_subject().items()
            ]
            write_timeline_page(stem, video_path, self._metadata, sections)
        logger.info("wrote %s.timeline.html, .csv, .vtt and .png", stem)
        return RecordingResult(origin, video_path, timeline)

    def update_shared_files(
        self, results: Sequence[RecordingResult], errors: list[DataError]
    ) -> list[RecordingResult]:
        """Update the shared tables and the annotation tools' files.

        Returns the results that shared files count: one for each distinct content.
        """
        if not results:
            return []
        distinct_results = _remove_duplicates(results)
        for table in self._profile.shared_tables:
            with record_file_in_use(errors):
                table.update_file(
                    self._directory.path, distinct_results, self._metadata, self._options
                )
        for tool in self._tools:
            with record_file_in_use(errors):
                tool.update_files(distinct_results if tool.list_paths() else results, errors)
        return distinct_results

    def write_table(self, path: Path, results: Sequence[RecordingResult]) -> None:
        """Write the segments of all `results`, marked as predictions for a later scan."""
        generator = format_provenance(self._metadata.compute_id())
        rows = []
        for origin, video_path, timeline in results:
            bouts = (
                Bout(item.start, item.end, item.label, item.subject) for item in timeline.segments
            )
            marker = format_marker(bouts, origin.content, generator)
            for subject, subject_timeline in timeline.split_by_subject().items():
                for row in self._profile.format_table_rows(subject_timeline.segments):
                    rows.append([str(video_path), subject, *row, marker])
        write_subject_csv(path, [*self._profile.table_columns, MARKER_COLUMN], rows)
