"""The images and preview videos of the report on clips, as `data:` URLs."""

import base64
import io
from collections.abc import Buffer, Mapping, Sequence

import cv2
import numpy as np

from vidrec import figures
from vidrec.cache.cached_frames import CachedFrameProvider
from vidrec.features.sampling import Sampler
from vidrec.features.snippets import count_sampling_positions, list_scoring_views
from vidrec.heads.inference import select_snippet_indices
from vidrec.settings.schema import FeatureSettings
from vidrec.video.chunks import sample_uniform_indices
from vidrec.video.flow import colorize_flow
from vidrec.video.writer import write_mp4

THUMBNAIL_HEIGHT = 120
MAX_ATTENTION_FRAME_COUNT = 8
FLOW_PAIR_COUNT = 3
PREVIEW_SECONDS = 20
PREVIEW_FPS = 15
PREVIEW_HEIGHT = 180
CURVE_TITLES = {"loss": "training loss", "held_out_top1": "held-out top-1"}


def _encode_data_url(media_type: str, content_bytes: Buffer) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content_bytes).decode()}"


def _resize_to_height(rgb: np.ndarray, height: int) -> np.ndarray:
    width = max(1, round(rgb.shape[1] * height / rgb.shape[0]))
    return cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)


def _encode_thumbnail(rgb: np.ndarray) -> str:
    bgr = cv2.cvtColor(_resize_to_height(rgb, THUMBNAIL_HEIGHT), cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 80])
    return _encode_data_url("image/jpeg", jpeg.data)


def _read_cached_frames(clip: CachedFrameProvider, indices: Sequence[int]) -> list[np.ndarray]:
    """Return the last cached frame at or before each of `indices`, which need not be sorted."""
    positions = clip.cached_indices.searchsorted(indices, "right") - 1
    cached_indices = clip.cached_indices[positions].tolist()
    sorted_indices = sorted(set(cached_indices))
    frames = dict(zip(sorted_indices, clip.read_frames(sorted_indices), strict=True))
    return [frames[index] for index in cached_indices]


def render_preview(clip: CachedFrameProvider) -> list[str]:
    """Return a small video of the middle of `clip`, and its poster image."""
    times = clip.seconds[clip.cached_indices]
    is_near_middle = abs(times - times[len(times) // 2]) <= PREVIEW_SECONDS / 2
    _, positions = np.unique(times[is_near_middle] * PREVIEW_FPS // 1, return_index=True)
    indices = clip.cached_indices[is_near_middle][positions].tolist()
    frames = [_resize_to_height(frame, PREVIEW_HEIGHT) for frame in clip.read_frames(indices)]
    timestamps = (clip.seconds[indices] - clip.seconds[indices[0]]).tolist()
    buffer = io.BytesIO()
    write_mp4(buffer, zip(timestamps, frames, strict=True))
    poster = _encode_thumbnail(frames[len(frames) // 2])
    return [_encode_data_url("video/mp4", buffer.getvalue()), poster]


def render_flow_legend() -> str:
    """Return the colour wheel of `colorize_flow`."""
    radius = 60
    offsets = np.arange(-radius, radius)
    return _encode_thumbnail(colorize_flow(np.dstack(np.meshgrid(offsets, offsets)), radius))


def render_flow_examples(clip: CachedFrameProvider, stream: FeatureSettings) -> list[str]:
    """Return frames, each followed by its flow. Each starts a snippet, so its flow is cached."""
    position_count = count_sampling_positions(clip, stream)
    if not position_count:
        return []
    snippets = Sampler.from_stream(stream).sample_uniform(position_count)
    snippet_indices = sample_uniform_indices(len(snippets), FLOW_PAIR_COUNT)
    frame_indices = sorted({snippets[index][0] for index in snippet_indices})
    flows = list(clip.read_flow(frame_indices))
    max_magnitude = max(6.0, float(np.percentile(np.abs(np.array(flows, np.int16)), 99.5)))
    images = []
    for frame, flow in zip(_read_cached_frames(clip, frame_indices), flows, strict=True):
        images += [_encode_thumbnail(frame), _encode_thumbnail(colorize_flow(flow, max_magnitude))]
    return images


def render_attention(
    clip: CachedFrameProvider, stream: FeatureSettings, attention: np.ndarray
) -> list[tuple[str, str]]:
    """Return images with captions, for `attention` of shape [snippets] or [snippets, h, w].

    They are the frames with the highest and lowest weights, or frames under their heat maps.
    """
    snippets = Sampler.from_stream(stream).sample_uniform(count_sampling_positions(clip, stream))
    middle_frames = np.array([snippet[len(snippet) // 2] if snippet else 0 for snippet in snippets])
    middle_frames = middle_frames[select_snippet_indices(len(snippets))]
    if attention.ndim == 1:
        indices = np.argsort(-attention, kind="stable").tolist()
        half_count = MAX_ATTENTION_FRAME_COUNT // 2
        del indices[half_count:-half_count]
    else:
        indices = sorted(set(sample_uniform_indices(len(middle_frames), MAX_ATTENTION_FRAME_COUNT)))
    frames = _read_cached_frames(clip, middle_frames[indices].tolist())
    images = []
    for index, frame in zip(indices, frames, strict=True):
        if attention.ndim == 1:
            images.append((_encode_thumbnail(frame), f"{attention[index]:.3g}"))
        else:
            crop = frame[list_scoring_views(stream)[0].get_crop_slices(frame.shape, stream)]
            overlay = _overlay_heat_map(crop, attention[index])
            seconds = clip.seconds[middle_frames[index]]
            images.append((_encode_thumbnail(overlay), f"{seconds:.1f} s"))
    return images


def _overlay_heat_map(rgb: np.ndarray, weights: np.ndarray) -> np.ndarray:
    height, width = rgb.shape[:2]
    heat = cv2.resize(weights / weights.max(), (width, height), interpolation=cv2.INTER_CUBIC)
    bgr = cv2.applyColorMap((heat.clip(0, 1) * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)
    return np.asarray(rgb // 2 + bgr[..., ::-1] // 2)


def render_training_curves(curves: Mapping[str, Sequence[Sequence[Mapping[str, float]]]]) -> str:
    """Plot CURVE_TITLES by epoch, with a colour for each stream and a line for each split."""
    buffer = io.BytesIO()
    with figures.render_figure(buffer, 9, 3, column_count=len(CURVE_TITLES)) as all_axes:
        for axes, (key, title) in zip(all_axes, CURVE_TITLES.items(), strict=True):
            axes.set(xlabel="epoch", title=title)
            axes.xaxis.get_major_locator().set_params(integer=True)
            for stream_index, (name, split_curves) in enumerate(curves.items()):
                for split_index, curve in enumerate(split_curves):
                    epochs = [point["epoch"] for point in curve]
                    values = [point.get(key, np.nan) for point in curve]
                    label = name if split_index == 0 else None
                    axes.plot(epochs, values, color=f"C{stream_index}", label=label)
        all_axes[0].legend(frameon=False)
    return _encode_data_url("image/png", buffer.getvalue())
