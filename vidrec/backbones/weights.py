"""Location, download and content ids of backbone weights.

Only the driver downloads. Workers receive a path, so they need no internet access.
"""

import difflib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from data_manifest.io.content_hash import compute_content_id, compute_content_ids
from data_manifest.io.json_files import read_json
from vidrec import hub
from vidrec.errors import DataError
from vidrec.settings.registry import get_backbone_kind, get_user_module
from vidrec.settings.schema import BackboneSettings, FeatureSettings

WEIGHTS_FILE_NAME = "model.safetensors"
SHARD_INDEX_FILE_NAME = "model.safetensors.index.json"


@dataclass(frozen=True)
class WeightsReference:
    """The weights that a run uses. The field names are a stored format."""

    path: str  # empty for a user's backbone without a weights file
    content: str  # the content id
    repository: str | None = None  # the hub repository's id
    revision: str | None = None  # the repository's commit

    @property
    def file(self) -> Path | None:
        return Path(self.path) if self.path else None


def _resolve_repository(name: str, revision: str | None = None) -> str:
    """Return the hub repository for `backbone.name`, which is a repository or a timm model."""
    name = name.removeprefix("timm/")
    if "/" in name:
        return name
    has_tag = "." in name
    # Most timm weights are in timm/NAME. A cached copy saves the seconds of importing timm.
    if has_tag and hub.find_local_file(f"timm/{name}", revision, WEIGHTS_FILE_NAME):
        return f"timm/{name}"
    import timm

    is_known = name in (timm.list_pretrained() if has_tag else timm.list_models())
    if is_known and (repository := timm.get_pretrained_cfg(name).hf_hub_id):
        return str(repository)
    known_names = [model.partition(".")[0] for model in timm.list_models(pretrained=True)]
    known_names += ["i3d", "bninception"]
    [nearest_name] = difflib.get_close_matches(name, known_names, n=1, cutoff=0)
    raise DataError(
        f"no backbone with weights is named {name}; the nearest is {nearest_name}",
        code="unknown-backbone",
    )


def fetch_hub_weights(
    repository: str, revision: str | None, search_directories: Sequence[Path] = ()
) -> Path:
    """Fetch the weights and configuration of one commit. Return the weights file or shard index.

    `search_directories` are exported models, whose copies are used in place of a download.
    """
    fetch_file = functools.partial(
        hub.fetch_file, repository, search_directories=search_directories
    )
    path = fetch_file(revision, WEIGHTS_FILE_NAME, SHARD_INDEX_FILE_NAME)
    commit = path.parent.name
    for alternative_names in get_backbone_kind(repository).configs:
        fetch_file(commit, *alternative_names)
    for shard_path in list_shard_paths(path):
        fetch_file(commit, shard_path.name)
    return path


def list_shard_paths(path: Path) -> list[Path]:
    """Return the files that a shard index lists, or `[path]` if `path` is a weights file."""
    if path.name != SHARD_INDEX_FILE_NAME:
        return [path]
    return sorted({path.with_name(name) for name in read_json(path)["weight_map"].values()})


def compute_weights_id(path: Path, cache_file: Path | None = None) -> str:
    """Return the concatenated content ids of the shards. `cache_file` stores ids between runs."""
    shard_paths = list_shard_paths(path)
    if not cache_file:
        return "".join(map(compute_content_id, shard_paths))
    id_by_path = compute_content_ids(list(map(str, shard_paths)), cache_file)
    weights_id = ""
    for shard_path in shard_paths:
        content_id = id_by_path[str(shard_path)]
        if isinstance(content_id, OSError):
            raise content_id
        weights_id += content_id
    return weights_id


def fetch_weights(
    backbone: BackboneSettings, root: Path, cache_file: Path | None = None
) -> WeightsReference:
    """Locate or download the weights. A relative `backbone.weights` is resolved against `root`."""
    source = get_backbone_kind(backbone.name).weights_from
    if backbone.weights:
        path = root / Path(backbone.weights).expanduser()
        if not path.is_file():
            advice = f"; get {source}" if source else ""
            raise DataError(
                f"{path}: no such file of {backbone.name} weights{advice}", code="missing-weights"
            )
        return WeightsReference(str(path), compute_weights_id(path, cache_file))
    if get_user_module(backbone.name):
        return WeightsReference("", "none")
    if source:
        raise DataError(
            f"{backbone.name} needs a file in backbone.weights: get {source}",
            code="missing-weights",
        )
    repository = _resolve_repository(backbone.name, backbone.revision)
    path = fetch_hub_weights(repository, backbone.revision)
    weights_id = compute_weights_id(path, cache_file)
    return WeightsReference(str(path), weights_id, repository, revision=path.parent.name)


@dataclass(frozen=True)
class BackboneSpec:
    """All that a worker needs to load a stream's backbone."""

    stream: FeatureSettings
    content_id: str  # identifies the fine-tuned weights if any, otherwise the pretrained
    weights_path: Path | None
    tuned_path: Path | None = None
    is_saved_model: bool = False  # if so, it is not verified: its head expects these features

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.weights_path, self.tuned_path) if path]
