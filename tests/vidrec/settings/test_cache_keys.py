import pytest

from vidrec.configuration.recipes import load_recipe
from vidrec.settings import cache_keys
from vidrec.settings.params_file import validate_settings
from vidrec.settings.schema import Frames, Sampling
from vidrec.versions import ALGORITHMS

WEIGHTS_ID = "0" * 32


class ExtendedSampling(Sampling):
    added: int = 3


class FramesWithNewDefault(Frames):
    scaling: str = "quick"


@pytest.fixture(scope="module")
def settings():
    return validate_settings(load_recipe("catnet"), "catnet")


def build_keys(settings, sampling):
    """Return the features key and the fine-tuning key of the flow stream with `sampling`."""
    stream = settings.streams["flow"].model_copy(update={"sampling": sampling})
    return (
        cache_keys.build_features_key(settings, settings.frames, stream, WEIGHTS_ID),
        cache_keys.build_finetune_key(settings, stream, WEIGHTS_ID),
    )


def test_new_field_changes_no_key_until_it_is_set(settings):
    sampling = settings.streams["flow"].sampling
    original_keys = build_keys(settings, sampling)
    assert build_keys(settings, ExtendedSampling(**sampling.model_dump())) == original_keys
    changed_keys = build_keys(settings, ExtendedSampling(**sampling.model_dump(), added=4))
    for changed_key, original_key in zip(changed_keys, original_keys, strict=True):
        assert changed_key != original_key


@pytest.mark.parametrize("scaling", ["exact", "quick"])
def test_new_default_changes_no_key(scaling):
    actual = cache_keys.build_frames_key(FramesWithNewDefault(scaling=scaling))
    assert actual == cache_keys.build_frames_key(Frames(scaling=scaling))


def test_new_features_version_changes_the_finetune_key(settings, monkeypatch):
    stream = settings.streams["rgb"]
    original_key = cache_keys.build_finetune_key(settings, stream, WEIGHTS_ID)
    monkeypatch.setitem(ALGORITHMS, "features", 2)
    assert cache_keys.build_finetune_key(settings, stream, WEIGHTS_ID) != original_key


@pytest.mark.parametrize(
    ("algorithm", "stage"), [("features", "extract-features"), ("head", "train-head")]
)
def test_new_version_makes_artifacts_stale(workspace, run_cli, monkeypatch, algorithm, stage):
    monkeypatch.setitem(ALGORITHMS, algorithm, 2)
    assert f"`vidrec {stage}" in run_cli("evaluate", cwd=workspace, status=1)
