"""What a model that was trained with boxes stores about them."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Self

from pydantic import FiniteFloat, PositiveFloat

from vidrec.settings.fields import Section
from vidrec.video.region import has_same_aspect

if TYPE_CHECKING:
    from data_manifest.subjects.loader import VideoTracks


class SavedSubjects(Section):
    """`boxes` is empty unless all training recordings had the same fixed boxes."""

    # Keyed by subject: left, top, right and bottom, as fractions of the frame.
    boxes: dict[str, tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]]
    frame_size: tuple[PositiveFloat, PositiveFloat]  # only its aspect ratio must match

    @classmethod
    def from_tracks(cls, videos: Collection["VideoTracks"]) -> Self:
        """Compare the other videos with the one that has the most subjects."""
        frame_size, reference_tracks = max(videos, key=lambda video: len(video.tracks))
        boxes = {name: track.boxes[0].tolist() for name, track in reference_tracks.items()}
        for video in videos:
            for name, track in video.tracks.items():
                is_equal = track.is_fixed and track.boxes[0].tolist() == boxes.get(name)
                if not (is_equal and has_same_aspect(video.frame_size, frame_size)):
                    return cls(boxes={}, frame_size=frame_size)
        return cls(boxes=boxes, frame_size=frame_size)
