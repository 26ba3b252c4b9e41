"""Workspaces, models and predictions of format 2 open unchanged.

Commit 90e23ca wrote the files in format2/ from synthetic videos, on a CPU without bfloat16: each
recipe's params.yaml with its cache ids, and one workspace for each task. In a workspace,
`expected*.json` is the output of `predict --json`, and `predictions/` is its output directory.
Absolute paths in them begin with /tmp/study, so the tests see a workspace that has been moved.
Never regenerate these files.
"""

import json
import shutil

import pytest

from tests.released.archives import FORMAT2_DIRECTORY, compute_cache_ids, extract_archive, read_json
from tests.support import get_modification_times, read_csv_rows

CACHE_IDS = read_json(FORMAT2_DIRECTORY / "cache_ids.json")
TASKS = ("clips", "recordings")
SCORE_TOLERANCE = 2e-3  # features are rounded to float16, and CPUs differ in the last bit
# `auto` may select bfloat16 or int16.
FLOAT32_OPTIONS = ("--device", "cpu", "--precision", "float32")


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    """The extracted archive, which no test modifies."""
    output_directory = tmp_path_factory.mktemp("format2")
    return extract_archive(FORMAT2_DIRECTORY / "workspaces.tar.xz", output_directory)


@pytest.fixture
def copy_workspace(original_directory, tmp_path):
    return lambda task: shutil.copytree(original_directory / task, tmp_path / task)


def assert_contains(actual, expected):
    """Compare JSON values. Objects may have gained keys, and floats have a tolerance."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=SCORE_TOLERANCE)
    else:
        assert actual == expected


def parse_json_output(output):
    """Return the JSON list that follows the progress messages."""
    return json.JSONDecoder().raw_decode(output, output.index("[\n"))[0]


def get_computed_file_times(workspace):
    """Return the modification times of cache entries, features and trained heads."""
    times = get_modification_times(workspace)
    times |= get_modification_times(workspace / "artifacts/heads", "**/*.safetensors")
    return {path: time for path, time in times.items() if not path.match("thumbnails*.h5")}


@pytest.mark.parametrize("recipe", CACHE_IDS)
def test_recipe_keeps_cache_ids(recipe):
    assert compute_cache_ids(FORMAT2_DIRECTORY / f"{recipe}.yaml") == CACHE_IDS[recipe]


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize("task", TASKS)
def test_run_recomputes_nothing(task, copy_workspace, original_directory, run_cli):
    workspace = copy_workspace(task)
    original_path = original_directory / task
    expected_times = get_computed_file_times(workspace)

    run_cli("run", cwd=workspace)

    assert get_computed_file_times(workspace) == expected_times
    for name in ("params.yaml", "splits.csv", "artifacts/manifest.csv"):
        assert (workspace / name).read_bytes() == (original_path / name).read_bytes(), name
    metrics_name = "artifacts/metrics.json"
    assert_contains(read_json(workspace / metrics_name), read_json(original_path / metrics_name))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "table"), [("clips", "predictions.csv"), ("recordings", "bouts.csv")]
)
def test_features_and_heads_are_scored_without_videos(task, table, copy_workspace, run_cli):
    workspace = copy_workspace(task)
    table_path = workspace / "artifacts" / table
    expected_rows = read_csv_rows(table_path)
    table_path.unlink()
    shutil.rmtree(workspace / "videos")
    shutil.rmtree(workspace / "cache")
    expected_times = get_computed_file_times(workspace)

    run_cli("train-head", cwd=workspace)
    run_cli("evaluate", cwd=workspace)

    assert get_computed_file_times(workspace) == expected_times
    assert_contains(read_csv_rows(table_path), expected_rows)


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize(
    ("task", "arguments", "expected_name"),
    [
        ("clips", ["new", "--csv", "predicted.csv"], "expected.json"),
        ("clips", ["long.mp4", "--timeline", "--out", "predictions"], "expected_timeline.json"),
        ("recordings", ["new", "--out", "empty"], "expected.json"),
    ],
)
def test_model_gives_same_predictions(task, arguments, expected_name, copy_workspace, run_cli):
    workspace = copy_workspace(task)
    output = run_cli("predict", *arguments, "--json", *FLOAT32_OPTIONS, cwd=workspace)
    assert_contains(parse_json_output(output), read_json(workspace / expected_name))


@pytest.mark.slow
@pytest.mark.network
def test_output_directory_keeps_earlier_results(copy_workspace, run_cli):
    workspace = copy_workspace("recordings")
    output_directory = workspace / "predictions"
    expected_durations = read_csv_rows(output_directory / "durations.csv")
    expected_observations = read_json(output_directory / "predicted.boris")["observations"]

    arguments = ["new/actor9.mp4", "--out", "predictions", "--format", "boris", *FLOAT32_OPTIONS]
    run_cli("predict", *arguments, cwd=workspace)

    # The rows include the model id, which a new field in the model metadata must not change.
    assert_contains(read_csv_rows(output_directory / "durations.csv"), expected_durations)
    observations = read_json(output_directory / "predicted.boris")["observations"]
    assert observations.keys() == expected_observations.keys()
    for name, expected in expected_observations.items():
        events = [event[:3] for event in observations[name]["events"]]
        assert events == [event[:3] for event in expected["events"]]
