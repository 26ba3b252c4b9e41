"""The commands that use a saved model: predict and export."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Exit, Option

from data_manifest.labels.formats import WRITABLE_FORMATS
from pipeline.options import Boxes, add_compute_options

if TYPE_CHECKING:
    from vidrec.runtime.jobs import Runner

    FormatName = str
else:
    FormatName = Literal[*WRITABLE_FORMATS]

logger = logging.getLogger(__name__)

TIMELINE_PANEL = "With --timeline, or a model of recordings"
DEFAULT_MODEL_PATH = Path("artifacts/model")
ModelPath = Annotated[
    Path,
    Option("--model", metavar="DIR", help="The model directory, or the id of an earlier model."),
]
AllowImport = Annotated[
    list[str] | None,
    Option(metavar="MODULE", help="Allow the model to import its head or backbone from here."),
]


@add_compute_options()
def predict(
    runner: "Runner",
    videos: Annotated[
        list[Path], Argument(metavar="VIDEO", help="Videos, directories or .txt lists.")
    ],
    *,
    model_path: ModelPath = DEFAULT_MODEL_PATH,
    as_json: Annotated[
        bool, Option("--json", help="Print JSON, with every class's score.")
    ] = False,
    table_path: Annotated[
        Path | None, Option("--csv", metavar="FILE", help="Also write the table to this file.")
    ] = None,
    depth_path: Annotated[
        Path | None, Option("--depth", help="The depth video of a single VIDEO, for RGB-D models.")
    ] = None,
    box_paths: Boxes = None,
    timeline: Annotated[
        bool, Option("--timeline", help="With a model of clips, label segments of long videos.")
    ] = False,
    output_directory: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="DIR",
            help="The directory for each video's tables and page.",
            rich_help_panel=TIMELINE_PANEL,
        ),
    ] = None,
    tool_formats: Annotated[
        list[FormatName] | None,
        Option(
            "--format",
            metavar="TOOL",
            help=f"Also write the bouts for an annotation tool: {', '.join(WRITABLE_FORMATS)}. "
            "May be repeated.",
            rich_help_panel=TIMELINE_PANEL,
        ),
    ] = None,
    window: Annotated[
        float | None,
        Option(
            help="Window length in seconds. Default: that of a typical training video.",
            rich_help_panel=TIMELINE_PANEL,
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            help="A higher value gives fewer, more confident labels. Default: 0.5.",
            rich_help_panel=TIMELINE_PANEL,
        ),
    ] = None,
    background: Annotated[
        str | None,
        Option(
            help="The label where no class applies. Default: uncertain.",
            rich_help_panel=TIMELINE_PANEL,
        ),
    ] = None,
    label_paths: Annotated[
        list[Path] | None,
        Option(
            "--labels",
            metavar="PATH",
            help="Score the model against these bouts; may be repeated.",
            rich_help_panel=TIMELINE_PANEL,
        ),
    ] = None,
    allow_import: AllowImport = None,
) -> None:
    """Label new videos with a trained model."""
    from pipeline.prediction_tables import TIMELINE_PRINTERS, print_clip_labels
    from pipeline.tables import print_agreement
    from vidrec.prediction.batch import classify_clips, predict_timelines
    from vidrec.prediction.output_profiles import get_output_profile
    from vidrec.prediction.saved_model import SavedModel
    from vidrec.storage.video_paths import expand_video_paths
    from vidrec.tasks.timeline import TimelineOptions

    model = SavedModel.open(model_path, allow_import or [])
    if not get_output_profile(model.metadata).classifies_clips:
        timeline = True
        if window is not None:
            raise BadParameter("applies only to a model of clips", param_hint="--window")
    timeline_values = {
        "--out": output_directory,
        "--window": window,
        "--threshold": threshold,
        "--background": background,
        "--format": tool_formats or None,
        "--labels": label_paths or None,
    }
    for option, value in timeline_values.items():
        if value is not None and not timeline:
            raise BadParameter("applies only with --timeline", param_hint=option)
    if box_paths and not model.metadata.subjects:
        raise BadParameter("applies only to a model trained with boxes", param_hint="--boxes")
    if label_paths and runner.shard:
        raise BadParameter(
            "scores all videos together; with --shard, run `vidrec agreement` afterwards",
            param_hint="--labels",
        )
    named_paths = expand_video_paths(videos)
    if depth_path and len(named_paths) > 1:
        raise BadParameter(f"requires one video, got {len(named_paths)}", param_hint="--depth")

    if timeline:
        print_records = TIMELINE_PRINTERS[model.metadata.task]
        result = predict_timelines(
            runner,
            model,
            named_paths,
            output_directory or Path(),
            TimelineOptions(window, threshold, background),
            depth_path=depth_path,
            table_path=table_path,
            tool_formats=tool_formats or (),
            label_paths=label_paths or (),
            box_paths=box_paths or [],
        )
    else:
        print_records = print_clip_labels
        result = classify_clips(
            runner, model, named_paths, depth_path=depth_path, table_path=table_path
        )
    if as_json:
        print(json.dumps(result.records, indent=2))
    elif result.records:
        print_records(result.records)
        if result.agreement:
            print_agreement(result.agreement)
    if result.errors:
        raise Exit(1)


def export(
    target: Annotated[Path, Argument(metavar="DIR", help="A new or empty directory.")],
    *,
    model_path: ModelPath = DEFAULT_MODEL_PATH,
    allow_import: AllowImport = None,
) -> None:
    """Copy the model with its backbones' weights and licences, for a machine that is offline."""
    from vidrec.model.archive import resolve_model_directory
    from vidrec.model.export import export_model

    for notice in export_model(resolve_model_directory(model_path), target, allow_import or []):
        logger.info("%s", notice)
    logger.info("wrote %s; use it with `vidrec predict VIDEO --model %s`", target, target)
