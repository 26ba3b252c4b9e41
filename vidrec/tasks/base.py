"""The interface through which the stages and commands use either task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from pathlib import Path

    from data_manifest.scan import ScanOptions, ScanResult
    from data_manifest.videos.collection import VideoCollection
    from vidrec.compute import ComputeOptions
    from vidrec.features.store import FeatureStore
    from vidrec.model.model_metadata import ModelMetadata
    from vidrec.runtime.jobs import Runner
    from vidrec.settings.schema import Settings, Stream
    from vidrec.tasks.clips.ablations import Comparison
    from vidrec.tasks.dataset import Features
    from vidrec.tasks.evaluation import StreamCurves
    from vidrec.tasks.head_jobs import HeadJob, HeadTrainingResult
    from vidrec.tasks.predictor import Predictor
    from vidrec.workspace.workspace import Workspace


class TextTable(NamedTuple):
    """A table of formatted cells, whose first column names the row."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


class Task(Protocol):
    """The operations that differ between classifying clips and detecting bouts in recordings.

    An implementation imports its modules inside its methods, so that a scan loads no PyTorch.
    """

    def build_manifest(self, videos: VideoCollection, options: ScanOptions) -> ScanResult:
        """Match `videos` with their labels, and assign them to splits."""

    def describe_manifest(self, manifest: Any) -> str:
        """Return the sample and class counts of this task's manifest, for a log message."""

    def measure_coder_agreement(
        self, result: ScanResult, settings: Settings
    ) -> dict[str, Any] | None:
        """Return the agreement between the labels' coders, or None if no two coded the same."""

    def requires_training_on_all_samples(self, manifest: Any) -> bool:
        """Return whether the saved model trains on every sample, however the split was made."""

    def train_head(self, job: HeadJob) -> HeadTrainingResult:
        """Train one head, and score the held-out and test samples. This runs on a worker."""

    def evaluate(self, workspace: Workspace, curves: StreamCurves) -> dict[str, Any]:
        """Write the model, the tables of predictions and the report; return the metrics."""

    def run_ablations(
        self, workspace: Workspace, runner: Runner, seed_count: int
    ) -> list[Comparison]:
        """Compare the papers' heads on cached features, or raise DataError if none apply."""

    def open_dataset(
        self,
        store: FeatureStore,
        manifest: Any,
        samples: Sequence[Any],
        settings: Settings,
        stream: Stream,
    ) -> Features:
        """Return the features in `store` and the labels of `samples`, as a PyTorch Dataset."""

    def format_metrics(self, metrics: dict[str, Any]) -> list[TextTable]:
        """Return the tables that summarize the contents of metrics.json."""

    def load_predictor(
        self, model_directory: Path, metadata: ModelMetadata, compute: ComputeOptions
    ) -> Predictor:
        """Load the saved model in `model_directory` for prediction."""


def describe_split(metrics: dict[str, Any]) -> str:
    """Return the end of a caption: the split method, the failure count and the report's path."""
    return (
        f"split {metrics['how_split']}; {metrics['counts']['set_aside']:,} skipped. "
        "More in artifacts/report.html"
    )
