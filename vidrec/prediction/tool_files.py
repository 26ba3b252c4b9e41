"""Predicted bouts in the file formats of annotation tools, for a coder to correct."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_manifest.labels.formats import WRITABLE_FORMATS
from data_manifest.schema import BACKGROUND, Bout, PredictedRecording
from vidrec.errors import DataError
from vidrec.model.model_metadata import ModelMetadata
from vidrec.prediction.output_directory import Origin, is_shared_file, read_entries, update_entries
from vidrec.prediction.protected_paths import ProtectedPaths
from vidrec.prediction.results import RecordingResult, record_error
from vidrec.prediction.shared_tables import log_written_files
from vidrec.storage import ownership
from vidrec.storage.files import write_text
from vidrec.versions import format_provenance
from vidrec.video.reader import read_frame_times

logger = logging.getLogger(__name__)


def _create_predicted_recording(
    origin: Origin,
    duration_seconds: float,
    frame_rate: float,
    rows: Sequence[Sequence[Any]],
    generator: str = "",  # absent in entries of vidrec 0.2.0
    subjects: Sequence[str] = (),  # absent in 0.2.0, as is each row's subject cell
) -> PredictedRecording:
    """Convert a stored entry, whose fields are the arguments after `origin`."""
    bouts = tuple(
        Bout(start, end, label, *subject)._replace(score=score)
        for label, start, end, score, *subject in rows
    )
    path = Path(origin.path)
    return PredictedRecording(
        origin.name,
        path,
        origin.content,
        duration_seconds,
        frame_rate,
        bouts,
        generator,
        tuple(subjects),
    )


@dataclass(frozen=True)
class ToolFiles:
    """The files of one format: either one for each recording, or shared by all recordings.

    The files of a format that is not requested are only updated where they exist, so that they
    never disagree with the tables.
    """

    format_name: str
    is_requested: bool
    directory: Path
    metadata: ModelMetadata
    background_label: str | None
    protected_paths: ProtectedPaths

    def list_paths(self, names: Sequence[str] = ()) -> list[Path]:
        """Return the files for the recordings `names`. Without names, return the shared files."""
        return WRITABLE_FORMATS[self.format_name].list_output_paths(self.directory, names)

    def update_files(self, results: Sequence[RecordingResult], errors: list[DataError]) -> None:
        """Write the bouts of `results`. A requested file that is protected is added to `errors`."""
        if shared_paths := self.list_paths():
            self._update_shared_files(shared_paths, results, errors)
            return
        entries = {}
        for result in results:
            if self._check_writable(self.list_paths([result.origin.name]), errors):
                entries[result.origin] = self._build_entry(result)
        if entries:
            self._write_entries(entries, results[0].timeline.step_seconds)
            log_written_files(self.list_paths([origin.name for origin in entries]), 0)

    def _update_shared_files(
        self, paths: Sequence[Path], results: Sequence[RecordingResult], errors: list[DataError]
    ) -> None:
        if not self.is_requested:
            origins = read_entries(paths[0]) if is_shared_file(paths[0]) else {}
            names = {origin.name for origin in origins}
            content_ids = {origin.content for origin in origins}
            results = [
                result
                for result in results
                if result.origin.name in names or result.origin.content in content_ids
            ]
        if not results or not self._check_writable(paths, errors):
            return
        new_entries = {result.origin: self._build_entry(result) for result in results}
        with update_entries(paths[0], new_entries) as entries:
            self._write_entries(entries, results[0].timeline.step_seconds)
        log_written_files(paths, len(entries) - len(new_entries))

    def _check_writable(self, paths: Sequence[Path], errors: list[DataError]) -> bool:
        """Return whether to write `paths`, and report a file that was edited or holds labels."""
        if not self.is_requested and not paths[0].exists():
            return False
        for path in filter(Path.exists, paths):
            if ownership.is_managed(path) and not self.protected_paths.is_label_file(path):
                continue
            if self.is_requested:
                record_error(errors, ownership.UnmanagedFileError(path))
            else:
                logger.warning(
                    "%s keeps its earlier bouts, as it was edited or is used as labels", path
                )
            return False
        return True

    def _build_entry(self, result: RecordingResult) -> tuple[Any, ...]:
        """Return the stored form: seconds, frame rate, bout rows, generator and subjects."""
        omitted_labels = {BACKGROUND, self.background_label} - set(self.metadata.classes)
        rows = [
            (bout.label, bout.start, bout.end, bout.score, bout.subject)
            for bout in result.timeline.segments
            if bout.label not in omitted_labels
        ]
        times = read_frame_times(result.path, self.metadata.frames.fps)
        frame_rate = round((len(times) - 1) / float(times[-1] - times[0]), 3)
        generator = format_provenance(self.metadata.compute_id())
        subjects = list(result.timeline.subject_timelines)
        return round(float(times[-1]), 3), frame_rate, rows, generator, subjects

    def _write_entries(self, entries: Mapping[Origin, Any], step_seconds: float | None) -> None:
        recordings = [
            _create_predicted_recording(origin, *entry) for origin, entry in entries.items()
        ]
        used_labels = [bout.label for recording in recordings for bout in recording.bouts]
        labels = list(dict.fromkeys([*self.metadata.classes, *used_labels]))
        writer = WRITABLE_FORMATS[self.format_name]
        texts = writer.serialize(self.directory, recordings, labels, step_seconds)
        for path, text in texts.items():
            write_text(path, text)
