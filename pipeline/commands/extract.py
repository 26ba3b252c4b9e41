"""The commands extract-flow and extract-features, as workspace stages or stand-alone."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Exit, Option

from pipeline import options
from pipeline.commands.stages import run_stage
from pipeline.options import Assignments, Recipe, StreamName

if TYPE_CHECKING:
    from vidrec.runtime.jobs import Runner
    from vidrec.standalone.output_directory import ExtractionResult

logger = logging.getLogger(__name__)

MAX_LOGGED_FAILURES = 20
InputPaths = Annotated[
    list[Path] | None,
    Argument(
        metavar="PATH",
        help="Videos, directories or .txt lists. Without any, run the workspace's stage.",
    ),
]
OutputDirectory = Annotated[
    Path | None, Option("--out", "-o", metavar="DIR", help="The output directory for PATH.")
]


def _create_denseflow_option(help_text: str, *names: str, **limits: Any) -> Any:
    return Option(*names, help=help_text, rich_help_panel="With --format denseflow", **limits)


def _check_paths(
    paths: list[Path] | None, output_directory: Path | None, *, has_standalone_options: bool
) -> None:
    """Raise `BadParameter` if PATH lacks --out, or a stand-alone option lacks PATH."""
    if paths and not output_directory:
        raise BadParameter("is required with PATH", param_hint="--out")
    if not paths and (output_directory or has_standalone_options):
        raise BadParameter(
            "these options are for stand-alone use: name videos or directories", param_hint="PATH"
        )


def _exit_on_failures(result: "ExtractionResult") -> None:
    """Log the failed videos and exit with status 1, if there are any."""
    for name, reason in list(result.failures.items())[:MAX_LOGGED_FAILURES]:
        logger.warning("failed: %s: %s", name, reason)
    if result.failures:
        logger.warning(f"{len(result.failures):,} failed; see {result.failures_path}")
        raise Exit(1)


@options.add_compute_options()
def extract_flow(
    runner: "Runner",
    paths: InputPaths = None,
    *,
    output_directory: OutputDirectory = None,
    output_format: Annotated[
        Literal["h5", "denseflow", "video"],
        Option("--format", help="The file format of stand-alone flow."),
    ] = "h5",
    bound: Annotated[
        int | None,
        _create_denseflow_option(
            "The displacement that is stored as 255, in pixels. Default: 20.",
            "--bound",
            "-b",
            min=1,
        ),
    ] = None,
    step: Annotated[
        int | None,
        _create_denseflow_option(
            "Frame offset within a pair; 0 writes no flow. Default: 1.",
            "--step",
            "-s",
            min=-1000,
            max=1000,
        ),
    ] = None,
    new_short: Annotated[
        int | None, _create_denseflow_option("Shrink the short side to this.", min=1)
    ] = None,
    new_width: Annotated[
        int | None, _create_denseflow_option("Resize to this width.", min=1, max=8192)
    ] = None,
    new_height: Annotated[
        int | None, _create_denseflow_option("Resize to this height.", min=1, max=8192)
    ] = None,
    class_directories: Annotated[
        bool, _create_denseflow_option("Keep each video's directory name.", "--class-folders")
    ] = False,
    no_frames: Annotated[
        bool, _create_denseflow_option("Write no img_*.jpg.", "--no-frames")
    ] = False,
    assignments: Assignments = None,
) -> None:
    """Compute TV-L1 optical flow."""
    values = {
        "bound": bound,
        "step": step,
        "short": new_short,
        "width": new_width,
        "height": new_height,
    }
    overrides = {name: value for name, value in values.items() if value is not None}
    is_denseflow = output_format == "denseflow"
    if not is_denseflow and (overrides or class_directories or no_frames):
        raise BadParameter(
            "must be denseflow with --bound, --step, --new-*, --class-folders or --no-frames",
            param_hint="--format",
        )
    if new_short and (new_width or new_height):
        raise BadParameter("conflicts with --new-width and --new-height", param_hint="--new-short")
    if step == 0 and no_frames:
        raise BadParameter("leaves nothing to write with --step 0", param_hint="--no-frames")
    if is_denseflow and not all(text.startswith("flow.") for text in assignments or []):
        raise BadParameter(
            "denseflow takes every frame, and only flow.* applies; see --new-short",
            param_hint="--set",
        )
    _check_paths(paths, output_directory, has_standalone_options=output_format != "h5")
    if not paths or not output_directory:
        run_stage("extract-flow", assignments, runner)
        return
    from vidrec.configuration.standalone import load_flow_settings
    from vidrec.standalone import denseflow, extract
    from vidrec.standalone.denseflow_layout import DenseflowOptions

    settings = load_flow_settings(assignments or [])
    if is_denseflow:
        result = denseflow.extract_images(
            paths,
            output_directory,
            DenseflowOptions(**overrides, frames=not no_frames),
            settings.flow.parameters,
            runner,
            class_directories=class_directories,
        )
    else:
        as_video = output_format == "video"
        result = extract.extract_flow(paths, output_directory, settings, runner, as_video=as_video)
    _exit_on_failures(result)


@options.add_compute_options()
def extract_features(
    runner: "Runner",
    paths: InputPaths = None,
    *,
    output_directory: OutputDirectory = None,
    stream: StreamName = None,
    recipe: Recipe = None,
    backbone: Annotated[
        str | None, Option(help="Stand-alone: a name from timm or the hub, or module:Class.")
    ] = None,
    snippets: Annotated[
        str | None, Option(help="Stand-alone: the number of snippets per video, or all.")
    ] = None,
    step_seconds: Annotated[
        float | None,
        Option(
            "--every",
            metavar="SECONDS",
            min=0.001,
            max=3600,
            help="Stand-alone: write a row for each step of this length, centred on it.",
        ),
    ] = None,
    output_format: Annotated[
        Literal["h5", "npy"], Option("--format", help="The file format of stand-alone features.")
    ] = "h5",
    assignments: Assignments = None,
) -> None:
    """Run backbones over videos. Stand-alone, run one stream of a recipe: rgb by default."""
    as_npy = output_format == "npy"
    has_standalone_options = any([recipe, backbone, snippets, step_seconds, as_npy])
    _check_paths(paths, output_directory, has_standalone_options=has_standalone_options)
    if step_seconds and snippets:
        raise BadParameter("conflicts with --snippets", param_hint="--every")
    if not paths or not output_directory:
        run_stage("extract-features", assignments, runner, stream)
        return
    from vidrec.configuration.standalone import load_feature_settings
    from vidrec.standalone import extract

    settings, stream_settings = load_feature_settings(
        recipe or "default",
        stream or "rgb",
        assignments or [],
        backbone=backbone,
        snippets=snippets,
        step_seconds=step_seconds,
    )
    result = extract.extract_features(
        paths, output_directory, settings, stream_settings, runner, as_npy=as_npy
    )
    _exit_on_failures(result)
