"""The HDF5 dataset `flow`: int8 [pairs, H, W, 2], with one compressed chunk for each pair."""

from collections.abc import Iterable, Sequence

import h5py
import numpy as np
from zlib_ng import zlib_ng

from vidrec.storage.hdf5 import LOCK
from vidrec.video.flow import BOUND, QuantizedFlow

GZIP_LEVEL = 4


def _write_flow_row(dataset: h5py.Dataset, row: int, values: np.ndarray) -> None:
    # HDF5 would compress under its global lock, and with a slower zlib.
    compressed_bytes = zlib_ng.compress(values.data, GZIP_LEVEL)
    with LOCK:
        dataset.id.set_extent((max(row + 1, len(dataset)), *values.shape))
        dataset.id.write_direct_chunk((row, 0, 0, 0), compressed_bytes)


def read_flow_row(dataset: h5py.Dataset, row: int) -> np.ndarray:
    """Return int8 [H, W, 2]. Raise `ValueError` if the chunk is corrupt."""
    try:
        raw_bytes = zlib_ng.decompress(dataset.id.read_direct_chunk((row, 0, 0, 0))[1])
    except zlib_ng.error as error:  # type: ignore[misc]
        raise ValueError(str(error)) from error
    return np.frombuffer(raw_bytes, np.int8).reshape(dataset.shape[1:])


def write_flow(
    file: h5py.File, flows: Iterable[QuantizedFlow], frame_shape: Sequence[int]
) -> tuple[list[int], list[float]]:
    """Write the `values` of each flow, and return the `scale` and the `periods` of each."""
    shape = (*frame_shape, 2)
    with LOCK:
        dataset = file.create_dataset(
            "flow",
            (0, *shape),
            np.int8,
            maxshape=(None, *shape),
            chunks=(1, *shape),
            compression="gzip",
            compression_opts=GZIP_LEVEL,
        )
        file.attrs["bound"] = BOUND
    scales = []
    periods = []
    for row, flow in enumerate(flows):
        _write_flow_row(dataset, row, flow.values)
        scales.append(flow.scale)
        periods.append(flow.periods)
    return scales, periods


def write_flow_with_common_bound(
    file: h5py.File, flows: Iterable[QuantizedFlow], frame_shape: Sequence[int]
) -> None:
    """Write all pairs in one unit: the attribute `bound` covers the largest displacement."""
    scales, periods = write_flow(file, flows, frame_shape)
    units = np.divide(scales, periods)
    if (units == 1).all():
        return
    max_unit = units.max()
    with LOCK:
        file.attrs["bound"] = BOUND * max_unit
        for row in np.flatnonzero(units < 0.999 * max_unit).tolist():
            values = read_flow_row(file["flow"], row) * (units[row] / max_unit)
            _write_flow_row(file["flow"], row, np.rint(values).astype(np.int8))
