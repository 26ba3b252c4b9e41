"""Guarded writes and deletions: only files that `ownership` reports as managed are affected."""

import filecmp
import logging
import shutil
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from data_manifest.io import atomic, csv_files, json_files
from data_manifest.io.paths import find_common_directory
from vidrec.storage import ownership
from vidrec.storage.artifacts import find_artifacts_directory
from vidrec.storage.ownership import Ownership

logger = logging.getLogger(__name__)

ABANDONED_SECONDS = 6 * 3600


@contextmanager
def guarded_write(path: Path) -> Iterator[Path]:
    """Like `atomic_write`, but raise `UnmanagedFileError` rather than replace a user's file."""
    # A link to a file may point into DVC's cache, whose content must not change.
    with atomic.atomic_write(path, follow_symlinks=path.is_dir()) as temporary_path:
        yield temporary_path
        if temporary_path.is_file():
            _claim_file(path, temporary_path)
        else:
            _claim_directory(path, temporary_path)


def _claim_file(path: Path, new_file: Path) -> None:
    """Ensure that nothing is lost when `new_file` replaces `path`, and record its checksum."""
    state = ownership.get_ownership(path)
    if state is not Ownership.MANAGED and not filecmp.cmp(path, new_file, shallow=False):
        _prepare_replacement({path: state})
    ownership.record_checksum(path, new_file)


def _claim_directory(path: Path, new_directory: Path) -> None:
    _prepare_replacement(ownership.classify_files(path))
    for new_file in ownership.list_files(new_directory):
        final_path = path / new_file.relative_to(new_directory)
        if find_artifacts_directory(final_path):
            ownership.record_checksum(final_path, new_file)


def _prepare_replacement(ownerships: dict[Path, Ownership]) -> None:
    ownership.check_ownerships(ownerships)
    back_up_unverified_files(ownerships)


def back_up_unverified_files(ownerships: dict[Path, Ownership]) -> None:
    """Copy each unverified file into its state directory. From then on it is managed."""
    subdirectory = f"backups/{datetime.now():%Y%m%dT%H%M%S.%f}"
    backup_paths = []
    for path, state in ownerships.items():
        if state is Ownership.UNVERIFIED:
            backup_paths.append(ownership.get_state_path(path, subdirectory))
            with atomic.atomic_write(backup_paths[-1]) as temporary_path:
                shutil.copyfile(path, temporary_path)
            ownership.record_checksum(path, backup_paths[-1])
    if backup_paths:
        logger.warning(
            "outputs with no recorded checksum may have been edited, and were copied to %s",
            find_common_directory(backup_paths),
        )


def write_text(path: Path, text: str) -> None:
    atomic.write_text(path, text, guarded_write)


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    json_files.write_json(path, value, indent, guarded_write)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    is_dvc_plot = path.match("artifacts/plots/*")  # DVC cannot read a byte-order mark
    csv_files.write_csv(path, header, rows, guarded_write, is_for_spreadsheet=not is_dvc_plot)


def write_subject_csv(path: Path, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Write rows of a video, a subject and the cells under `header[1:]`.

    The column `subject` is omitted if it is empty.
    """
    if any(row[1] for row in rows):
        write_csv(path, [header[0], "subject", *header[1:]], rows)
    else:
        write_csv(path, header, ([row[0], *row[2:]] for row in rows))


def delete_managed_paths(*paths: Path, trusted_paths: Container[Path] = ()) -> None:
    """Delete files and directories, or none if one is unmanaged and not in `trusted_paths`."""
    untrusted_paths = (path for path in paths if path not in trusted_paths)
    _prepare_replacement(ownership.classify_files(*untrusted_paths))
    for path in paths:
        atomic.delete_path(path)


def move_file(source: Path, target: Path) -> None:
    _prepare_replacement(ownership.classify_files(target))
    atomic.replace_path(source, target)


def _filter_temporary_paths(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if atomic.TEMPORARY_NAME.fullmatch(path.name)]


def delete_temporary_files(directory: Path) -> None:
    """Delete what interrupted writes left. No other process may be writing to `directory`."""
    delete_managed_paths(*_filter_temporary_paths(directory.rglob(".*.partial")))


def find_abandoned_files(directory: Path) -> Iterator[Path]:
    """Yield the temporary files in `directory` that were last modified `ABANDONED_SECONDS` ago."""
    for path in _filter_temporary_paths(directory.glob(".*.partial")):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                yield path
