"""The options with which a video is converted to frames and flow."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from data_manifest.schema import Viewport
from vidrec.compute import ComputeOptions
from vidrec.settings.schema import Flow, Frames
from vidrec.video import flow
from vidrec.video.duplicate_frames import FramePair
from vidrec.video.jpeg import decode_jpeg, encode_jpeg
from vidrec.video.preprocessing import CURRENT_PROFILE, PreprocessingProfile

MIN_BOX_RESOLUTION = 0.625  # pixels across the smallest box, as a fraction of `flow.short_side`


@dataclass(frozen=True)
class DecodeOptions:
    frames: Frames
    solver: Flow
    compute: ComputeOptions
    profile: PreprocessingProfile = CURRENT_PROFILE
    viewport: Viewport | None = None  # set by `apply_viewport`

    def apply_viewport(self, viewport: Viewport | None) -> Self:
        """Return options for the viewport's region, with the smallest crop at `short_side`.

        Frames are not enlarged, as that would add cost and no detail.
        """
        if viewport is None:
            return self
        short_side = self.frames.short_side
        changes = {
            "region": viewport.region,
            "short_side": short_side and round(short_side * viewport.zoom),
            "scaling": "quick",
        }
        return replace(self, frames=self.frames.model_copy(update=changes), viewport=viewport)

    def get_viewport_solver_side(self, frame_side: int) -> int:
        """Return the short side at which the viewport's flow is solved.

        It resolves the smallest crop. A frame is enlarged at most as it would be without boxes.
        """
        assert self.viewport
        zoom = self.viewport.zoom
        if not (self.solver.short_side or self.frames.short_side):
            return frame_side
        unzoomed_side = self.solver.short_side or (self.frames.short_side or 0) / zoom
        return round(min(MIN_BOX_RESOLUTION * unzoomed_side * zoom, max(frame_side, unzoomed_side)))

    def compute_flow(
        self, pairs: Iterable[FramePair], zoom: float = 1
    ) -> Iterator[flow.QuantizedFlow]:
        """Yield the flow of each pair, multiplied by `zoom`."""
        solver = flow.QuantizingSolver(
            self.solver.parameters,
            self.compute,
            self.frames.fps,
            zoom,
            self.profile.clips_fast_flow,
        )
        return solver.solve_pairs(pairs)

    def apply_cache_compression(self, frame: np.ndarray) -> np.ndarray:
        """Return `frame` as the cache would, so that prediction and training see equal pixels."""
        return decode_jpeg(encode_jpeg(frame)) if self.frames.keep_frames else frame
