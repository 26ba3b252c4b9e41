"""The task `recordings`: the bouts of each behaviour in a long video."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from vidrec.errors import DataError
from vidrec.tasks.base import TextTable, describe_split

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from pathlib import Path

    from data_manifest.manifest import RecordingManifest
    from data_manifest.scan import ScanOptions, ScanResult
    from data_manifest.schema import AnnotatedInterval
    from data_manifest.videos.collection import VideoCollection
    from vidrec.compute import ComputeOptions
    from vidrec.features.store import FeatureStore
    from vidrec.model.model_metadata import ModelMetadata
    from vidrec.runtime.jobs import Runner
    from vidrec.settings.schema import Settings, Stream
    from vidrec.tasks.dataset import Features
    from vidrec.tasks.evaluation import StreamCurves
    from vidrec.tasks.head_jobs import HeadJob, HeadTrainingResult
    from vidrec.tasks.recordings.predictor import RecordingPredictor
    from vidrec.workspace.workspace import Workspace

METRIC_TITLES = {
    "time_accuracy": "time accuracy",
    "time_f1": "time F1",
    "bout_f1_50": "bout F1",
    "duration_error": "duration error",
}


class RecordingTask:
    """Implements `Task`."""

    def build_manifest(self, videos: VideoCollection, options: ScanOptions) -> ScanResult:
        from data_manifest.scan import scan_recordings

        return scan_recordings(videos, options)

    def describe_manifest(self, manifest: RecordingManifest) -> str:
        recordings = manifest.recordings.values()
        bout_count = sum(bout.is_behaviour for recording in recordings for bout in recording.bouts)
        video_count = len({recording.video.path for recording in recordings})
        subject_phrase = f" of {len(manifest.subjects):,} subjects" if manifest.subjects else ""
        return (
            f"{video_count:,} recordings{subject_phrase} with {bout_count:,} bouts of "
            f"{len(manifest.behaviours)} behaviours"
        )

    def measure_coder_agreement(
        self, result: ScanResult, settings: Settings
    ) -> dict[str, Any] | None:
        from vidrec.bouts.label_groups import is_unlabelled_ignored
        from vidrec.statistics.coder_agreement import measure_coder_agreement

        return measure_coder_agreement(
            result.annotations, result.manifest, ignores_unlabelled=is_unlabelled_ignored(settings)
        )

    def requires_training_on_all_samples(self, manifest: RecordingManifest) -> bool:
        """Return whether the splits together test every sample that may be tested."""
        from data_manifest.schema import TEST

        return all(
            sample.is_training_only or TEST in sample.subsets.values()
            for sample in manifest.samples
        )

    def train_head(self, job: HeadJob) -> HeadTrainingResult:
        from vidrec.tasks.recordings.training.stream_training import train_stream_model

        return train_stream_model(job)

    def evaluate(self, workspace: Workspace, curves: StreamCurves) -> dict[str, Any]:
        from vidrec.tasks.recordings.evaluation import evaluate_recordings

        return evaluate_recordings(workspace)

    def run_ablations(self, workspace: Workspace, runner: Runner, seed_count: int) -> NoReturn:
        raise DataError(
            "the papers' ablations are for clips; `vidrec runs` compares any runs",
            code="unsupported-task",
        )

    def open_dataset(
        self,
        store: FeatureStore,
        manifest: RecordingManifest,
        samples: Sequence[AnnotatedInterval],
        settings: Settings,
        stream: Stream,
    ) -> Features:
        from vidrec.tasks.recordings.dataset import RecordingFeatures

        return RecordingFeatures(store, manifest, samples, settings, stream)

    def format_metrics(self, metrics: dict[str, Any]) -> list[TextTable]:
        return [_format_behaviour_table(metrics), _format_stream_table(metrics)]

    def load_predictor(
        self, model_directory: Path, metadata: ModelMetadata, compute: ComputeOptions
    ) -> RecordingPredictor:
        from vidrec.tasks.recordings.predictor import RecordingPredictor

        return RecordingPredictor(model_directory, metadata, compute)


def _format_kappa(behaviours: Mapping[str, Any], name: str) -> str:
    kappa = behaviours.get(name, {}).get("kappa")
    return "" if kappa is None else f"{kappa:.2f}"


def _format_behaviour_table(metrics: dict[str, Any]) -> TextTable:
    from vidrec.statistics.validation import mark_behaviour

    kappa_columns = {
        title: metrics[key]["behaviours"]
        for title, key in (("kappa", "agreement"), ("coders' kappa", "coder_agreement"))
        if metrics.get(key)
    }
    rows = []
    for name, scores in metrics["behaviours"].items():
        row = [mark_behaviour(name, scores.get("validation"))]
        row += [f"{scores[key]:.0%}" for key in ("precision", "recall")]
        row += [_format_kappa(behaviours, name) for behaviours in kappa_columns.values()]
        row.append("{true_count:,} / {predicted_count:,}".format(**scores))
        row.append("{true_seconds:,.0f} / {predicted_seconds:,.0f}".format(**scores))
        duration_error = scores.get("duration_error")
        row.append("" if duration_error is None else f"{duration_error:.0%}")
        rows.append(row)
    header = ["behaviour", "precision", "recall", *kappa_columns, "bouts", "seconds", "error"]
    return TextTable(
        header, rows, "Bouts and seconds are true / predicted; error is the duration error"
    )


def _format_stream_table(metrics: dict[str, Any]) -> TextTable:
    from vidrec.model.model_metadata import describe_test_recordings

    rows = []
    for name, scores in (metrics["streams"] | {"fused": metrics["fused"]}).items():
        rows.append([name, *(f"{scores[key]:.1%}" for key in METRIC_TITLES)])
    if intervals := metrics["intervals"]:
        cells = ["{low:.0%} to {high:.0%}".format(**intervals[key]) for key in METRIC_TITLES]
        rows.append(["95% interval", *cells])
    counts = metrics["counts"]
    test_data = describe_test_recordings(counts["test"], metrics["how_split"])
    caption = f"{test_data} ({counts['test_seconds'] / 60:,.1f} min), {describe_split(metrics)}"
    return TextTable(["stream", *METRIC_TITLES.values()], rows, caption)
