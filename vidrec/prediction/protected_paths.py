"""Paths that prediction must not write to, even if vidrec wrote the files that are there."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from vidrec.errors import DataError
from vidrec.prediction.output_directory import is_shared_file
from vidrec.settings.params_file import PARAMS_FILE_NAME, load_settings
from vidrec.storage import ownership
from vidrec.storage.artifacts import find_artifacts_directory
from vidrec.workspace.outputs import is_within, list_outputs
from vidrec.workspace.workspace import Workspace


@dataclass(frozen=True)
class ProtectedPaths:
    label_paths: tuple[Path, ...] = ()  # resolved
    stage_outputs: tuple[Path, ...] = ()  # resolved

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Return the paths of the workspace in `directory`, or none if there is no valid one."""
        with suppress(DataError):
            workspace = Workspace(directory, load_settings(directory / PARAMS_FILE_NAME))
            label_paths = workspace.resolve_paths(workspace.settings.labels)
            stage_outputs = list_outputs(workspace)
            return cls(
                tuple(map(Path.resolve, label_paths)), tuple(map(Path.resolve, stage_outputs))
            )
        return cls()

    def is_label_file(self, path: Path) -> bool:
        """Return whether the workspace reads labels from `path`, even unedited predictions."""
        return path.exists() and is_within(path, self.label_paths)

    def check_not_label_files(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if self.is_label_file(path):
                raise DataError(
                    f"{path}: {PARAMS_FILE_NAME} takes labels from it; choose another output path",
                    code="output-is-label-file",
                )

    def check_not_stage_outputs(self, paths: Iterable[Path]) -> None:
        for path in paths:
            artifacts_directory = find_artifacts_directory(path.resolve())
            is_in_any_workspace = (
                artifacts_directory and (artifacts_directory.parent / PARAMS_FILE_NAME).exists()
            )
            if is_in_any_workspace or is_within(path, self.stage_outputs):
                raise DataError(
                    f"{path}: a stage of the workspace replaces this path; choose another",
                    code="output-path-collision",
                )

    def check_table_path(self, path: Path, result_paths: Iterable[Path] = ()) -> None:
        """Check the value of --csv. `result_paths` are the other outputs of the same call."""
        # Names that differ in case are one file on Windows and macOS.
        reserved_paths = {str(result_path.resolve()).casefold() for result_path in result_paths}
        is_earlier_result = is_shared_file(path) or (path.match("*.timeline.csv") and path.exists())
        if is_earlier_result or str(path.resolve()).casefold() in reserved_paths:
            raise DataError(
                f"--csv {path}: predict keeps other results in this file; choose another name",
                code="output-path-collision",
            )
        self.check_not_stage_outputs([path])
        ownership.check_managed_paths(path)
        self.check_not_label_files([path])
