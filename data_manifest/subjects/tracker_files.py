"""The output of trackers: SLEAP (through sleap-io), DeepLabCut's CSV, and MOTChallenge text."""

import csv
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from data_manifest.errors import DataError
from data_manifest.io.text import normalize_text, read_lines
from data_manifest.schema import SourceLocation
from data_manifest.subjects.box_series import UNNAMED_SUBJECT, BoxSeries

SLEAP_SUFFIXES = (".slp", ".h5", ".hdf5")
MIN_LIKELIHOOD = 0.6  # DeepLabCut's default `pcutoff`
DEEPLABCUT_SCORER = re.compile(r"(?<=.)(DLC_|DeepCut_).*")  # follows the video's name
DEEPLABCUT_LANDMARKS = "single"  # the individual that has the unique body parts
MOT_ROW = re.compile(r"\d+(\.0*)?([,\s]+-?[\d.]+(e[-+]?\d+)?){5,},?")
MAX_LANDMARK_TRAVEL = 0.05  # relative to the travel of the node that moves most
MIN_BODY_TRAVEL = 2  # relative to the body's median extent


def remove_landmarks(points: np.ndarray) -> np.ndarray:
    """Return poses [N, nodes, 2] without the nodes that stay fixed while the body roams.

    Labs often track an arena's corners as further body parts.
    """
    points = points[:, np.isfinite(points).all(2).any(0)]
    low, high = np.nanquantile(points, (0.05, 0.95), 0)
    travel = (high - low).max(1)
    is_moving = travel >= MAX_LANDMARK_TRAVEL * travel.max()
    body = points[:, is_moving]
    visible_body = body[_find_visible_poses(body)]
    if not len(visible_body):
        return points
    extent = np.median((np.nanmax(visible_body, 1) - np.nanmin(visible_body, 1)).max(1))
    return body if np.median(travel[is_moving]) > MIN_BODY_TRAVEL * extent else points


def _find_visible_poses(points: np.ndarray) -> np.ndarray:
    """Return bool [N]: whether each pose [N, nodes, 2] has at least two points."""
    return np.asarray(np.isfinite(points).all(2).sum(1) >= 2)


def compute_pose_boxes(points: np.ndarray) -> np.ndarray:
    """Return a square [N, 4] around each pose [N, nodes, 2], whose hidden points are NaN.

    A square keeps the animal's shape as it turns. Its side is at least the median extent, so that
    hidden points do not magnify the rest.
    """
    minima = np.nanmin(points, 1)
    maxima = np.nanmax(points, 1)
    extents = (maxima - minima).max(1, keepdims=True)
    half_sides = np.maximum(extents, np.median(extents)) / 2
    centres = (minima + maxima) / 2
    return np.hstack([centres - half_sides, centres + half_sides])


def _create_series(
    path: Path, video_names: tuple[str, ...], subject: str, frames: np.ndarray, boxes: np.ndarray
) -> BoxSeries:
    distinct_frames, rows = np.unique(frames, return_index=True)
    if len(distinct_frames) < len(frames):
        raise DataError(f"{path}: {subject} has two boxes in one frame", code="conflicting-boxes")
    return BoxSeries(
        SourceLocation(path),
        video_names,
        normalize_text(subject),
        boxes[rows],
        distinct_frames,
        has_frame_indices=True,
        is_from_tracker=True,
    )


def _convert_poses(
    path: Path, video_names: tuple[str, ...], subject: str, frames: np.ndarray, points: np.ndarray
) -> Iterator[BoxSeries]:
    """Yield a series of the poses [N, nodes, 2] that have two points, if there are any."""
    if _find_visible_poses(points).any():
        points = remove_landmarks(points)
        is_visible = _find_visible_poses(points)
        boxes = compute_pose_boxes(points[is_visible])
        yield _create_series(path, video_names, subject, frames[is_visible], boxes)


def _load_sleap_labels(path: Path) -> Any:
    """Load a project or an analysis file, without opening the videos that it names."""
    import h5py

    with h5py.File(path) as file:
        if "df_with_missing" in file or "pandas_type" in file.get("tracks", file).attrs:
            raise DataError(
                f"{path}: DeepLabCut's HDF5 files contain pickled Python objects, which are not "
                "safe to load; give the CSV file that deeplabcut.analyze_videos_converth5_to_csv "
                "writes",
                code="unknown-format",
            )
        video_name = file["video_path"].asstr()[()] if "video_path" in file else path.stem
    try:
        import sleap_io
    except ImportError as error:
        raise DataError(
            f"{path}: reading SLEAP files needs sleap-io; run: pip install sleap-io",
            code="missing-extra",
        ) from error
    if path.suffix.lower() == ".slp":
        return sleap_io.load_slp(path.absolute(), open_videos=False)
    video = sleap_io.Video(video_name, open_backend=False)
    return sleap_io.load_analysis_h5(str(path.absolute()), video=video)


def _read_sleap(path: Path) -> Iterator[BoxSeries]:
    labels = _load_sleap_labels(path)
    poses: dict[tuple[str, str], dict[int, np.ndarray]] = defaultdict(dict)
    for frame in labels.labeled_frames:
        file_name = frame.video.filename
        video_name = file_name if isinstance(file_name, str) else str(Path(file_name[0]).parent)
        if not labels.tracks and len(frame.user_instances or frame.instances) > 1:
            raise DataError(
                f"{path}: frame {frame.frame_idx} has several instances, and the file has no "
                "tracks; run SLEAP's tracker",
                code="missing-subject",
            )
        for instance in [*frame.predicted_instances, *frame.user_instances]:  # corrections last
            if instance.track is not None or not labels.tracks:
                subject = instance.track.name if labels.tracks else UNNAMED_SUBJECT
                poses[video_name, subject][frame.frame_idx] = instance.numpy()
    has_one_video = len({video_name for video_name, _ in poses}) == 1
    for (video_name, subject), pose_by_frame in poses.items():
        video_names = (video_name, path.name.partition(".")[0]) if has_one_video else (video_name,)
        frames = np.array(list(pose_by_frame))
        points = np.stack(list(pose_by_frame.values()))
        yield from _convert_poses(path, video_names, subject, frames, points)


def _read_deeplabcut(path: Path, lines: Iterator[str]) -> Iterator[BoxSeries]:
    """Read predictions, whose rows are frame indices, or labelled frames such as img0144.png."""
    rows = csv.reader(lines)
    header = {}
    for row in rows:
        header[row[0]] = row
        if row[0] == "coords":
            break
    index_count = header["coords"].index("x")
    coordinates = np.array(header["coords"][index_count:])
    individuals = np.full(len(coordinates), UNNAMED_SUBJECT)
    if "individuals" in header:
        individuals = np.array(header["individuals"][index_count:])
    frames = []
    values = []
    for row in rows:
        frames.append(int(re.findall(r"\d+", row[index_count - 1])[-1]))
        cells = [cell or "nan" for cell in row[index_count:]]
        values.append(np.array(cells + ["nan"] * (len(coordinates) - len(cells)), np.float64))
    table = np.stack(values)
    video_name = DEEPLABCUT_SCORER.sub("", path.stem)
    if path.name.startswith("CollectedData"):
        video_name = path.absolute().parent.name
    for subject in dict.fromkeys(individuals.tolist()):
        if subject == DEEPLABCUT_LANDMARKS:
            continue
        is_subject = individuals == subject
        points = np.stack([table[:, is_subject & (coordinates == axis)] for axis in "xy"], -1)
        if "likelihood" in coordinates:
            likelihoods = table[:, is_subject & (coordinates == "likelihood")]
            points[likelihoods < MIN_LIKELIHOOD] = np.nan
        yield from _convert_poses(path, (video_name,), subject, np.array(frames), points)


def _read_mot(path: Path, lines: Iterator[str]) -> Iterator[BoxSeries]:
    """Yield the boxes of each track in a MOTChallenge file.

    Rows are frame, id, left, top, width, height, confidence. Frames and pixels count from 1.
    """
    table = np.loadtxt((line.replace(",", " ") for line in lines), ndmin=2)
    if table.shape[1] > 6 and table[:, 6].any():
        table = table[table[:, 6] != 0]  # ground truth marks the rows to ignore with 0
    if (table[:, 1] < 0).any():
        raise DataError(
            f"{path}: has detections with the id -1; give a tracker's output",
            code="missing-subject",
        )
    video_names = (path.stem,)
    if path.stem == "gt":  # SEQUENCE/gt/gt.txt
        directory = path.absolute().parent
        video_names = ((directory.parent if directory.name == "gt" else directory).name,)
    first_frame = min(1, table[:, 0].min())  # some trackers count from 0
    for track_id in np.unique(table[:, 1]):
        rows = table[table[:, 1] == track_id]
        corners = rows[:, 2:4] - 1
        boxes = np.hstack([corners, corners + rows[:, 4:6]])
        frames = (rows[:, 0] - first_frame).astype(int)
        yield _create_series(path, video_names, f"{track_id:.0f}", frames, boxes)


def read_tracker_file(path: Path, encoding: str | None = None) -> list[BoxSeries] | None:
    """Return the boxes of each subject by frame, or None if no known tracker wrote the file."""
    if path.name.lower().endswith(SLEAP_SUFFIXES):
        format_name = "SLEAP"
        all_series = _read_sleap(path)
    else:
        lines = (line for _, line in read_lines(path, encoding))
        first_line = next(lines, "")
        lines = itertools.chain([first_line], lines)  # type: ignore[assignment]
        if first_line.startswith("scorer,"):
            format_name = "DeepLabCut"
            all_series = _read_deeplabcut(path, lines)
        elif MOT_ROW.fullmatch(first_line):
            format_name = "MOTChallenge"
            all_series = _read_mot(path, lines)
        else:
            return None
    try:
        return list(all_series)
    except DataError:
        raise
    except (LookupError, TypeError, ValueError, OSError, csv.Error) as error:
        raise DataError(
            f"{path}: not a valid {format_name} file: {str(error)[:200]}", code="malformed-file"
        ) from error
