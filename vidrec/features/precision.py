"""The precision at which stored features were computed. It is in no cache key."""

from contextlib import suppress
from pathlib import Path

PRECISION_ATTRIBUTE = "precision"  # in HDF5 files and records; vidrec 0.2.0 wrote none
FLOAT32 = "float32"


def is_float32(path: str | Path) -> bool:
    """Return whether an HDF5 file records that its features were computed in float32."""
    from vidrec.storage import hdf5

    with suppress(hdf5.CorruptFileError), hdf5.open_file(Path(path)) as file:
        if PRECISION_ATTRIBUTE in file.attrs:
            return bool(hdf5.get_json(file, PRECISION_ATTRIBUTE) == FLOAT32)
    return False


def meets_precision(path: str | Path, precision: str) -> bool:
    """Return whether stored features may be reused. `auto` accepts any precision."""
    return precision != FLOAT32 or is_float32(path)
