"""Data stored in format 1 still opens, with the same meaning.

That release wrote the files in format1/ from synthetic videos: each recipe's params.yaml with its
cache ids, and a small workspace with the scores that its model gave. Never regenerate them.
"""

import shutil
from collections import Counter

import numpy as np
import pytest

from tests.released.archives import FORMAT1_DIRECTORY, compute_cache_ids, extract_archive, read_json
from tests.support import get_modification_times, read_csv_rows
from vidrec import Recognizer

CACHE_IDS = read_json(FORMAT1_DIRECTORY / "cache_ids.json")


@pytest.fixture
def format1_workspace(tmp_path):
    return extract_archive(FORMAT1_DIRECTORY / "workspace.tar.xz", tmp_path)


@pytest.mark.parametrize("recipe", CACHE_IDS)
def test_recipe_keeps_cache_ids(recipe):
    assert compute_cache_ids(FORMAT1_DIRECTORY / f"{recipe}.yaml") == CACHE_IDS[recipe]


def test_sparse_flow_keeps_its_cache_id():
    ids = compute_cache_ids(FORMAT1_DIRECTORY / "fast.yaml", "flow.pairs=used")
    assert ids["extract-flow"] == "713224be94f15d0d"


def compute_log_odds(scores):
    return np.log(scores["sit-down"] / scores["stand-up"])


def get_cache_times(workspace):
    """Return the modification times of entries and of the JSON records that a check rewrites."""
    entry_times = get_modification_times(workspace / "cache")
    return entry_times | get_modification_times(workspace / "cache", "**/*.json")


def list_written_paths(directory, previous_times):
    return [path for path, _ in get_modification_times(directory).items() - previous_times.items()]


@pytest.mark.slow
@pytest.mark.network
def test_model_gives_same_scores(format1_workspace):
    recognizer = Recognizer.load(format1_workspace / "artifacts/model")
    for record in read_json(format1_workspace / "scores.json"):
        actual = compute_log_odds(recognizer.predict(format1_workspace / record["video"]).scores)
        # late.mp4 has a pair of dissimilar frames, whose flow moves by up to 0.4 px with rounding.
        tolerance = 1e-3 if record["video"] == "videos/odd/late.mp4" else 2e-5
        assert actual == pytest.approx(compute_log_odds(record["scores"]), abs=tolerance), record


@pytest.mark.slow
@pytest.mark.network
def test_run_recomputes_only_incorrect_cache_entries(format1_workspace, run_cli):
    previous_times = get_modification_times(format1_workspace / "cache")
    previous_predictions = read_csv_rows(format1_workspace / "artifacts/predictions.csv")
    previous_splits = read_csv_rows(format1_workspace / "splits.csv")
    expected_params = (format1_workspace / "params.yaml").read_text()

    run_cli("run", cwd=format1_workspace)

    name_by_id = {
        row["id"]: row["video"] for row in read_csv_rows(format1_workspace / "artifacts/decode.csv")
    }
    written_paths = list_written_paths(format1_workspace / "cache", previous_times)
    # 2: flow and its features. 4: frames, flow and the features of both streams.
    assert Counter(name_by_id[path.stem] for path in written_paths) == {
        "odd/slow.mp4": 2,
        "odd/doubled.mp4": 2,
        "odd/deep.mkv": 4,
        "odd/late.mp4#t=0.96,1.44": 4,
    }
    assert (format1_workspace / "params.yaml").read_text() == expected_params
    splits = read_csv_rows(format1_workspace / "splits.csv")
    for previous_row, row in zip(previous_splits, splits, strict=True):
        assert previous_row.items() <= row.items()
    predictions = read_csv_rows(format1_workspace / "artifacts/predictions.csv")
    assert [row["video"] for row in predictions] == [row["video"] for row in previous_predictions]
    expected_times = get_cache_times(format1_workspace)
    run_cli("run", cwd=format1_workspace)
    assert get_cache_times(format1_workspace) == expected_times


@pytest.mark.slow
def test_features_and_heads_are_scored_without_videos(format1_workspace, run_cli):
    expected_predictions = (format1_workspace / "artifacts/predictions.csv").read_text()
    expected_times = get_modification_times(
        format1_workspace / "artifacts/heads", "**/*.safetensors"
    )
    for name in ("videos", "cache"):
        shutil.rmtree(format1_workspace / name)
    run_cli("train-head", cwd=format1_workspace)
    run_cli("evaluate", cwd=format1_workspace)
    times = get_modification_times(format1_workspace / "artifacts/heads", "**/*.safetensors")
    assert times == expected_times
    assert (format1_workspace / "artifacts/predictions.csv").read_text() == expected_predictions
    assert read_json(format1_workspace / "artifacts/model/model.json")["input_version"] == 1


@pytest.mark.slow
def test_standalone_flow_is_recomputed_only_where_incorrect(format1_workspace, run_cli):
    previous_times = get_modification_times(format1_workspace / "flow")
    videos = ["videos/odd/slow.mp4", "videos/sit-down/actor0.mp4"]
    run_cli(
        "extract-flow", *videos, "--out", "flow", "--set", "short_side=48", cwd=format1_workspace
    )
    written_paths = list_written_paths(format1_workspace / "flow", previous_times)
    assert [path.name for path in written_paths] == ["slow.mp4.h5"]


@pytest.mark.slow
def test_denseflow_images_and_lists_are_replaceable(format1_workspace, run_cli):
    arguments = ["--out", "pictures", "--format", "denseflow", "--bound", "5"]
    run_cli("extract-flow", "videos/sit-down", *arguments, cwd=format1_workspace)
    assert len((format1_workspace / "pictures/list.txt").read_text().splitlines()) == 5
