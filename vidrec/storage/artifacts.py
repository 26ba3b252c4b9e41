"""The names and columns of the files under artifacts/. File names count splits from 1."""

from dataclasses import dataclass
from pathlib import Path

from data_manifest.labels.formats.prediction_table import BOUT_COLUMNS
from data_manifest.manifest import COLUMNS as MANIFEST_COLUMNS

FIRST_SPLIT = 0  # its model is saved, regardless of scores, unless one is trained on all videos
ALL_VIDEOS = -1  # the split index of the model that is trained on all videos
STREAM_DIRECTORIES = ("weights", "features", "heads")  # each has a subdirectory for each stream
DURATION_COLUMNS = ("seconds", "count", "mean_seconds", "first_start")
FAILURE_COLUMNS = ("video", "reason")
PLOT_DPI = 110


@dataclass(frozen=True)
class ArtifactSpec:
    """A file under artifacts/ that users may open and edit. Its signature is built from this."""

    name: str  # relative to artifacts/; `*` is a placeholder for a stream name
    stage: str | None  # None if DVC does not track it
    fields: tuple[str, ...] = ()  # a table's first columns, or keys at the start of a JSON object
    task: str | None = None  # None for every task

    def is_stage_output(self, task: str) -> bool:
        return self.stage is not None and self.task in (None, task) and "*" not in self.name


MANIFEST = ArtifactSpec("manifest.csv", "scan", MANIFEST_COLUMNS)
SCAN = ArtifactSpec("scan.json", "scan", ("format_version", "settings"))
DECODE_INDEX = ArtifactSpec("decode.csv", "decode", ("video", "id", "frames", "reason"))
FLOW_INDEX = ArtifactSpec("flow.csv", "extract-flow", ("video", "id", "pairs", "reason"))
FEATURE_INDEX = ArtifactSpec(
    "features/*/index.csv", "extract-features", ("video", "id", "snippets", "reason")
)
MODEL = ArtifactSpec("model/model.json", "evaluate", ("format_version", "classes"))
METRICS = ArtifactSpec("metrics.json", "evaluate", ("fused", "streams"))
SUMMARY = ArtifactSpec("summary.json", "evaluate", ("fused", "streams"))
REPORT = ArtifactSpec("report.html", "evaluate")
PREDICTIONS = ArtifactSpec(
    "predictions.csv", "evaluate", ("video", "split", "label", "predicted", "score")
)
SUSPECTS = ArtifactSpec("suspects.csv", "evaluate", ("video", "label", "suggested", "score"))
CONFUSION = ArtifactSpec("plots/confusion.csv", "evaluate", ("label", "predicted"))
TRAINING_CURVES = ArtifactSpec(
    "plots/training.csv", "evaluate", ("head", "epoch", "loss", "held_out_top1")
)
BOUTS = ArtifactSpec("bouts.csv", "evaluate", BOUT_COLUMNS, "recordings")
DURATIONS = ArtifactSpec(
    "durations.csv",
    "evaluate",
    ("video", "label", *DURATION_COLUMNS, *(f"true_{name}" for name in DURATION_COLUMNS)),
    "recordings",
)
COMPARISON = ArtifactSpec(
    "compare.csv",
    None,
    ("stream", "variant", "top1", "low", "high", "spread", "gain", "gain_margin"),
)
BOX_PREVIEW = ArtifactSpec("boxes.png", None)
COMPARISON_PLOT = ArtifactSpec("compare.png", None)
ARTIFACTS = (
    MANIFEST,
    SCAN,
    DECODE_INDEX,
    FLOW_INDEX,
    FEATURE_INDEX,
    MODEL,
    METRICS,
    SUMMARY,
    REPORT,
    PREDICTIONS,
    SUSPECTS,
    CONFUSION,
    TRAINING_CURVES,
    BOUTS,
    DURATIONS,
    COMPARISON,
    COMPARISON_PLOT,
    BOX_PREVIEW,
)
RECORDING_OUTPUTS = tuple(spec.name for spec in ARTIFACTS if spec.task == "recordings")


def find_artifacts_directory(path: Path) -> Path | None:
    """Return the directory artifacts/ above `path`, if `path` has the name of an artifact."""
    path = path.absolute()
    for spec in ARTIFACTS:
        if path.match(f"artifacts/{spec.name}"):
            return path.parents[spec.name.count("/")]
    return None


@dataclass(frozen=True)
class StreamFiles:
    """The paths of one stream's artifacts. `split` is an index from 0, or `ALL_VIDEOS`."""

    artifacts: Path
    name: str
    is_tuned: bool

    @property
    def weights_directory(self) -> Path:
        return self.artifacts / "weights" / self.name

    @property
    def features_directory(self) -> Path:
        return self.artifacts / "features" / self.name

    @property
    def heads_directory(self) -> Path:
        return self.artifacts / "heads" / self.name

    @property
    def index_path(self) -> Path:
        return self.artifacts / FEATURE_INDEX.name.replace("*", self.name)

    @property
    def weights_record_path(self) -> Path:
        return self.weights_directory / "weights.json"

    @property
    def features_record_path(self) -> Path:
        return self.features_directory / "features.json"

    @property
    def initial_weights_path(self) -> Path:
        """A copy of weights that are not on the hub, so that any machine can save the model."""
        return self.features_directory / "backbone.safetensors"

    @property
    def heads_record_path(self) -> Path:
        return self.heads_directory / "heads.json"

    def get_features_directory(self, split: int) -> Path:
        return (
            self.features_directory / f"split{split + 1}"
            if self.is_tuned
            else self.features_directory
        )

    def get_tuned_path(self, split: int) -> Path:
        return self.weights_directory / f"split{split + 1}.safetensors"

    def get_head_path(self, split: int) -> Path:
        return self.heads_directory / f"split{split + 1}.safetensors"

    def get_scores_path(self, split: int) -> Path:
        return self.heads_directory / f"split{split + 1}.scores.h5"
