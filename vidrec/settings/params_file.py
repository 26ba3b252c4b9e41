"""Loading params.yaml into `Settings`, with errors that name the key."""

import difflib
import re
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from vidrec.errors import DataError
from vidrec.migrations import params_v1
from vidrec.settings.assignments import apply_assignments
from vidrec.settings.documents import read_document
from vidrec.settings.resolution import list_incompatibilities, resolve_settings
from vidrec.settings.schema import Settings

PARAMS_FILE_NAME = "params.yaml"
MAX_REPORTED_ERRORS = 10
# Pydantic adds the member of a union to a location, as in ("snippets", "literal['all']").
UNION_MEMBER = re.compile(r"\[|^constrained|^str$")


def load_settings(path: Path, assignments: Sequence[str] = ()) -> Settings:
    """Return the settings of a params.yaml, with `KEY=VALUE` assignments applied in memory."""
    document = read_document(path)
    apply_assignments(document, assignments)
    return validate_settings(document, describe_source(path.name, assignments))


def describe_source(file_name: str, assignments: Sequence[str]) -> str:
    """Return how error messages name a file and the assignments that were applied to it."""
    return f"{file_name} with --set" if assignments else file_name


def validate_settings(document: Mapping[str, Any], source: str) -> Settings:
    """Migrate, validate and resolve a document, without modifying it. Errors name `source`."""
    document = params_v1.upgrade_document(document)
    try:
        settings = Settings.model_validate(document)
    except ValidationError as error:
        messages = [_describe_error(details) for details in error.errors()[:MAX_REPORTED_ERRORS]]
        raise _create_settings_error(source, messages) from None
    messages = []
    for name, stream in settings.streams.items():
        messages += [f"streams.{name}: {message}" for message in list_incompatibilities(stream)]
    if messages:
        raise _create_settings_error(source, messages)
    return resolve_settings(settings)


def _create_settings_error(source: str, messages: Sequence[str]) -> DataError:
    return DataError(f"{source}: {'; '.join(dict.fromkeys(messages))}", code="invalid-settings")


def _describe_error(details: Mapping[str, Any]) -> str:
    """Return a message for one item of `ValidationError.errors()`."""
    location = [str(part) for part in details["loc"]]
    if details["type"] == "extra_forbidden":
        valid_keys = _list_section_keys(location[:-1])
        [nearest_key] = difflib.get_close_matches(location[-1].lower(), valid_keys, n=1, cutoff=0)
        return f"{'.'.join(location)} is not a setting; the nearest is {nearest_key}"
    if location == ["version"]:
        return f"this vidrec reads `version: 1` and `version: 2`, got {details['input']!r}"
    key_path = [part for part in location if not UNION_MEMBER.search(part)]
    if details["type"] == "model_type":
        message = f"should hold keys such as {_list_section_keys(key_path)[0]}"
    else:
        message = details["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"{'.'.join(key_path)}: {message}" if key_path else message


def _list_section_keys(key_path: Sequence[str]) -> list[str]:
    """Return the keys that the schema allows in the section at `key_path`."""
    section_type: Any = Settings
    for key in key_path:
        if typing.get_origin(section_type) is dict:
            section_type = typing.get_args(section_type)[1]
            continue
        section_type = section_type.model_fields[key].annotation
        if typing.get_origin(section_type) is not dict:
            members = typing.get_args(section_type) or [section_type]  # it may be optional
            section_type = next(member for member in members if issubclass(member, BaseModel))
    return [field.alias or name for name, field in section_type.model_fields.items()]
