"""The subjects' tracks in a workspace's cache, which every scan restores from the box files."""

from collections.abc import Iterable
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from data_manifest.intervals import Interval
from data_manifest.io.atomic import atomic_write
from data_manifest.subjects.track import SubjectTrack
from vidrec.errors import DataError
from vidrec.storage.files import delete_managed_paths


def _get_track_path(state_directory: Path, track_id: str) -> Path:
    return state_directory / "tracks" / f"{track_id}.npz"


def read_track(state_directory: Path, track_id: str) -> SubjectTrack | None:
    """Return None if the track is missing or corrupt."""
    try:
        with np.load(_get_track_path(state_directory, track_id)) as file:
            gaps = tuple(Interval(*gap) for gap in file["gaps"].tolist())
            return SubjectTrack(file["times"], file["boxes"], gaps)
    except (OSError, EOFError, KeyError, ValueError, BadZipFile):
        return None


def require_track(state_directory: Path, track_id: str) -> SubjectTrack:
    track = read_track(state_directory, track_id)
    if track is None:
        path = _get_track_path(state_directory, track_id)
        raise DataError(f"{path} is missing: run `vidrec scan` first", code="missing-artifact")
    return track


def write_tracks(
    state_directory: Path, tracks: Iterable[SubjectTrack], *, deletes_others: bool
) -> None:
    """Write the tracks that are missing or corrupt."""
    track_by_id = {track.compute_id(): track for track in tracks}
    for track_id, track in track_by_id.items():
        if read_track(state_directory, track_id):
            continue
        path = _get_track_path(state_directory, track_id)
        with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, times=track.times, boxes=track.boxes, gaps=np.array(track.gaps))
    if deletes_others:
        paths = state_directory.glob("tracks/*.npz")
        unused_paths = {path for path in paths if path.stem not in track_by_id}
        delete_managed_paths(*unused_paths, trusted_paths=unused_paths)
