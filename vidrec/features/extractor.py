"""Extracting the features of one video, for the stages, the stand-alone command and prediction."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from vidrec.features.sampling import FrameRequirements, create_sampler, sample_snippets
from vidrec.features.snippets import (
    CropView,
    count_sampling_positions,
    list_scoring_views,
    read_snippets,
    sample_random_view,
)
from vidrec.prefetch import prefetch
from vidrec.settings.schema import FeatureSettings
from vidrec.video.chunks import Chunk
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.frame_providers import (
    FileFrameProvider,
    FrameProvider,
    load_into_memory,
    open_frame_provider,
)
from vidrec.video.motion_roi import BoundingBox
from vidrec.video.source import VideoSource, run_with_frame_times
from vidrec.video.sparse_frames import SparseFrameProvider, read_sparse_frames
from vidrec.video.stillness import is_unchanged


class SnippetEncoder(Protocol):
    size: int  # the side of its input, in pixels
    batch_size: int  # the maximum number of snippets in one call
    merges_batches: bool  # whether one call may hold several views

    def __call__(self, snippets: np.ndarray, /) -> np.ndarray: ...


class TimedFeatures(NamedTuple):
    seconds: np.ndarray  # [snippets]: the start of each, or the centre of its step
    features: np.ndarray  # float16 [snippets, views, …]


def process_clip[T](
    source: VideoSource,
    options: DecodeOptions,
    streams: Iterable[FeatureSettings],
    process: Callable[[FrameProvider], T],
) -> T:
    """Open `source` for `streams` with the fewest decoding passes, and return `process(provider)`.

    `process` is called a second time if a long video's packets imply wrong timestamps.
    """
    requirements = FrameRequirements.from_streams(streams)
    if requirements.fits_in_memory():
        sparse = read_sparse_frames(source, options, requirements.list_required_indices)
        return process(SparseFrameProvider(options, sparse, source.chunk))
    if memory_provider := load_into_memory(source, options):
        return process(memory_provider)
    return run_with_frame_times(
        source, options.frames, lambda seconds: process(FileFrameProvider(options, source, seconds))
    )


def open_chunks(
    source: VideoSource,
    options: DecodeOptions,
    chunks: Iterable[Chunk],
    requirements: FrameRequirements,
) -> Iterator[FrameProvider]:
    """Yield a provider for each chunk, decoding the next one in the background.

    It has the frames and pairs that the cache would have with these `options`.
    """

    def open_chunk(chunk: Chunk) -> FrameProvider:
        chunk_source = replace(source, chunk=chunk)
        if not requirements.is_sparse(options.frames, options.solver):
            return open_frame_provider(chunk_source, options)
        sparse = read_sparse_frames(chunk_source, options, requirements.list_required_indices)
        return SparseFrameProvider(options, sparse, chunk)

    return prefetch(map(open_chunk, chunks))


def list_views(stream: FeatureSettings, augmentation_seed: str) -> list[CropView]:
    """Return the scoring views, followed by the augmented ones if there is a seed."""
    views = list_scoring_views(stream)
    if augmentation_seed:
        rng = random.Random(augmentation_seed)
        for _ in range(stream.sampling.augment):
            views.append(sample_random_view(stream, rng, flip=stream.sampling.flip))
    return views


def _encode_batches(
    batches: Iterable[Sequence[list[np.ndarray]]],
    stream: FeatureSettings,
    encoder: SnippetEncoder,
    views: Sequence[CropView],
) -> Iterator[np.ndarray]:
    """Yield float16 [snippets, views, …] for each batch, and crop the next in the background."""

    def generate_inputs() -> Iterator[tuple[np.ndarray, int]]:
        for batch in batches:
            views_per_call = encoder.batch_size // len(batch) if encoder.merges_batches else 1
            for call_views in itertools.batched(views, views_per_call):
                crops = [
                    view.apply(images, stream, encoder.size)
                    for view, images in itertools.product(call_views, batch)
                ]
                yield np.stack(crops), len(call_views)

    outputs = itertools.chain.from_iterable(
        np.split(encoder(crops), view_count) for crops, view_count in prefetch(generate_inputs())
    )
    for view_features in itertools.batched(outputs, len(views)):
        yield np.stack(view_features, 1)


def encode_steps(
    snippets: Iterable[list[np.ndarray]],
    stream: FeatureSettings,
    encoder: SnippetEncoder,
    views: Sequence[CropView],
    still_tolerance: int | None,
    region_count: int = 1,
) -> np.ndarray:
    """Return float16 [snippets, views, …]. `snippets` has each region in turn, for each step.

    With `still_tolerance`, a snippet that has not changed since the last encoded one of its region
    gets the features of that one. So a slow change is encoded once it adds up to the tolerance.
    """
    # The tolerance is for frames. Flow is already zero where they are still.
    tolerance = still_tolerance if stream.form == "colour" else 0
    rows: list[int] = []  # for each snippet, an index into the encoded ones

    def select_changed_snippets() -> Iterator[list[np.ndarray]]:
        references: dict[int, list[np.ndarray]] = {}
        new_rows = itertools.count()
        for region, images in zip(itertools.cycle(range(region_count)), snippets):
            if region in references and all(
                is_unchanged(reference, image, tolerance or 0)
                for reference, image in zip(references[region], images, strict=True)
            ):
                rows.append(rows[-region_count])
                continue
            if still_tolerance:
                references[region] = images
            rows.append(next(new_rows))
            yield images

    batches = itertools.batched(select_changed_snippets(), encoder.batch_size)
    features = np.concatenate(list(_encode_batches(batches, stream, encoder, views)))
    return features[rows]


def extract_region_batches(
    provider: FrameProvider,
    stream: FeatureSettings,
    encoder: SnippetEncoder,
    views: list[CropView],
    box: BoundingBox | None,
) -> Iterator[TimedFeatures]:
    """Yield the features of the region `box`, or of the whole frame, batch by batch.

    A snippet that occurs several times, as in a short video, is encoded once.
    """
    position_count = count_sampling_positions(provider, stream)
    sampler = create_sampler(stream)
    all_snippets = sample_snippets(sampler, provider.seconds, provider.chunk, position_count)
    step_seconds = stream.sampling.every
    still_tolerance = provider.options.frames.still_tolerance
    if provider.chunk and step_seconds and still_tolerance:
        step_images = read_snippets(provider, stream, all_snippets, box)
        features = encode_steps(step_images, stream, encoder, views, still_tolerance)
        yield TimedFeatures(np.array(provider.chunk.list_step_times(step_seconds)), features)
        return
    occurrences = Counter(all_snippets)
    snippets = list(occurrences)
    batches = np.array_split(range(len(snippets)), math.ceil(len(snippets) / encoder.batch_size))
    images_by_snippet = read_snippets(provider, stream, snippets, box)
    image_batches = (list(itertools.islice(images_by_snippet, len(batch))) for batch in batches)
    feature_batches = _encode_batches(image_batches, stream, encoder, views)
    steps: Iterator[int] = iter(())
    if provider.chunk and step_seconds:
        steps = iter(provider.chunk.get_steps(step_seconds))
    for batch, features in zip(batches, feature_batches, strict=True):
        repeat_counts = [occurrences[snippets[index]] for index in batch]
        if step_seconds:
            seconds = (np.fromiter(steps, float, sum(repeat_counts)) + 0.5) * step_seconds
        else:
            start_indices = [min(snippets[index], default=0) for index in batch]
            seconds = provider.seconds[start_indices].repeat(repeat_counts)
        yield TimedFeatures(seconds, features.repeat(repeat_counts, 0))


def extract_batches(
    provider: FrameProvider,
    stream: FeatureSettings,
    encoder: SnippetEncoder,
    augmentation_seed: str = "",
) -> Iterator[TimedFeatures]:
    """Yield the features of successive batches of snippets.

    The scoring views come first, followed by the augmented ones if there is a seed. With
    `sampling.near`, the second half of each vector is from the motion box; without a box, it
    repeats the first half.
    """
    views = list_views(stream, augmentation_seed)
    box = provider.find_motion_box() if stream.sampling.near else None
    box_batches = extract_region_batches(provider, stream, encoder, views, box) if box else None
    for seconds, features in extract_region_batches(provider, stream, encoder, views, None):
        if stream.sampling.near:
            box_features = next(box_batches).features if box_batches else features
            yield TimedFeatures(seconds, np.concatenate([features, box_features], 2))
        else:
            yield TimedFeatures(seconds, features)


def extract_features(
    provider: FrameProvider, stream: FeatureSettings, encoder: SnippetEncoder
) -> np.ndarray:
    """Return the features of the scoring views, as float16 [snippets, crops, …]."""
    return np.concatenate([batch.features for batch in extract_batches(provider, stream, encoder)])
