"""The relation between the streams of a params.yaml and the recipe that they came from."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from data_manifest.labels.formats.base import LabelOptions, ParseContext
from data_manifest.labels.reader import read_annotations
from vidrec.configuration import recipes
from vidrec.configuration.input_paths import parse_paths
from vidrec.configuration.task_inference import get_document_task, limit_flow_length
from vidrec.errors import DataError
from vidrec.migrations import params_v1
from vidrec.settings.assignments import apply_assignments
from vidrec.settings.documents import copy_with_comment, flatten_document
from vidrec.settings.params_file import PARAMS_FILE_NAME, validate_settings


def _load_document_recipe(document: Any, recipe: str) -> Any:
    has_boxes = bool(document.get("boxes"))
    return recipes.load_recipe(recipe, get_document_task(document), has_boxes=has_boxes)


def replace_streams(document: Any, root: Path, recipe: str, assignments: Sequence[str]) -> None:
    """Set the streams and fusion of `document` from `recipe`, then apply `assignments`."""
    recipe_document = _load_document_recipe(document, recipe)
    limit_flow_length(recipe_document["streams"], document)
    for key in recipes.RECIPE_KEYS:
        copy_with_comment(recipe_document, document, key)
    document["recipe"] = recipe
    document["streams_from"] = recipe
    apply_assignments(document, assignments)
    if recipe == "multiview" and not _has_depth_videos(document, root):
        document["streams"].pop("depth", None)


def _has_depth_videos(document: Any, root: Path) -> bool:
    settings = validate_settings(document, PARAMS_FILE_NAME)
    context = ParseContext(LabelOptions(encoding=settings.annotations.encoding))
    return any(
        annotation.depth_path
        for path in parse_paths(settings.labels, root)
        for annotation in read_annotations(path, context)
    )


def list_stream_edits(document: Any) -> list[str]:
    """Return `KEY=VALUE` for each value of the streams that differs from their recipe."""
    original_values = {}
    with suppress(DataError):  # without a known recipe, every value is an edit
        recipe = _load_document_recipe(document, str(params_v1.get_source_recipe(document)))
        original_values = dict(flatten_document(recipe))
    sections = {key: document[key] for key in recipes.RECIPE_KEYS if key in document}
    return [
        f"{key}={value}"
        for key, value in flatten_document(sections)
        if original_values.get(key) != value
    ]
