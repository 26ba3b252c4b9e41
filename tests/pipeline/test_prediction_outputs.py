"""`predict` loses no earlier result, counts each recording once, and keeps its files consistent."""

import json
import shutil
import threading

import h5py
import pytest
from pympi import Eaf

import vidrec as library
from tests.support import (
    append_text,
    assert_refused,
    build_set_options,
    create_scene,
    encode_video,
    get_modification_times,
    read_csv_rows,
    run_ffmpeg,
)
from vidrec.prediction.output_directory import NameCollisionError, OutputDirectory
from vidrec.storage.video_paths import expand_video_paths
from vidrec.video.fingerprint import compute_fingerprint, contains_recording


@pytest.fixture(scope="module")
def predicted_template(trained_recording_workspace, tmp_path_factory, run_cli):
    """A directory with the model, day1.avi of 6 s, and its results in BORIS and ELAN format."""
    directory = tmp_path_factory.mktemp("predicted")
    shutil.copytree(trained_recording_workspace / "artifacts/model", directory / "artifacts/model")
    write_excerpt(trained_recording_workspace, directory / "new/day1.avi", 6)
    options = ["--out", "out", "--format", "boris", "--format", "eaf"]
    run_cli("predict", "new/day1.avi", *options, cwd=directory)
    return directory


@pytest.fixture
def study_directory(predicted_template, tmp_path):
    """A copy of `predicted_template`, whose records name the copied video."""
    directory = shutil.copytree(predicted_template, tmp_path / "study")
    for path in directory.glob("out/.vidrec/*/*.json"):
        path.write_text(path.read_text().replace(str(predicted_template), str(directory)))
    return directory


def write_excerpt(workspace, path, seconds, start=0):
    """Write a part of new.mp4. Browsers cannot play this format, so `predict` writes a preview."""
    path.parent.mkdir(exist_ok=True)
    run_ffmpeg(
        "-ss", str(start), "-i", workspace / "new.mp4", "-t", str(seconds), "-q:v", "3", path
    )


def read_counted_videos(directory):
    """Return the sorted videos that durations.csv in `directory` has rows for."""
    return sorted(
        row["video"] for row in read_csv_rows(directory / "durations.csv") if row["label"] == "wave"
    )


def read_predicted_seconds(timeline_path):
    return max(float(row["end"]) for row in read_csv_rows(timeline_path))


def count_tool_bouts(directory):
    """Return the numbers of bouts in predicted.boris and in the .eaf file."""
    [observation] = json.loads((directory / "predicted.boris").read_text())["observations"].values()
    document = Eaf(str(directory / "day1.avi.eaf"))
    tiers = map(document.get_annotation_data_for_tier, document.tiers)
    return len(observation["events"]) // 2, sum(map(len, tiers))


def test_preview_is_not_predicted_as_a_recording(study_directory, run_cli):
    for _ in range(2):
        run_cli("predict", "new", "--out", "new", cwd=study_directory)
    assert (study_directory / "new/day1.avi.preview.mp4").exists()
    assert read_counted_videos(study_directory / "new") == ["new/day1.avi"]


def test_preview_in_class_directory_is_not_a_sample(workspace, predicted_template, run_cli):
    expected = read_csv_rows(workspace / "artifacts/manifest.csv")
    for suffix in ("preview.mp4", "timeline.html"):
        shutil.copy(predicted_template / f"out/day1.avi.{suffix}", workspace / "videos/wave")
    run_cli("scan", cwd=workspace)
    assert read_csv_rows(workspace / "artifacts/manifest.csv") == expected


def test_flow_videos_and_plots_are_not_inputs(predicted_template, tmp_path, run_cli):
    encode_video(tmp_path / "in/a.mp4", create_scene((32, 24), seconds=0.2))
    arguments = ["--out", "in", "--format", "video", *build_set_options("short_side=32")]
    run_cli("extract-flow", "in", *arguments, cwd=tmp_path)
    (tmp_path / "in/results").mkdir()
    for name in ("day1.avi", "day2.avi"):
        plot_path = predicted_template / "out/day1.avi.timeline.png"
        shutil.copy(plot_path, tmp_path / f"in/results/{name}.timeline.png")
    shutil.copy(tmp_path / "in/a.mp4", tmp_path / "in/lesson.preview.mp4")  # a user's video
    expected = ["a.mp4", "lesson.preview.mp4"]
    assert (tmp_path / "in/a.mp4.flow.mp4").exists()
    for input_paths in ([tmp_path / "in"], sorted(tmp_path.glob("in/*.mp4"))):
        assert [name for name, _ in expand_video_paths(input_paths)] == expected


@pytest.mark.parametrize(
    ("output_directory", "table"),
    [
        ("out", "out/durations.csv"),
        ("other", "out/durations.csv"),
        ("other", "other/../other/durations.csv"),
        ("other", "out/day1.avi.timeline.csv"),
    ],
)
def test_csv_option_does_not_replace_other_results(
    study_directory, run_cli, output_directory, table
):
    expected_times = get_modification_times(study_directory / "out", "*.*")
    output = run_cli(
        "predict", "new", "--out", output_directory, "--csv", table, cwd=study_directory, status=1
    )
    assert_refused(output, table, "output-path-collision")
    assert get_modification_times(study_directory / "out", "*.*") == expected_times


@pytest.mark.parametrize("options", [["--out", "artifacts"], ["--csv", "artifacts/bouts.csv"]])
def test_predict_does_not_replace_stage_outputs(recording_workspace, run_cli, options):
    output = run_cli("predict", "new.mp4", *options, cwd=recording_workspace, status=1)
    assert_refused(output, "artifacts", "output-path-collision")


def test_concurrent_claim_of_one_name_is_refused(tmp_path):
    directory = OutputDirectory(tmp_path / "out", 25)
    result_path = tmp_path / "out/x.mp4.timeline.csv"
    errors = []

    def claim_for_second_video():
        try:
            with directory.claim_name("x.mp4", tmp_path / "second", [result_path]):
                result_path.write_text("second")
        except NameCollisionError as error:
            errors.append(error.code)

    for name in ("first", "second"):
        (tmp_path / name).write_text(name)
    thread = threading.Thread(target=claim_for_second_video)
    with directory.claim_name("x.mp4", tmp_path / "first", [result_path]):
        thread.start()
        thread.join(0.2)  # without the lock, the second claim would succeed here
        result_path.write_text("first")
    thread.join()
    assert errors == ["result-name-collision"]
    assert result_path.read_text() == "first"


def test_copies_and_links_are_counted_once(study_directory, run_cli):
    shutil.copy(study_directory / "new/day1.avi", study_directory / "copy.avi")
    (study_directory / "link.avi").symlink_to(study_directory / "new/day1.avi")
    arguments = ["--out", "out", "--csv", "bouts.csv", "--format", "boris"]
    run_cli("predict", "copy.avi", "link.avi", *arguments, cwd=study_directory)
    assert read_counted_videos(study_directory / "out") == ["copy.avi"]
    assert {row["video"] for row in read_csv_rows(study_directory / "bouts.csv")} == {"copy.avi"}
    model_id = read_csv_rows(study_directory / "out/durations.csv")[0]["model"]
    assert model_id in read_csv_rows(study_directory / "bouts.csv")[0]["labelled_by"]
    assert (
        len(json.loads((study_directory / "out/predicted.boris").read_text())["observations"]) == 1
    )


def test_new_threshold_updates_files_of_annotation_tools(study_directory, run_cli):
    assert min(count_tool_bouts(study_directory / "out")) > 0
    run_cli("predict", "new", "--out", "out", "--threshold", 1, cwd=study_directory)
    assert count_tool_bouts(study_directory / "out") == (0, 0)
    assert not (study_directory / "out/label-studio.json").exists()


def test_grown_recording_is_predicted_again_and_correction_is_kept(
    study_directory, trained_recording_workspace, run_cli
):
    corrected_content = append_text(study_directory / "out/day1.avi.eaf", "\n")
    write_excerpt(trained_recording_workspace, study_directory / "new/day1.avi", 9)
    run_cli("predict", "new", "--out", "out", cwd=study_directory)
    assert read_predicted_seconds(study_directory / "out/day1.avi.timeline.csv") == pytest.approx(
        9, abs=0.1
    )
    assert read_counted_videos(study_directory / "out") == ["new/day1.avi"]
    assert (study_directory / "out/day1.avi.eaf").read_bytes() == corrected_content


def test_replaced_recording_is_refused_and_batch_continues(
    study_directory, trained_recording_workspace, run_cli
):
    expected_times = get_modification_times(study_directory / "out", "day1.*")
    write_excerpt(trained_recording_workspace, study_directory / "new/day1.avi", 9, start=8)
    write_excerpt(trained_recording_workspace, study_directory / "new/day2.avi", 2)
    output = run_cli("predict", "new", "--out", "out", cwd=study_directory, status=1)
    assert "[result-name-collision]" in output
    assert get_modification_times(study_directory / "out", "day1.*") == expected_times
    assert read_counted_videos(study_directory / "out") == ["new/day1.avi", "new/day2.avi"]


@pytest.mark.parametrize(("seconds", "expected"), [(3, False), (6, True), (12, True)])
def test_fingerprint_matches_reencoded_recording_unless_trimmed(
    study_directory, trained_recording_workspace, seconds, expected
):
    fingerprint = compute_fingerprint(study_directory / "new/day1.avi", 25, 6)
    run_ffmpeg(
        "-i",
        trained_recording_workspace / "new.mp4",
        "-t",
        str(seconds),
        study_directory / "reencoded.mkv",
    )
    assert contains_recording(study_directory / "reencoded.mkv", 25, fingerprint) == expected


@pytest.mark.parametrize("name", ["held/durations.csv.json", "origins/day1.avi.json"])
@pytest.mark.parametrize(
    "content", ['[[["day1', "9" * 100_000, "[1]"], ids=["truncated", "huge", "type"]
)
def test_corrupt_record_is_named_before_any_work(study_directory, run_cli, name, content):
    (study_directory / "out/.vidrec" / name).write_text(content)
    expected_times = get_modification_times(study_directory / "out", "*.*.*")
    output = run_cli("predict", "new", "--out", "out", cwd=study_directory, status=1)
    assert_refused(output, name, "corrupt-file")
    assert get_modification_times(study_directory / "out", "*.*.*") == expected_times


def test_results_name_model_and_version(predicted_template, trained_recording_workspace):
    metadata = json.loads((trained_recording_workspace / "artifacts/model/model.json").read_text())
    expected = {"model": metadata["id"], "vidrec_version": library.__version__}
    assert metadata["vidrec_version"] == library.__version__
    directory = predicted_template / "out"
    with h5py.File(directory / "day1.avi.scores.h5") as file:
        records = [json.loads(file.attrs["settings"])]
    records.append(json.loads((trained_recording_workspace / "artifacts/metrics.json").read_text()))
    records += read_csv_rows(directory / "durations.csv")
    records += read_csv_rows(directory / "day1.avi.timeline.csv")
    for record in records:
        assert expected.items() <= record.items()
    pages = [directory / f"day1.avi.timeline.{suffix}" for suffix in ("html", "vtt")]
    for path in (
        *pages,
        *directory.glob("*.eaf"),
        directory / "predicted.boris",
        trained_recording_workspace / "artifacts/report.html",
    ):
        for value in expected.values():
            assert value in path.read_text(), path
