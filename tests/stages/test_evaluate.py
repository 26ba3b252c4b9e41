"""The evaluation of clips: cross-validation, label errors and rejection of unknown videos."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from pipeline import demo
from tests.support import (
    build_set_options,
    create_scene,
    encode_video,
    read_csv_rows,
    read_metrics,
    run_ffmpeg,
)
from vidrec import Recognizer

VIDEO_COUNT = 36
MISLABELLED_VIDEO = "sit-down/actor2_x_.mp4"


def write_wave_clip(path, actor):
    return encode_video(path, np.array(demo.render_clip("wave", actor, "front", "near")))


@pytest.fixture(scope="module")
def cross_validated_workspace(trained_clip_workspace, tmp_path_factory, run_cli):
    """A workspace of the synthetic clips without group or split settings, with one wrong label."""
    directory = tmp_path_factory.mktemp("cross_validated") / "workspace"
    shutil.copytree(trained_clip_workspace, directory)
    videos = directory / "videos"
    (videos / "wave/actor2_front_near.mp4").rename(videos / MISLABELLED_VIDEO)
    run_cli("run", *build_set_options("group_pattern=null", "test_share=null"), cwd=directory)
    return directory


def test_cross_validation_tests_each_video_once_with_one_fold_per_actor(cross_validated_workspace):
    rows = read_csv_rows(cross_validated_workspace / "artifacts/predictions.csv")
    metrics = read_metrics(cross_validated_workspace)
    assert metrics["cross_validated"]
    assert len(metrics["splits"]) == 4
    assert len(rows) == VIDEO_COUNT
    assert len({row["video"] for row in rows}) == VIDEO_COUNT
    assert len({(row["split"], Path(row["video"]).name[:6]) for row in rows}) == 4
    assert metrics["fused"]["top1"] == np.mean([row["label"] == row["predicted"] for row in rows])


def test_model_of_all_videos_reports_the_cross_validated_score(cross_validated_workspace, run_cli):
    artifacts = cross_validated_workspace / "artifacts"
    top1 = read_metrics(cross_validated_workspace)["fused"]["top1"]
    output = run_cli("predict", "videos/wave/actor0_front_near.mp4", cwd=cross_validated_workspace)
    assert f"{top1:.1%} on {VIDEO_COUNT}" in output
    fold_heads = {path.read_bytes() for path in artifacts.glob("heads/rgb/split[1-9].safetensors")}
    assert len(fold_heads) == 4
    assert (artifacts / "model/rgb.head.safetensors").read_bytes() not in fold_heads


def test_mislabelled_video_ranks_first_among_label_errors(cross_validated_workspace):
    artifacts = cross_validated_workspace / "artifacts"
    rows = read_csv_rows(artifacts / "suspects.csv")
    scores = [float(row["score"]) for row in rows]
    assert list(rows[0].values())[:3] == [MISLABELLED_VIDEO, "sit-down", "wave"]
    assert scores == sorted(scores, reverse=True)
    assert len(scores) == VIDEO_COUNT
    assert "may be <b>wave</b>" in (artifacts / "report.html").read_text()


def test_only_out_of_distribution_videos_are_uncertain(cross_validated_workspace, tmp_path):
    recognizer = Recognizer.load(cross_validated_workspace / "artifacts/model")
    run_ffmpeg("-f", "lavfi", "-i", "testsrc2=s=160x128:d=1", tmp_path / "pattern.mp4")
    encode_video(tmp_path / "blank.mp4", np.full_like(create_scene(), 90))
    for name, reason in (("pattern.mp4", "unlike"), ("blank.mp4", "blank")):
        prediction = recognizer.predict(tmp_path / name)
        assert prediction.label == "uncertain"
        assert reason in prediction.reason
        assert len(prediction.scores) == 3
    paths = [write_wave_clip(tmp_path / f"{actor}.mp4", actor) for actor in range(10, 16)]
    assert [recognizer.predict(path).label for path in paths].count("wave") >= 5


def test_prediction_table_adds_labels_for_videos_outside_workspace(workspace, run_cli, tmp_path):
    for actor in (7, 8):
        write_wave_clip(tmp_path / f"unlabelled/actor{actor}_new_.mp4", actor)
    encode_video(tmp_path / "unlabelled/actor6_blank_.mp4", np.zeros_like(create_scene()))
    run_cli("predict", "../unlabelled", "--csv", "predicted.csv", cwd=workspace)
    table = read_csv_rows(workspace / "predicted.csv")
    assert table[0]["label_next"] == "3"
    assert {row["label_next"] for row in table} == {"1", "2", "3"}

    run_cli("run", "--labels", "predicted.csv", cwd=workspace)
    manifest = read_csv_rows(workspace / "artifacts/manifest.csv")
    assert [row["label"] for row in manifest if "unlabelled" in row["video"]] == ["wave", "wave"]
    assert len(manifest) == VIDEO_COUNT + 2
    assert "score" not in manifest[0]
    assert read_metrics(workspace)["counts"]["set_aside"] == 0

    # The table now holds the workspace's labels, so it must not be overwritten.
    video = "../unlabelled/actor7_new_.mp4"
    output = run_cli("predict", video, "--csv", "predicted.csv", cwd=workspace, status=1)
    assert "predicted.csv" in output
    assert read_csv_rows(workspace / "predicted.csv") == table


def test_single_training_group_is_calibrated_with_a_warning(workspace, run_cli):
    for path in workspace.glob("videos/*/actor[23]*"):
        path.unlink()
    output = run_cli("run", *build_set_options("test_share=0.5", "streams.rgb=null"), cwd=workspace)
    assert "[calibration-within-groups]" in output
    assert read_metrics(workspace)["splits"]["1"]["counts"]["held_out"] > 0


@pytest.mark.slow
def test_transcoded_copies_are_in_the_same_subset(synthetic_videos, tmp_path, run_cli):
    for index, path in enumerate(sorted(synthetic_videos.glob("[sw][ia]*/*_front_*"))):
        directory = tmp_path / "videos" / path.parent.name
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory / f"{index}.mp4")
        run_ffmpeg("-i", path, "-vf", "scale=120:96", "-q:v", "6", directory / f"{100 + index}.avi")
    run_cli("init", "videos", "--recipe", "fast", cwd=tmp_path)
    run_cli("scan", cwd=tmp_path)
    rows = read_csv_rows(tmp_path / "splits.csv")
    assert len({(int(Path(row["video"]).stem) % 100, row["split"]) for row in rows}) == 8


def test_run_history_lists_changed_settings(workspace, run_cli):
    run_cli("evaluate", cwd=workspace)
    options = build_set_options("streams.rgb.head.epochs=2", "streams.flow=null")
    run_cli("run", *options, cwd=workspace)
    first, second = (line for line in run_cli("runs", cwd=workspace).splitlines() if "%" in line)
    assert "recipe fast" in first
    assert "-stream flow; rgb.head.epochs=2 " in second
