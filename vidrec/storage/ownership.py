"""Ownership records, which decide whether vidrec may replace or delete a file.

A binary file is recognised by its signature. For a file that users edit, such as a table, the
checksum of each version that vidrec wrote is recorded in a state directory.
"""

import hashlib
import re
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

from data_manifest.io.atomic import TEMPORARY_NAME, check_not_in_use, write_text
from vidrec.errors import DataError
from vidrec.storage.artifacts import find_artifacts_directory
from vidrec.storage.signatures import find_signature

STATE_DIRECTORY = ".vidrec"
MAX_RECORDED_CHECKSUMS = 100  # for each file; version control may restore an earlier version

_CHECKSUM = re.compile(r"[0-9a-f]{64}")
_CACHE_ENTRY = re.compile(r".*/[a-z-]+/[0-9a-f]{16}/([0-9a-f]{2})/\1[0-9a-f]{14,30}(\.\w+)?\.h5")
# Managed whatever their content, which may be corrupt.
_INTERNAL_PATH = re.compile(
    rf"{_CACHE_ENTRY.pattern}"
    rf"|.*/{TEMPORARY_NAME.pattern}(/.*)?"
    rf"|.*/{re.escape(STATE_DIRECTORY)}/.+"
    r"|.*/workspaces/(home|[0-9a-f]{16})/[^/]+"
    r"|.*/(\.DS_Store|Thumbs\.db|desktop\.ini|\._[^/]+)",  # written by file browsers
    re.DOTALL,
)


class Ownership(Enum):
    MANAGED = auto()  # as vidrec wrote it, empty or absent
    UNVERIFIED = auto()  # has an editable signature and no record, so it may have been edited
    MODIFIED = auto()  # differs from every recorded checksum
    UNMANAGED = auto()  # has neither a signature nor a record


REPLACEABLE = (Ownership.MANAGED, Ownership.UNVERIFIED)  # the second after a backup


class UnmanagedFileError(DataError):
    """An output's path holds a file that vidrec did not write, or that was modified."""

    def __init__(self, path: Path) -> None:
        is_modified = get_record_path(path).is_file()
        super().__init__(path, code="modified-output" if is_modified else "unmanaged-file")
        self.path = path

    def __str__(self) -> str:
        if self.code == "modified-output":
            cause = "it was modified after vidrec wrote it"
        else:
            cause = "vidrec did not write it, or it was modified"
        return f"refusing to overwrite {self.path}: {cause}; move or rename it"


def is_cache_entry(path: Path) -> bool:
    return bool(_CACHE_ENTRY.fullmatch(path.absolute().as_posix()))


def _is_internal(path: Path) -> bool:
    return bool(_INTERNAL_PATH.fullmatch(path.absolute().as_posix()))


def hide_from_git(directory: Path) -> None:
    """Write a .gitignore that ignores all of `directory`, unless it has one."""
    if not (directory / ".gitignore").exists():
        write_text(directory / ".gitignore", "*\n")


def get_state_path(path: Path, subdirectory: str) -> Path:
    """Return the counterpart of `path` in a subdirectory of its state directory.

    That directory is next to `path`. Artifacts share one, outside the directories that DVC tracks.
    """
    root = find_artifacts_directory(path) or path.absolute().parent
    return root / STATE_DIRECTORY / subdirectory / path.absolute().relative_to(root)


def get_record_path(path: Path) -> Path:
    return get_state_path(path, "written")


def compute_checksum(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        hasher = hashlib.new(algorithm, usedforsecurity=False)
        return hashlib.file_digest(file, lambda: hasher).hexdigest()


def _read_checksums(path: Path) -> list[str]:
    record_path = get_record_path(path)
    if not record_path.is_file():
        return []
    checksums = record_path.read_text("ascii", "replace").split()
    if not checksums or not all(map(_CHECKSUM.fullmatch, checksums)):
        raise DataError(f"{record_path}: corrupt checksum record; delete it", code="corrupt-file")
    return checksums


def record_checksum(path: Path, content_path: Path) -> None:
    """Record that `path` is managed while its content equals that of `content_path`."""
    if _is_internal(path):
        return
    signature = find_signature(path, content_path)
    if signature and not signature.is_editable:
        return
    checksum = compute_checksum(content_path)
    checksums = _read_checksums(path)
    if checksums[-1:] != [checksum]:
        checksums.append(checksum)
        write_text(get_record_path(path), "\n".join(checksums[-MAX_RECORDED_CHECKSUMS:]))
    if artifacts_directory := find_artifacts_directory(path):
        hide_from_git(artifacts_directory / STATE_DIRECTORY)


def get_ownership(path: Path) -> Ownership:
    """Classify one file. A directory is unmanaged; `list_files` gives the files in it."""
    if not path.is_file():
        return Ownership.UNMANAGED if path.exists() else Ownership.MANAGED
    if not path.stat().st_size or _is_internal(path):
        return Ownership.MANAGED
    signature = find_signature(path)
    if signature and not signature.is_editable:
        return Ownership.MANAGED
    if checksums := _read_checksums(path):
        return Ownership.MANAGED if compute_checksum(path) in checksums else Ownership.MODIFIED
    return Ownership.UNVERIFIED if signature else Ownership.UNMANAGED


def is_managed(path: Path) -> bool:
    """Return whether the file at `path` may be replaced."""
    return get_ownership(path) in REPLACEABLE


def list_files(path: Path) -> Iterator[Path]:
    """Yield `path`, or the files and symbolic links below it if it is a directory."""
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if child.is_symlink():
            yield child
        else:
            yield from list_files(child)


def classify_files(*paths: Path) -> dict[Path, Ownership]:
    """Return the ownership of each file at or below `paths`, except in temporary paths."""
    return {
        file: get_ownership(file)
        for path in paths
        if not TEMPORARY_NAME.fullmatch(path.name)
        for file in list_files(path)
    }


def check_ownerships(ownerships: dict[Path, Ownership]) -> None:
    """Raise `UnmanagedFileError` for the first file that may not be replaced."""
    for path, ownership in ownerships.items():
        if ownership not in REPLACEABLE:
            raise UnmanagedFileError(path)


def check_managed_paths(*paths: Path) -> None:
    """Raise `UnmanagedFileError` or `FileInUseError` unless these paths may be replaced."""
    ownerships = classify_files(*paths)
    check_ownerships(ownerships)
    check_not_in_use(ownerships)
