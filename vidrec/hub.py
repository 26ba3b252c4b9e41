"""Files from the Hugging Face hub, its local cache, or an exported model."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vidrec.errors import DataError

# In an exported model, backbones/REPOSITORY/COMMIT/ holds the files of a hub repository.
EXPORTED_BACKBONES_DIRECTORY = "backbones"
MAX_TIMEOUT_SECONDS = 86_400  # a much larger HF_HUB_ETAG_TIMEOUT overflows in the hub client
ADVICE_BY_CODE = {
    "hub-gated": "it is gated. Accept its terms on that page and run `hf auth login`",
    "hub-rate-limited": "the hub limits your requests. Wait some minutes, or run `hf auth login`",
    "hub-revision-not-found": "it has no such revision. If you changed backbone.name, change or "
    "remove backbone.revision",
    "hub-not-found": "there is no such public model or file. Check backbone.name and its revision",
    "hub-timeout-too-large": f"set HF_HUB_ETAG_TIMEOUT to at most {MAX_TIMEOUT_SECONDS} seconds",
    "hub-download-failed": "the download failed. Check the connection and run again",
}


def get_exported_repository_path(model_directory: Path, repository: str) -> Path:
    return model_directory / EXPORTED_BACKBONES_DIRECTORY / repository.replace("/", "--")


def find_local_file(
    repository: str, revision: str | None, name: str, search_directories: Sequence[Path] = ()
) -> Path | None:
    """Look for a file in the hub's cache, then in the exported models in `search_directories`."""
    from huggingface_hub import try_to_load_from_cache

    cached_path = try_to_load_from_cache(repository, name, revision=revision)
    if isinstance(cached_path, str):
        return Path(cached_path)
    for directory in search_directories:
        repository_path = get_exported_repository_path(directory.absolute(), repository)
        for commit_directory in repository_path.glob("*/"):
            path = commit_directory / name
            if revision in (None, commit_directory.name) and path.is_file():
                return path
    return None


def fetch_file(
    repository: str, revision: str | None, *names: str, search_directories: Sequence[Path] = ()
) -> Path:
    """Return the local path of the first of `names` that the repository has.

    A local copy is used without an update check, so that results are stable and work offline.
    """
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        for name in names:
            if local_path := find_local_file(repository, revision, name, search_directories):
                return local_path
        for name in names[:-1]:
            try:
                return Path(hf_hub_download(repository, name, revision=revision))
            except RemoteEntryNotFoundError:
                continue
        return Path(hf_hub_download(repository, names[-1], revision=revision))
    # The exception types depend on the HTTP library, which differs between hub client versions.
    except Exception as error:
        code = _classify_error(error)
        source = f"huggingface.co/{repository}"
        if revision:
            source += f" at revision {revision}"
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise DataError(
            f"cannot get {names[0]} from {source}: {ADVICE_BY_CODE[code]}, or give a file in "
            f"backbone.weights ({cause})",
            code=code,
        ) from error


def _classify_error(error: BaseException | None) -> str:
    """Return the code for an error of the hub client, or for one of its causes."""
    from huggingface_hub import constants
    from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

    while error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, GatedRepoError):
            return "hub-gated"
        if isinstance(error, RevisionNotFoundError):
            return "hub-revision-not-found"
        if status == 429:
            return "hub-rate-limited"
        if status in (401, 404):
            return "hub-not-found"
        error = error.__cause__
    if constants.HF_HUB_ETAG_TIMEOUT > MAX_TIMEOUT_SECONDS:
        return "hub-timeout-too-large"
    return "hub-download-failed"


@functools.cache
def fetch_model_config(
    repository: str, revision: str | None, search_directories: tuple[Path, ...] = ()
) -> dict[str, Any]:
    """Return the parsed config.json of a transformers model."""
    path = fetch_file(repository, revision, "config.json", search_directories=search_directories)
    return dict(json.loads(path.read_bytes()))
