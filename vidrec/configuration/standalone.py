"""The settings of stand-alone extraction, from a recipe and `--set` assignments."""

import copy
import logging
from collections.abc import Callable, Sequence
from typing import Any

from vidrec.configuration.recipes import load_recipe
from vidrec.errors import DataError
from vidrec.settings.assignments import apply_assignments, get_assigned_key
from vidrec.settings.params_file import validate_settings
from vidrec.settings.schema import Settings, Stream

logger = logging.getLogger(__name__)

FLOW_RECIPE = "catnet"  # solves every pair at the frames' full size, as the papers do
FRAME_KEYS = ("fps", "short_side", "scaling", "region")
STREAM_KEYS = ("input", "backbone", "sampling", "finetune")


def _load_settings(recipe: str, assignments: Sequence[str]) -> Settings:
    document = load_recipe(recipe)
    apply_assignments(document, assignments)
    return validate_settings(document, "--set")


def _check_assignments(
    recipe: str, assignments: Sequence[str], has_effect: Callable[[list[str]], bool]
) -> None:
    """Raise `DataError` for an assignment whose key, split at the dots, has no effect."""
    for assignment in assignments:
        key = get_assigned_key(assignment)
        if not has_effect(key.split(".")):
            _load_settings(recipe, [assignment])  # reports an unknown key as such
            raise DataError(
                f"--set {assignment}: {key} has no effect on this command", code="unused-setting"
            )


def _affects_flow(key_path: list[str]) -> bool:
    if key_path[0] == "flow":
        return key_path[1:] not in (["pairs"], ["short_side"])
    return key_path[0] in FRAME_KEYS


def _affects_features(key_path: list[str], stream: Stream) -> bool:
    if key_path[0] == "flow":
        return stream.input == "flow" and key_path[1:] != ["pairs"]
    if key_path[0] == "streams":
        return len(key_path) < 3 or key_path[2] in STREAM_KEYS
    return key_path[0] in FRAME_KEYS


def load_flow_settings(assignments: Sequence[str] = ()) -> Settings:
    """Return the settings of stand-alone flow. An assignment without effect is an error."""
    _check_assignments(FLOW_RECIPE, assignments, _affects_flow)
    return _load_settings(FLOW_RECIPE, assignments)


def _override_stream(stream: Any, backbone: str | None, snippets: str | None) -> None:
    """Edit the section of one stream in a recipe's document."""
    sampling = stream.setdefault("sampling", {})
    sampling["near"] = False  # it would double the length of a vector
    if snippets:
        sampling["snippets"] = int(snippets) if snippets.isdecimal() else snippets
    if backbone:
        section = stream.setdefault("backbone", {})
        if section.get("name") != backbone:
            section.pop("revision", None)  # it belongs to the recipe's repository
        section["name"] = backbone
        section["size"] = None  # selects the backbone's native size


def load_feature_settings(
    recipe: str = "default",
    stream_name: str = "rgb",
    assignments: Sequence[str] = (),
    *,
    backbone: str | None = None,
    snippets: str | None = None,
    step_seconds: float | None = None,
) -> tuple[Settings, Stream]:
    """Return the settings of stand-alone features, and the stream to run.

    `backbone` and `snippets` replace the recipe's values, and `assignments` override both.
    With `step_seconds`, there is a snippet for each step instead of a fixed number.
    """
    streams = _load_settings(recipe, assignments).streams
    if stream_name not in streams:
        raise DataError(
            f"--stream {stream_name}: the recipe has only {', '.join(streams)}",
            code="unknown-stream",
        )
    _check_assignments(
        recipe, assignments, lambda key: _affects_features(key, streams[stream_name])
    )
    for assignment in assignments:
        section, *subkeys = get_assigned_key(assignment).split(".")
        if section == "streams" and subkeys and subkeys[0] != stream_name:
            logger.warning("--set %s is not used: only the stream %s runs", assignment, stream_name)

    document = load_recipe(recipe)
    # Copied, as a YAML alias may share its sections with another stream.
    stream_section = copy.deepcopy(document["streams"].get(stream_name, {}))
    _override_stream(stream_section, backbone, snippets)
    document["streams"][stream_name] = stream_section
    apply_assignments(document, assignments)
    settings = validate_settings(document, "--set")
    stream = settings.streams[stream_name]
    sampling = stream.sampling.model_copy(update={"every": step_seconds})
    return settings, stream.model_copy(update={"sampling": sampling})
