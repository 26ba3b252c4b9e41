"""Computing the missing and corrupt entries of one cache namespace."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vidrec.errors import VideoError
from vidrec.runtime.jobs import Job, Runner, WorkloadType
from vidrec.storage import hdf5
from vidrec.storage.cache_namespace import CacheIndex, CacheNamespace

logger = logging.getLogger(__name__)

MAX_IN_PROCESS_CHECKS = 200  # entries; checking more is worth starting workers for


class EntryResults(NamedTuple):
    summaries: dict[str, Any]  # keyed by name; only entries that exist
    failures: dict[str, str]  # the reason for each other entry, by name


def _verify_entries(
    runner: Runner, namespace: CacheNamespace, title: str, names: Sequence[str]
) -> Iterator[tuple[str, Any]]:
    """Yield each name with its entry's summary, or with None if the entry is corrupt."""
    name_by_path = {namespace.get_path(name): name for name in names}
    if len(name_by_path) <= MAX_IN_PROCESS_CHECKS:
        for path, name in name_by_path.items():
            yield name, hdf5.verify_file(path)
        return
    job = Job(
        f"{title} (checking)",
        WorkloadType.FILES,
        hdf5.verify_file,
        "files",
        required_paths=[namespace.directory],
    )
    for path, result in runner.map(job, list(name_by_path)):
        yield name_by_path[path], None if isinstance(result, VideoError) else result


def compute_missing_entries(
    runner: Runner,
    job: Job,
    namespace: CacheNamespace,
    items: Mapping[str, Any],
    *,
    state_directory: Path,
    is_current: Callable[[str, Any], bool],
    logs_when_complete: bool = True,
) -> EntryResults:
    """Run `job` on the item of each entry that is missing, corrupt or outdated.

    `items` is keyed by entry name, and `is_current` receives an entry's name and summary.
    `state_directory` holds the namespace's index.
    """
    index = CacheIndex(namespace, state_directory, runner.shard)
    summaries, unverified_names = index.classify_entries(items)
    failures = {}
    index.save()  # from now on, `gc` in another workspace leaves these entries
    try:
        for name, summary in _verify_entries(runner, namespace, job.title, unverified_names):
            if summary is None:
                path = namespace.get_path(name)
                logger.warning("%s: %s is corrupt, and will be recomputed", job.title, path)
            else:
                summaries[name] = summary
                index.record_entry(name, summary)
        summaries = {name: value for name, value in summaries.items() if is_current(name, value)}
        # Items need not be hashable, and the runner returns the objects that it was given.
        pending_names = {id(item): name for name, item in items.items() if name not in summaries}
        if pending_names or logs_when_complete:
            logger.info(
                f"{job.title}: {len(pending_names):,} to do, {len(summaries):,} done already"
            )
        for item, result in runner.map(job, [items[name] for name in pending_names.values()]):
            name = pending_names[id(item)]
            if isinstance(result, VideoError):
                failures[name] = result.reason
            else:
                summaries[name] = result
                index.record_entry(name, result)
    finally:
        index.save()
    return EntryResults(summaries, failures)
