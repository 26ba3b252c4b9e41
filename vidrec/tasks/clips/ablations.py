"""The ablations of the CatNet and multi-view papers, on a workspace's cached features."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

import numpy as np

from data_manifest.manifest import ClipManifest
from vidrec import figures
from vidrec.cache import provenance
from vidrec.runtime.jobs import Runner
from vidrec.settings.schema import HeadSettings, Stream
from vidrec.storage import ownership
from vidrec.storage.artifacts import COMPARISON, COMPARISON_PLOT
from vidrec.storage.files import write_csv
from vidrec.tasks import head_jobs
from vidrec.tasks.clips.metrics import Z_95, estimate_clustered_variance
from vidrec.tasks.clips.scoring import SplitResult, evaluate_split, pool_folds
from vidrec.tasks.clips.summary import estimate_top1
from vidrec.training.fusion import FUSED
from vidrec.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

BASELINE = "average"
# For a stream whose head does not set `pair_loss` or `partner_differs_in`.
DEFAULT_PAIR_LOSS = 1.0
DEFAULT_VIEW_COLUMN = "view"

type SeedResults = Sequence[Sequence[SplitResult]]  # indexed by seed, then by split
type VariantScores = Mapping[tuple[str, str, int, int], head_jobs.StreamScores]


@dataclass(frozen=True)
class Comparison:
    """A row of compare.csv. Field names are its header."""

    stream: str
    variant: str
    top1: float
    low: float
    high: float
    spread: float  # the standard deviation over seeds
    gain: float  # over the baseline, on the same videos
    gain_margin: float  # half the width of the gain's 95% interval


def _list_variants(stream: Stream, columns: Sequence[str]) -> Iterator[tuple[str, HeadSettings]]:
    """Yield CatNet's variants for feature vectors, and the multi-view paper's for feature maps."""

    def configure_head(name: str, pair_loss: float = 0, column: str | None = None) -> HeadSettings:
        overrides = {
            "name": name,
            "pair_loss": float(pair_loss),
            "partner_differs_in": column,
            "epochs": stream.head.epochs or HeadSettings().epochs,
        }
        return stream.head.model_copy(update=overrides)

    yield BASELINE, configure_head("average")
    if not stream.backbone.grid:
        for name in ("adaptive", "catnet-printed", "catnet"):
            yield name, configure_head(name)
        return
    pair_loss = stream.head.pair_loss or DEFAULT_PAIR_LOSS
    column = stream.head.partner_differs_in or DEFAULT_VIEW_COLUMN
    yield "dual-attention", configure_head("dual-attention")
    yield "dual-attention + pair loss", configure_head("dual-attention", pair_loss)
    if column in columns:
        head = configure_head("dual-attention", pair_loss, column)
        yield f"dual-attention + pair loss across {column}", head


def _average_over_seeds(results: Sequence[SplitResult], stream: str) -> dict[str, float]:
    """Return, by video name, the fraction of one split's `results` that are correct."""
    fractions = np.mean([result.compare_with_labels(stream) for result in results], 0)
    return dict(zip((video.name for video in results[0].videos), fractions, strict=True))


def _estimate_gain_margin(stream: str, results: SeedResults, baseline: SeedResults) -> float:
    """Return half the width of the 95% interval of the paired difference in accuracy."""
    differences = []
    groups = []
    for split_index, first_result in enumerate(results[0]):
        accuracies = _average_over_seeds([splits[split_index] for splits in results], stream)
        baselines = _average_over_seeds([splits[split_index] for splits in baseline], stream)
        for video, group in zip(first_result.videos, first_result.list_groups(), strict=True):
            if video.name in baselines:
                differences.append(accuracies[video.name] - baselines[video.name])
                groups.append(group)
    variance = estimate_clustered_variance(np.array(differences), groups)
    # A small sample may agree by chance, so assume one more discordant group (Agresti and Min).
    min_variance = 1 / (len(set(groups)) + 2) ** 2
    return float(Z_95 * np.sqrt(max(variance, min_variance)))


def _compare_with_baseline(
    stream: str, variant: str, results: SeedResults, baseline: SeedResults
) -> Comparison:
    estimates = np.array([estimate_top1(splits, stream) for splits in results])
    accuracies = estimates[:, 0]
    gain = accuracies.mean() - np.mean([estimate_top1(splits, stream).top1 for splits in baseline])
    margin = 0.0 if variant == BASELINE else _estimate_gain_margin(stream, results, baseline)
    deviation = accuracies.std(ddof=1) if len(accuracies) > 1 else 0.0
    values = (*estimates.mean(0), deviation, gain, margin)
    return Comparison(stream, variant, *(round(float(value), 4) for value in values))


def _train_variants(
    workspace: Workspace,
    runner: Runner,
    variants: Mapping[str, Mapping[str, HeadSettings]],
    seed_count: int,
    split_count: int,
) -> VariantScores:
    """Return the scores by variant, stream name, seed offset and split index."""
    jobs = {}
    for variant, heads in variants.items():
        for name, seed, split in itertools.product(heads, range(seed_count), range(split_count)):
            head = heads[name]
            if len(heads) == 1:  # only a fusion needs held-out scores
                head = head.model_copy(update={"folds": 0})
            job = head_jobs.create_head_job(workspace, runner.compute, name, head, split, seed)
            # No variant starts from a fine-tuned head, which would favour one architecture.
            jobs[variant, name, seed, split] = replace(job, initial_weights_path=None)
    logger.info("compare: %d heads to train", len(jobs))
    results = head_jobs.run_head_jobs(runner, "compare", list(jobs.values()))
    return {key: result.scores for key, result in zip(jobs, results, strict=True)}


def _evaluate_variant(
    workspace: Workspace,
    manifest: ClipManifest,
    scores: VariantScores,
    variant: str,
    stream_names: Sequence[str],
    seed_count: int,
) -> SeedResults:
    is_cross_validated = workspace.read_scan_record().get("cross_validated")
    seed_results = []
    for seed in range(seed_count):
        results = []
        for index, split in enumerate(manifest.splits):
            streams = {name: scores[variant, name, seed, index] for name in stream_names}
            results.append(evaluate_split(manifest, split, streams, workspace.settings))
        if is_cross_validated:
            results = [pool_folds(results, workspace.settings)]
        seed_results.append(results)
    return seed_results


def _plot_comparisons(path: Path, rows: Sequence[Comparison], stream_order: list[str]) -> None:
    with figures.save_figure(path, 8, 1 + 0.3 * len(rows)) as axes:
        for y, row in enumerate(rows):
            color = f"C{stream_order.index(row.stream)}"
            axes.plot([100 * row.low, 100 * row.high], [y, y], color=color)
            axes.plot(100 * row.top1, y, "o", color=color)
        axes.set_yticks(range(len(rows)), [f"{row.stream}: {row.variant}" for row in rows])
        axes.set(xlabel="top-1 (%), with its 95% interval", ylim=(len(rows) - 0.5, -0.5))


def run_ablations(workspace: Workspace, runner: Runner, seed_count: int) -> list[Comparison]:
    """Train each variant, write compare.csv and compare.png, and return the rows.

    Streams that have a variant in common are also fused for it.
    """
    manifest = workspace.read_clip_manifest()
    table_path = workspace.artifacts_directory / COMPARISON.name
    plot_path = workspace.artifacts_directory / COMPARISON_PLOT.name
    ownership.check_managed_paths(table_path, plot_path)
    variants: dict[str, dict[str, HeadSettings]] = defaultdict(dict)
    for name, stream in workspace.settings.streams.items():
        provenance.read_features_record(workspace, name)  # raises if the features are stale
        for variant, head in _list_variants(stream, manifest.columns):
            variants[variant][name] = head
    scores = _train_variants(workspace, runner, variants, seed_count, len(manifest.splits))

    rows = []
    for variant, heads in variants.items():
        names = list(heads)
        results = _evaluate_variant(workspace, manifest, scores, variant, names, seed_count)
        baseline = _evaluate_variant(workspace, manifest, scores, BASELINE, names, seed_count)
        if len(names) > 1:
            names.append(FUSED)
        rows += [_compare_with_baseline(name, variant, results, baseline) for name in names]
    stream_order = [*workspace.settings.streams, FUSED]
    rows.sort(key=lambda row: stream_order.index(row.stream))
    write_csv(table_path, COMPARISON.fields, map(attrgetter(*COMPARISON.fields), rows))
    _plot_comparisons(plot_path, rows, stream_order)
    return rows
