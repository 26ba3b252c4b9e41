"""Commands that turn label files into tables and plots. They need no workspace and no model."""

import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from data_manifest.errors import ScanWarning

logger = logging.getLogger(__name__)

LabelFiles = Annotated[
    list[Path],
    Argument(
        metavar="FILE...",
        help="Tables of bouts, annotation tools' files, or directories that predict wrote.",
    ),
]
VideoDirectory = Annotated[
    Path | None,
    Option(
        "--videos",
        metavar="DIR",
        help="The recordings, which give the durations. Default: the duration that a label "
        "file states, or else the end of the last bout.",
    ),
]
LabelAssignments = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="How to read the labels, as in annotations.coders=[ann,bo] or unlabelled=ignore.",
    ),
]


def _parse_assignments(assignments: Sequence[str] | None) -> dict[str, Any]:
    from vidrec.settings.assignments import apply_assignments

    settings: dict[str, Any] = {}
    apply_assignments(settings, assignments or [])
    return settings


def _log_warnings(warnings: Iterable[ScanWarning]) -> None:
    for warning in warnings:
        logger.warning("%s [%s]", warning, warning.code)


def _log_output_paths(paths: Sequence[Path]) -> None:
    logger.info("wrote %s, with %s", paths[0], ", ".join(path.name for path in paths[1:]))


def compare_codings(
    files: LabelFiles,
    *,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every interval.")] = False,
    output_directory: Annotated[
        Path | None, Option("--out", metavar="DIR", help="Write tables and a page of plots here.")
    ] = None,
    video_directory: VideoDirectory = None,
    assignments: LabelAssignments = None,
) -> None:
    """Compare two codings, or the coders of one file: kappa, ICC, bias and F1."""
    from pipeline.tables import print_agreement
    from vidrec.analysis.agreement import measure_agreement

    settings = _parse_assignments(assignments)
    agreement = measure_agreement(files, videos=video_directory, settings=settings)
    _log_warnings(agreement.warnings)
    if as_json:
        print(json.dumps({"pairs": agreement.pairs}, indent=2))
    else:
        for pair in agreement.pairs:
            print_agreement(pair)
    if output_directory:
        _log_output_paths(agreement.write(output_directory))


def summarize_labels(
    files: LabelFiles,
    *,
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="Write tables and a page of plots here.")
    ],
    bin_seconds: Annotated[
        float | None,
        Option("--bin", metavar="SECONDS", help="The length of a time bin. Default: no bins."),
    ] = None,
    conditions: Annotated[
        Path | None,
        Option(metavar="TABLE", help="A row for each video or subject, a column for each factor."),
    ] = None,
    video_directory: VideoDirectory = None,
    assignments: LabelAssignments = None,
) -> None:
    """Write time budgets and transitions, by recording, subject, time bin and condition."""
    from vidrec.analysis.summary import summarize_bouts

    summary = summarize_bouts(
        files,
        bin_seconds=bin_seconds,
        conditions=conditions,
        videos=video_directory,
        settings=_parse_assignments(assignments),
    )
    _log_warnings(summary.warnings)
    _log_output_paths(summary.write(output_directory))
