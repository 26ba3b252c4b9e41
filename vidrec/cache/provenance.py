"""Records of the inputs of features and heads, so that no stage uses a stale one.

A head that predates a change of the splits may have trained on the current test videos.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data_manifest.io.content_hash import compute_content_id
from data_manifest.io.json_files import read_json_cache
from vidrec.backbones.weights import WeightsReference
from vidrec.cache import namespaces
from vidrec.errors import DataError
from vidrec.settings import cache_keys
from vidrec.storage.artifacts import ALL_VIDEOS
from vidrec.storage.cache_namespace import compute_digest
from vidrec.versions import FORMAT_VERSION
from vidrec.workspace.workspace import Workspace


def _describe_feature_inputs(workspace: Workspace, stream_name: str) -> dict[str, Any]:
    """Return the part of a features record that the settings and the manifest determine."""
    settings = workspace.settings
    stream = settings.streams[stream_name]
    inputs: dict[str, Any] = {
        "frames": cache_keys.dump_stable(settings.frames),
        "stream": cache_keys.dump_stable(stream.features),
    }
    if stream.input == "flow":
        flow_settings = cache_keys.dump_stable(settings.flow, {"pairs"})
        inputs["flow"] = {key.strip("_"): value for key, value in flow_settings.items()}
    if stream.finetune:
        inputs["finetune"] = cache_keys.dump_stable(stream.finetune) | {"seed": settings.seed}
        record_path = workspace.get_stream_files(stream_name).weights_record_path
        inputs["tuned"] = read_json_cache(record_path).get("splits")
    manifest_id = compute_content_id(workspace.require_artifact("manifest.csv", "scan"))
    return {"format_version": FORMAT_VERSION, "settings": inputs, "manifest": manifest_id}


def build_features_record(
    workspace: Workspace,
    stream_name: str,
    weights: WeightsReference,
    namespace_ids: Sequence[str],
    median_seconds: float,
) -> dict[str, Any]:
    return _describe_feature_inputs(workspace, stream_name) | {
        "weights": {key: value for key, value in vars(weights).items() if key != "path"},
        "shelves": list(namespace_ids),
        "videos": compute_content_id(workspace.get_stream_files(stream_name).index_path),
        "usual_seconds": median_seconds,
    }


def describe_head_inputs(workspace: Workspace, stream_name: str) -> dict[str, Any]:
    """Return the part of a heads record that the settings and the features determine."""
    stream = workspace.settings.streams[stream_name]
    settings = cache_keys.build_head_key(workspace.settings, stream)
    if workspace.get_saved_split() == ALL_VIDEOS:
        settings["trains_on_all"] = True
    features_digest = compute_digest(read_features_record(workspace, stream_name))
    return {"format_version": FORMAT_VERSION, "settings": settings, "features": features_digest}


def hash_split_files(directory: Path) -> dict[str, str]:
    """Return the content id of each `split*` file, by name."""
    return {path.name: compute_content_id(path) for path in sorted(directory.glob("split*"))}


def _read_current_record(path: Path, expected: dict[str, Any], stage_name: str) -> dict[str, Any]:
    """Return a stage's stored record.

    Raise `DataError` unless the record has the `expected` values, in any format version.
    """
    record = read_json_cache(path)
    if all(record.get(key) == expected[key] for key in expected.keys() - {"format_version"}):
        return record
    directory = Path(*path.parent.parts[-3:]).as_posix()
    advice = f"run `vidrec {stage_name} --stream {path.parent.name}`"
    if not record:
        raise DataError(f"{directory} is missing or incomplete: {advice}", code="missing-artifact")
    raise DataError(
        f"{directory} does not match the current videos and settings: {advice}",
        code="stale-artifact",
    )


def read_features_record(workspace: Workspace, stream_name: str) -> dict[str, Any]:
    """Return the record of a stream's features. Raise `DataError` if they are missing or stale."""
    path = workspace.get_stream_files(stream_name).features_record_path
    stream = workspace.settings.streams[stream_name]
    expected = _describe_feature_inputs(workspace, stream_name)
    pretrained_id = read_json_cache(path).get("weights", {}).get("content", "")
    weights_ids = expected["settings"].get("tuned") or [pretrained_id]
    expected["shelves"] = [
        namespaces.get_features_namespace(workspace, stream, weights_id).id
        for weights_id in weights_ids
    ]
    return _read_current_record(path, expected, namespaces.EXTRACT_FEATURES)


def read_heads_record(workspace: Workspace, stream_name: str) -> dict[str, Any]:
    """Return the record of a stream's heads. Raise `DataError` if they are missing or stale."""
    files = workspace.get_stream_files(stream_name)
    expected = describe_head_inputs(workspace, stream_name)
    expected["files"] = hash_split_files(files.heads_directory)
    return _read_current_record(files.heads_record_path, expected, "train-head")


def has_current_heads(workspace: Workspace, stream_name: str) -> bool:
    try:
        read_heads_record(workspace, stream_name)
    except DataError:
        return False
    return True
