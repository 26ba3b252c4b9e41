"""Atomic writes: an interrupted write or a full disk leaves the target unchanged."""

import functools
import os
import re
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from data_manifest.errors import DataError

TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
# A virus scanner, or another worker that reads a cache entry, keeps a file open only briefly.
RETRY_DELAYS_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)

# `atomic_write`, or a function that wraps it and decides whether the target may be replaced.
type WriteContext = Callable[[Path], AbstractContextManager[Path]]


class FileInUseError(DataError):
    """Windows refuses to replace or delete a file, as it does while the file is open or mapped."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, code="file-in-use")
        self.path = path

    def __str__(self) -> str:
        return (
            f"cannot replace {self.path}: it is open in another program, such as Excel, or is "
            "read-only; close it and run the command again"
        )


def _retry_while_in_use(path: Path, operation: Callable[[], object]) -> None:
    """Call `operation`, which replaces or deletes `path`. May raise `FileInUseError`."""
    delays = iter(RETRY_DELAYS_SECONDS)
    while True:
        try:
            operation()
            return
        except PermissionError as error:
            if sys.platform != "win32":
                raise
            delay = next(delays, None)
            if delay is None:
                raise FileInUseError(path) from error
            time.sleep(delay)


def check_not_in_use(paths: Iterable[Path]) -> None:
    """On Windows, raise `FileInUseError` if another program has locked one of the files."""
    if sys.platform == "win32":
        for path in filter(Path.is_file, paths):
            _retry_while_in_use(path, functools.partial(_open_for_writing, path))


def _open_for_writing(path: Path) -> None:
    path.open("rb+").close()


def replace_path(source: Path, target: Path) -> None:
    """Rename `source` to `target`, which may be an existing file."""
    _retry_while_in_use(target, lambda: source.replace(target))


def delete_path(path: Path) -> None:
    """Delete a file, symbolic link or directory tree, if it exists."""
    if path.is_dir() and not path.is_symlink():
        _retry_while_in_use(path, lambda: shutil.rmtree(path))
    else:
        _retry_while_in_use(path, lambda: path.unlink(missing_ok=True))


@contextmanager
def create_temporary_path(directory: Path) -> Iterator[Path]:
    """Yield an unused path in `directory`, and delete whatever is there on exit."""
    directory.mkdir(parents=True, exist_ok=True)
    temporary_path = directory / f".{uuid.uuid4().hex}.partial"
    try:
        yield temporary_path
    finally:
        delete_path(temporary_path)


@contextmanager
def atomic_write(path: Path, *, follow_symlinks: bool = True) -> Iterator[Path]:
    """Yield a temporary path for a new file or directory, and rename it to `path` on success.

    If `path` is a symbolic link, its target is replaced; without `follow_symlinks`, the link is.
    """
    if follow_symlinks:
        path = path.resolve()
    with create_temporary_path(path.parent) as temporary_path:
        try:
            yield temporary_path
            if temporary_path.is_file():
                _replace_file(temporary_path, path)
            else:
                _replace_directory(temporary_path, path)
        except OSError as error:
            if error.errno and error.filename in (None, str(temporary_path)):
                raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
            raise


def _replace_file(source: Path, target: Path) -> None:
    with source.open("rb+") as file:
        os.fsync(file.fileno())
    replace_path(source, target)


def _replace_directory(source: Path, target: Path) -> None:
    with create_temporary_path(target.parent) as previous_path:
        if target.exists():
            _retry_while_in_use(target, lambda: target.rename(previous_path))
        replace_path(source, target)


def write_text(path: Path, text: str, write_context: WriteContext = atomic_write) -> None:
    """Write UTF-8 without newline translation, so that a file is the same on every system."""
    with write_context(path) as temporary_path:
        temporary_path.write_bytes(text.encode(errors="backslashreplace"))
