"""The input of a page's player: the video's URL, and a row of bouts for each behaviour."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from data_manifest.subjects.track import SubjectTrack
from vidrec.bouts.segments import Segment, merge_adjacent_bouts
from vidrec.errors import VideoError
from vidrec.video.reader import probe_video

# A moving box is resampled for display, so that a page's size does not grow with the frame rate.
MIN_BOX_STEP_SECONDS = 0.1
MAX_BOX_SAMPLE_COUNT = 3000


def get_video_url(video_path: Path, page_path: Path) -> str:
    """Return a relative URL if possible, so that a directory with both can be moved or served."""
    video_path = video_path.parent.resolve() / video_path.name
    page_directory = page_path.parent.resolve()
    if video_path.anchor != page_directory.anchor:
        return video_path.as_uri()
    return quote(os.fsencode(Path(os.path.relpath(video_path, page_directory)).as_posix()))


def get_playable_url(video_path: Path, page_path: Path) -> str:
    """Return the video's URL, or "" if browsers cannot play its format."""
    try:
        is_playable = probe_video(video_path).is_playable
    except VideoError:  # it may be pulled later; until then, the page names its path
        is_playable = True
    return get_video_url(video_path, page_path) if is_playable else ""


def _group_bars(bouts: Sequence[Segment], labels: Sequence[str]) -> dict[str, list[list[float]]]:
    """Return the start, end and score of the bouts of each of `labels`."""
    bars: dict[str, list[list[float]]] = {label: [] for label in labels}
    for bout in merge_adjacent_bouts(bouts):
        if bout.label in bars:
            bars[bout.label].append([bout.start, bout.end, round(bout.score, 2)])
    return bars


def build_player_data(
    video_url: str,
    seconds: float,
    labels: Sequence[str],
    predicted_bouts: Sequence[Segment],
    true_bouts: Sequence[Segment] | None,
    review_intervals: Iterable[Sequence[float]],
) -> dict[str, Any]:
    """Return the JSON that player.js reads. A review interval is a start and an end in seconds."""
    predicted_bars = _group_bars(predicted_bouts, labels)
    true_bars = _group_bars(true_bouts, labels) if true_bouts else {}
    rows = [
        {"name": label, "found": predicted_bars[label], "true": true_bars.get(label)}
        for label in labels
    ]
    marks = [[round(float(start), 3), round(float(end), 3)] for start, end in review_intervals]
    return {"video": video_url, "seconds": seconds, "rows": rows, "doubts": marks}


def build_box_data(
    recording_name: str, subject: str, track: SubjectTrack, seconds: float
) -> dict[str, Any]:
    """Return the player's `box`. Players with one `recording_name` draw each other's boxes too.

    Its samples are evenly spaced from 0 to `seconds`, in thousandths of the frame.
    """
    step_count = min(math.ceil(seconds / MIN_BOX_STEP_SECONDS), MAX_BOX_SAMPLE_COUNT)
    times = np.linspace(0, seconds, 2 if track.is_fixed else step_count + 1)
    samples = np.rint(1000 * track.interpolate_boxes(times).clip(0, 1)).astype(int)
    return {
        "recording": recording_name,
        "subject": subject,
        "samples": samples.tolist(),
        "gaps": track.gaps,
    }
