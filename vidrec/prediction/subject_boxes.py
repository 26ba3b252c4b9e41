"""Loading of the box files that are passed to `predict`."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from data_manifest.subjects.loader import load_tracks
from vidrec.errors import DataError, VideoError
from vidrec.model.model_metadata import ModelMetadata
from vidrec.tasks.timeline import TrackedSubjects
from vidrec.video.collections import collect_videos
from vidrec.video.reader import read_frame_size

logger = logging.getLogger(__name__)


def load_subject_boxes(
    metadata: ModelMetadata,
    box_paths: Sequence[Path],
    video_paths: Iterable[Path],
    other_video_paths: Iterable[Path] = (),
) -> dict[Path, TrackedSubjects | VideoError]:
    """Return the subjects of each video, or its error if it is unreadable or has no box.

    `other_video_paths` are those of other shards, which the box files may name too.
    """
    if not metadata.subjects:
        raise DataError(
            "this model was trained on whole frames, so it takes no boxes; train it with --boxes",
            code="inapplicable-option",
        )
    video_paths = list(video_paths)
    videos, names = collect_videos([*video_paths, *other_video_paths], metadata.frames.fps)
    results: dict[Path, TrackedSubjects | VideoError] = {}
    frame_sizes = {}
    for path in video_paths:
        try:
            frame_sizes[videos.root / names[path]] = read_frame_size(path)
        except VideoError as error:
            results[path] = error
    readable_paths = [path for path in video_paths if path not in results]
    tracks_by_name, warnings = load_tracks(
        box_paths, videos, [names[path] for path in readable_paths], frame_sizes.__getitem__
    )
    for warning in warnings:
        if warning.code != "absent-videos":  # a box table may list other videos too
            logger.warning("boxes: %s [%s]", warning, warning.code)
    for path in readable_paths:
        frame_size, tracks = tracks_by_name[names[path]]
        if tracks:
            results[path] = TrackedSubjects.from_tracks(tracks, frame_size)
        else:
            results[path] = VideoError(path, "has no box in the given files", code="no-boxes")
    return results
