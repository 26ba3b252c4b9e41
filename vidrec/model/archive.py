"""A copy of each model that a workspace has saved, under the id by which results name it."""

import filecmp
import shutil
from contextlib import suppress
from pathlib import Path

from data_manifest.io.atomic import atomic_write
from data_manifest.io.json_files import read_json
from vidrec.model.model_metadata import METADATA_FILE_NAME, ModelMetadata
from vidrec.storage.ownership import STATE_DIRECTORY, hide_from_git


def get_archive_directory(root: Path) -> Path:
    return root / STATE_DIRECTORY / "models"


def _copy_file(source: Path, target: Path, archive_directory: Path) -> None:
    """Copy `source`. Equal weights in the archive are hard-linked, as they may be large."""
    if source.suffix == ".safetensors":
        for candidate in archive_directory.glob(f"model-*/{source.name}"):
            if filecmp.cmp(source, candidate, shallow=False):
                with suppress(OSError):  # exFAT and some network file systems have no hard links
                    target.hardlink_to(candidate)
                    return
    shutil.copyfile(source, target)


def archive_model(root: Path) -> None:
    """Copy artifacts/model into the archive of the workspace at `root`, unless it is there."""
    model_directory = root / "artifacts" / "model"
    metadata = ModelMetadata.model_validate(read_json(model_directory / METADATA_FILE_NAME))
    archive_directory = get_archive_directory(root)
    target = archive_directory / metadata.compute_id()
    if target.exists():
        return
    hide_from_git(archive_directory)
    with atomic_write(target) as temporary_path:
        temporary_path.mkdir()
        weights_paths = model_directory.glob("*.safetensors")
        for source in (model_directory / METADATA_FILE_NAME, *weights_paths):
            _copy_file(source, temporary_path / source.name, archive_directory)


def resolve_model_directory(path: Path) -> Path:
    """Return `path`, or the archived model if `path` is the id of one in the working directory."""
    archived_path = get_archive_directory(Path()) / path
    return archived_path if not path.exists() and archived_path.is_dir() else path
