"""Detection of videos, labels and settings that have changed since the last scan."""

from typing import Any

from data_manifest.errors import format_truncated_list
from data_manifest.manifest import Manifest
from vidrec.runtime.jobs import Runner
from vidrec.settings.schema import Annotations
from vidrec.tasks.scan import SCAN_SETTINGS, build_manifest
from vidrec.workspace.workspace import Workspace


def _index_rows(manifest: Manifest) -> dict[str, list[dict[str, Any]]]:
    """Return the non-empty cells of the manifest's rows by video, to compare two manifests."""
    header, *rows = manifest.serialize()
    rows_by_video: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        pairs = zip(header, row, strict=True)
        cells = {name: cell for name, cell in pairs if cell not in ("", None)}
        rows_by_video.setdefault(cells["video"], []).append(cells)
    return rows_by_video


def describe_scan_changes(workspace: Workspace, runner: Runner) -> str:
    """Return the videos or settings for which a scan would now give another result, or "".

    If no video directory exists, as after pulling only features, only the settings are compared.
    """
    previous_settings = workspace.read_scan_record()["settings"]
    current_settings = workspace.settings.model_dump(include=SCAN_SETTINGS)
    if not any(directory.is_dir() for directory in workspace.video_directories):
        if "annotations" in previous_settings:  # an earlier release stored fewer keys
            previous_settings["annotations"] = Annotations(
                **previous_settings["annotations"]
            ).model_dump()
        return format_truncated_list(
            key for key in previous_settings if previous_settings[key] != current_settings[key]
        )
    if previous_settings.get("task", "clips") != current_settings["task"]:
        return "task"
    result = build_manifest(workspace, runner, is_dry_run=True)
    old_rows = _index_rows(workspace.read_manifest())
    new_rows = _index_rows(result.manifest)
    names = (name for name in old_rows | new_rows if old_rows.get(name) != new_rows.get(name))
    return format_truncated_list(names, 3)
