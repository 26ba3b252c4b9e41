"""Commands for single stages, which dvc.yaml calls."""

import logging
from typing import TYPE_CHECKING, Any

import stages
from pipeline import options
from pipeline.options import Assignments, StreamName

if TYPE_CHECKING:
    from vidrec.runtime.jobs import Runner
    from vidrec.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

# These stages only fill the cache, so an outdated scan does not make their results wrong.
CACHE_ONLY_STAGES = ("decode", "extract-flow", "extract-features")


def check_scan(workspace: "Workspace", runner: "Runner", *, is_strict: bool = True) -> None:
    """Raise `DataError` if the inputs changed since the last scan; without `is_strict`, warn."""
    from vidrec.errors import DataError
    from vidrec.tasks.staleness import describe_scan_changes

    changes = describe_scan_changes(workspace, runner)
    if not changes:
        return
    message = f"videos, labels or the split differ from the last scan ({changes})"
    if is_strict:
        raise DataError(
            f"{message}: run `vidrec run`, or the stages from `vidrec scan` on",
            code="outdated-scan",
        )
    logger.warning("%s; continuing with the videos of that scan", message)


def run_stage(
    name: str, assignments: list[str] | None, runner: "Runner", *stream: str | None
) -> Any:
    """Run a stage in the current directory's workspace, and return its result.

    A shard only fills the cache; a later run without `--shard` writes the artifacts.
    """
    workspace = options.load_workspace(assignments)
    with options.lock_workspace(workspace, shared=bool(runner.shard)):
        if runner.shard:
            from vidrec.cache.builder import build_stage

            return build_stage(workspace, runner, name, *stream)
        if name != "scan":
            check_scan(workspace, runner, is_strict=name not in CACHE_ONLY_STAGES)
        return stages.import_stage(name).run(workspace, runner, *stream)


@options.add_compute_options("device", "backend", "precision", "shard")
def scan(runner: "Runner", assignments: Assignments = None) -> None:
    """Find the videos, their labels, groups and splits."""
    run_stage("scan", assignments, runner)


@options.add_compute_options("backend", "precision")
def decode(runner: "Runner", assignments: Assignments = None) -> None:
    """Decode each video into the cache."""
    run_stage("decode", assignments, runner)


@options.add_compute_options()
def finetune(runner: "Runner", stream: StreamName = None, assignments: Assignments = None) -> None:
    """Train backbone and head end to end, for the streams that set `finetune`."""
    run_stage("finetune", assignments, runner, stream)


@options.add_compute_options("backend", "precision", "shard")
def train_head(
    runner: "Runner", stream: StreamName = None, assignments: Assignments = None
) -> None:
    """Train each stream's head on its features."""
    run_stage("train-head", assignments, runner, stream)


def evaluate(assignments: Assignments = None) -> None:
    """Fuse the streams, compute the metrics, and save the model and the report."""
    from pipeline.tables import print_metrics

    print_metrics(run_stage("evaluate", assignments, options.create_runner()))
