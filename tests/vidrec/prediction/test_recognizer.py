"""Prediction with a model of clips, from Python and from the command line."""

import json
import shutil
import sys

import cv2
import numpy as np
import pytest

from pipeline import demo
from tests.support import (
    create_scene,
    encode_video,
    flip_bytes,
    read_csv_rows,
    read_metrics,
    run_command,
)
from vidrec import DataError, Recognizer
from vidrec.video import flow

VIDEO = "videos/wave/actor0_front_near.mp4"
FORK_SCRIPT = """
import multiprocessing, sys, vidrec
model_directory, video_path = sys.argv[1:]
recognizer = vidrec.Recognizer.load(model_directory, "cpu")
def predict_in_child(path): return recognizer.predict(path)
print(recognizer.predict(video_path).label)
with multiprocessing.get_context("fork").Pool(1) as pool:
    for function in (predict_in_child, recognizer.predict):
        print(pool.apply_async(function, [video_path]).get(100).label)
"""


@pytest.fixture
def model_directory(trained_clip_workspace, tmp_path):
    """A writable copy of the model."""
    return shutil.copytree(trained_clip_workspace / "artifacts/model", tmp_path / "model")


@pytest.fixture(scope="module")
def recognizer(trained_clip_workspace, tmp_path_factory):
    """The model, loaded from a copy outside its workspace."""
    target = tmp_path_factory.mktemp("copy") / "model"
    return Recognizer.load(shutil.copytree(trained_clip_workspace / "artifacts/model", target))


def update_metadata(model_directory, **fields):
    path = model_directory / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def capture_load_error(model_directory):
    with pytest.raises(DataError) as error_info:
        Recognizer.load(model_directory)
    return error_info.value


def render_actions(actions):
    frames = []
    for actor, action in enumerate(actions):
        frames += demo.render_clip(action, actor, "angled", "near")
    return np.array(frames)


def test_copied_model_reproduces_evaluation(recognizer, trained_clip_workspace):
    is_rejected = []  # one entry per correctly classified video
    for row in read_csv_rows(trained_clip_workspace / "artifacts/predictions.csv"):
        prediction = recognizer.predict(trained_clip_workspace / "videos" / row["video"])
        best_label, best_score = next(iter(prediction.scores.items()))
        assert best_label == row["predicted"]
        assert best_score == pytest.approx(float(row["score"]), abs=1e-4)
        assert prediction.label == ("uncertain" if prediction.reason else best_label)
        assert sum(prediction.scores.values()) == pytest.approx(1)
        if best_label == row["label"]:
            is_rejected.append(bool(prediction.reason))
    assert np.mean(is_rejected) == read_metrics(trained_clip_workspace)["uncertain_share"]
    assert sum(is_rejected) <= 1


def test_flow_is_computed_only_for_snippets(recognizer, tmp_path, monkeypatch):
    pair_counts = []
    original_tvl1 = flow.tvl1

    def count_pairs(*args, **kwargs):
        pair_counts.append(len(kwargs["pairs"]))
        return original_tvl1(*args, **kwargs)

    monkeypatch.setattr(flow, "tvl1", count_pairs)
    recognizer.predict(encode_video(tmp_path / "long.mp4", create_scene(seconds=6)))
    assert sum(pair_counts) == 4 * 5


def test_different_backbone_weights_are_refused(model_directory):
    streams = json.loads((model_directory / "model.json").read_text())["streams"]
    streams["rgb"]["backbone"]["content"] = "0" * 32
    update_metadata(model_directory, streams=streams)
    error = capture_load_error(model_directory)
    assert error.code == "weights-mismatch"
    assert "model.safetensors" in str(error)


def test_corrupt_head_weights_are_refused(model_directory):
    flip_bytes(model_directory / "flow.head.safetensors")
    error = capture_load_error(model_directory)
    assert error.code == "weights-mismatch"
    assert "flow.head.safetensors" in str(error)


def test_newer_format_is_refused(tmp_path):
    (tmp_path / "model.json").write_text('{"format_version": 99}')
    assert capture_load_error(tmp_path).code == "unsupported-format-version"


def test_command_expands_directory_and_continues_after_bad_video(workspace, run_cli):
    (workspace / "videos/wave/bad.mp4").write_text("no")
    arguments = ["predict", "videos/wave", "--json", "--csv", "out.csv"]
    output = run_cli(*arguments, cwd=workspace, status=1)
    records = json.loads(output[output.index("[\n") :])
    assert [record["label"] for record in records] == ["wave"] * 12
    assert "bad.mp4" in output
    table_videos = [row["video"] for row in read_csv_rows(workspace / "out.csv")]
    assert table_videos == [record["video"] for record in records]


def test_timeline_follows_actions_and_marks_blank_time_uncertain(workspace, run_cli):
    frames = render_actions(["wave", "sit-down", "stand-up"])
    encode_video(workspace / "long.mp4", np.concatenate([frames, np.zeros_like(frames[:48])]))
    run_cli("predict", "long.mp4", "--timeline", "--out", "out", cwd=workspace)
    rows = read_csv_rows(workspace / "out/long.mp4.timeline.csv")
    assert [(float(row["start"]), float(row["end"]), row["label"]) for row in rows] == [
        (0, 0.96, "wave"),
        (0.96, 1.92, "sit-down"),
        (1.92, 2.88, "stand-up"),
        (2.88, 4.8, "uncertain"),
    ]
    subtitles = (workspace / "out/long.mp4.timeline.vtt").read_text()
    assert "00:00:00.960 --> 00:00:01.920\nsit-down" in subtitles
    assert cv2.imread(str(workspace / "out/long.mp4.timeline.png")).std() > 0
    run_cli("predict", "long.mp4", "--timeline", "--background", "rest", cwd=workspace)
    assert read_csv_rows(workspace / "long.mp4.timeline.csv")[-1]["label"] == "rest"


def test_window_below_similarity_threshold_is_uncertain(
    recognizer, trained_clip_workspace, model_directory
):
    video_path = trained_clip_workspace / VIDEO
    assert -1 < recognizer.metadata.likeness_floor < 1
    assert [segment.label for segment in recognizer.timeline(video_path)] == ["wave"]
    update_metadata(model_directory, likeness_floor=1)
    segments = Recognizer.load(model_directory).timeline(video_path)
    assert [segment.label for segment in segments] == ["uncertain"]


@pytest.mark.parametrize(
    ("options", "expected_text", "status"),
    [
        (["--threshold", "0"], "only with --timeline", 2),
        (["--out", "out"], "only with --timeline", 2),
        (["--timeline", "--background", "Wave"], "[invalid-option]", 1),
        (["--depth", "depth.mp4"], "[inapplicable-option]", 1),
    ],
)
def test_inapplicable_option_is_refused(
    trained_clip_workspace, run_cli, options, expected_text, status
):
    output = run_cli("predict", VIDEO, *options, cwd=trained_clip_workspace, status=status)
    assert expected_text in output


def test_inherited_and_pickled_recognizers_work_in_forked_process(trained_clip_workspace):
    command = [sys.executable, "-c", FORK_SCRIPT, "artifacts/model", VIDEO]
    output = run_command(*command, cwd=trained_clip_workspace, env={"OMP_NUM_THREADS": "2"})
    assert output.split()[-3:] == ["wave"] * 3


def test_time_range_is_classified_alone(recognizer, tmp_path):
    clips = [demo.render_clip(action, 0, "angled", "near") for action in ("wave", "sit-down")]
    path = encode_video(tmp_path / "both.mp4", np.concatenate(clips))
    assert recognizer.predict(path, end=0.96).label == "wave"
    assert recognizer.predict(path, start=0.96, end=1.92).label == "sit-down"
