"""Creating, updating and loading a workspace's params.yaml."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_manifest.errors import format_truncated_list
from data_manifest.io.atomic import write_text
from vidrec.configuration import recipes
from vidrec.configuration.input_paths import extend_paths, format_paths
from vidrec.configuration.recipe_streams import list_stream_edits, replace_streams
from vidrec.configuration.task_inference import (
    OMITTED_STREAM_KEYS,
    configure_task,
    get_document_task,
)
from vidrec.migrations.params_v1 import get_source_recipe
from vidrec.settings.assignments import apply_assignments
from vidrec.settings.documents import dump_document, flatten_document, read_document
from vidrec.settings.params_file import (
    PARAMS_FILE_NAME,
    describe_source,
    load_settings,
    validate_settings,
)
from vidrec.settings.schema import DEFAULTS_BY_TASK, Settings
from vidrec.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

MAX_LISTED_EDITS = 20


@dataclass(frozen=True)
class ConfigurationRequest:
    """The arguments of `vidrec init` and `vidrec run`."""

    videos: Sequence[Path] = ()
    labels: Sequence[Path] = ()
    recipe: str | None = None
    assignments: Sequence[str] = ()  # each is KEY=VALUE, as for --set
    boxes: Sequence[Path] = ()

    def list_top_level_assignments(self) -> list[str]:
        """Return the assignments that can be applied before the streams are chosen."""
        return [item for item in self.assignments if not item.startswith("streams")]


@dataclass(frozen=True)
class PendingConfiguration:
    """Settings that are not saved yet, so that a caller can first check them against the data."""

    workspace: Workspace
    text: str | None  # the new content of params.yaml; None if the settings are unchanged
    summary: str = ""  # logged by `save`

    def save(self) -> None:
        if self.text is not None:
            write_text(self.workspace.root / PARAMS_FILE_NAME, self.text)
            logger.info("%s", self.summary)


def load_workspace(root: Path, assignments: Sequence[str] = ()) -> Workspace:
    """Return the workspace at `root`, with `assignments` applied in memory only."""
    settings = load_settings(root / PARAMS_FILE_NAME, assignments)
    _warn_of_recipe_mismatch(settings)
    return Workspace(root, settings)


def prepare_params(root: Path, request: ConfigurationRequest) -> PendingConfiguration:
    """Call `create_params` if `root` has no params.yaml yet, else `update_params`."""
    if request.videos and not (root / PARAMS_FILE_NAME).exists():
        return create_params(root, request)
    return update_params(root, request)


def create_params(root: Path, request: ConfigurationRequest) -> PendingConfiguration:
    """Return a new params.yaml from a recipe, for the task that the labels imply."""
    recipe = request.recipe or recipes.DEFAULT_RECIPE
    top_level_assignments = request.list_top_level_assignments()
    document = recipes.load_recipe(recipes.DEFAULT_RECIPE)
    document["videos"] = format_paths(request.videos, root)
    document["labels"] = format_paths(request.labels, root)
    document["boxes"] = format_paths(request.boxes, root)
    apply_assignments(document, top_level_assignments)
    configure_task(document, root, recipe, top_level_assignments, infer=True)
    replace_streams(document, root, recipe, request.assignments)
    settings = validate_settings(document, "--set")
    _add_stream_defaults(document, settings)
    return PendingConfiguration(
        Workspace(root, settings), dump_document(document), f"wrote {PARAMS_FILE_NAME}"
    )


def update_params(root: Path, request: ConfigurationRequest) -> PendingConfiguration:
    """Return the existing params.yaml with `request` applied. Its comments and version are kept.

    Another recipe or task replaces the streams.
    """
    document = read_document(root / PARAMS_FILE_NAME, keep_comments=True)
    old_values = dict(flatten_document(document))
    old_task = get_document_task(document)
    old_recipe = get_source_recipe(document)
    changes = list(request.assignments)
    stream_edits = list_stream_edits(document)

    top_level_assignments = request.list_top_level_assignments()
    apply_assignments(document, top_level_assignments)
    paths_by_key = {"videos": request.videos, "labels": request.labels, "boxes": request.boxes}
    for key, paths in paths_by_key.items():
        if extend_paths(document, key, paths, root):
            changes.append(f"{key}={document[key]}")

    is_new_task = get_document_task(document) != old_task
    if is_new_task or (request.recipe and request.recipe != old_recipe):
        fallback = old_recipe if old_recipe in recipes.RECIPE_NAMES else recipes.DEFAULT_RECIPE
        recipe = request.recipe or fallback
        if is_new_task:
            configure_task(document, root, recipe, top_level_assignments, infer=False)
        elif _has_preprocessing(document, old_recipe):
            recipes.set_preprocessing(document, recipe, old_task)
        replace_streams(document, root, recipe, request.assignments)
        changes.insert(0, f"the streams of recipe {recipe}")
        if stream_edits:
            edit_list = format_truncated_list(stream_edits, MAX_LISTED_EDITS)
            changes.append(f"the old streams were removed, with their {edit_list}")
    else:
        if request.recipe:
            document["recipe"] = request.recipe
        apply_assignments(document, request.assignments)

    settings = validate_settings(document, describe_source(PARAMS_FILE_NAME, request.assignments))
    _warn_of_recipe_mismatch(settings)
    workspace = Workspace(root, settings)
    if dict(flatten_document(document)) == old_values:
        return PendingConfiguration(workspace, None)
    _add_stream_defaults(document, settings)
    summary = "; ".join(changes) or f"recipe={request.recipe}"
    return PendingConfiguration(
        workspace, dump_document(document), f"saved in {PARAMS_FILE_NAME}: {summary}"
    )


def _has_preprocessing(document: Any, recipe: str | None) -> bool:
    """Return whether `document` states the frame and flow settings of `recipe`, all unedited."""
    task = get_document_task(document)
    expected = recipes.get_preprocessing(recipe, task, has_boxes=bool(document.get("boxes")))
    items = dict(flatten_document(document)).items()
    # In vidrec 0.2.0, the recipes of recordings wrote the defaults of their task.
    has_task_defaults = DEFAULTS_BY_TASK[task].items() <= items
    return expected.items() <= items or has_task_defaults


def _add_stream_defaults(document: Any, settings: Settings) -> None:
    """Add the keys that each stream lacks, since DVC requires those that dvc.yaml lists."""
    for name, stream in document["streams"].items():
        defaults = settings.streams[name].model_dump(exclude=OMITTED_STREAM_KEYS[settings.task])
        for key, value in defaults.items():
            stream.setdefault(key, value)


def _warn_of_recipe_mismatch(settings: Settings) -> None:
    source_recipe = get_source_recipe(settings.model_dump())
    if settings.recipe and source_recipe != settings.recipe:
        logger.warning(
            "%s has `recipe: %s`, but the streams that apply are those of %s; "
            "`vidrec run --recipe %s` replaces them",
            PARAMS_FILE_NAME,
            settings.recipe,
            source_recipe,
            settings.recipe,
        )
