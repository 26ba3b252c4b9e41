"""The keys `videos`, `labels` and `boxes` of params.yaml, and the path arguments that set them."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vidrec.errors import DataError
from vidrec.settings.params_file import PARAMS_FILE_NAME
from vidrec.settings.schema import Settings


def format_paths(paths: Sequence[Path], root: Path) -> str | list[str] | None:
    """Return the value for params.yaml: None, one path, or a list.

    Paths inside the workspace `root` are relative, so that it can be moved. Others are absolute.
    """
    values = []
    for path in paths:
        if not path.exists():
            raise DataError(f"{path}: no such file or directory", code="file-not-found")
        saved_path = Path(os.path.normpath(path.absolute()))
        if saved_path.is_relative_to(root):
            saved_path = saved_path.relative_to(root)
        values.append(saved_path.as_posix())
    if len(values) == 1:
        return values[0]
    return values or None


def parse_paths(value: Any, root: Path) -> list[Path]:
    """Return the resolved paths of a value from params.yaml."""
    if not value:
        return []
    items = value if isinstance(value, list) else [value]
    return [(root / Path(str(item)).expanduser()).resolve() for item in items]


def _quote_argument(text: str) -> str:
    """Quote for this system's shell. cmd.exe has only double quotes, which PowerShell accepts."""
    return f'"{text}"' if sys.platform == "win32" else shlex.quote(text)


def extend_paths(document: Any, key: str, paths: Sequence[Path], root: Path) -> bool:
    """Set `document[key]` to `paths`, which must include the saved ones. Return if it changed."""
    saved_value = document.get(key, Settings.model_fields[key].default)
    saved_paths = parse_paths(saved_value, root)
    requested_paths = [path.resolve() for path in paths]
    if not paths or saved_paths == requested_paths:
        return False
    if not set(saved_paths) <= set(requested_paths):
        requested_value = ", ".join(map(str, paths))
        if len(paths) > 1:
            requested_value = f"[{requested_value}]"
        assignment = _quote_argument(f"{key}={requested_value}")
        raise DataError(
            f"{PARAMS_FILE_NAME} has `{key}: {saved_value}`, not {requested_value}. To add to it, "
            f"name both. To change it, leave the argument out and give --set {assignment}; "
            "the cache is kept",
            code="conflicting-paths",
        )
    document[key] = format_paths(paths, root)
    return True
