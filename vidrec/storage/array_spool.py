"""Arrays that wait for a later step, in a temporary file once they are too large for memory."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

MAX_MEMORY_BYTES = 32 << 20


class _SpooledArrays(Mapping[str, np.ndarray]):
    """Reads an array from `file` at each access."""

    def __init__(self, file: IO[bytes], offsets: Mapping[str, int]) -> None:
        self._file = file
        self._offsets = offsets

    def __getitem__(self, name: str) -> np.ndarray:
        self._file.seek(self._offsets[name])
        return np.lib.format.read_array(self._file)

    def __contains__(self, name: object) -> bool:
        return name in self._offsets

    def __iter__(self) -> Iterator[str]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)


class ArraySpool:
    """Stores arrays until `close`. Its file is in `directory`, by default the system's."""

    def __init__(self, directory: Path | None = None) -> None:
        directory_name = str(directory) if directory else None
        self._file = SpooledTemporaryFile(MAX_MEMORY_BYTES, dir=directory_name)  # noqa: SIM115

    def add_arrays(self, arrays: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """Store `arrays`, and return an equal mapping that holds none of them in memory."""
        offsets = {}
        for name, array in arrays.items():
            offsets[name] = self._file.seek(0, os.SEEK_END)
            np.lib.format.write_array(self._file, array, allow_pickle=False)
        return _SpooledArrays(self._file, offsets)

    def close(self) -> None:
        self._file.close()
