"""HDF5 files that are written atomically, with checksums on all data and metadata."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vidrec.errors import DataError
from vidrec.storage.files import delete_managed_paths, guarded_write
from vidrec.storage.interrupts import defer_interrupts
from vidrec.storage.ownership import is_cache_entry
from vidrec.versions import FORMAT_VERSION

CHUNK_BYTES = 1 << 18
# Level 0 only adds zlib's checksum. HDF5's Fletcher-32 cannot distinguish 0x0000 from 0xFFFF.
CHECKSUM_OPTIONS: dict[str, Any] = {"compression": "gzip", "compression_opts": 0}
# h5py's internal lock does not serialize every call, and concurrent calls crash HDF5. Hold this
# lock for every h5py call, and never wait for another thread while holding it.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )


class CorruptFileError(DataError):
    """A file that vidrec wrote is unreadable or fails its checksums."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, code="corrupt-file")
        self.path = path

    def __str__(self) -> str:
        return f"{self.path}: is corrupt; rerun the stage that writes it"


class _DeferredErrorWriter:
    """A file wrapper that stores a write error instead of raising it, which can crash HDF5."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.error: OSError | None = None
        self.read = file.read
        self.readinto = file.readinto
        self.seek = file.seek
        self.tell = file.tell

    def write(self, data: Any) -> None:
        remaining_bytes = memoryview(data)
        try:
            while remaining_bytes and not self.error:
                byte_count = self._file.write(remaining_bytes)
                remaining_bytes = remaining_bytes[byte_count:]
        except OSError as error:
            self.error = error

    def truncate(self, size: int) -> None:
        try:
            self._file.truncate(size)
        except OSError as error:
            self.error = error

    def flush(self) -> None:
        """Do nothing, as the file is unbuffered."""


@contextmanager
def create_file(path: Path, settings: Mapping[str, Any]) -> Iterator[h5py.File]:
    """Yield a new file that records `settings`. It replaces `path` if the block succeeds."""
    with guarded_write(path) as temporary_path, temporary_path.open("w+b", buffering=0) as raw_file:
        writer = _DeferredErrorWriter(raw_file)
        file = None
        try:
            with defer_interrupts(), LOCK:
                # From format 1.10 on, HDF5's metadata structures carry checksums.
                file = h5py.File(writer, "w", libver=("v110", "v110"))
                file.attrs["format_version"] = FORMAT_VERSION
            set_json(file, "settings", settings)
            yield file
            _close_file(file)  # an interrupt just before this call still reaches `finally`
        finally:
            try:
                _close_file(file)
            finally:
                if writer.error:
                    raise writer.error


def _close_file(file: h5py.File | None) -> None:
    with defer_interrupts(), LOCK:
        if file:  # a closed file is false
            file.close()


def set_json(file: h5py.File, name: str, value: Any) -> None:
    """Store an attribute as a fixed-length string. The heap of other strings has no checksum."""
    with defer_interrupts(), LOCK:
        file.attrs[name] = np.bytes_(json.dumps(value, sort_keys=True))


def get_json(file: h5py.File, name: str) -> Any:
    return json.loads(file.attrs[name])


def write_dataset(file: h5py.File, name: str, array: np.ndarray) -> None:
    """Store `array`, with checksums unless it is empty or a scalar, which HDF5 cannot filter."""
    options = CHECKSUM_OPTIONS if array.size and array.ndim else {}
    with defer_interrupts(), LOCK:
        file.create_dataset(name, data=array, **options)


def append_rows(file: h5py.File, name: str, rows: np.ndarray) -> None:
    """Append along axis 0 of a dataset, which the first call creates."""
    with defer_interrupts(), LOCK:
        if name not in file:
            row_shape = rows.shape[1:]
            rows_per_chunk = max(1, min(len(rows), CHUNK_BYTES // rows[0].nbytes))
            file.create_dataset(
                name,
                (0, *row_shape),
                rows.dtype,
                maxshape=(None, *row_shape),
                chunks=(rows_per_chunk, *row_shape),
                **CHECKSUM_OPTIONS,
            )
        dataset = file[name]
        dataset.resize(len(dataset) + len(rows), 0)
        dataset[-len(rows) :] = rows
        del dataset  # closing it writes its chunks, which must happen inside this block


@contextmanager
def open_unchecked_file(path: Path) -> Iterator[h5py.File]:
    """Open any HDF5 file for reading, with no file lock: some network file systems have none."""
    with LOCK, ExitStack() as stack:
        try:
            file = h5py.File(path, "r", locking=False)
        except OSError as error:
            if error.errno:
                raise
            # HDF5 refuses a path that this process has open with other locking flags. It cannot
            # tell that a file object is the same file, and fails again if the file is corrupt.
            file = h5py.File(stack.enter_context(path.open("rb")), "r")
        yield stack.enter_context(file)


@contextmanager
def open_file(path: Path) -> Iterator[h5py.File]:
    """Read a file that vidrec wrote. Raises `CorruptFileError` if it is corrupt."""
    try:
        with open_unchecked_file(path) as file:
            if file.attrs["format_version"] > FORMAT_VERSION:
                raise DataError(
                    f"{path}: written by a newer vidrec; upgrade to read it",
                    code="unsupported-format-version",
                )
            yield file
    except DataError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno and path.exists():
            raise  # an OS error, such as a missing permission, does not imply corruption
        raise CorruptFileError(path) from error


def verify_file(path: Path) -> Any:
    """Read a whole file to verify its checksums. Return its `summary`, or None if it is corrupt."""
    try:
        with open_file(path) as file:
            for dataset in file.values():
                if dataset.chunks and dataset.size:
                    for chunk in dataset.iter_chunks():
                        dataset[chunk]
            return get_json(file, "summary")
    except CorruptFileError:
        return None


def retry_on_corruption[T](function: Callable[[], T]) -> T:
    """Call `function`; if it reads a corrupt cache entry, delete that entry and call it again.

    `function` must recompute the entries that are missing.
    """
    deleted_paths = set()
    while True:
        try:
            return function()
        except CorruptFileError as error:
            if error.path in deleted_paths or not is_cache_entry(error.path):
                raise
            deleted_paths.add(error.path)
            delete_managed_paths(error.path)
