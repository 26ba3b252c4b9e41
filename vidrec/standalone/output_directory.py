"""The output directory of a stand-alone command, and updating the outputs in it."""

import glob
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import h5py

from data_manifest.io.content_hash import compute_content_ids, read_cached_paths
from data_manifest.io.csv_files import read_csv
from data_manifest.io.json_files import read_json_cache
from vidrec.cache.entries import compute_missing_entries
from vidrec.errors import DataError, VideoError
from vidrec.runtime.jobs import Job, Runner, WorkloadType, select_shard
from vidrec.storage import hdf5, ownership
from vidrec.storage.artifacts import FAILURE_COLUMNS
from vidrec.storage.cache_namespace import CacheNamespace, format_shard_suffix
from vidrec.storage.files import (
    delete_managed_paths,
    find_abandoned_files,
    guarded_write,
    write_csv,
)
from vidrec.versions import FORMAT_VERSION

COLLISION_ADVICE = "give the directory above both, or another --out for each"


class InputFile(NamedTuple):
    name: str  # the output's path, relative to the output directory and without a suffix
    path: Path
    content_id: str


class OutputMetadata(NamedTuple):
    """An output's summary, stored as a JSON list. It identifies the source, as a name cannot."""

    content_id: str
    settings_id: str
    format_version: int = 1  # format 1 did not store it


class ExtractionResult(NamedTuple):
    failures: dict[str, str]  # the reason for each video that failed in this run, by name
    failures_path: Path  # the table that lists them


@dataclass(frozen=True)
class OutputNamespace(CacheNamespace):
    """A namespace with an entry NAME.h5 for each video: its output, or a record of its output."""

    entry_directory: Path

    @classmethod
    def from_directory(
        cls, directory: Path, kind: str, settings: dict[str, Any], *, uses_records: bool
    ) -> Self:
        """Return the namespace of the outputs in `directory`.

        With `uses_records`, the outputs are not HDF5 files, and the entries are hidden.
        """
        directory = directory.absolute()
        hidden_directory = directory / ownership.STATE_DIRECTORY
        entry_directory = hidden_directory / kind if uses_records else directory
        return cls(hidden_directory, kind, settings, entry_directory)

    @property
    def output_directory(self) -> Path:
        return self.cache.parent

    @property
    def state_directory(self) -> Path:
        return self.cache / "workspaces" / "home"

    def get_path_string(self, name: str) -> str:
        return f"{self.entry_directory}/{name}.h5"

    def build_summary(self, video: InputFile) -> list[Any]:
        return list(OutputMetadata(video.content_id, self.id, FORMAT_VERSION))

    @contextmanager
    def create_hdf5_output(
        self, video: InputFile, dataset_name: str, attributes: Mapping[str, Any]
    ) -> Iterator[h5py.File]:
        """Replace the video's entry, unless it has a dataset that this output would not have."""
        path = self.get_path(video.name)
        with suppress(OSError, KeyError, RuntimeError), hdf5.open_unchecked_file(path) as old_file:
            if set(old_file) - {dataset_name, "seconds"}:
                reason = f"{path} holds other data; choose another --out"
                raise VideoError(video.path, reason, code="output-conflict")
        with hdf5.create_file(path, self.settings) as file:
            hdf5.set_json(file, "summary", self.build_summary(video))
            for name, value in attributes.items():
                hdf5.set_json(file, name, value)
            yield file

    @contextmanager
    def create_binary_output(
        self, video: InputFile, suffix: str, attributes: Mapping[str, Any]
    ) -> Iterator[BinaryIO]:
        """Write an output of another format, then the hidden record that marks it complete."""
        path = self.output_directory / f"{video.name}{suffix}"
        if not ownership.is_managed(path):
            reason = str(ownership.UnmanagedFileError(path))
            raise VideoError(video.path, reason, code="output-conflict")
        delete_managed_paths(self.get_path(video.name))
        with guarded_write(path) as temporary_path, temporary_path.open("wb") as file:
            yield file
        with self.create_hdf5_output(video, "", attributes):
            pass


def _check_name_collisions(
    namespace: OutputNamespace, videos: Mapping[str, InputFile], content_cache_path: Path
) -> None:
    """Raise `DataError` if a name holds the output of another video that still exists."""
    recorded_ids: dict[str, set[str]] = defaultdict(set)
    for index_path in namespace.state_directory.glob("*.json"):
        for name, record in read_json_cache(index_path).items():
            if record and name in videos:
                _, _, summary = record
                recorded_ids[name].add(OutputMetadata(*summary[:2]).content_id)
    changed_names = [
        name for name in recorded_ids if videos[name].content_id not in recorded_ids[name]
    ]
    if not changed_names:
        return
    path_by_id = read_cached_paths(content_cache_path)
    directory = namespace.output_directory
    for name in changed_names:
        known_ids = recorded_ids[name] & path_by_id.keys()
        known_paths = [path_by_id[content_id] for content_id in known_ids]
        other_paths = list(filter(os.path.lexists, known_paths))
        if not other_paths:
            continue
        if (directory / name).is_dir() or any(directory.glob(f"{glob.escape(name)}.*")):
            raise DataError(
                f"{videos[name].path}: {directory / name} is already written for "
                f"{min(other_paths)}; {COLLISION_ADVICE}",
                code="output-name-collision",
            )


def _identify_videos(
    namespace: OutputNamespace, paths: Mapping[str, Path], content_cache_path: Path
) -> tuple[dict[str, InputFile], dict[str, str]]:
    """Return the videos that can be processed, and the reason for each other one, by name."""
    content_ids = compute_content_ids([str(path) for path in paths.values()], content_cache_path)
    videos = {}
    failures = {}
    for name, path in paths.items():
        content_id = content_ids[str(path)]
        entry_path = namespace.get_path(name)
        if isinstance(content_id, OSError):
            failures[name] = f"cannot be read: {content_id.strerror}"
        elif not ownership.is_managed(entry_path):
            failures[name] = str(ownership.UnmanagedFileError(entry_path))
        else:
            videos[name] = InputFile(name, path, content_id)
    return videos, failures


def _update_failure_table(
    path: Path, processed_names: set[str], failures: Mapping[str, str]
) -> None:
    """Replace the rows of `processed_names`, and keep those of other videos."""
    reasons = {}
    if path.exists():
        rows = read_csv(path)
        reasons = {
            row["video"]: row["reason"] for row in rows if row["video"] not in processed_names
        }
    reasons.update(failures)
    write_csv(path, FAILURE_COLUMNS, sorted(reasons.items()))


def update_outputs(
    runner: Runner,
    namespace: OutputNamespace,
    paths: Mapping[str, Path],
    *,
    title: str,
    workload: WorkloadType,
    write_output: Callable[[InputFile], list[Any]],
    is_complete: Callable[[str, list[Any]], bool],
    required_paths: Sequence[Path] = (),
) -> ExtractionResult:
    """Call `write_output` for each video of `paths`, by name, whose output is missing or stale.

    `write_output` returns the summary, which starts with a content id and a settings id.
    `is_complete` receives the name and the summary of an output for which both are current.
    """
    shard_suffix = format_shard_suffix(runner.shard)
    failures_path = namespace.output_directory / f"failures{shard_suffix}.csv"
    ownership.check_managed_paths(failures_path)
    shard_names = select_shard(sorted(paths), runner.shard)
    shard_paths = {name: path.absolute() for name, path in paths.items() if name in shard_names}
    namespace.state_directory.mkdir(parents=True, exist_ok=True)
    if not runner.shard:
        entry_directories = {namespace.get_path(name).parent for name in shard_paths}
        for directory in {namespace.cache, *entry_directories}:
            delete_managed_paths(*find_abandoned_files(directory))
    content_cache_path = namespace.cache / f"videos{shard_suffix}.json"
    videos, failures = _identify_videos(namespace, shard_paths, content_cache_path)
    _check_name_collisions(namespace, videos, content_cache_path)

    def is_current(name: str, summary: list[Any]) -> bool:
        expected_ids = [videos[name].content_id, namespace.id]
        return summary[:2] == expected_ids and is_complete(name, summary)

    video_paths = [video.path for video in videos.values()]
    job = Job(
        title,
        workload,
        write_output,
        get_cost=lambda video: video.path.stat().st_size,
        required_paths=[namespace.state_directory, *required_paths, *video_paths[:1]],
    )
    results = compute_missing_entries(
        runner,
        job,
        namespace,
        videos,
        state_directory=namespace.state_directory,
        is_current=is_current,
    )
    failures |= results.failures
    _update_failure_table(failures_path, shard_names, failures)
    return ExtractionResult(failures, failures_path)
