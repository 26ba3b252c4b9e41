"""Rendering of HTML pages. Each is one file that works offline, with all values escaped."""

import base64
import hashlib
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

import jinja2

from vidrec.storage.files import write_text

TEMPLATES = Path(__file__).parent / "templates"
# The numbers of entries that a report lists.
MAX_LABEL_ERROR_COUNT = 12
MAX_FAILURE_COUNT = 1000
MAX_WEAK_CLASS_COUNT = 3
MIN_SUFFICIENT_SCORE = 0.9  # a class with this score needs no more labels


def select_weakest_rows(
    metrics_by_class: Mapping[str, Mapping[str, float]], metric: str
) -> list[tuple[str, Mapping[str, float]]]:
    """Return the classes with the lowest insufficient `metric`, in ascending order."""
    sorted_rows = sorted(metrics_by_class.items(), key=lambda item: item[1][metric])
    return [
        item
        for item in sorted_rows[:MAX_WEAK_CLASS_COUNT]
        if item[1][metric] < MIN_SUFFICIENT_SCORE
    ]


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render the file `template` of TEMPLATES with `values`, and write it to `path`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda fraction: f"{100 * fraction:.1f}"
    script = (TEMPLATES / "player.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    values |= {"script": script, "script_hash": digest, "date": date.today().isoformat()}
    write_text(path, environment.get_template(template).render(values))
