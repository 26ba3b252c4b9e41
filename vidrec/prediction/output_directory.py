"""A directory that several `predict` calls write to, and its records of their recordings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from data_manifest.io.content_hash import compute_content_ids
from data_manifest.io.json_files import read_json_cache
from vidrec.errors import DataError
from vidrec.storage.files import write_json
from vidrec.storage.ownership import STATE_DIRECTORY
from vidrec.storage.records import read_record
from vidrec.video.fingerprint import Fingerprint, compute_fingerprint, contains_recording


class NameCollisionError(DataError):
    """Two recordings would have results of the same name."""


class Origin(NamedTuple):
    """The recording that results came from."""

    name: str  # the stem of its result files
    path: str  # absolute
    content: str  # the content id; empty if the file cannot be read


@dataclass(frozen=True)
class _OriginRecord:
    name: str
    path: str
    content: str
    fingerprint: Fingerprint | None = None


def _get_entries_path(shared_path: Path) -> Path:
    return shared_path.parent / STATE_DIRECTORY / "held" / f"{shared_path.name}.json"


@contextmanager
def _lock_record(record_path: Path) -> Iterator[None]:
    record_path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(record_path.with_suffix(".lock")):
        yield


@dataclass(frozen=True)
class OutputDirectory:
    path: Path
    fps: float | None  # the frame rate of a source that has none

    def _compute_origin(self, name: str, video_path: Path) -> Origin:
        path = str(video_path.resolve())
        content = compute_content_ids([path], self.path / STATE_DIRECTORY / "videos.json")[path]
        return Origin(name, path, content if isinstance(content, str) else "")

    def _get_record_path(self, name: str) -> Path:
        return self.path / STATE_DIRECTORY / "origins" / f"{name}.json"

    def _read_record(self, name: str) -> _OriginRecord:
        advice = f"if the results named {name} are of this video, delete the record"
        return read_record(self._get_record_path(name), _OriginRecord, advice)

    def check_origin(self, name: str, video_path: Path, result_paths: Iterable[Path]) -> None:
        """Raise `NameCollisionError` if one of `result_paths` belongs to another recording."""
        existing_path = next(filter(Path.exists, result_paths), None)
        if not (existing_path and self._get_record_path(name).exists()):
            return
        previous_record = self._read_record(name)
        origin = self._compute_origin(name, video_path)
        if origin.content in ("", previous_record.content):
            return
        if previous_record.path != origin.path:
            owner = previous_record.path
        elif previous_record.fingerprint and contains_recording(
            video_path, self.fps, previous_record.fingerprint
        ):
            return
        else:
            owner = "another video at that path"
        raise NameCollisionError(
            f"{video_path} would replace {existing_path}, which holds the results of {owner}; "
            "rename the video, or give another --out",
            code="result-name-collision",
        )

    @contextmanager
    def claim_name(
        self, name: str, video_path: Path, result_paths: Sequence[Path]
    ) -> Iterator[Origin]:
        """Assign the results named `name` to `video_path`. Other processes wait for the block."""
        record_path = self._get_record_path(name)
        with _lock_record(record_path):
            self.check_origin(name, video_path, result_paths)
            origin = self._compute_origin(name, video_path)
            if origin.content:
                fingerprint = None
                if any(map(Path.exists, result_paths)):
                    fingerprint = read_json_cache(record_path).get("fingerprint")
                write_json(record_path, asdict(_OriginRecord(*origin, fingerprint)), indent=None)
            yield origin

    def record_fingerprint(self, origin: Origin, duration_seconds: float) -> None:
        """Store a fingerprint to identify the recording if it grows. Call under `claim_name`."""
        previous_record = self._read_record(origin.name).fingerprint
        if previous_record and previous_record.duration_seconds == duration_seconds:
            return
        fingerprint = compute_fingerprint(Path(origin.path), self.fps, duration_seconds)
        record = _OriginRecord(*origin, fingerprint)
        write_json(self._get_record_path(origin.name), asdict(record), indent=None)


def is_shared_file(path: Path) -> bool:
    """Return whether `path` has accumulated the results of `predict` calls."""
    return path.exists() and _get_entries_path(path).exists()


def read_entries(shared_path: Path) -> dict[Origin, Any]:
    """Return the data from which each recording's part of a shared file was written."""
    if not shared_path.exists() or not shared_path.stat().st_size:
        return {}
    advice = f"move {shared_path} away, and predict its recordings again"
    if not is_shared_file(shared_path):
        raise DataError(
            f"refusing to overwrite {shared_path}: there is no record of the recordings in it; "
            "move or rename it",
            code="unmanaged-file",
        )
    return dict(read_record(_get_entries_path(shared_path), list[tuple[Origin, Any]], advice))


@contextmanager
def update_entries(
    shared_path: Path, new_entries: Mapping[Origin, Any]
) -> Iterator[dict[Origin, Any]]:
    """Yield all entries that a shared file is to hold, and record them once the block wrote it.

    Each recording has one entry: a new one replaces that of the same name or content.
    """
    names = {origin.name for origin in new_entries}
    contents = {origin.content for origin in new_entries}
    entries_path = _get_entries_path(shared_path)
    with _lock_record(entries_path):
        previous_entries = read_entries(shared_path)
        kept_entries = {
            origin: entry
            for origin, entry in previous_entries.items()
            if origin.name not in names and origin.content not in contents
        }
        entries = kept_entries | dict(new_entries)
        if not previous_entries:  # an interruption must not leave the file without a record
            write_json(entries_path, list(entries.items()), indent=None)
        yield entries
        write_json(entries_path, list(entries.items()), indent=None)
