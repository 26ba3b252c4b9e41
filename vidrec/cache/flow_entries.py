"""Reading and writing the cache entries of flow. Each holds one part of one video."""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np

from vidrec.migrations.format1_files import is_format1_file
from vidrec.storage import hdf5
from vidrec.storage.cache_namespace import CacheNamespace
from vidrec.video.flow import QuantizedFlow
from vidrec.video.flow_files import read_flow_row, write_flow

WITHOUT_SNIPPETS = {"snippets": None}


def write_flow_entry(
    namespace: CacheNamespace,
    entry_name: str,
    pair_indices: Sequence[int],
    flows: Iterator[QuantizedFlow],
) -> None:
    first_flows = list(itertools.islice(flows, 1))
    frame_shape = first_flows[0].values.shape[:2] if first_flows else (1, 1)
    with hdf5.create_file(namespace.get_path(entry_name), namespace.settings) as file:
        scales, _ = write_flow(file, itertools.chain(first_flows, flows), frame_shape)
        if max(scales, default=1) > 1:
            hdf5.write_dataset(file, "scales", np.array(scales, np.int8))
        hdf5.write_dataset(file, "pairs", np.array(pair_indices, np.int64))
        hdf5.set_json(file, "summary", len(pair_indices))


def read_stored_flow(file: h5py.File, pair_indices: Iterable[int]) -> dict[int, QuantizedFlow]:
    """Return the flow of those `pair_indices` that an entry has."""
    row_by_pair = {index: row for row, index in enumerate(file["pairs"][:].tolist())}
    scales = file["scales"][:].tolist() if "scales" in file else [1] * len(row_by_pair)
    dataset = file["flow"]
    flows = {}
    for index in pair_indices:
        if index in row_by_pair:
            row = row_by_pair[index]
            flows[index] = QuantizedFlow(read_flow_row(dataset, row), scales[row])
    return flows


@functools.lru_cache(maxsize=8)
def _list_sibling_directories(directory: Path, settings_json: str) -> list[Path]:
    """Return the other namespaces whose settings, apart from the snippets, are `settings_json`."""
    siblings = []
    for candidate in directory.parent.glob("*/"):
        entry_path = next(candidate.glob("??/*.h5"), None)
        if candidate == directory or entry_path is None:
            continue
        with suppress(hdf5.CorruptFileError), hdf5.open_file(entry_path) as file:
            settings = hdf5.get_json(file, "settings") | WITHOUT_SNIPPETS
            if settings == json.loads(settings_json) and not is_format1_file(file):
                siblings.append(candidate)
    return siblings


def read_reusable_flow(
    namespace: CacheNamespace, entry_name: str, pair_indices: Sequence[int]
) -> dict[int, QuantizedFlow]:
    """Return the flow of those `pair_indices` that were already solved for other snippets."""
    settings_json = json.dumps(namespace.settings | WITHOUT_SNIPPETS)
    relative_path = namespace.get_path(entry_name).relative_to(namespace.directory)
    flows: dict[int, QuantizedFlow] = {}
    for directory in _list_sibling_directories(namespace.directory, settings_json):
        with suppress(hdf5.CorruptFileError), hdf5.open_file(directory / relative_path) as file:
            if not is_format1_file(file):
                flows |= read_stored_flow(file, set(pair_indices) - flows.keys())
    return flows
