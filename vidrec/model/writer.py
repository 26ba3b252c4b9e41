"""Writing of the model directory."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from data_manifest.io.content_hash import compute_content_id
from vidrec.cache import provenance
from vidrec.model.archive import archive_model
from vidrec.model.model_metadata import METADATA_FILE_NAME, ModelMetadata, SavedStream, WeightsFile
from vidrec.settings.registry import get_backbone_kind
from vidrec.storage.artifacts import ALL_VIDEOS, FIRST_SPLIT
from vidrec.storage.files import guarded_write, write_json
from vidrec.storage.tensors import write_tensors
from vidrec.versions import FORMAT_VERSION, __version__
from vidrec.workspace.workspace import Workspace


def write_model(
    workspace: Workspace,
    metrics: Mapping[str, Any],
    fusion_weights: Mapping[str, float],
    task_fields: Mapping[str, Any],
    ood_arrays: Mapping[str, Mapping[str, np.ndarray]] | None = None,
) -> str:
    """Save and archive the model, and return its id.

    `task_fields` are the fields of `ModelMetadata` that the task provides. `ood_arrays` has the
    parameters of each stream's out-of-distribution detector.
    """
    records = {
        name: provenance.read_features_record(workspace, name)
        for name in workspace.settings.streams
    }
    with guarded_write(workspace.artifacts_directory / "model") as directory:
        directory.mkdir()
        streams = {}
        for name, record in records.items():
            arrays = ood_arrays[name] if ood_arrays else None
            streams[name] = _write_stream(
                workspace, name, directory, record["weights"], fusion_weights[name], arrays
            )
        last_record = list(records.values())[-1]  # the streams agree on the keys read below
        metadata = ModelMetadata(
            format_version=FORMAT_VERSION,
            input_version=last_record["format_version"],
            frames=workspace.settings.frames,
            region_frame_size=last_record.get("region_frame_size"),
            vidrec_version=__version__,
            flow=workspace.settings.flow,
            streams=streams,
            usual_seconds=last_record["usual_seconds"],
            trains_on_all=workspace.get_saved_split() == ALL_VIDEOS,
            splits=len(metrics["splits"]),
            how_split=metrics["how_split"],
            **task_fields,
        )
        document = metadata.model_dump(by_alias=True)
        # The id depends on which fields are set, so compute it as a reader of the file will.
        model_id = ModelMetadata.model_validate(document).compute_id()
        write_json(directory / METADATA_FILE_NAME, document | {"id": model_id})
    archive_model(workspace.root)
    return model_id


def _describe_file(path: Path) -> WeightsFile:
    return WeightsFile(name=path.name, content=compute_content_id(path))


def _write_stream(
    workspace: Workspace,
    name: str,
    directory: Path,
    backbone_weights: Mapping[str, Any],
    fusion_weight: float,
    ood_arrays: Mapping[str, np.ndarray] | None,
) -> SavedStream:
    """Write a stream's weights into `directory`, except for a backbone that is on the hub."""
    stream = workspace.settings.streams[name]
    files = workspace.get_stream_files(name)

    def copy_weights(source: Path, component: str) -> WeightsFile:
        destination = directory / f"{name}.{component}.safetensors"
        return _describe_file(shutil.copyfile(source, destination))

    backbone_overrides = {"weights": None}  # a local path is invalid on other machines
    backbone_file = None
    if backbone_weights["repository"]:
        backbone_file = WeightsFile(**backbone_weights)
        if get_backbone_kind(stream.backbone.name).configs:
            backbone_overrides["revision"] = backbone_weights["revision"]  # pins config.json
    elif files.initial_weights_path.exists():
        backbone_file = copy_weights(files.initial_weights_path, "backbone")
    tuned_file = None
    if stream.finetune:
        tuned_file = copy_weights(files.get_tuned_path(FIRST_SPLIT), "tuned")
    ood_file = None
    if ood_arrays:
        path = directory / f"{name}.familiar.safetensors"
        write_tensors(path, {key: torch.from_numpy(array) for key, array in ood_arrays.items()}, {})
        ood_file = _describe_file(path)
    backbone = stream.backbone.model_copy(update=backbone_overrides)
    return SavedStream(
        features=stream.features.model_copy(update={"backbone": backbone}),
        backbone=backbone_file,
        tuned=tuned_file,
        head_name=stream.head.name,
        head=copy_weights(files.get_head_path(workspace.get_saved_split()), "head"),
        familiar=ood_file,
        weight=fusion_weight,
    )
