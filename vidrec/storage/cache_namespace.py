"""The cache layout, `STAGE/SETTINGS-ID/xx/NAME.h5` with xx = NAME[:2], and its indexes."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from data_manifest.io.json_files import read_json_cache
from vidrec.storage.files import write_json

SAVE_INTERVAL_SECONDS = 60


def compute_digest(value: Any) -> str:
    """Return 16 hex digits that identify a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class CacheNamespace:
    """One stage's cache entries for one key. `settings` holds all that affects the result."""

    cache: Path
    stage: str
    settings: dict[str, Any]

    @cached_property
    def id(self) -> str:
        return compute_digest(self.settings)

    @cached_property
    def directory(self) -> Path:
        return self.cache / self.stage / self.id

    def get_path_string(self, name: str) -> str:
        """Return an entry's path without the cost of constructing a `Path`."""
        return f"{self.directory}/{name[:2]}/{name}.h5"

    def get_path(self, name: str) -> Path:
        return Path(self.get_path_string(name))


def format_shard_suffix(shard: tuple[int, int] | None) -> str:
    """Return `.I-of-N` for the name of a per-shard file; empty without a shard."""
    return f".{shard[0]}-of-{shard[1]}" if shard else ""


def list_index_files(cache_directory: Path, stage: str, namespace_id: str) -> list[Path]:
    """Return a namespace's index files, from every workspace and shard."""
    return sorted(cache_directory.glob(f"workspaces/*/{stage}.{namespace_id}*.json"))


class CacheIndex:
    """A workspace's index of a namespace: `workspaces/WORKSPACE/STAGE.SETTINGS-ID[.SHARD].json`.

    It maps each entry that the workspace uses to [size, mtime, summary], or to null until the entry
    is computed. So checking an entry costs one `stat`, and `gc` in another workspace keeps it.
    """

    def __init__(
        self, namespace: CacheNamespace, state_directory: Path, shard: tuple[int, int] | None = None
    ) -> None:
        self._namespace = namespace
        file_name = f"{namespace.stage}.{namespace.id}{format_shard_suffix(shard)}.json"
        self._path = state_directory / file_name
        self._saved_records = read_json_cache(self._path)
        self._records = dict(self._saved_records)
        self._other_indexes: list[dict[str, Any]] | None = None
        self._save_time = time.monotonic()

    def _get_stat_signature(self, name: str) -> list[int] | None:
        """Return an entry's [size, mtime], or None if it does not exist."""
        try:
            stat = os.stat(self._namespace.get_path_string(name))  # noqa: PTH116 (twice as fast)
        except FileNotFoundError:
            return None
        return [stat.st_size, stat.st_mtime_ns]

    def _iterate_records(self, name: str) -> Iterator[Any]:
        """Yield this index's record of an entry, then those of other indexes, loaded on demand."""
        yield self._records.get(name)
        if self._other_indexes is None:
            namespace = self._namespace
            paths = list_index_files(namespace.cache, namespace.stage, namespace.id)
            self._other_indexes = [read_json_cache(path) for path in paths if path != self._path]
        for index in self._other_indexes:
            yield index.get(name)

    def classify_entries(self, names: Iterable[str]) -> tuple[dict[str, Any], list[str]]:
        """Register `names` as used. Return the valid entries' summaries, and the unverified names.

        An entry is valid if its size and mtime match a record. A missing entry is in neither.
        """
        summaries = {}
        unverified_names = []
        for name in names:
            record = None
            if signature := self._get_stat_signature(name):
                candidates = filter(None, self._iterate_records(name))
                record = next((item for item in candidates if item[:2] == signature), None)
                if record:
                    summaries[name] = record[2]
                else:
                    unverified_names.append(name)
            self._records[name] = record
        return summaries, unverified_names

    def get_summaries(self) -> dict[str, Any]:
        return {name: record[2] for name, record in self._records.items() if record}

    def get_entry_size(self, name: str) -> int:
        """Return an entry's recorded size in bytes; 0 if it has no record."""
        record = self._records.get(name)
        return int(record[0]) if record else 0

    def record_entry(self, name: str, summary: Any) -> None:
        """Record an entry as valid, and save the index every `SAVE_INTERVAL_SECONDS`."""
        signature = self._get_stat_signature(name)
        self._records[name] = [*signature, summary] if signature else None
        if time.monotonic() - self._save_time > SAVE_INTERVAL_SECONDS:
            self.save()

    def save(self) -> None:
        if self._records != self._saved_records:
            write_json(self._path, self._records, indent=None)
        self._saved_records = dict(self._records)
        self._save_time = time.monotonic()
