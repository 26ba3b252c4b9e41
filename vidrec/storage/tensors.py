"""Reading and writing tensor files, without ever running pickled code."""

import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from vidrec.errors import DataError
from vidrec.storage import hdf5
from vidrec.storage.files import guarded_write
from vidrec.storage.ownership import is_cache_entry
from vidrec.versions import FORMAT_VERSION

_MALFORMED_FILE_ERRORS = RuntimeError, EOFError, AttributeError, KeyError, IndexError


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return the state dict in a cache entry, a safetensors file or a PyTorch checkpoint."""
    if is_cache_entry(path):
        return read_entry(path)[0]
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        state = checkpoint.get("state_dict", checkpoint)
        return {name.removeprefix("module."): tensor for name, tensor in state.items()}
    except (safetensors.SafetensorError, pickle.UnpicklingError, *_MALFORMED_FILE_ERRORS) as error:
        raise DataError(
            f"{path}: neither a .safetensors file nor a PyTorch file of plain tensors; it has "
            "another format, is corrupt, or holds pickled code, which vidrec never runs",
            code="invalid-weights-file",
        ) from error


def write_tensors(path: Path, state: Mapping[str, Tensor], settings: Mapping[str, Any]) -> None:
    """Write a safetensors file whose metadata records `settings`."""
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in state.items()}
    # A single key: safetensors orders several at random, which DVC would see as a change.
    metadata = json.dumps({"format_version": FORMAT_VERSION, "settings": settings}, sort_keys=True)
    with guarded_write(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(tensors, {"vidrec": metadata}))


def write_entry(
    path: Path, state: Mapping[str, Tensor], settings: Mapping[str, Any], summary: Any
) -> None:
    """Write a state dict as a cache entry. Entries are HDF5 files, which have checksums."""
    with hdf5.create_file(path, settings) as file:
        for name, tensor in state.items():
            hdf5.write_dataset(file, name, tensor.detach().cpu().numpy())
        hdf5.set_json(file, "summary", summary)


def read_entry(path: Path) -> tuple[dict[str, Tensor], Any]:
    """Return the state dict and the summary that `write_entry` stored."""
    with hdf5.open_file(path) as file:
        state = {name: torch.as_tensor(dataset[()]) for name, dataset in file.items()}
        return state, hdf5.get_json(file, "summary")


def select_by_prefix(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the state dict of the submodule named `prefix`."""
    return {
        name.removeprefix(f"{prefix}."): tensor
        for name, tensor in state.items()
        if name.startswith(f"{prefix}.")
    }
