"""The recipes that a new params.yaml starts from: `common.yaml` plus `TASK/NAME.yaml`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vidrec.errors import DataError
from vidrec.settings.assignments import remove_value, set_value
from vidrec.settings.documents import copy_with_comment, read_document
from vidrec.settings.schema import DEFAULT_TASK, DEFAULTS_BY_TASK

RECIPE_DIRECTORY = Path(__file__).parent
DEFAULT_RECIPE = "default"
RECIPE_NAMES = (DEFAULT_RECIPE, "fast", "accurate", "catnet", "multiview")
RECIPE_KEYS = ("fusion", "streams")  # the keys that a recipe's file holds
# As published: every frame is kept, and flow is solved for every pair at full resolution.
PAPER_PREPROCESSING = {
    "keep_frames": True,
    "scaling": "exact",
    "flow.pairs": "all",
    "flow.short_side": None,
}
RECORDING_PREPROCESSING = {
    "short_side": 224,
    "keep_frames": "used",
    "discard_frames": True,
    "scaling": "quick",
    "flow.short_side": 128,
    "flow.adaptive_size": False,  # it would make a step's flow depend on its whole chunk
    "still_tolerance": 8,
}
# Departures from the task's defaults, by (task, recipe).
PREPROCESSING_OVERRIDES: dict[tuple[str, str | None], dict[str, Any]] = {
    ("clips", "catnet"): PAPER_PREPROCESSING,
    ("clips", "multiview"): PAPER_PREPROCESSING,
    ("recordings", "default"): RECORDING_PREPROCESSING,
    ("recordings", "accurate"): RECORDING_PREPROCESSING,
    ("recordings", "fast"): RECORDING_PREPROCESSING | {"short_side": 96, "flow.short_side": 96},
}
# A subject fills its box, so smaller inputs suffice. These apply to a workspace with boxes.
BOX_RECIPE_NAMES = (DEFAULT_RECIPE, "accurate")
BOX_PREPROCESSING = {"short_side": 168}
BOX_STREAM_SETTINGS = {
    "streams.rgb.backbone.size": 168,
    "streams.rgb.backbone.grid": 6,
    "streams.flow.backbone.size": 96,
}


def _has_box_sizes(name: str | None, task: str, *, has_boxes: bool) -> bool:
    return has_boxes and task == "recordings" and name in BOX_RECIPE_NAMES


def get_preprocessing(name: str | None, task: str, *, has_boxes: bool = False) -> Mapping[str, Any]:
    """Return a recipe's frame and flow settings, by dotted key."""
    if str(task) not in DEFAULTS_BY_TASK:
        raise DataError(
            f"task must be one of {', '.join(DEFAULTS_BY_TASK)}, got {task}",
            code="invalid-settings",
        )
    preprocessing = {**DEFAULTS_BY_TASK[task], **PREPROCESSING_OVERRIDES.get((task, name), {})}
    if _has_box_sizes(name, task, has_boxes=has_boxes):
        return preprocessing | BOX_PREPROCESSING
    return preprocessing


def set_preprocessing(document: Any, name: str, task: str) -> None:
    """Write a recipe's frame and flow settings into `document`."""
    preprocessing = get_preprocessing(name, task, has_boxes=bool(document.get("boxes")))
    for dotted_key, value in preprocessing.items():
        set_value(document, dotted_key, value)


def remove_recording_preprocessing(document: Any) -> None:
    """Remove the frame and flow settings that only the recipes of recordings write."""
    for dotted_key in RECORDING_PREPROCESSING.keys() - DEFAULTS_BY_TASK["clips"].keys():
        remove_value(document, dotted_key)


def load_recipe(name: str, task: str = DEFAULT_TASK, *, has_boxes: bool = False) -> Any:
    """Return the document of a complete params.yaml, with its comments."""
    document = read_document(RECIPE_DIRECTORY / "common.yaml", keep_comments=True)
    document["task"] = task
    set_preprocessing(document, name, task)
    paths = {path.stem: path for path in sorted((RECIPE_DIRECTORY / task).glob("*.yaml"))}
    if name not in paths:
        raise DataError(
            f"there is no recipe {name} for {task}, only {', '.join(paths)}", code="unknown-recipe"
        )
    recipe = read_document(paths[name], keep_comments=True)
    for key in RECIPE_KEYS:
        copy_with_comment(recipe, document, key)
    if _has_box_sizes(name, task, has_boxes=has_boxes):
        for dotted_key, value in BOX_STREAM_SETTINGS.items():
            set_value(document, dotted_key, value)
    return document
