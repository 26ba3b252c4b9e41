"""Finding and deleting the cache entries that no workspace uses."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from data_manifest.io.json_files import read_json, read_json_cache
from vidrec.cache.dependencies import execute_stages
from vidrec.cache.inspector import inspect_stage
from vidrec.cache.namespaces import CACHED_STAGE_NAMES, EXTRACT_FEATURES
from vidrec.cache.stage_base import CachedStage, ScannedVideos, StageResult
from vidrec.errors import DataError
from vidrec.storage import hdf5
from vidrec.storage.cache_namespace import list_index_files
from vidrec.storage.files import delete_managed_paths, find_abandoned_files, write_json
from vidrec.storage.ownership import is_cache_entry
from vidrec.workspace.workspace import Workspace


def _get_owner(entry_name: str) -> str:
    """Return the id at the start of the name of an entry, a flow part or a checkpoint."""
    return entry_name.partition(".")[0]


def _inspect_and_verify(stage: CachedStage) -> StageResult:
    """Read the ids of tuned weights that no index records, as they name further namespaces."""
    return inspect_stage(stage) if stage.is_per_video else inspect_stage(stage, hdf5.verify_file)


class CacheGarbageCollector:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        # Keyed by stage name and namespace id.
        self._used_owners: dict[tuple[str, str], set[str]] = defaultdict(set)
        # Weights are fetched if necessary, as an unknown namespace would count as unused.
        results = execute_stages(
            ScannedVideos.read(workspace),
            EXTRACT_FEATURES,
            workspace.settings.streams,
            workspace.fetch_weights,
            _inspect_and_verify,
        )
        for result in results:
            if namespace := result.stage.namespace:
                owners = self._used_owners[namespace.stage, namespace.id]
                owners.update(result.usable_owners, result.failures)
                # A subject's features are not named after their owner.
                owners.update(result.stage.list_entries())

    def _read_foreign_owners(self, stage_name: str, namespace_id: str) -> set[str]:
        """Return the owners that the indexes of other workspaces list for a namespace."""
        owners: set[str] = set()
        for path in list_index_files(self._workspace.cache_directory, stage_name, namespace_id):
            if path.parent == self._workspace.state_directory:
                continue
            try:
                owners.update(map(_get_owner, read_json(path)))
            except ValueError as error:
                raise DataError(
                    f"{path}: is corrupt, so the entries that its workspace uses are unknown",
                    code="corrupt-file",
                ) from error
        return owners

    def _list_unused_paths(self, stage_name: str, directory: Path) -> list[Path]:
        used_owners = self._read_foreign_owners(stage_name, directory.name)
        used_owners |= self._used_owners[stage_name, directory.name]
        paths = [
            path
            for path in directory.glob("??/*.h5")
            if is_cache_entry(path) and _get_owner(path.name) not in used_owners
        ]
        for subdirectory in directory.glob("??"):
            paths += find_abandoned_files(subdirectory)
        return paths

    def find_unused_files(self) -> dict[Path, int]:
        """Return the size in bytes of each unused entry and abandoned temporary file."""
        sizes = {}
        for stage_name in CACHED_STAGE_NAMES:
            for directory in self._workspace.cache_directory.glob(f"{stage_name}/*/"):
                for path in self._list_unused_paths(stage_name, directory):
                    with suppress(FileNotFoundError):
                        sizes[path] = path.stat().st_size
        return sizes

    def delete_files(self, paths: Iterable[Path]) -> None:
        """Delete those `paths` that are still unused, and prune this workspace's indexes."""
        delete_managed_paths(*(self.find_unused_files().keys() & set(paths)))
        for stage_name in CACHED_STAGE_NAMES:
            for index_path in self._workspace.state_directory.glob(f"{stage_name}.*.json"):
                namespace_id = index_path.name.split(".")[1]
                used_owners = self._used_owners[stage_name, namespace_id]
                records = {
                    name: record
                    for name, record in read_json_cache(index_path).items()
                    if _get_owner(name) in used_owners
                }
                if records:
                    write_json(index_path, records, indent=None)
                else:
                    delete_managed_paths(index_path)
