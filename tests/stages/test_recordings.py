"""All stages and prediction, on synthetic recordings."""

import json
import shutil

import numpy as np
import pytest

from pipeline import demo
from tests.data_manifest.support import create_observation, create_project
from tests.support import (
    ONE_EPOCH_OPTIONS,
    build_set_options,
    get_modification_times,
    read_csv_rows,
    read_metrics,
    run_command,
    run_ffmpeg,
)
from vidrec import Features, Recognizer
from vidrec.bouts.segments import BoutStatistics, Segment
from vidrec.tasks.recordings.heads.temporal import CONTEXT_STEPS
from vidrec.tasks.recordings.report import find_sparse_behaviours
from vidrec.tasks.recordings.step_scores import load_scores
from vidrec.tasks.recordings.training import stream_training

BEHAVIOURS = ["kick", "squat", "wave"]
RECORDING_SECONDS = 47
STEPS_PER_SECOND = 4


def read_segments(path, video=None):
    """Return the rows of a bout table as segments, only those of `video` if it is given."""
    rows = (row for row in read_csv_rows(path) if video in (None, row["video"]))
    return [Segment(float(row["start"]), float(row["end"]), row["label"]) for row in rows]


def remove_scores(bouts):
    return [Segment(bout.start, bout.end, bout.label) for bout in bouts]


def get_covered_seconds(bouts):
    """Return the time up to which `bouts` cover the recording without a gap."""
    end = 0
    for bout in sorted(bouts, key=lambda bout: bout.start):
        if bout.start <= end:
            end = max(end, bout.end)
    return end


def get_test_video(workspace):
    [video] = {row["video"] for row in read_csv_rows(workspace / "artifacts/bouts.csv")}
    return video


def read_durations(workspace, label):
    """Return the row of `label` in artifacts/durations.csv."""
    rows = read_csv_rows(workspace / "artifacts/durations.csv")
    return next(row for row in rows if row["label"] == label)


def test_metrics_are_those_of_the_written_bouts(trained_recording_workspace):
    workspace = trained_recording_workspace
    metrics = read_metrics(workspace)
    true_bouts = read_segments(workspace / "bouts.csv", get_test_video(workspace))
    predicted_bouts = read_segments(workspace / "artifacts/bouts.csv")
    expected = BoutStatistics.from_bouts(true_bouts, predicted_bouts, BEHAVIOURS).compute_metrics()
    assert metrics["task"] == "recordings"
    assert "step: 0.25" in (workspace / "params.yaml").read_text()
    assert get_covered_seconds(predicted_bouts) == pytest.approx(RECORDING_SECONDS, abs=0.05)
    assert metrics["fused"] == expected
    assert metrics["fused"]["time_f1"] > 0.7
    wave_count = sum(bout.label == "wave" for bout in true_bouts)
    assert int(read_durations(workspace, "wave")["true_count"]) == wave_count


def test_changed_test_labels_affect_neither_cache_nor_predictions(recording_workspace, run_cli):
    workspace = recording_workspace
    modification_times = get_modification_times(workspace / "cache")
    predicted_bouts = (workspace / "artifacts/bouts.csv").read_text()
    old_metrics = read_metrics(workspace)
    assert not find_sparse_behaviours(old_metrics)
    video = get_test_video(workspace)
    labels = (workspace / "bouts.csv").read_text()
    (workspace / "bouts.csv").write_text(labels.replace(f"{video},wave", f"{video},background"))

    run_cli("run", cwd=workspace)
    metrics = read_metrics(workspace)
    assert get_modification_times(workspace / "cache") == modification_times
    assert (workspace / "artifacts/bouts.csv").read_text() == predicted_bouts
    assert metrics["fused"] != old_metrics["fused"]
    assert list(find_sparse_behaviours(metrics)) == ["wave"]
    assert "sparse-coding" in (workspace / "artifacts/report.html").read_text()


def test_predict_detects_bouts_and_reuses_scores_for_another_threshold(
    recording_workspace, run_cli, monkeypatch
):
    workspace = recording_workspace
    run_cli("predict", "new.mp4", "--out", "out", "--csv", "new.csv", cwd=workspace)
    predicted_bouts = read_segments(workspace / "new.csv")
    true_bouts = [
        Segment(start, end, label) for label, start, end in demo.generate_session(9, 20)[1]
    ]
    metrics = BoutStatistics.from_bouts(true_bouts, predicted_bouts, BEHAVIOURS).compute_metrics()
    assert get_covered_seconds(predicted_bouts) == pytest.approx(20, abs=0.05)
    assert metrics["time_f1"] > 0.65
    assert [row["label"] for row in read_csv_rows(workspace / "out/durations.csv")] == BEHAVIOURS
    recognizer = Recognizer.load(workspace / "artifacts/model")
    assert remove_scores(recognizer.timeline(workspace / "new.mp4")) == predicted_bouts

    monkeypatch.setattr("vidrec.tasks.recordings.predictor.extract_features", None)
    options = ["--out", "out", "--threshold", 1, "--json"]
    output = run_cli("predict", "new.mp4", *options, cwd=workspace)
    assert list(json.loads(output[output.index("[\n") :])[0]["seconds"]) == ["background"]


def test_predict_reproduces_the_evaluated_bouts(trained_recording_workspace):
    workspace = trained_recording_workspace
    recognizer = Recognizer.load(workspace / "artifacts/model")
    bouts = recognizer.timeline(workspace / "recordings" / get_test_video(workspace))
    assert remove_scores(bouts) == read_segments(workspace / "artifacts/bouts.csv")


def test_scores_do_not_depend_on_video_beyond_the_context(trained_recording_workspace, tmp_path):
    recognizer = Recognizer.load(trained_recording_workspace / "artifacts/model")
    probabilities = {}
    for name, trim in (("whole", "start=0"), ("excerpt", "start=7:end=37")):
        path = tmp_path / f"{name}.mkv"
        options = ["-vf", f"trim={trim},setpts=PTS-STARTPTS", "-c:v", "ffv1"]
        run_ffmpeg("-i", trained_recording_workspace / "recordings/actor0.mp4", *options, path)
        recognizer.timeline(path, scores=tmp_path / f"{name}.scores.h5")
        probabilities[name] = np.exp(load_scores(tmp_path / f"{name}.scores.h5").scores)
    expected = probabilities["whole"][7 * STEPS_PER_SECOND : 37 * STEPS_PER_SECOND]
    margin = CONTEXT_STEPS + 2 * STEPS_PER_SECOND
    actual = probabilities["excerpt"][margin:-margin]
    np.testing.assert_allclose(actual, expected[margin:-margin], atol=2e-3)


def test_learning_curve_has_nested_subsets_of_training_time(trained_recording_workspace):
    curve = read_metrics(trained_recording_workspace)["learning_curve"]
    report = (trained_recording_workspace / "artifacts/report.html").read_text()
    expected_minutes = [fraction * 3 * RECORDING_SECONDS / 60 for fraction in (0.25, 0.5, 1)]
    assert [point["minutes"] for point in curve] == pytest.approx(expected_minutes, abs=0.02)
    assert curve[-1]["time_f1"] > curve[0]["time_f1"]
    assert 'id="learning-curve"' in report


def test_segments_cover_recording_with_gap_and_variable_frame_rate(
    trained_recording_workspace, tmp_path
):
    filters = "select='lt(t,10)+gt(t,44)*not(mod(n,3))',tpad=stop_duration=3"
    source = trained_recording_workspace / "recordings/actor0.mp4"
    run_ffmpeg("-i", source, "-vf", filters, "-fps_mode", "passthrough", tmp_path / "gap.mkv")
    recognizer = Recognizer.load(trained_recording_workspace / "artifacts/model")
    bouts = recognizer.timeline(tmp_path / "gap.mkv")
    end = max(bout.end for bout in bouts)
    assert 49.5 < end < 50.5
    assert get_covered_seconds(bouts) == pytest.approx(end, abs=0.05)
    assert bouts[-1].label == "uncertain"
    assert bouts[-1].start == pytest.approx(RECORDING_SECONDS, abs=0.6)


def test_single_recording_is_split_by_time_with_a_gap(recording_workspace, run_cli, monkeypatch):
    workspace = recording_workspace
    header, *lines = (workspace / "bouts.csv").read_text().splitlines()
    lines = [line for line in lines if "actor0" in line]
    (workspace / "bouts.csv").write_text("\n".join([header, *lines]))
    (workspace / "splits.csv").unlink()
    training_stops = []
    fit_temporal_heads = stream_training.fit_temporal_heads

    def record_spans(spans, *arguments):
        training_stops.extend(span.stop for span in spans)
        return fit_temporal_heads(spans, *arguments)

    monkeypatch.setattr(stream_training, "fit_temporal_heads", record_spans)
    assert "[split-by-time]" in run_cli("run", *ONE_EPOCH_OPTIONS, cwd=workspace)
    assert read_segments(workspace / "artifacts/bouts.csv")[0].start == 35.25
    assert 33 < max(training_stops) / STEPS_PER_SECOND < 34.3


def test_unreadable_recording_is_skipped(recording_workspace, run_cli):
    workspace = recording_workspace
    shutil.copyfile(workspace / "bouts.csv", workspace / "recordings/bad.mp4")
    with (workspace / "bouts.csv").open("a") as file:
        file.write("bad.mp4,wave,1,2\n")
    options = [*build_set_options("max_failed=0.5"), *ONE_EPOCH_OPTIONS]
    assert "bad.mp4" in run_cli("run", *options, cwd=workspace)
    assert read_metrics(workspace)["counts"]["set_aside"] == 1


def test_dvc_reproduces_the_bouts(recording_workspace, run_cli):
    bouts_path = recording_workspace / "artifacts/bouts.csv"
    expected = bouts_path.read_bytes()
    run_cli("init", "recordings", cwd=recording_workspace)
    bouts_path.unlink()
    run_command("dvc", "repro", "--single-item", "evaluate", cwd=recording_workspace)
    assert bouts_path.read_bytes() == expected
    assert "artifacts/bouts.csv" in (recording_workspace / "dvc.lock").read_text()


def test_dataset_matches_standalone_features(recording_workspace, run_cli):
    dataset = Features.open(recording_workspace, "rgb", side="test")
    item = dataset[0]
    step_count = RECORDING_SECONDS * STEPS_PER_SECOND
    assert len(dataset) == 1
    assert item["label"].shape == (step_count, len(BEHAVIOURS))
    assert item["features"].shape == (step_count, 768)
    assert item["seconds"][1] == 0.375
    backbone = "{name: resnet18.a1_in1k, layers: [2, 3], size: 64, precision: auto}"
    settings = build_set_options("fps=30", "short_side=64", f"streams.rgb.backbone={backbone}")
    options = ["-o", "features", "--every", 0.25, "--format", "npy", *settings]
    run_cli("extract-features", f"recordings/{item['video']}", *options, cwd=recording_workspace)
    features = np.load(recording_workspace / f"features/{item['video']}.npy")
    assert features.dtype == np.float32
    assert features.shape == item["features"].shape
    assert np.corrcoef(features.ravel(), item["features"].ravel())[0, 1] > 0.99


def write_boris_project(path, video, bouts, ethogram):
    events = []
    for bout in bouts:
        if bout.label in ethogram:
            events += [[time, "", bout.label, "", ""] for time in (bout.start, bout.end)]
    project = create_project(create_observation(video, events), states=ethogram)
    path.write_text(json.dumps(project))


def test_behaviour_outside_an_ethogram_is_neither_trained_on_nor_scored(
    recording_workspace, run_cli
):
    workspace = recording_workspace
    test_video = get_test_video(workspace)
    all_videos = {row["video"] for row in read_csv_rows(workspace / "bouts.csv")}
    (workspace / "projects").mkdir()
    for index, video in enumerate([test_video, *sorted(all_videos - {test_video})]):
        ethogram = BEHAVIOURS if index >= 2 else BEHAVIOURS[:2]  # two coders did not code `wave`
        bouts = read_segments(workspace / "bouts.csv", video)
        write_boris_project(workspace / f"projects/{index}.boris", video, bouts, ethogram)
    run_cli("run", *build_set_options("labels=projects", "streams.flow=null"), cwd=workspace)
    durations = read_durations(workspace, "wave")
    assert float(durations["seconds"]) > 0
    assert durations["true_seconds"] == ""
    assert read_metrics(workspace)["behaviours"]["wave"]["predicted_seconds"] == 0
