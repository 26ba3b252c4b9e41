"""A workspace: its settings, its directories, and access to the stages' outputs."""

import os
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from data_manifest.io.csv_files import read_csv
from data_manifest.io.json_files import read_json, read_json_cache
from data_manifest.io.paths import find_common_directory
from data_manifest.manifest import ClipManifest, RecordingManifest
from vidrec.backbones.weights import WeightsReference, fetch_weights
from vidrec.errors import DataError
from vidrec.settings.schema import Settings, Stream
from vidrec.storage.artifacts import ALL_VIDEOS, FIRST_SPLIT, StreamFiles
from vidrec.storage.cache_namespace import compute_digest
from vidrec.storage.files import write_json, write_text
from vidrec.storage.ownership import hide_from_git


@dataclass(frozen=True)
class Workspace:
    root: Path
    settings: Settings

    def resolve_path(self, path: str) -> Path:
        """Return a path from params.yaml, in which relative paths start at the workspace."""
        return self.root / Path(path).expanduser()

    def resolve_paths(self, paths: str | list[str] | None) -> list[Path]:
        if isinstance(paths, str):
            return [self.resolve_path(paths)]
        return [self.resolve_path(path) for path in paths or []]

    @cached_property
    def video_directories(self) -> list[Path]:
        """The entries of `videos`, without duplicates and without those inside another."""
        paths = self.resolve_paths(self.settings.videos)
        if len(paths) == 1:
            return paths
        unique_paths = dict.fromkeys(Path(os.path.normpath(path)) for path in paths)
        return [path for path in unique_paths if unique_paths.keys().isdisjoint(path.parents)]

    @cached_property
    def video_root(self) -> Path:
        """The common parent of `video_directories`. A video's name is its path relative to this.

        A video on another drive than the first directory is named by its absolute path.
        """
        directories = self.video_directories
        return find_common_directory(directories) if len(directories) > 1 else directories[0]

    @cached_property
    def cache_directory(self) -> Path:
        return self.resolve_path(os.environ.get("VIDREC_CACHE") or "cache")

    @cached_property
    def state_directory(self) -> Path:
        """This workspace's directory in the cache, for indexes and cached metadata."""
        root = self.root.resolve()
        # A cache inside the workspace moves with it, so the name must not depend on `root`.
        is_cache_inside = self.cache_directory.resolve().is_relative_to(root)
        name = "home" if is_cache_inside else compute_digest(str(root))
        return self.cache_directory / "workspaces" / name

    def create_state_directory(self) -> None:
        """Create `state_directory`, ignored by Git, and record `root` in it for `gc`."""
        if not (self.state_directory / "workspace.txt").exists():
            write_text(self.state_directory / "workspace.txt", f"{self.root.resolve()}\n")
        hide_from_git(self.cache_directory / "workspaces")

    @property
    def worker_input_paths(self) -> list[Path]:
        """The paths that must be accessible to a worker that reads frames."""
        if self.settings.keep_frames:
            return [self.state_directory]
        return [self.state_directory, self.video_root]

    def fetch_weights(self, stream: str) -> WeightsReference:
        """Return a reference to a stream's weights, which are downloaded if necessary."""
        backbone = self.settings.streams[stream].backbone
        weights = fetch_weights(backbone, self.root, self.state_directory / "weights.json")
        if weights != self.read_last_weights(stream):
            write_json(self._get_weights_record_path(stream), asdict(weights))
        return weights

    def read_last_weights(self, stream: str) -> WeightsReference | None:
        """Return the last result of `fetch_weights`, without network access or hashing."""
        record = read_json_cache(self._get_weights_record_path(stream))
        return WeightsReference(**record) if record else None

    def _get_weights_record_path(self, stream: str) -> Path:
        backbone = self.settings.streams[stream].backbone
        digest = compute_digest([backbone.name, backbone.weights, backbone.revision])
        return self.state_directory / f"backbone.{digest}.json"

    def get_stream_files(self, stream: str) -> StreamFiles:
        return StreamFiles(
            self.artifacts_directory, stream, bool(self.settings.streams[stream].finetune)
        )

    @property
    def artifacts_directory(self) -> Path:
        return self.root / "artifacts"

    def require_artifact(self, name: str, stage: str) -> Path:
        """Return the path of artifacts/`name`, or raise an error that names `stage`."""
        path = self.artifacts_directory / name
        if not path.exists():
            raise DataError(
                f"artifacts/{name} is missing: run `vidrec {stage}` first", code="missing-artifact"
            )
        return path

    def read_manifest(self) -> ClipManifest | RecordingManifest:
        return self.settings.manifest_type.read(self.require_artifact("manifest.csv", "scan"))

    def read_clip_manifest(self) -> ClipManifest:
        return ClipManifest.read(self.require_artifact("manifest.csv", "scan"))

    def read_recording_manifest(self) -> RecordingManifest:
        return RecordingManifest.read(self.require_artifact("manifest.csv", "scan"))

    def read_scan_record(self) -> dict[str, Any]:
        return dict(read_json(self.require_artifact("scan.json", "scan")))

    def get_saved_split(self) -> int:
        """Return the index of the split whose heads are saved as the model."""
        return ALL_VIDEOS if self.read_scan_record().get("trains_on_all") else FIRST_SPLIT

    @staticmethod
    def read_failures(index_path: Path) -> dict[str, str]:
        """Return the reason for each video id that a stage's index records as failed."""
        rows = read_csv(index_path) if index_path.exists() else []
        return {row["id"]: row["reason"] for row in rows if row["reason"]}

    def select_streams(self, name: str | None = None) -> dict[str, Stream]:
        """Return the stream `name`, or all streams if it is None."""
        streams = self.settings.streams
        if name is not None and name not in streams:
            raise DataError(
                f"params.yaml has no stream {name}, only {', '.join(streams)}",
                code="unknown-stream",
            )
        return {name: streams[name]} if name else streams
