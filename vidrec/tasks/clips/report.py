"""The values of the template clips.html."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from scipy.special import softmax

from data_manifest.schema import ClipSample
from vidrec.cache import namespaces
from vidrec.cache.cached_frames import CachedFrameProvider, VideoCache
from vidrec.compute import ComputeOptions
from vidrec.errors import VideoError
from vidrec.features.store import FeatureStore
from vidrec.heads.base import restore_head
from vidrec.heads.inference import compute_attention
from vidrec.report import images
from vidrec.report.methods import describe_methods
from vidrec.report.player import get_playable_url
from vidrec.report.render import (
    MAX_FAILURE_COUNT,
    MAX_LABEL_ERROR_COUNT,
    select_weakest_rows,
    write_page,
)
from vidrec.storage.artifacts import ALL_VIDEOS, FIRST_SPLIT
from vidrec.storage.hdf5 import retry_on_corruption
from vidrec.storage.tensors import read_tensors
from vidrec.tasks.clips.scoring import SplitResult
from vidrec.tasks.clips.summary import compute_top1_by_value, estimate_top1
from vidrec.tasks.evaluation import LabelErrorCandidate, StreamCurves
from vidrec.training.fusion import FUSED
from vidrec.workspace.workspace import Workspace

# The numbers of entries that the report lists.
MAX_MISCLASSIFICATION_COUNT = 12
MAX_EXAMPLE_COUNT = 4
MAX_CONFUSION_COUNT = 10
MIN_LABEL_ERROR_SCORE = 0.5
MIN_CACHED_FRACTION = 0.7  # with fewer cached frames, the player prefers the source file
MIN_VIDEOS_PER_VALUE = 4  # on average, for a numeric column to count as a condition


@dataclass(frozen=True)
class ClipEvaluation:
    classes: Sequence[str]
    results: Sequence[SplitResult]  # one for each split
    overall_results: Sequence[SplitResult]  # the same, or the pooled folds of a cross-validation
    label_errors: Sequence[LabelErrorCandidate]
    metrics: Mapping[str, Any]
    curves: StreamCurves
    failures: Mapping[str, str]  # the reason, by video
    warnings: Sequence[str]


class _MediaRenderer:
    """Renders images and previews from the frame cache."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._cache = VideoCache.from_workspace(workspace, ComputeOptions("cpu"))

    def render_video[T](
        self,
        video: ClipSample,
        render: Callable[[CachedFrameProvider], list[T]],
        *,
        is_depth: bool = False,
    ) -> list[T]:
        """Return the result of `render`; [] without frames, as after pulling only features."""
        unit = namespaces.create_work_unit(self._workspace, video, depth=is_depth)
        try:
            return retry_on_corruption(lambda: render(self._cache.open(unit)))
        except VideoError:
            return []

    def render_preview(self, video: ClipSample) -> list[str]:
        """Return the URLs of a preview, its poster and, if few frames are cached, the source."""

        def render(clip: CachedFrameProvider) -> list[str]:
            urls = images.render_preview(clip)
            if len(clip.cached_indices) < MIN_CACHED_FRACTION * len(clip.seconds):
                page_path = self._workspace.artifacts_directory / "report.html"
                if url := get_playable_url(self._workspace.video_root / video.path, page_path):
                    urls.append(url + video.time_fragment)
            return urls

        return self.render_video(video, render)


def _list_misclassifications(
    evaluation: ClipEvaluation, renderer: _MediaRenderer
) -> list[dict[str, Any]]:
    """Return the misclassified test videos with the highest probabilities."""
    errors = []
    for result in evaluation.results:
        probabilities = softmax(result.logits[FUSED], -1)
        rows = zip(result.videos, result.compare_with_labels(), probabilities, strict=True)
        for video, is_correct, row in rows:
            if not is_correct:
                predicted_class = evaluation.classes[row.argmax()]
                errors.append({"video": video, "predicted": predicted_class, "score": row.max()})
    errors.sort(key=lambda error: -error["score"])
    return [
        error | {"preview": renderer.render_preview(error["video"])}
        for error in errors[:MAX_MISCLASSIFICATION_COUNT]
    ]


def _select_examples(result: SplitResult) -> list[ClipSample]:
    """Return one test video for each of a few classes."""
    videos = list({video.label: video for video in result.videos}.values())
    return videos[:: math.ceil(len(videos) / MAX_EXAMPLE_COUNT)]


def _render_attention(
    workspace: Workspace, videos: Sequence[ClipSample], renderer: _MediaRenderer
) -> dict[str, dict[str, Any]]:
    """Return images of the attention on `videos`, for each stream whose head has attention."""
    sections = {}
    for name, stream in workspace.settings.streams.items():
        if stream.head.name == "average":
            continue
        files = workspace.get_stream_files(name)
        head = restore_head(stream.head.name, read_tensors(files.get_head_path(FIRST_SPLIT)))
        store = FeatureStore(files.get_features_directory(FIRST_SPLIT))
        weights = [
            compute_attention(head, store[video.get_id(stream.is_depth)]) for video in videos
        ]
        rows = []
        for video, attention in zip(videos, weights, strict=True):
            render = partial(images.render_attention, stream=stream, attention=attention)
            if frames := renderer.render_video(video, render, is_depth=stream.is_depth):
                rows.append((video, frames))
        sections[name] = {"is_spatial": weights[0].ndim > 1, "rows": rows}
    return sections


def _render_flow(
    workspace: Workspace, videos: Sequence[ClipSample], renderer: _MediaRenderer
) -> list[tuple[ClipSample, list[str]]]:
    """Return images of the input of the first flow stream, for `videos`."""
    streams = [stream for stream in workspace.settings.streams.values() if stream.input == "flow"]
    if not streams:
        return []
    render = partial(images.render_flow_examples, stream=streams[0])
    rows = []
    for video in videos:
        if frames := renderer.render_video(video, render):
            rows.append((video, frames))
    return rows


def _build_confusion_matrix(results: Sequence[SplitResult], class_count: int) -> dict[str, Any]:
    """Return the cells as (true class, predicted class, count, fraction of the true class)."""
    pair_counts: Counter[tuple[int, int]] = Counter()
    label_counts: Counter[int] = Counter()
    for result in results:
        labels = result.labels.tolist()
        pair_counts.update(zip(labels, result.logits[FUSED].argmax(1).tolist(), strict=True))
        label_counts.update(labels)
    cells = [
        (label, predicted_class, count, count / label_counts[label])
        for (label, predicted_class), count in pair_counts.most_common()
    ]
    error_cells = [cell for cell in cells if cell[0] != cell[1]]
    cell_pixels = min(44, max(13, 700 // class_count))
    return {
        "cells": cells,
        "frequent_errors": error_cells[:MAX_CONFUSION_COUNT],
        "cell_pixels": cell_pixels,
    }


def _is_condition(column: str, table: Mapping[str, Any]) -> bool:
    """Return whether `column` is categorical, and not a measurement such as a duration."""
    if not all(re.fullmatch(r"[-+\d.,:]*", value) for value in table):
        return True
    if re.search("duration|length|seconds|frames", column):
        return False
    video_count: int = sum(row["videos"] for row in table.values())
    return video_count >= MIN_VIDEOS_PER_VALUE * len(table)


def write_clip_report(workspace: Workspace, evaluation: ClipEvaluation) -> None:
    """Write report.html."""
    results = evaluation.results
    renderer = _MediaRenderer(workspace)
    label_errors = [
        (error, renderer.render_preview(error.video))
        for error in evaluation.label_errors[:MAX_LABEL_ERROR_COUNT]
        if error.score > MIN_LABEL_ERROR_SCORE
    ]
    conditions = {
        column: table
        for column, table in evaluation.metrics["by"].items()
        if _is_condition(column, table)
    }
    top1_by_class = compute_top1_by_value(results, "label")
    examples = _select_examples(results[FIRST_SPLIT])
    write_page(
        workspace.artifacts_directory / "report.html",
        "clips.html",
        metrics=evaluation.metrics,
        classes=evaluation.classes,
        stream_names=list(results[0].logits),
        streams=workspace.settings.streams,
        methods=describe_methods(workspace.settings.streams),
        results=results,
        overall_results=evaluation.overall_results,
        saved_result=None if workspace.get_saved_split() == ALL_VIDEOS else results[FIRST_SPLIT],
        label_errors=label_errors,
        estimate_top1=estimate_top1,
        by_class=top1_by_class,
        weakest=select_weakest_rows(top1_by_class, "top1"),
        conditions=conditions,
        recipe=workspace.settings.recipe or "of your own",
        confusion=_build_confusion_matrix(results, len(evaluation.classes)),
        curves=images.render_training_curves(evaluation.curves),
        misclassifications=_list_misclassifications(evaluation, renderer),
        flow_legend=images.render_flow_legend(),
        failures=list(evaluation.failures.items())[:MAX_FAILURE_COUNT],
        warnings=evaluation.warnings,
        attention=_render_attention(workspace, examples, renderer),
        flow_examples=_render_flow(workspace, examples, renderer),
    )
