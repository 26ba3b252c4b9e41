"""The commands `init`, `run` and `compare`, which act on a whole workspace."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pipeline import options
from pipeline.commands.stages import check_scan
from pipeline.options import Assignments, Boxes, Labels, Recipe

if TYPE_CHECKING:
    from pipeline.execution.runner import DaskRunner
    from vidrec.runtime.jobs import Runner
    from vidrec.tasks.clips.ablations import Comparison

logger = logging.getLogger(__name__)

VIDEOS = Argument(metavar="VIDEOS", help="One or more directories of videos.")
COMPARISON_HEADER = ["stream", "head", "top-1", "95% interval", "sd of seeds", "against average"]


def init(
    videos: Annotated[list[Path], VIDEOS],
    labels: Labels = None,
    boxes: Boxes = None,
    recipe: Recipe = None,
    assignments: Assignments = None,
) -> None:
    """Set this directory up as a workspace for `dvc repro`. Overwrites nothing."""
    from vidrec.configuration.dvc_setup import initialize_workspace
    from vidrec.configuration.params import ConfigurationRequest

    request = ConfigurationRequest(videos, labels or [], recipe, assignments or [], boxes or [])
    initialize_workspace(Path.cwd(), request)
    logger.info("the workspace is ready: check params.yaml, then run `dvc repro`")


@options.add_compute_options("shard")
def run(
    runner: "DaskRunner",
    videos: Annotated[list[Path] | None, VIDEOS] = None,
    labels: Labels = None,
    boxes: Boxes = None,
    recipe: Recipe = None,
    assignments: Assignments = None,
) -> None:
    """Run every stage, from videos to a model and its score. Needs neither Git nor DVC.

    --set and --recipe are saved in params.yaml.
    """
    from pipeline.tables import print_metrics
    from stages.run_all import run_all_stages
    from vidrec.configuration.params import ConfigurationRequest, prepare_params

    logger.info("%s", runner.describe_devices())
    request = ConfigurationRequest(
        videos or [], labels or [], recipe, assignments or [], boxes or []
    )
    configuration = prepare_params(Path.cwd(), request)
    with options.lock_workspace(configuration.workspace):
        print_metrics(run_all_stages(configuration, runner))


@options.add_compute_options("backend", "precision", "shard")
def compare(
    runner: "Runner",
    seeds: Annotated[int, Option(min=1, help="Heads trained for each variant and split.")] = 3,
    assignments: Assignments = None,
) -> None:
    """Run both papers' ablations on this workspace's features; write a table and a plot."""
    from pipeline.tables import print_table
    from vidrec.tasks.registry import get_task

    workspace = options.load_workspace(assignments)
    with options.lock_workspace(workspace):
        check_scan(workspace, runner)
        rows = get_task(workspace.settings.task).run_ablations(workspace, runner, seeds)
    print_table(
        COMPARISON_HEADER,
        [_format_comparison(row) for row in rows],
        f"Seeds averaged: {seeds}. Also in artifacts/compare.csv and compare.png",
        text_column_count=2,
    )


def _format_comparison(row: "Comparison") -> list[str]:
    """Return the cells under `COMPARISON_HEADER`. The baseline has no gain."""
    gain = f"{100 * row.gain:+.1f} ± {100 * row.gain_margin:.1f}" if row.gain_margin else ""
    return [
        row.stream,
        row.variant,
        f"{row.top1:.1%}",
        f"{row.low:.0%} to {row.high:.0%}",
        f"{100 * row.spread:.1f}",
        gain,
    ]
