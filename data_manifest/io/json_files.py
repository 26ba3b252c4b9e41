"""The JSON files that vidrec stores."""

import json
from pathlib import Path
from typing import Any

from data_manifest.errors import DataError
from data_manifest.io.atomic import WriteContext, atomic_write, write_text


def write_json(
    path: Path, value: Any, indent: int | None = 2, write_context: WriteContext = atomic_write
) -> None:
    write_text(path, json.dumps(value, indent=indent) + "\n", write_context)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: invalid JSON: {error}", code="corrupt-file") from error


def read_json_cache(path: Path) -> dict[str, Any]:
    """Read a JSON object whose content can be recomputed. A missing or corrupt file gives {}."""
    try:
        return dict(read_json(path))
    except (FileNotFoundError, ValueError, TypeError):
        return {}
