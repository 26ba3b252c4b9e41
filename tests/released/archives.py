"""Access to the files that earlier releases wrote."""

import json
import tarfile
from pathlib import Path

from vidrec.cache import namespaces
from vidrec.settings import params_file
from vidrec.workspace.workspace import Workspace

FORMAT1_DIRECTORY = Path(__file__).parent / "format1"
FORMAT2_DIRECTORY = Path(__file__).parent / "format2"
WEIGHTS_ID = "0" * 32


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def extract_archive(archive_path, output_directory):
    with tarfile.open(archive_path) as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory


def compute_cache_ids(params_path, *assignments):
    """Return the id of each cache directory that a params.yaml uses, by stage and stream."""
    workspace = Workspace(params_path.parent, params_file.load_settings(params_path, assignments))
    ids = {"decode": namespaces.get_frames_namespace(workspace).id}
    if namespaces.uses_flow(workspace):
        ids["extract-flow"] = namespaces.get_flow_plan(workspace).namespace.id
    for name, stream in workspace.settings.streams.items():
        namespace = namespaces.get_features_namespace(workspace, stream, WEIGHTS_ID)
        ids[f"extract-features {name}"] = namespace.id
        if stream.finetune:
            namespace = namespaces.get_finetune_namespace(workspace, stream, WEIGHTS_ID)
            ids[f"finetune {name}"] = namespace.id
    return ids
