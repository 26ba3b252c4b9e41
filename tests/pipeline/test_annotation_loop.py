"""Train, predict, correct a bout as each tool would save it, and train again."""

import copy
import json
import shutil

import pytest
from pympi import Eaf

from tests.support import ONE_EPOCH_OPTIONS, assert_refused, get_modification_times, read_csv_rows
from vidrec.tasks.recordings.predictor import RecordingPredictor


def correct_in_boris(output_directory):
    path = output_directory / "predicted.boris"
    project = json.loads(path.read_text())
    [observation] = project["observations"].values()
    assert "Model-labelled" in observation["description"]
    wave_events = [event for event in observation["events"] if event[2] == "wave"]
    for event in wave_events[:2]:  # the start and the stop of the first bout
        event[2] = "point"
    project["behaviors_conf"]["9"] = {"code": "point", "type": "State event"}
    path.write_text(json.dumps(project))


def correct_in_elan(output_directory):
    path = output_directory / "actor3.mp4.eaf"
    document = Eaf(str(path))
    assert (output_directory / document.media_descriptors[0]["RELATIVE_MEDIA_URL"]).is_file()
    start, end, _ = min(document.get_annotation_data_for_tier("wave"))
    document.remove_annotation("wave", (start + end) // 2)
    document.add_annotation("wave", start, end, "point")
    document.to_file(str(path))


def correct_in_label_studio(output_directory):
    path = output_directory / "label-studio.json"
    [task] = json.loads(path.read_text())
    regions = copy.deepcopy(task["predictions"][0]["result"])
    wave_region = next(item for item in regions if item["value"]["timelinelabels"] == ["wave"])
    wave_region["value"]["timelinelabels"] = ["point"]
    task["annotations"] = [{"result": regions}]
    path.write_text(json.dumps([task]))


def read_bouts(table_path, video_name):
    """Return the sorted (start, end, label) of a video's behaviours."""
    return sorted(
        (float(row["start"]), float(row["end"]), row["label"])
        for row in read_csv_rows(table_path)
        if row["video"].endswith(video_name) and row["label"] not in ("", "background")
    )


def read_video_column(table_path):
    return {row["video"] for row in read_csv_rows(table_path)}


def list_tool_recordings(path):
    """Return the sorted names of the recordings in a file for BORIS or Label Studio."""
    document = json.loads(path.read_text())
    if path.suffix == ".boris":
        return sorted(document["observations"])
    return sorted(task["data"]["video"].rpartition("/")[2] for task in document)


def copy_video(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


@pytest.mark.parametrize(
    ("tool", "file_name", "correct_bout"),
    [
        ("boris", "predicted.boris", correct_in_boris),
        ("eaf", "actor3.mp4.eaf", correct_in_elan),
        ("label-studio", "label-studio.json", correct_in_label_studio),
    ],
)
def test_run_learns_correction_from_cached_features(
    recording_workspace, run_cli, tool, file_name, correct_bout
):
    root = recording_workspace
    manifest_path = root / "artifacts/manifest.csv"
    predict_arguments = ["predict", "recordings/actor3.mp4", "--out", "out", "--format", tool]
    run_cli(*predict_arguments, "--csv", "predicted.csv", cwd=root)
    predicted_bouts = read_bouts(root / "predicted.csv", "actor3.mp4")
    coded_bouts = read_bouts(manifest_path, "actor3.mp4")
    assert predicted_bouts != coded_bouts
    output = run_cli(
        "scan", "--set", f"labels=[bouts.csv, out/{file_name}, predicted.csv]", cwd=root
    )
    assert "[superseded-predictions]" in output
    assert read_bouts(manifest_path, "actor3.mp4") == coded_bouts

    correct_bout(root / "out")
    expected_times = get_modification_times(root / "cache")
    label_options = ["--labels", "bouts.csv", "--labels", f"out/{file_name}"]
    output = run_cli("run", *label_options, *ONE_EPOCH_OPTIONS, cwd=root)
    assert "[replaced-labels]" in output
    assert get_modification_times(root / "cache") == expected_times
    start, end, _ = next(bout for bout in predicted_bouts if bout[2] == "wave")
    changed_bouts = set(read_bouts(manifest_path, "actor3.mp4")) ^ set(predicted_bouts)
    assert changed_bouts == {(start, end, "wave"), (start, end, "point")}
    assert "point" in json.loads((root / "artifacts/model/model.json").read_text())["classes"]
    assert "[output-is-label-file]" in run_cli(*predict_arguments, cwd=root, status=1)


def test_second_video_directory_extends_workspace(recording_workspace, run_cli):
    root = recording_workspace
    (root / "later").mkdir()
    shutil.move(root / "new.mp4", root / "later")
    predict_arguments = ["predict", "later", "--out", "out", "--format", "eaf"]
    run_cli(*predict_arguments, cwd=root)
    test_videos = read_video_column(root / "artifacts/bouts.csv")
    previous_times = get_modification_times(root / "cache/decode")
    label_options = ["--labels", "bouts.csv", "--labels", "out"]
    run_cli("run", "recordings", "later", *label_options, *ONE_EPOCH_OPTIONS, cwd=root)
    assert "[output-is-label-file]" in run_cli(*predict_arguments, cwd=root, status=1)
    assert len(read_video_column(root / "artifacts/manifest.csv")) == 5
    assert previous_times.items() < get_modification_times(root / "cache/decode").items()
    expected_videos = {f"recordings/{name}" for name in test_videos}
    assert expected_videos <= read_video_column(root / "artifacts/bouts.csv")


@pytest.mark.parametrize(
    ("tool", "file_name"), [("boris", "predicted.boris"), ("label-studio", "label-studio.json")]
)
def test_shared_files_accumulate_and_count_each_recording_once(
    recording_workspace, run_cli, tool, file_name
):
    root = recording_workspace
    durations_path = root / "out/durations.csv"

    def predict_video(video, cwd=root):
        """Return the recordings that are then in durations.csv, and those in the tool's file."""
        options = ["--model", root / "artifacts/model", "--out", root / "out", "--format", tool]
        run_cli("predict", video, *options, cwd=cwd)
        videos = [row["video"] for row in read_csv_rows(durations_path) if row["label"] == "wave"]
        return sorted(videos), list_tool_recordings(root / "out" / file_name)

    predict_video("new.mp4")
    first_rows = read_csv_rows(durations_path)
    names = ["actor3.mp4", "new.mp4"]
    assert predict_video("recordings/actor3.mp4") == (["new.mp4", "recordings/actor3.mp4"], names)
    assert read_csv_rows(durations_path)[: len(first_rows)] == first_rows
    assert predict_video("actor3.mp4", cwd=root / "recordings") == (names, names)
    (root / "new.mp4").rename(root / "renamed.mp4")
    names = ["actor3.mp4", "renamed.mp4"]
    assert predict_video("renamed.mp4") == (names, names)
    (root / "out" / file_name).unlink()
    assert predict_video("renamed.mp4") == (names, ["renamed.mp4"])


def test_name_collision_does_not_replace_results(recording_workspace, run_cli):
    root = recording_workspace
    copy_video(root / "new.mp4", root / "copy/new.mp4")
    copy_video(root / "recordings/actor3.mp4", root / "other/new.mp4")
    run_cli("predict", "new.mp4", "--out", "out", cwd=root)
    expected_times = get_modification_times(root / "out", "*.*.*")
    assert expected_times
    output = run_cli("predict", "other", "--out", "out", cwd=root, status=1)
    assert_refused(output, "new.mp4.timeline.csv", "result-name-collision")
    copy_video(root / "other/new.mp4", root / "new.mp4")
    output = run_cli("predict", "new.mp4", "--out", "out", cwd=root, status=1)
    assert_refused(output, "new.mp4.timeline.csv", "result-name-collision")
    assert get_modification_times(root / "out", "*.*.*") == expected_times
    run_cli("predict", "copy", "--out", "out", cwd=root)
    assert read_video_column(root / "out/durations.csv") == {"copy/new.mp4"}


def test_durations_distinguish_recordings_models_and_thresholds(recording_workspace, run_cli):
    root = recording_workspace
    copy_video(root / "new.mp4", root / "a/day/x.mp4")
    copy_video(root / "recordings/actor3.mp4", root / "b/day/x.mp4")
    metadata_path = shutil.copytree(root / "artifacts/model", root / "b/model") / "model.json"
    metadata_path.write_text(metadata_path.read_text().replace('"wave"', '"greet"'))
    run_cli("predict", "day", "--model=../artifacts/model", "--out=../out", cwd=root / "a")
    run_cli("predict", ".", "--model=model", "--out=../out", "--threshold=0.9", cwd=root / "b")
    rows = read_csv_rows(root / "out/durations.csv")
    assert len({row["model"] for row in rows}) == 2
    assert {(row["video"], row["threshold"]) for row in rows} == {
        (str(root / "a/day/x.mp4"), "0.5"),
        (str(root / "b/day/x.mp4"), "0.9"),
    }


def test_recordings_finished_before_interrupt_are_in_shared_files(
    recording_workspace, run_cli, monkeypatch
):
    compute_chunks = RecordingPredictor.compute_chunks

    def interrupt_second_recording(self, request, *args):
        if request.video_path.name != "new.mp4":
            raise KeyboardInterrupt
        return compute_chunks(self, request, *args)

    monkeypatch.setattr(RecordingPredictor, "compute_chunks", interrupt_second_recording)
    arguments = ["new.mp4", "recordings/actor3.mp4", "--out", "out", "--format", "boris"]
    run_cli("predict", *arguments, cwd=recording_workspace, status=130)
    assert read_video_column(recording_workspace / "out/durations.csv") == {"new.mp4"}
    assert list_tool_recordings(recording_workspace / "out/predicted.boris") == ["new.mp4"]
