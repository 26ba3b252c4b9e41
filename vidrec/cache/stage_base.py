"""The interface of a cached stage, its input and its result.

An entry is one file of the cache. Its owner is the id of its video, or for fine-tuning the entry's
own name. An owner has several entries of flow if it is long, and of features if it has subjects.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from data_manifest.schema import ClipSample, Sample, Subject
from vidrec.cache import namespaces
from vidrec.cache.namespaces import WorkUnit
from vidrec.runtime.jobs import Job
from vidrec.storage.artifacts import ArtifactSpec
from vidrec.storage.cache_namespace import CacheNamespace
from vidrec.workspace.workspace import Workspace

if TYPE_CHECKING:  # it imports libraries that `status` must not wait for
    from vidrec.cache.cached_frames import VideoCache


@dataclass(frozen=True)
class ScannedVideos:
    """The videos of a workspace's last scan."""

    workspace: Workspace
    splits: list[str]
    clips: list[ClipSample]
    samples: list[Sample]  # clips and chunks
    colour_units: dict[str, WorkUnit]  # keyed by id
    depth_units: dict[str, WorkUnit]
    has_chunks: bool
    subjects_by_path: dict[str, list[Subject]]  # only videos that have boxes

    @classmethod
    def read(cls, workspace: Workspace) -> Self:
        manifest = workspace.read_manifest()
        clips = namespaces.list_clips(manifest)
        samples = namespaces.list_cached_samples(manifest)
        subjects_by_path = defaultdict(list)
        for path, subject in dict.fromkeys((item.path, item.subject) for item in manifest.samples):
            if subject:
                subjects_by_path[path].append(subject)
        return cls(
            workspace,
            list(manifest.splits),
            clips,
            samples,
            namespaces.create_work_units(workspace, samples),
            namespaces.create_work_units(workspace, samples, depth=True),
            has_chunks=len(samples) > len(clips),
            subjects_by_path=dict(subjects_by_path),
        )

    @property
    def unit_name(self) -> str:
        """The plural noun for the work units, in messages."""
        return "chunks" if self.has_chunks else "videos"

    def get_units(self, *, depth: bool) -> dict[str, WorkUnit]:
        return self.depth_units if depth else self.colour_units


class Entry(NamedTuple):
    owner: str
    item: Any  # the argument of the stage's job


class IndexFile(NamedTuple):
    """A table under artifacts/ with a row for each video."""

    path: Path
    spec: ArtifactSpec
    is_depth: bool = False  # whether its rows, which count towards `max_failed`, are depth videos
    appends_depth_rows: bool = False  # these do not count towards `max_failed`


class CachedStage(ABC):
    """The entries of one stage in one cache namespace. Constructing it computes none."""

    name: ClassVar[str]
    copy_count: ClassVar[int] = 1  # 2 if the results are also exported to artifacts/
    # A video that failed may have hung, so only a run of this stage itself retries it.
    can_hang: ClassVar[bool] = False
    # If False, every shard of a later stage needs all entries.
    is_per_video: ClassVar[bool] = True

    def __init__(
        self,
        videos: ScannedVideos,
        title: str,
        namespace: CacheNamespace | None,
        index_file: IndexFile | None,
        upstream_failures: Mapping[str, str],
    ) -> None:
        self.videos = videos
        self.workspace = videos.workspace
        self.title = title
        self.namespace = namespace  # None until the weights are fetched or fine-tuned
        self.index_file = index_file
        self.upstream_failures = upstream_failures  # reasons by owner

    @abstractmethod
    def list_entries(self) -> dict[str, Entry]:
        """Return the required entries by name."""

    @abstractmethod
    def create_job(self, cache: "VideoCache") -> Job:
        """Return the job that writes the entry of one item, and returns the entry's summary."""

    @abstractmethod
    def estimate_bytes(self, frame_count: float) -> float:
        """Return the expected size of one owner's entries, for videos of `frame_count` frames."""

    def is_entry_current(self, entry_name: str, precision: str) -> bool:
        """Return whether an intact entry may be reused under `--precision`."""
        return True


@dataclass(frozen=True)
class StageResult:
    stage: CachedStage
    summaries: dict[str, Any]  # keyed by complete owner; None if its entry is unverified
    failures: dict[str, str]  # reasons by owner
    usable_owners: set[str]  # owners that have not failed, complete or not
    size_bytes: int = 0
    # Keyed by entry; only complete owners.
    entry_summaries: dict[str, Any] = field(default_factory=dict)

    @property
    def pending_count(self) -> int:
        return len(self.usable_owners) - len(self.summaries)

    @classmethod
    def from_entries(
        cls,
        stage: CachedStage,
        entries: Mapping[str, Entry],
        entry_summaries: Mapping[str, Any],
        failures: Mapping[str, str],
        size_bytes: int = 0,
    ) -> Self:
        """Group the entries' summaries by owner. Those of one owner's parts are added up."""
        incomplete_owners = {
            entry.owner for name, entry in entries.items() if name not in entry_summaries
        }
        summaries: dict[str, Any] = {}
        complete_entries = {}
        for name, summary in entry_summaries.items():
            owner = entries[name].owner
            if owner in incomplete_owners:
                continue
            complete_entries[name] = summary
            if summaries.get(owner):
                summaries[owner] += summary or 0
            else:
                summaries[owner] = summary
        remaining_failures = {
            owner: reason for owner, reason in failures.items() if owner not in summaries
        }
        usable_owners = {entry.owner for entry in entries.values()} - remaining_failures.keys()
        return cls(
            stage, summaries, remaining_failures, usable_owners, size_bytes, complete_entries
        )

    def select_failures(self, units: Mapping[str, WorkUnit]) -> dict[str, str]:
        return {owner: reason for owner, reason in self.failures.items() if owner in units}
