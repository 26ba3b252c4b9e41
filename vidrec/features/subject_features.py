"""Extracting the features of each subject's box from one chunk's shared frames and flow."""

from collections.abc import Iterator, Sequence

import numpy as np

from data_manifest.subjects.geometry import compute_crops, crop_image
from data_manifest.subjects.track import SubjectTrack
from vidrec.features.extractor import SnippetEncoder, encode_steps, list_views
from vidrec.features.flow_images import estimate_camera_motion
from vidrec.features.sampling import create_sampler, sample_snippets
from vidrec.features.snippets import count_sampling_positions, read_snippet_arrays, render_flow
from vidrec.settings.schema import FeatureSettings
from vidrec.video.frame_providers import FrameProvider


def read_subject_snippets(
    provider: FrameProvider, stream: FeatureSettings, tracks: Sequence[SubjectTrack]
) -> Iterator[list[np.ndarray]]:
    """Yield the uint8 images [H, W, C] of each track in turn, for each step of the chunk.

    All frames of a snippet have one crop, and the camera's motion is estimated from the whole
    viewport. So a subject's own movement stays visible when its box follows it.
    """
    viewport = provider.options.viewport
    assert viewport
    assert provider.chunk
    assert stream.sampling.every
    position_count = count_sampling_positions(provider, stream)
    snippets = sample_snippets(
        create_sampler(stream), provider.seconds, provider.chunk, position_count
    )
    times = np.array(provider.chunk.list_step_times(stream.sampling.every))
    crops_by_step = np.stack([compute_crops(track, times, viewport) for track in tracks], 1)
    arrays_by_step = read_snippet_arrays(provider, stream, snippets)
    for crops, arrays in zip(crops_by_step.tolist(), arrays_by_step, strict=True):
        if stream.form == "colour":
            for crop in crops:
                yield [crop_image(frame, crop) for frame in arrays]
            continue
        viewport_side = min(arrays[0].shape[:2])
        # Flow is scaled as if the crop were a video of its own, decoded at `short_side`.
        short_side = (provider.options.frames.short_side or viewport_side) / viewport.zoom
        camera_motions = [estimate_camera_motion(flow) for flow in arrays]
        for crop in crops:
            flows = [crop_image(flow, crop) for flow in arrays]
            zoom = viewport_side / viewport.zoom / min(flows[0].shape[:2])
            yield render_flow(flows, stream, short_side, zoom, camera_motions)


def extract_subject_features(
    provider: FrameProvider,
    stream: FeatureSettings,
    encoder: SnippetEncoder,
    tracks: Sequence[SubjectTrack],
    augmentation_seed: str = "",
) -> np.ndarray:
    """Return float16 [tracks, snippets, views, …], reading the frames or the flow once."""
    views = list_views(stream, augmentation_seed)
    snippets = read_subject_snippets(provider, stream, tracks)
    still_tolerance = provider.options.frames.still_tolerance
    features = encode_steps(snippets, stream, encoder, views, still_tolerance, len(tracks))
    return features.reshape(-1, len(tracks), *features.shape[1:]).swapaxes(0, 1)
