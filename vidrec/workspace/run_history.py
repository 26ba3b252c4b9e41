"""The settings and scores of each evaluation, stored so that runs can be compared."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from data_manifest.io.content_hash import compute_content_id
from vidrec.errors import DataError
from vidrec.settings.documents import flatten_document
from vidrec.storage.files import write_json
from vidrec.storage.ownership import STATE_DIRECTORY, hide_from_git
from vidrec.storage.records import read_record
from vidrec.versions import FORMAT_VERSION
from vidrec.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

IGNORED_KEYS = ("version", "streams_from")  # they affect no result


@dataclass(frozen=True)
class RunRecord:
    time: str
    settings: dict[str, Any]  # keyed by dotted key, as for --set
    data: str  # the id of the manifest
    videos: int
    fused: dict[str, float]
    streams: dict[str, dict[str, float]]
    model: str = ""  # the model id; vidrec 0.2.0 recorded none


def _get_runs_directory(root: Path) -> Path:
    return root / STATE_DIRECTORY / "runs"


def read_runs(root: Path) -> list[RunRecord]:
    """Return the runs, the oldest first. A corrupt record is reported and skipped."""
    runs = []
    for path in sorted(_get_runs_directory(root).glob("*.json")):
        try:
            runs.append(read_record(path, RunRecord, "delete it"))
        except DataError as error:
            logger.warning("%s [%s]", error, error.code)
    return runs


def record_run(workspace: Workspace, metrics: Mapping[str, Any]) -> None:
    """Save the settings and `metrics` of an evaluation, unless they equal the last run's."""
    now = datetime.now(UTC)
    run = RunRecord(
        now.isoformat(timespec="seconds"),
        dict(flatten_document(workspace.settings.model_dump(mode="json", by_alias=True))),
        compute_content_id(workspace.artifacts_directory / "manifest.csv"),
        metrics["counts"]["videos"],
        metrics["fused"],
        metrics["streams"],
        metrics["model"],
    )
    previous_runs = read_runs(workspace.root)
    if not previous_runs or replace(previous_runs[-1], time=run.time) != run:
        hide_from_git(_get_runs_directory(workspace.root))
        path = _get_runs_directory(workspace.root) / f"{now:%Y%m%dT%H%M%S%f}.json"
        write_json(path, {"format_version": FORMAT_VERSION, **asdict(run)})


def describe_differences(previous: RunRecord, run: RunRecord) -> list[str]:
    """Return a short text for each stream, setting or input that differs between two runs."""
    differences = []
    for name in sorted(previous.streams.keys() ^ run.streams.keys()):
        sign = "-" if name in previous.streams else "+"
        differences.append(f"{sign}stream {name}")
    for key, value in run.settings.items():
        # An added stream is listed above, and earlier releases did not record `flip`.
        is_unrecorded = key not in previous.settings and key.startswith(("streams.", "flip"))
        if key in IGNORED_KEYS or is_unrecorded or previous.settings.get(key) == value:
            continue
        differences.append(f"{key.removeprefix('streams.')}={'null' if value is None else value}")
    if previous.data != run.data:
        differences.append("other videos, labels or split")
    return differences
