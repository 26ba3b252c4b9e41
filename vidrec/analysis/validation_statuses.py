"""Which behaviours of model-labelled recordings failed their model's validation."""

import functools
from collections.abc import Iterable
from pathlib import Path

from data_manifest.errors import ScanWarning, warn_about
from data_manifest.io.tables import find_text_table
from data_manifest.schema import Annotation, Authorship
from vidrec.storage.artifacts import DURATIONS


def _find_durations_table(label_path: Path) -> Path | None:
    """Return the nearest durations.csv beside or above a file of predictions."""
    paths = (directory / DURATIONS.name for directory in label_path.absolute().parents)
    return next(filter(Path.is_file, paths), None)


def _read_statuses(path: Path | None) -> dict[str, str]:
    """Return each behaviour's status: "passed" only if all its rows in `path` have that."""
    table = find_text_table(path, {"label", "validation"}.issubset) if path else None
    if not table:
        return {}
    statuses: dict[str, str] = {}
    for _, row in table.read_rows():
        if row["validation"] and statuses.get(row["label"], "passed") == "passed":
            statuses[row["label"]] = row["validation"]
    return statuses


def read_validation_statuses(
    annotations: Iterable[Annotation],
) -> tuple[dict[str, dict[str, str]], list[ScanWarning]]:
    """Return the statuses by behaviour, for each video whose labels are a model's, uncorrected."""
    label_paths = {
        annotation.video.name: annotation.location.file
        for annotation in annotations
        if annotation.coding.authorship is Authorship.UNCHANGED_PREDICTION
    }
    read_statuses = functools.cache(_read_statuses)
    statuses = {
        video: read_statuses(_find_durations_table(path)) for video, path in label_paths.items()
    }
    return statuses, warn_about(
        (str(path) for video, path in label_paths.items() if not statuses[video]),
        f"files of predictions whose behaviours may have failed validation (the {DURATIONS.name} "
        "of predict says so, and is not beside them)",
        code="unknown-validation",
    )
