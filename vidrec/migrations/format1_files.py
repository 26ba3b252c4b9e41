"""Recognizing the HDF5 files of format 1."""

from contextlib import suppress
from pathlib import Path

import h5py

from vidrec.storage import hdf5


def is_format1_file(file: h5py.File) -> bool:
    return bool(file.attrs["format_version"] == 1)


def is_format1_path(path: Path) -> bool:
    """Return whether `path` is a readable HDF5 file of format 1."""
    with suppress(hdf5.CorruptFileError), hdf5.open_file(path) as file:
        return is_format1_file(file)
    return False
