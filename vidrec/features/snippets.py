"""Reading a video's snippets as uint8 images, and cropping them for a backbone."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from vidrec.features.flow_images import convert_flow_to_uint8, render_linear_flow, render_root_flow
from vidrec.features.sampling import Snippet
from vidrec.settings.schema import FeatureSettings
from vidrec.video.frame_providers import FrameProvider
from vidrec.video.motion_roi import BoundingBox

CROP_FRACTION = 224 / 256  # relative to the short side
FRAME_JITTER_SCALES = (1, 0.875, 0.75, 0.66)
FLOW_JITTER_SCALES = (1, 0.875, 0.75)
CORNERS = [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (1.0, 1.0)]
# The 13 fixed offsets of Temporal Segment Networks.
JITTER_OFFSETS = [(x / 2, y / 2) for x in range(3) for y in range(3)]
JITTER_OFFSETS += [(x, y) for x in (0.25, 0.75) for y in (0.25, 0.75)]


def count_sampling_positions(provider: FrameProvider, stream: FeatureSettings) -> int:
    """Return the number of frames, or of pairs for a flow stream."""
    frame_count = len(provider.seconds)
    return frame_count - 1 if stream.input == "flow" else frame_count


def render_flow(
    flows: Sequence[np.ndarray],
    stream: FeatureSettings,
    short_side: float,
    zoom: float,
    camera_motions: Sequence[np.ndarray] | None = None,
) -> list[np.ndarray]:
    """Convert a snippet's flow to the uint8 images of `stream.form`.

    Multiplied by `zoom`, the flow is in pixels of an image of `short_side`. `camera_motions` is as
    for `render_linear_flow`.
    """
    if stream.form == "stack":
        return [
            convert_flow_to_uint8(flow if zoom == 1 else np.rint(flow * zoom)) for flow in flows
        ]
    render_image = render_linear_flow
    if stream.form == "motion":
        render_image = render_root_flow
        zoom *= 256 / short_side
    if not stream.is_clip:
        return [render_image(flows, zoom, camera_motions)]
    return [
        render_image([flow], zoom, camera_motions and [camera_motions[index]])
        for index, flow in enumerate(flows)
    ]


def read_snippet_arrays(
    provider: FrameProvider, stream: FeatureSettings, snippets: Sequence[Snippet]
) -> Iterator[list[np.ndarray]]:
    """Yield the whole frames, or their flow, for each of the sorted `snippets`."""
    required_indices = sorted({index for snippet in snippets for index in snippet})
    if not required_indices:  # a video of one frame has no pairs
        height, width = next(provider.read_frames([0])).shape[:2]
        zero_flow = np.zeros((height, width, 2), np.int8)
        for _ in snippets:
            yield [zero_flow] * stream.length
        return
    read_arrays = provider.read_flow if stream.input == "flow" else provider.read_frames
    indexed_arrays = zip(required_indices, read_arrays(required_indices), strict=True)
    buffer: dict[int, np.ndarray] = {}
    for snippet in snippets:
        buffer = {index: array for index, array in buffer.items() if index >= snippet[0]}
        while snippet[-1] not in buffer:
            index, array = next(indexed_arrays)
            buffer[index] = array
        yield [buffer[index] for index in snippet]


def read_snippets(
    provider: FrameProvider,
    stream: FeatureSettings,
    snippets: Sequence[Snippet],
    box: BoundingBox | None = None,
) -> Iterator[list[np.ndarray]]:
    """Yield the uint8 images [H, W, C] of the region `box`, for each of the sorted `snippets`.

    In a box, flow is magnified as the image is.
    """
    for arrays in read_snippet_arrays(provider, stream, snippets):
        short_side = provider.options.frames.short_side or min(arrays[0].shape[:2])
        crops = [box.crop(array) for array in arrays] if box else arrays
        if stream.form == "colour":
            yield crops
        else:
            yield render_flow(crops, stream, short_side, 1 / box.side if box else 1)


@dataclass(frozen=True)
class CropView:
    """A crop whose size is a fraction of the short side, or of each side with `whole_frame`."""

    width: float
    height: float
    x: float = 0.5  # from 0, at the left edge, to 1, at the right edge
    y: float = 0.5
    flip: bool = False

    def get_crop_slices(self, shape: Sequence[int], stream: FeatureSettings) -> tuple[slice, slice]:
        """Return the rows and the columns of this crop in an image of `shape`."""
        height, width = shape[:2]
        whole_frame = stream.sampling.whole_frame
        short_side = min(height, width)
        crop_height = max(1, round(self.height * (height if whole_frame else short_side)))
        crop_width = max(1, round(self.width * (width if whole_frame else short_side)))
        top = round(self.y * (height - crop_height))
        left = round(self.x * (width - crop_width))
        return slice(top, top + crop_height), slice(left, left + crop_width)

    def apply(
        self, snippet: Sequence[np.ndarray], stream: FeatureSettings, size: int
    ) -> np.ndarray:
        """Crop, resize and flip the images of `snippet`.

        Return uint8 [L, size, size, C] for a clip backbone. For an image backbone, return
        [size, size, C], with the images' channels in succession: x0, y0, x1, …
        """
        slices = self.get_crop_slices(snippet[0].shape, stream)
        crops = []
        for image in snippet:
            crop = image[slices]
            if crop.shape[:2] != (size, size):
                needs_antialiasing = stream.form == "colour" and min(crop.shape[:2]) > 1.5 * size
                interpolation = cv2.INTER_AREA if needs_antialiasing else cv2.INTER_LINEAR
                crop = cv2.resize(crop, (size, size), interpolation=interpolation)
            if self.flip:
                crop = cv2.flip(crop, 1)
                if stream.form != "colour":  # motion to the right becomes motion to the left
                    crop[..., 0] = -np.maximum(crop[..., 0], 1)
            crops.append(crop)
        return np.stack(crops) if stream.is_clip else cv2.merge(crops)


def list_scoring_views(stream: FeatureSettings) -> list[CropView]:
    """Return the centre crop; for 5 or 10 crops the corners too; for 2 or 10, each flipped too."""
    centre_size = 1 if stream.sampling.whole_frame else CROP_FRACTION
    views = [CropView(centre_size, centre_size)]
    if stream.sampling.crops >= 5:
        views += [CropView(CROP_FRACTION, CROP_FRACTION, x, y) for x, y in CORNERS]
    if stream.sampling.crops % 2 == 0:
        views += [replace(view, flip=True) for view in views]
    return views


def sample_random_view(
    stream: FeatureSettings,
    rng: random.Random,
    jitter: bool = True,  # noqa: FBT001, FBT002
    flip: bool = True,  # noqa: FBT001, FBT002
) -> CropView:
    """Draw a training crop. With `jitter`, width and height are at most one scale apart."""
    is_flipped = flip and rng.random() < 0.5
    if not jitter:
        return CropView(CROP_FRACTION, CROP_FRACTION, rng.random(), rng.random(), is_flipped)
    scales = FLOW_JITTER_SCALES if stream.input == "flow" else FRAME_JITTER_SCALES
    sizes = []
    for index, width in enumerate(scales):
        sizes += [(width, height) for height in scales[max(0, index - 1) : index + 2]]
    width, height = rng.choice(sizes)
    x, y = rng.choice(JITTER_OFFSETS)
    return CropView(width, height, x, y, is_flipped)
