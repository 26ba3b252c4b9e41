"""Prediction with a model of recordings: scores for each step, decoded into bouts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from data_manifest.schema import BACKGROUND
from data_manifest.subjects.track import SubjectTrack
from vidrec.backbones.runtime import Encoder
from vidrec.bouts.segments import merge_adjacent_bouts
from vidrec.compute import ComputeOptions
from vidrec.errors import DataError, VideoError
from vidrec.features.extractor import extract_features, open_chunks
from vidrec.features.sampling import FrameRequirements
from vidrec.features.subject_features import extract_subject_features
from vidrec.model.model_metadata import ModelMetadata, SavedStream
from vidrec.settings.schema import FeatureSettings
from vidrec.step_grid import count_steps
from vidrec.storage import ownership
from vidrec.tasks.blank_frames import find_blank_frames
from vidrec.tasks.predictor import Prediction, Predictor, ProgressCallback
from vidrec.tasks.recordings.heads.step_features import StepGrid
from vidrec.tasks.recordings.heads.stream_model import EncodedChunk, StreamModel
from vidrec.tasks.recordings.review_intervals import find_low_confidence_segments, list_candidates
from vidrec.tasks.recordings.step_scores import StepScores, load_scores, save_scores
from vidrec.tasks.timeline import (
    ChunkArrays,
    Timeline,
    TimelineOptions,
    TimelinePlan,
    TimelineRequest,
    TrackedSubjects,
)
from vidrec.video.chunks import Chunk, divide_into_chunks
from vidrec.video.frame_providers import FrameProvider
from vidrec.video.reader import read_frame_size
from vidrec.video.region import format_size, has_same_aspect
from vidrec.video.source import read_duration

BLANK_CHECK_SECONDS = 0.5  # between the frames that are checked


def _get_sample_seconds(stream: SavedStream) -> float:
    assert stream.features.sampling.every
    return stream.features.sampling.every


def _find_blank_steps(provider: FrameProvider, chunk: Chunk, step_seconds: float) -> np.ndarray:
    """Return bool [steps of `chunk`]: whether the checked frame nearest to each step is blank."""
    step_times = np.array(chunk.list_step_times(step_seconds))
    check_times = (step_times // BLANK_CHECK_SECONDS + 0.5) * BLANK_CHECK_SECONDS
    step_frames = (provider.seconds.searchsorted(check_times - chunk.start) - 1).clip(0)
    available_indices = provider.list_available_indices()
    nearest_indices = available_indices[abs(available_indices - step_frames[:, None]).argmin(1)]
    frames, inverse = np.unique(nearest_indices, return_inverse=True)
    return np.asarray(find_blank_frames(provider, frames.tolist())[inverse])


def _extract_features(
    provider: FrameProvider,
    stream: FeatureSettings,
    encoder: Encoder,
    subjects: TrackedSubjects | None,
) -> np.ndarray:
    """Return [subjects, samples, views, …]. Without `subjects`, the whole frame is the only one."""
    if subjects is None:
        return extract_features(provider, stream, encoder)[None]
    return extract_subject_features(provider, stream, encoder, [*subjects.tracks.values()])


class RecordingPredictor(Predictor[Encoder]):
    """The constructor loads the heads, which are small and which `assemble_timeline` needs."""

    def __init__(
        self, model_directory: Path, metadata: ModelMetadata, compute: ComputeOptions
    ) -> None:
        super().__init__(model_directory, metadata, compute)
        assert metadata.decoder
        self._decoder = metadata.decoder
        with torch.random.fork_rng(devices=[]):  # constructors draw initial weights
            self._models = {
                name: StreamModel.from_tensors(self._read_weights(stream.head))
                for name, stream in metadata.streams.items()
            }

    def _build_streams(self) -> dict[str, Encoder]:
        return {name: self._load_encoder(stream) for name, stream in self.metadata.streams.items()}

    def classify_video(
        self,
        video_path: Path,
        depth_path: Path | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> Prediction:
        raise DataError(
            "a model of recordings predicts bouts, not one label: call timeline",
            code="inapplicable-option",
        )

    def _get_saved_subjects(self, request: TimelineRequest) -> TrackedSubjects | None:
        """Return the model's fixed boxes, or None if it was trained on whole frames."""
        subjects = self.metadata.subjects
        if subjects is None:
            return None
        if not subjects.boxes:
            raise VideoError(
                request.video_path,
                "the model's subjects had no common fixed boxes, so it needs --boxes",
                code="no-boxes",
            )
        frame_size = read_frame_size(request.video_path)
        if not has_same_aspect(frame_size, subjects.frame_size):
            raise VideoError(
                request.video_path,
                f"the model's boxes are for {format_size(subjects.frame_size)} frames, and this "
                f"video has another aspect ratio: {format_size(frame_size)}; give --boxes",
                code="box-size-mismatch",
            )
        tracks = {name: SubjectTrack.from_fixed_box(box) for name, box in subjects.boxes.items()}
        return TrackedSubjects.from_tracks(tracks, frame_size)

    def plan_timeline(self, request: TimelineRequest) -> TimelinePlan:
        self._check_options(request.options)
        if request.options.window_seconds is not None:
            raise DataError("a model of recordings has no window", code="inapplicable-option")
        self._check_depth_path(request.video_path, request.depth_path)
        signatures = self._compute_signatures(request)
        request = replace(request, subjects=request.subjects or self._get_saved_subjects(request))
        if request.subjects:
            tracks = request.subjects.tracks
            signatures += [f"{name} {track.compute_id()}" for name, track in tracks.items()]
        if request.scores_path:
            ownership.check_managed_paths(request.scores_path)
            if scores := load_scores(request.scores_path, signatures):
                timeline = self._decode_request(scores, request)
                return TimelinePlan(request, signatures, scores.seconds, cached_timeline=timeline)
        seconds = read_duration(request.video_path, self.metadata.frames.fps)
        step_seconds = self._decoder.step
        chunks = [chunk for chunk in divide_into_chunks(seconds) if chunk.get_steps(step_seconds)]
        return TimelinePlan(request, signatures, seconds, chunks)

    def compute_chunks(
        self, request: TimelineRequest, chunks: Sequence[Chunk], report_progress: ProgressCallback
    ) -> Iterator[ChunkArrays]:
        """Yield "blank", and "STREAM.I.vectors" and "STREAM.I.novelty" as in `EncodedChunk`.

        I is the subject's index, or 0 for the whole frame. A stream is absent from a chunk that is
        too short to hold one of its samples.
        """
        encoders = self.load_streams()
        subjects = request.subjects
        options = self.decode_options.apply_viewport(subjects.viewport if subjects else None)
        requirements = self._get_frame_requirements()
        source = self._create_source(request.video_path)
        providers = open_chunks(source, options, chunks, requirements)
        depth_providers = None
        if request.depth_path:
            depth_source = self._create_source(request.depth_path)
            depth_providers = open_chunks(depth_source, options, chunks, requirements)
        for chunk, provider in zip(chunks, providers, strict=True):
            depth_provider = next(depth_providers) if depth_providers else provider
            arrays = {}
            for name, stream in self.metadata.streams.items():
                if not chunk.get_steps(_get_sample_seconds(stream)):
                    continue
                input_provider = depth_provider if stream.features.is_depth else provider
                subject_features = _extract_features(
                    input_provider, stream.features, encoders[name], subjects
                )
                for index, features in enumerate(subject_features):
                    vectors, novelty = self._models[name].encode_chunk(features)
                    arrays[f"{name}.{index}.vectors"] = vectors
                    arrays[f"{name}.{index}.novelty"] = novelty
            arrays["blank"] = _find_blank_steps(provider, chunk, self._decoder.step)
            report_progress(chunk.last - chunk.first)
            yield arrays

    def _get_frame_requirements(self) -> FrameRequirements:
        streams = [stream.features for stream in self.metadata.streams.values()]
        return FrameRequirements.from_streams(streams)

    def assemble_timeline(self, plan: TimelinePlan, results: Iterable[ChunkArrays]) -> Timeline:
        """Decode `results` to a timeline, and save the scores if the request has `scores_path`."""
        if subjects := plan.request.subjects:
            scores = self._score_subjects(plan.duration_seconds, list(results), subjects)
        else:
            scores = self._score_steps(plan.duration_seconds, list(results))
        if scores_path := plan.request.scores_path:
            model_id = self.metadata.compute_id()
            names = list(subjects.tracks) if subjects else []
            save_scores(scores_path, scores, self._decoder, plan.signatures, model_id, names)
        return self._decode_request(scores, plan.request)

    def _score_subjects(
        self, duration_seconds: float, results: Sequence[ChunkArrays], subjects: TrackedSubjects
    ) -> StepScores:
        """Return scores with a leading axis of subjects. A step without a box counts as blank."""
        all_scores = []
        for index, track in enumerate(subjects.tracks.values()):
            scores = self._score_steps(duration_seconds, results, index)
            times = (np.arange(len(scores.blank)) + 0.5) * self._decoder.step
            has_no_box = track.find_missing_boxes(np.minimum(times, duration_seconds - 1e-3))
            all_scores.append(scores._replace(blank=scores.blank | has_no_box))
        return StepScores.stack_subjects(all_scores)

    def _score_steps(
        self, duration_seconds: float, results: Sequence[ChunkArrays], subject_index: int = 0
    ) -> StepScores:
        decoder = self._decoder
        step_count = count_steps(duration_seconds, decoder.step)
        scores = {}
        novelties = {}
        for name, stream in self.metadata.streams.items():
            prefix = f"{name}.{subject_index}"
            chunks = [
                EncodedChunk(arrays[f"{prefix}.vectors"], arrays[f"{prefix}.novelty"])
                for arrays in results
                if f"{prefix}.vectors" in arrays
            ]
            grid = StepGrid(step_count, decoder.step / _get_sample_seconds(stream))
            crop_count = stream.features.sampling.crops
            output = self._models[name].score(chunks, grid, decoder.tracks, crop_count)
            scores[name] = output.log_probabilities
            novelties[name] = output.novelty
        blank = np.concatenate([arrays["blank"] for arrays in results])
        is_ood = decoder.find_ood_steps(novelties, len(blank))
        return StepScores(duration_seconds, decoder.fuse_scores(scores), blank, is_ood)

    def _decode_request(self, scores: StepScores, request: TimelineRequest) -> Timeline:
        if request.subjects is None:
            return self._decode_timeline(scores, request.options)
        timelines = {}
        all_segments = []
        for index, (name, track) in enumerate(request.subjects.tracks.items()):
            timeline = self._decode_timeline(scores.select_subject(index), request.options)
            segments = [replace(segment, subject=name) for segment in timeline.segments]
            timelines[name] = replace(timeline, segments=segments, track=track)
            all_segments += segments
        return Timeline(
            all_segments,
            (),
            self.metadata.classes,
            (),
            self._decoder.step,
            subject_timelines=timelines,
        )

    def _decode_timeline(self, scores: StepScores, options: TimelineOptions) -> Timeline:
        decoder = self._decoder
        is_uncertain = scores.blank | scores.is_ood
        bouts = decoder.decode_bouts(
            scores.scores, 0, scores.seconds, options.threshold, is_uncertain
        )
        new_labels = {BACKGROUND: options.background_label or BACKGROUND}
        segments = merge_adjacent_bouts(
            replace(bout, label=new_labels.get(bout.label, bout.label)) for bout in bouts
        )
        return Timeline(
            segments,
            find_low_confidence_segments(scores, decoder),
            self.metadata.classes,
            list_candidates(scores, decoder),
            decoder.step,
        )
