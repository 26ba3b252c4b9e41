import logging
import shlex
import shutil
from pathlib import Path

import pytest

from tests.released.archives import FORMAT1_DIRECTORY
from tests.support import ROOT, build_set_options, encode_video, get_modification_times
from vidrec import DataError
from vidrec.configuration.params import ConfigurationRequest, create_params, update_params
from vidrec.configuration.recipes import RECIPE_NAMES
from vidrec.settings.params_file import load_settings


def save_update(root, *assignments, recipe=None):
    """Update the params.yaml in `root`, and return the settings that it then holds."""
    update_params(root, ConfigurationRequest(recipe=recipe, assignments=assignments)).save()
    return load_settings(root / "params.yaml")


@pytest.fixture
def params_path(tmp_path):
    """A params.yaml of the recipe `fast`, with two edited values and a user's comment."""
    assignments = ["seed=7", "streams.rgb.backbone.size=64"]
    create_params(tmp_path, ConfigurationRequest([tmp_path], [], "fast", assignments)).save()
    path = tmp_path / "params.yaml"
    path.write_text("# Pilot study\n" + path.read_text())
    return path


@pytest.mark.parametrize("recipe", RECIPE_NAMES)
def test_created_file_loads_as_the_same_settings(tmp_path, recipe):
    request = ConfigurationRequest([tmp_path], [], recipe, [r"columns.view=cam\d: #", "seed=3"])
    configuration = create_params(tmp_path, request)
    configuration.save()
    assert load_settings(tmp_path / "params.yaml") == configuration.workspace.settings
    assert configuration.workspace.settings.seed == 3
    assert configuration.text.startswith("#")


@pytest.mark.parametrize(
    ("table", "expected_streams"),
    [
        ("video,label\na.mp4,wave\n", ["rgb"]),
        ("video,label,depth\na.mp4,wave,a_depth.mp4\n", ["rgb", "depth"]),
    ],
)
def test_multiview_has_a_depth_stream_only_for_depth_videos(tmp_path, table, expected_streams):
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text(table)
    request = ConfigurationRequest([tmp_path], [labels_path], "multiview", ["task=clips"])
    assert list(create_params(tmp_path, request).workspace.settings.streams) == expected_streams


@pytest.mark.parametrize(
    "assignments", [["task=films"], ["task=recordings", "step=x"], ["task=recordings", "fps=x"]]
)
def test_invalid_task_setting_is_rejected(tmp_path, assignments):
    with pytest.raises(DataError) as error:
        create_params(tmp_path, ConfigurationRequest([tmp_path], assignments=assignments))
    assert error.value.code == "invalid-settings"


def test_demo_has_the_streams_of_fast(tmp_path):
    configuration = create_params(tmp_path, ConfigurationRequest([tmp_path], recipe="fast"))
    assert load_settings(ROOT / "params.yaml").streams == configuration.workspace.settings.streams


def test_conflicting_labels_error_suggests_a_valid_shell_argument(params_path):
    root = params_path.parent
    save_update(root, "labels=old.csv")
    with pytest.raises(DataError) as error:
        update_params(root, ConfigurationRequest(labels=[Path("a b.csv"), Path("c.csv")]))
    assert error.value.code == "conflicting-paths"
    suggestion = str(error.value).partition("--set ")[2].partition(";")[0]
    [assignment] = shlex.split(suggestion)
    assert save_update(root, assignment).labels == ["a b.csv", "c.csv"]


def test_run_saves_assignments_only_if_new_and_valid(workspace, run_cli):
    path = workspace / "params.yaml"
    arguments = ["run", *build_set_options("streams.flow=null", "fusion=fixed")]
    assert "streams.flow=null; fusion=fixed" in run_cli(*arguments, cwd=workspace)
    settings = load_settings(path)
    assert list(settings.streams) == ["rgb"]
    assert settings.fusion == "fixed"
    assert settings.short_side == 64
    expected_times = get_modification_times(workspace, "params.yaml")
    run_cli(*arguments, cwd=workspace)
    run_cli("run", *build_set_options("group_pattern=nobody"), cwd=workspace, status=1)
    assert get_modification_times(workspace, "params.yaml") == expected_times


def test_same_recipe_keeps_edited_streams(params_path):
    assert save_update(params_path.parent, recipe="fast").streams["rgb"].backbone.size == 64


def test_other_recipe_replaces_only_the_streams(params_path, caplog):
    caplog.set_level(logging.INFO, "vidrec")
    settings = save_update(params_path.parent, "streams.flow=null", recipe="default")
    assert list(settings.streams) == ["rgb"]
    assert "xclip" in settings.streams["rgb"].backbone.name
    assert settings.seed == 7
    assert "streams.rgb.backbone.size=64" in caplog.text
    text = params_path.read_text()
    assert text.startswith("# Pilot study")
    assert "X-CLIP" in text
    assert "Both are frozen" not in text


@pytest.mark.parametrize(("assignments", "expected"), [([], "all"), (["fps=10"], "used")])
def test_paper_recipe_replaces_only_unedited_preprocessing(params_path, assignments, expected):
    save_update(params_path.parent, *assignments)
    assert save_update(params_path.parent, recipe="catnet").flow.pairs == expected


def test_other_task_replaces_streams_and_preprocessing(params_path):
    settings = save_update(params_path.parent, "task=recordings")
    assert settings.fps == 30
    assert settings.step == 0.25
    assert settings.streams["rgb"].head.name == "temporal"
    assert save_update(params_path.parent, "task=clips").step is None


def test_edited_recipe_key_is_rejected_until_the_streams_are_replaced(params_path):
    params_path.write_text(params_path.read_text().replace("recipe: fast", "recipe: accurate"))
    with pytest.raises(DataError, match="vidrec run --recipe accurate"):
        save_update(params_path.parent)
    assert "video" in save_update(params_path.parent, recipe="accurate").streams


def test_edited_recipe_key_without_streams_from_logs_a_warning(tmp_path, caplog):
    path = Path(shutil.copy(FORMAT1_DIRECTORY / "fast.yaml", tmp_path / "params.yaml"))
    save_update(tmp_path)
    assert not caplog.records
    path.write_text(path.read_text().replace("recipe: fast", "recipe: default"))
    save_update(tmp_path)
    [record] = caplog.records
    assert "fast" in record.getMessage()
    assert "xclip" in save_update(tmp_path, recipe="default").streams["rgb"].backbone.name


def test_updated_version1_file_keeps_its_other_settings(tmp_path):
    path = Path(shutil.copy(FORMAT1_DIRECTORY / "fast.yaml", tmp_path / "params.yaml"))
    expected = load_settings(path).model_copy(update={"seed": 5})
    assert save_update(tmp_path, "seed=5") == expected


def test_assignment_does_not_change_a_yaml_alias(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text("streams:\n  a: &a\n    backbone: {name: resnet18}\n  b: *a\n")
    assignment = "streams.a.backbone.size=64"
    for settings in (load_settings(path, [assignment]), save_update(tmp_path, assignment)):
        assert [stream.backbone.size for stream in settings.streams.values()] == [64, None]


@pytest.mark.parametrize(
    ("command", "assignment"),
    [
        ("extract-flow", "test_share=0.5"),
        ("extract-flow", "flow.pairs=used"),
        ("extract-features", "streams.rgb.head.rate=1"),
        ("extract-features", "flow.warps=1"),
    ],
)
def test_standalone_command_rejects_an_unused_setting(tmp_path, run_cli, command, assignment):
    arguments = [command, encode_video(tmp_path / "a.mp4"), "--out", "out", "--set", assignment]
    assert assignment.partition("=")[0] in run_cli(*arguments, cwd=tmp_path, status=1)
    assert not (tmp_path / "out").exists()
