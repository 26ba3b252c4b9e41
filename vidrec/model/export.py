"""Export of a model for offline use, with the files that it takes from the hub."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import files
from pathlib import Path

from huggingface_hub import metadata_load

from vidrec import hub
from vidrec.errors import DataError
from vidrec.model.model_metadata import METADATA_FILE_NAME, SavedStream, read_metadata
from vidrec.settings.registry import get_user_module
from vidrec.storage.files import guarded_write

MODEL_CARD_NAME = "README.md"
LICENCE_NAME = "LICENSE"


def _copy_repository(
    weights_path: Path, repository: str, model_directory: Path, target: Path
) -> Path:
    """Copy the commit that holds `weights_path` into the model at `target`, and return the copy."""
    commit = weights_path.parent.name
    for name in (MODEL_CARD_NAME, LICENCE_NAME):
        with suppress(DataError):  # few repositories have both
            hub.fetch_file(repository, commit, name, search_directories=[model_directory])
    directory = hub.get_exported_repository_path(target, repository) / commit
    shutil.copytree(weights_path.parent, directory, dirs_exist_ok=True)
    return directory


def _read_licence_id(directory: Path) -> str | None:
    """Return the licence that the model card in `directory` states."""
    card_path = directory / MODEL_CARD_NAME
    card_metadata = metadata_load(card_path) if card_path.exists() else None
    return card_metadata.get("license") if card_metadata else None


def _write_apache_licence(path: Path) -> None:
    """Write the Apache licence text, which redistribution requires, from timm's copy."""
    source = next(file for file in files("timm") or () if file.name == LICENCE_NAME)
    path.write_text(source.read_text("utf-8"), "utf-8")


def _export_stream(stream: SavedStream, model_directory: Path, target: Path) -> list[str]:
    """Copy a stream's weights to `target`, and return notices on their licence and modules."""
    notices = []
    for file in filter(None, (stream.head, stream.familiar, stream.tuned, stream.backbone)):
        path = file.resolve_path(model_directory)
        if not file.repository:
            shutil.copyfile(path, target / path.name)
            continue
        directory = _copy_repository(path, file.repository, model_directory, target)
        licence_id = _read_licence_id(directory)
        if licence_id == "apache-2.0" and not (directory / LICENCE_NAME).exists():
            _write_apache_licence(directory / LICENCE_NAME)
        licence = licence_id or "not known here; read it on that page"
        notices.append(f"huggingface.co/{file.repository}, licence {licence}")
    backbone_name = stream.features.backbone.name
    if not (stream.backbone and stream.backbone.repository):
        notices.append(f"your own {backbone_name}, under its own terms")
    for name in (stream.head_name, backbone_name):
        if module := get_user_module(name):
            notices.append(f"also needs your module {module}, which is not copied")
    return notices


def _format_licence_file(notices: Sequence[str]) -> str:
    items = "".join(f"- {notice}\n" for notice in notices)
    return (
        f"# The backbones' weights\n\n{items}\nEach one's model card, and its licence text if "
        f"there is one, is in {hub.EXPORTED_BACKBONES_DIRECTORY}/.\n"
    )


def export_model(model_directory: Path, target: Path, allow_import: Sequence[str]) -> list[str]:
    """Copy the model to the new directory `target`, and return the notices in its LICENCES.md."""
    metadata = read_metadata(model_directory, allow_import)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise DataError(
            f"{target}: already exists; name a new or empty directory", code="output-exists"
        )
    notices = []
    with guarded_write(target) as temporary_path:
        temporary_path.mkdir()
        shutil.copyfile(model_directory / METADATA_FILE_NAME, temporary_path / METADATA_FILE_NAME)
        for name, stream in metadata.streams.items():
            for notice in _export_stream(stream, model_directory, temporary_path):
                notices.append(f"{name}: {notice}")
        (temporary_path / "LICENCES.md").write_text(_format_licence_file(notices), "utf-8")
    return notices
