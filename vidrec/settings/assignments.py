"""The option `--set KEY=VALUE`: changes to a params.yaml document by dotted key."""

import re
from collections.abc import Sequence
from typing import Any

from vidrec.errors import DataError
from vidrec.settings.documents import copy_section, parse_document

# Removing one of these is no error if it is absent, so that a saved command can be repeated.
RECIPE_STREAM_NAMES = ("rgb", "flow", "depth", "video", "semantic")


def get_assigned_key(assignment: str) -> str:
    return assignment.partition("=")[0].strip()


def apply_assignments(document: Any, assignments: Sequence[str]) -> None:
    """Apply each `a.b.c=VALUE` to `document`, in place. `streams.NAME=null` removes a stream.

    A revision belongs to one repository, so a new `backbone.name` removes `backbone.revision`,
    unless that is assigned too.
    """
    assigned_keys = set(map(get_assigned_key, assignments))
    for assignment in assignments:
        source = f"--set {assignment}"
        parents, key, value = _parse_assignment(assignment)
        section = _get_writable_section(document, parents, source)
        if parents == ["streams"] and value is None:
            _remove_stream(section, key, source)
            continue
        is_backbone_name = parents[-1:] == ["backbone"] and key == "name"
        is_revision_assigned = ".".join([*parents, "revision"]) in assigned_keys
        if is_backbone_name and value != section.get(key) and not is_revision_assigned:
            section.pop("revision", None)
        section[key] = value


def set_value(document: Any, dotted_key: str, value: Any) -> None:
    """Set one value in place, and create its missing parent sections."""
    *parents, key = dotted_key.split(".")
    _get_writable_section(document, parents, dotted_key)[key] = value


def remove_value(document: Any, dotted_key: str) -> None:
    """Remove one value in place, if it is present."""
    *parents, key = dotted_key.split(".")
    _get_writable_section(document, parents, dotted_key).pop(key, None)


def _parse_assignment(assignment: str) -> tuple[list[str], str, Any]:
    """Return the parent keys, the last key and the value.

    The value is YAML, except that an unquoted regular expression is taken literally.
    """
    dotted_key, separator, text = assignment.partition("=")
    if not separator or re.search(r"[][]|\.\.|^\.|\.$", dotted_key):
        raise DataError(
            f"--set {assignment}: expected KEY=VALUE, as in seed=1 or test_values=[a,b]",
            code="invalid-assignment",
        )
    *parents, key = dotted_key.strip().split(".")
    is_pattern = key == "group_pattern" or parents == ["columns"]
    if is_pattern and not re.fullmatch(r"null|'.*'|\".*\"|", text):
        return parents, key, text
    return parents, key, parse_document(text, f"--set {assignment}")


def _get_writable_section(document: Any, key_path: Sequence[str], source: str) -> Any:
    """Return the section at `key_path`, copied in case a YAML alias shares it with another."""
    section = document
    for key in key_path:
        child = section.get(key) or {}
        if not isinstance(child, dict):
            raise DataError(f"{source}: {key} has no keys", code="invalid-assignment")
        section[key] = copy_section(child)
        section = section[key]
    return section


def _remove_stream(streams: dict[str, Any], name: str, source: str) -> None:
    removed_stream = streams.pop(name, None)
    if removed_stream is None and name not in RECIPE_STREAM_NAMES:
        raise DataError(
            f"{source}: there is no such stream, only {', '.join(streams)}", code="unknown-stream"
        )
