"""A params.yaml of version 1 keeps the defaults that it was written for."""

import copy

import pytest

from vidrec.settings.params_file import validate_settings

STREAMS = {"rgb": {"backbone": {"name": "resnet18"}}}


@pytest.mark.parametrize("task", ["clips", "recordings"])
@pytest.mark.parametrize("version", [{"version": 1}, {}], ids=["version-1", "no-version"])
def test_missing_keys_have_the_version1_defaults(version, task):
    settings = validate_settings({**version, "task": task, "streams": STREAMS}, "params.yaml")
    assert settings.test_share == 0.2
    assert settings.flip is True
    assert settings.fps == 25
    assert settings.short_side == 256
    assert settings.keep_frames is True
    assert settings.scaling == "exact"
    assert settings.flow.pairs == "all"
    assert settings.flow.short_side is None
    assert settings.streams["rgb"].backbone.precision is None


def test_stated_values_are_kept():
    document = {"version": 1, "test_share": None, "flow": {"pairs": "used"}, "streams": STREAMS}
    settings = validate_settings(document, "params.yaml")
    assert settings.test_share is None
    assert settings.flow.pairs == "used"


def test_validation_does_not_modify_the_document():
    document = {"version": 1, "flow": {"warps": 3}, "streams": copy.deepcopy(STREAMS)}
    expected = copy.deepcopy(document)
    validate_settings(document, "params.yaml")
    assert document == expected
