"""The HTML page that plays a predicted recording above its segments."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from data_manifest.io.content_hash import read_file_status
from data_manifest.schema import UNCERTAIN
from data_manifest.subjects.track import SubjectTrack
from vidrec.bouts.segments import Segment, merge_adjacent_bouts
from vidrec.model.model_metadata import ModelMetadata
from vidrec.report.player import build_box_data, build_player_data, get_video_url
from vidrec.report.render import write_page
from vidrec.storage import ownership
from vidrec.storage.files import guarded_write
from vidrec.storage.video_paths import PREVIEW_SUFFIX, TIMELINE_PAGE_SUFFIX
from vidrec.versions import get_provenance
from vidrec.video.reader import probe_video, read_frames
from vidrec.video.writer import write_mp4

PREVIEW_FPS = 15
PREVIEW_SHORT_SIDE = 240


def list_page_paths(stem: Path) -> list[Path]:
    """Return the paths of the page and of its preview video."""
    return [Path(f"{stem}{TIMELINE_PAGE_SUFFIX}"), Path(f"{stem}{PREVIEW_SUFFIX}")]


def _ensure_playable_video(video_path: Path, preview_path: Path, fps: float | None) -> Path:
    """Return `video_path` if browsers can play it, else `preview_path`, transcoding if it is stale.

    `fps` is the frame rate of a source that has none.
    """
    properties = probe_video(video_path)
    if properties.is_playable:
        return video_path
    change_time = read_file_status(video_path).st_ctime
    is_current = preview_path.exists() and preview_path.stat().st_mtime > change_time
    if is_current and ownership.is_managed(preview_path):
        return preview_path
    preview_fps = PREVIEW_FPS if properties.has_frame_rate else fps
    frames = read_frames(video_path, preview_fps, PREVIEW_SHORT_SIDE)
    # The first frame stays at 0, so that it is displayed during the stream's start delay.
    delayed_frames = (
        (seconds + properties.delay if seconds else 0.0, frame) for seconds, frame in frames
    )
    with guarded_write(preview_path) as temporary_path, temporary_path.open("wb") as file:
        write_mp4(file, delayed_frames)
    return preview_path


class TimelineSection(NamedTuple):
    """The content of one player: one subject's timeline or, with `subject` "", the only one."""

    subject: str
    predicted_segments: Sequence[Segment]
    true_segments: Sequence[Segment]
    low_confidence_segments: Sequence[Segment]
    reported_classes: Sequence[str]  # get a row even without a segment
    track: SubjectTrack | None
    durations: Mapping[str, Mapping[str, Any]]  # the cells of durations.csv, by behaviour


def _build_section(
    section: TimelineSection, video_url: str, all_classes: Sequence[str]
) -> dict[str, Any]:
    """Return the template's values for `section`."""
    predicted_segments = section.predicted_segments
    uncertain_segments = [item for item in predicted_segments if item.label == UNCERTAIN]
    marked_segments = merge_adjacent_bouts(
        Segment(item.start, item.end, "")
        for item in (*section.low_confidence_segments, *uncertain_segments)
    )
    labels = {segment.label for segment in (*predicted_segments, *section.true_segments)}
    labels.update(section.reported_classes)
    classes = [name for name in all_classes if name in labels]
    seconds = max(segment.end for segment in predicted_segments)
    player_data = build_player_data(
        video_url,
        seconds,
        classes,
        predicted_segments,
        section.true_segments,
        [(segment.start, segment.end) for segment in marked_segments],
    )
    if section.track:
        player_data["box"] = build_box_data(video_url, section.subject, section.track, seconds)
    return {
        "subject": section.subject,
        "data": player_data,
        "durations": {name: section.durations[name] for name in classes},
    }


def write_timeline_page(
    stem: Path, video_path: Path, metadata: ModelMetadata, sections: Sequence[TimelineSection]
) -> None:
    page_path, preview_path = list_page_paths(stem)
    playable_path = _ensure_playable_video(video_path, preview_path, metadata.frames.fps)
    video_url = get_video_url(playable_path, page_path)
    write_page(
        page_path,
        "timeline.html",
        name=stem.name,
        model=metadata.describe_validation(),
        provenance=get_provenance(metadata.compute_id()),
        has_truth=any(section.true_segments for section in sections),
        sections=[_build_section(section, video_url, metadata.classes) for section in sections],
    )
