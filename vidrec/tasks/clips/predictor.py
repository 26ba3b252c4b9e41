"""Prediction with a model of clips: one label for a video, or a timeline by sliding windows."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from data_manifest.schema import UNCERTAIN
from vidrec.backbones.runtime import Encoder
from vidrec.errors import DataError
from vidrec.features.extractor import extract_features, process_clip
from vidrec.heads.base import Head, restore_head
from vidrec.heads.inference import score_videos
from vidrec.model.model_metadata import SavedStream
from vidrec.tasks.blank_frames import is_mostly_blank
from vidrec.tasks.clips.out_of_distribution import (
    KernelRegression,
    compute_in_distribution_scores,
    pool_features,
)
from vidrec.tasks.clips.sliding_window import (
    MAX_DEFAULT_WINDOW_SECONDS,
    MAX_WINDOW_SECONDS,
    MIN_WINDOW_SECONDS,
    ScoredWindow,
    SynchronizedReader,
    merge_windows,
    read_windows,
)
from vidrec.tasks.predictor import Prediction, Predictor, ProgressCallback
from vidrec.tasks.timeline import ChunkArrays, Timeline, TimelinePlan, TimelineRequest
from vidrec.training.fusion import fuse_scores
from vidrec.video.chunks import Chunk
from vidrec.video.frame_providers import FrameProvider
from vidrec.video.source import read_duration

BLANK_REASON = "the picture is blank"
OUT_OF_DISTRIBUTION_REASON = "unlike the videos of every class"
MIN_CONFIDENT_SCORE = 0.7  # a segment below it is marked for review


class ClipStream(NamedTuple):
    metadata: SavedStream
    encoder: Encoder
    head: Head
    ood_regression: KernelRegression | None


class ClassificationResult(NamedTuple):
    probabilities: np.ndarray  # [classes]
    cosine_similarities: np.ndarray  # [classes]
    rejection_reason: str  # empty if the clip is accepted as one of the classes


class ClipPredictor(Predictor[ClipStream]):
    def _build_streams(self) -> dict[str, ClipStream]:
        streams = {}
        for name, stream in self.metadata.streams.items():
            head = restore_head(stream.head_name, self._read_weights(stream.head))
            regression = None
            if stream.familiar:
                tensors = self._read_weights(stream.familiar)
                regression = KernelRegression(
                    **{key: value.numpy() for key, value in tensors.items()}
                )
            if stream.weight or regression:
                streams[name] = ClipStream(stream, self._load_encoder(stream), head, regression)
        return streams

    def _classify_frames(
        self, provider: FrameProvider, depth_provider: FrameProvider | None
    ) -> ClassificationResult:
        """Return the fused scores of one clip, and the reason to reject it, if any."""
        scores = []
        weights = []
        ood_outputs = []
        uses_appearance = []
        for stream in self.load_streams().values():
            settings = stream.metadata.features
            input_provider = depth_provider if depth_provider and settings.is_depth else provider
            features = extract_features(input_provider, settings, stream.encoder)
            scores.append(score_videos(stream.head, [features], settings.sampling.crops))
            weights.append(stream.metadata.weight)
            if stream.ood_regression:
                ood_outputs.append(stream.ood_regression(pool_features(features)[None]))
                uses_appearance.append(settings.input != "flow")
        logits, similarities = fuse_scores(np.array(scores), weights)[:, 0]
        thresholds = self.metadata.familiar_floors
        reason = ""
        if is_mostly_blank(provider):
            reason = BLANK_REASON
        elif thresholds:
            in_distribution_scores = compute_in_distribution_scores(ood_outputs, uses_appearance)[0]
            if (in_distribution_scores < thresholds).any():
                reason = OUT_OF_DISTRIBUTION_REASON
        return ClassificationResult(softmax(logits), similarities / sum(weights), reason)

    def classify_video(
        self,
        video_path: Path,
        depth_path: Path | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> Prediction:
        self._check_depth_path(video_path, depth_path)
        streams = [stream.features for stream in self.metadata.streams.values()]

        def classify_with_depth(provider: FrameProvider) -> ClassificationResult:
            if depth_path is None:
                return self._classify_frames(provider, None)
            return process_clip(
                self._create_source(depth_path, start, end),
                self.decode_options,
                streams,
                lambda depth_provider: self._classify_frames(provider, depth_provider),
            )

        source = self._create_source(video_path, start, end)
        probabilities, _, reason = process_clip(
            source, self.decode_options, streams, classify_with_depth
        )
        order = np.argsort(-probabilities, kind="stable")
        scores = {self.metadata.classes[index]: float(probabilities[index]) for index in order}
        best_label, best_score = next(iter(scores.items()))
        return Prediction(UNCERTAIN if reason else best_label, best_score, scores, reason)

    def _get_window_seconds(self, request: TimelineRequest) -> float:
        """Return the requested window length, by default that of a typical training video."""
        seconds = request.options.window_seconds
        if seconds is None:
            seconds = max(self.metadata.usual_seconds, MIN_WINDOW_SECONDS)
            return min(seconds, MAX_DEFAULT_WINDOW_SECONDS)
        return seconds

    def plan_timeline(self, request: TimelineRequest) -> TimelinePlan:
        """Plan a single chunk, as each window's position depends on all earlier scene cuts."""
        self._check_options(request.options)
        if request.scores_path:
            raise DataError(
                f"{request.scores_path}: only a model of recordings has step scores",
                code="inapplicable-option",
            )
        window_seconds = self._get_window_seconds(request)
        if not MIN_WINDOW_SECONDS <= window_seconds <= MAX_WINDOW_SECONDS:
            raise DataError(
                f"window must be from {MIN_WINDOW_SECONDS} to {MAX_WINDOW_SECONDS} s, "
                f"got {window_seconds}",
                code="invalid-option",
            )
        self._check_depth_path(request.video_path, request.depth_path)
        signatures = [*self._compute_signatures(request), f"window {window_seconds}"]
        seconds = read_duration(request.video_path, self.metadata.frames.fps)
        return TimelinePlan(request, signatures, seconds, [Chunk(0, seconds, is_final=True)])

    def _score_windows(
        self, request: TimelineRequest, report_progress: ProgressCallback
    ) -> Iterator[ScoredWindow]:
        options = self.decode_options
        depth_reader = None
        if request.depth_path:
            depth_reader = SynchronizedReader(self._create_source(request.depth_path), options)
        source = self._create_source(request.video_path)
        window_seconds = self._get_window_seconds(request)
        previous_end = 0.0
        for start, end, provider in read_windows(source, options, window_seconds):
            depth_provider = depth_reader.read_range(start, end) if depth_reader else None
            probabilities, similarities, reason = self._classify_frames(provider, depth_provider)
            is_similar = bool(similarities[probabilities.argmax()] >= self.metadata.likeness_floor)
            yield ScoredWindow(start, end, probabilities, is_similar and not reason)
            report_progress(end - previous_end)
            previous_end = end

    def compute_chunks(
        self, request: TimelineRequest, chunks: Sequence[Chunk], report_progress: ProgressCallback
    ) -> Iterator[ChunkArrays]:
        """Yield, for the single chunk, one array for each field of `ScoredWindow`."""
        columns = zip(*self._score_windows(request, report_progress), strict=True)
        yield dict(zip(ScoredWindow._fields, map(np.array, columns), strict=True))

    def assemble_timeline(self, plan: TimelinePlan, results: Iterable[ChunkArrays]) -> Timeline:
        [arrays] = results
        windows = map(ScoredWindow, *(arrays[name] for name in ScoredWindow._fields))
        options = plan.request.options
        fallback_label = options.background_label or UNCERTAIN
        classes = self.metadata.classes
        segments = merge_windows(windows, classes, options.get_threshold(), fallback_label)
        low_confidence_segments = [item for item in segments if item.score < MIN_CONFIDENT_SCORE]
        # A model of clips may have hundreds of classes, so absent ones are not reported.
        return Timeline(segments, low_confidence_segments, reported_classes=())
