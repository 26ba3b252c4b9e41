"""The task `clips`: one class for each video."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from vidrec.tasks.base import TextTable, describe_split

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from data_manifest.manifest import ClipManifest
    from data_manifest.scan import ScanOptions, ScanResult
    from data_manifest.schema import ClipSample
    from data_manifest.videos.collection import VideoCollection
    from vidrec.compute import ComputeOptions
    from vidrec.features.store import FeatureStore
    from vidrec.model.model_metadata import ModelMetadata
    from vidrec.runtime.jobs import Runner
    from vidrec.settings.schema import Settings, Stream
    from vidrec.tasks.clips.ablations import Comparison
    from vidrec.tasks.clips.predictor import ClipPredictor
    from vidrec.tasks.dataset import Features
    from vidrec.tasks.evaluation import StreamCurves
    from vidrec.tasks.head_jobs import HeadJob, HeadTrainingResult
    from vidrec.workspace.workspace import Workspace


class ClipTask:
    """Implements `Task`."""

    def build_manifest(self, videos: VideoCollection, options: ScanOptions) -> ScanResult:
        from data_manifest.scan import scan_clips

        return scan_clips(videos, options)

    def describe_manifest(self, manifest: ClipManifest) -> str:
        return f"{len(manifest.samples):,} videos of {len(manifest.classes)} classes"

    def measure_coder_agreement(self, result: ScanResult, settings: Settings) -> None:
        """Return None, as a clip has one label."""

    def requires_training_on_all_samples(self, manifest: ClipManifest) -> bool:
        return False

    def train_head(self, job: HeadJob) -> HeadTrainingResult:
        from vidrec.tasks.clips.training import train_clip_head

        return train_clip_head(job)

    def evaluate(self, workspace: Workspace, curves: StreamCurves) -> dict[str, Any]:
        from vidrec.tasks.clips.evaluation import evaluate_clips

        return evaluate_clips(workspace, curves)

    def run_ablations(
        self, workspace: Workspace, runner: Runner, seed_count: int
    ) -> list[Comparison]:
        from vidrec.tasks.clips.ablations import run_ablations

        return run_ablations(workspace, runner, seed_count)

    def open_dataset(
        self,
        store: FeatureStore,
        manifest: ClipManifest,
        samples: Sequence[ClipSample],
        settings: Settings,
        stream: Stream,
    ) -> Features:
        from vidrec.tasks.clips.dataset import ClipFeatures

        return ClipFeatures(store, manifest, samples, stream)

    def format_metrics(self, metrics: dict[str, Any]) -> list[TextTable]:
        titles = {"top5": "top-5", "mean_class": "mean class"}
        if metrics["counts"]["classes"] <= 5:
            del titles["top5"]
        rows = []
        for name, scores in (metrics["streams"] | {"fused": metrics["fused"]}).items():
            interval = "{low:.0%} to {high:.0%}".format(**metrics["top1_interval"][name])
            cells = [f"{scores[key]:.1%}" for key in titles]
            rows.append([name, f"{scores['top1']:.1%}", interval, *cells])
        test_counts = [split["counts"]["test"] for split in metrics["splits"].values()]
        caption = f"{sum(test_counts):,} test videos"
        if metrics["cross_validated"]:
            caption += f", each tested once in {len(test_counts)} folds"
        elif len(test_counts) > 1:
            caption += f" in {len(test_counts)} splits"
        caption += f", {describe_split(metrics)}"
        return [TextTable(["stream", "top-1", "95% interval", *titles.values()], rows, caption)]

    def load_predictor(
        self, model_directory: Path, metadata: ModelMetadata, compute: ComputeOptions
    ) -> ClipPredictor:
        from vidrec.tasks.clips.predictor import ClipPredictor

        return ClipPredictor(model_directory, metadata, compute)
