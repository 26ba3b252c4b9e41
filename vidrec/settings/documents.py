"""YAML documents: reading, writing, and access to nested values by dotted key."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, CommentedMap, RoundTripRepresenter, YAMLError

from vidrec.errors import DataError

MAX_FILE_BYTES = 1 << 20
MAX_LINE_WIDTH = 200


class _ExplicitNullRepresenter(RoundTripRepresenter):
    """Writes None as `null`, where the base class writes an empty value."""


_ExplicitNullRepresenter.add_representer(
    type(None), lambda self, _: self.represent_scalar("tag:yaml.org,2002:null", "null")
)


def parse_document(text: str, source: str, *, keep_comments: bool = False) -> Any:
    """Parse YAML 1.2, as DVC does: `1e-3` is a number and `no` is a string.

    `source` names the text in error messages.
    """
    try:
        return YAML(typ="rt" if keep_comments else "safe", pure=True).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", error)
        raise DataError(f"{location}: {problem}", code="invalid-yaml") from error
    except RecursionError as error:
        raise DataError(f"{source}: nested too deeply", code="invalid-yaml") from error


def read_document(path: Path, *, keep_comments: bool = False) -> Any:
    """Return the top-level mapping of a YAML file."""
    if not path.is_file():
        raise DataError(
            f"{path}: no such file; `vidrec init VIDEOS` or `vidrec run VIDEOS` creates it",
            code="file-not-found",
        )
    if path.stat().st_size > MAX_FILE_BYTES:
        raise DataError(f"{path}: larger than the limit of 1 MB", code="invalid-yaml")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        message = f"{path.name}: save it as UTF-8, which DVC needs too"
        raise DataError(message, code="invalid-yaml") from error
    document = parse_document(text, path.name, keep_comments=keep_comments)
    if not isinstance(document, dict):
        raise DataError(f"{path.name}: expected lines of `key: value`", code="invalid-yaml")
    return document


def dump_document(document: Any, *, indent_lists: bool = False) -> str:
    """Return YAML text, with the comments of a document that was read with `keep_comments`."""
    yaml = YAML()
    yaml.Representer = _ExplicitNullRepresenter
    yaml.width = MAX_LINE_WIDTH
    if indent_lists:
        yaml.indent(mapping=2, sequence=4, offset=2)
    buffer = io.StringIO()
    yaml.dump(document, buffer)
    return buffer.getvalue()


def copy_with_comment(source: CommentedMap, target: CommentedMap, key: str) -> None:
    """Set `target[key]` to `source[key]`, and replace the comment that follows the key."""
    target[key] = source[key]
    if comment := source.ca.items.get(key):  # ruamel has no public getter for comments
        target.ca.items[key] = comment


def copy_section(section: Mapping[str, Any]) -> Any:
    """Return a shallow copy that keeps comments, and is no longer the target of a YAML alias."""
    if not isinstance(section, CommentedMap):
        return dict(section)
    copy = section.copy()
    copy.yaml_set_anchor(None)
    return copy


def flatten_document(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf value with its dotted key."""
    for key, value in section.items():
        if isinstance(value, dict) and value:
            yield from flatten_document(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def fill_defaults(document: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `document` with `defaults` for the dotted keys that it lacks.

    In a dotted key, `*` stands for every key of that section.
    """
    result = dict(document)
    for dotted_key, value in defaults.items():
        result = _fill_default(result, dotted_key.split("."), value)
    return result


def _fill_default(section: Any, key_path: Sequence[str], value: Any) -> Any:
    if not isinstance(section, dict):
        return section  # schema validation reports it
    key, *child_path = key_path
    result = dict(section)
    if not child_path:
        result.setdefault(key, value)
    elif key == "*":
        for name, child in section.items():
            result[name] = _fill_default(child, child_path, value)
    else:
        result[key] = _fill_default(section.get(key, {}), child_path, value)
    return result
