"""No command removes or replaces a file that it did not write."""

import shutil

import h5py
import pytest

from tests.support import (
    assert_refused,
    build_set_options,
    create_scene,
    encode_video,
    get_modification_times,
    read_csv_rows,
)

SMALL_FRAME_OPTIONS = build_set_options("short_side=32")
USER_CONTENT = "user,data\n1,2\n"
DENSEFLOW_OPTIONS = ["--format", "denseflow"]


def write_user_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(USER_CONTENT)
    return path


@pytest.fixture
def clip_directory(tmp_path):
    """A directory with three short videos under in/."""
    for index, name in enumerate(["kick/a", "kick/b", "walk/c"]):
        encode_video(tmp_path / f"in/{name}.mp4", create_scene((32, 24), seconds=0.2, start=index))
    return tmp_path


@pytest.mark.parametrize(
    "name",
    [
        "model/best.pt",
        "heads/rgb/notes.txt",
        "metrics.json",
        "predictions.csv",
        "report.html",
        "features/flow/a.h5",
        "weights/rgb/user.safetensors",
    ],
)
def test_user_file_under_artifacts_stops_the_run_before_any_work(
    unprocessed_workspace, run_cli, name
):
    path = write_user_file(unprocessed_workspace / "artifacts" / name)
    assert_refused(run_cli("run", cwd=unprocessed_workspace, status=1), name, "unmanaged-file")
    assert path.read_text() == USER_CONTENT
    assert not get_modification_times(unprocessed_workspace / "cache")


def test_other_files_under_artifacts_are_kept_unless_dvc_would_delete_them(workspace, run_cli):
    paths = [
        write_user_file(workspace / "artifacts" / name) for name in ("notes.txt", "plots/loss.png")
    ]
    run_cli("run", cwd=workspace)
    assert_refused(run_cli("init", "videos", cwd=workspace, status=1), "loss.png", "unmanaged-file")
    assert all(path.read_text() == USER_CONTENT for path in paths)


@pytest.mark.parametrize("file_format", ["keras", "text"])
def test_weights_named_h5_are_refused_and_kept(workspace, run_cli, file_format):
    path = write_user_file(workspace / "user.h5")
    if file_format == "keras":
        with h5py.File(path, "w") as file:
            file["layer/kernel"] = [1, 2, 3]
    original_content = path.read_bytes()
    arguments = ["extract-features", *build_set_options("streams.rgb.backbone.weights=user.h5")]
    assert_refused(run_cli(*arguments, cwd=workspace, status=1), "user.h5", "invalid-weights-file")
    assert path.read_bytes() == original_content


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("failures.csv", SMALL_FRAME_OPTIONS),
        ("kick/a.mp4.h5", SMALL_FRAME_OPTIONS),
        ("list.txt", DENSEFLOW_OPTIONS),
        ("classes.txt", DENSEFLOW_OPTIONS),
        ("a/img_00001.jpg", DENSEFLOW_OPTIONS),
        ("a/flow_x_00900.jpg", DENSEFLOW_OPTIONS),
    ],
)
def test_user_file_in_output_directory_is_named_and_kept(clip_directory, run_cli, name, options):
    path = write_user_file(clip_directory / "out" / name)
    output = run_cli("extract-flow", "in", "--out", "out", *options, cwd=clip_directory, status=1)
    assert name in output
    assert path.read_text() == USER_CONTENT


def test_data_added_to_a_flow_file_is_kept(clip_directory, run_cli):
    run_cli("extract-flow", "in", "--out", "out", *SMALL_FRAME_OPTIONS, cwd=clip_directory)
    path = clip_directory / "out/kick/a.mp4.h5"
    with h5py.File(path, "r+") as file:
        file["masks"] = [1]
    run_cli(
        "extract-flow",
        "in",
        "--out",
        "out",
        *build_set_options("short_side=16"),
        cwd=clip_directory,
        status=1,
    )
    with h5py.File(path) as file:
        assert "masks" in file


def test_denseflow_replaces_its_images_and_keeps_user_images(clip_directory, run_cli):
    photo_path = write_user_file(clip_directory / "out/a/img_2019 birthday.jpg")
    arguments = ["extract-flow", "in", "-o", "out"]
    run_cli(*arguments, *DENSEFLOW_OPTIONS, cwd=clip_directory)
    original_content = (clip_directory / "out/a/flow_x_00000.jpg").read_bytes()
    shutil.rmtree(clip_directory / "out/.vidrec")
    run_cli(*arguments, *DENSEFLOW_OPTIONS, "--bound", "1", cwd=clip_directory)
    assert (clip_directory / "out/a/flow_x_00000.jpg").read_bytes() != original_content
    assert photo_path.exists()


@pytest.mark.parametrize("options", [[], ["--class-folders"]])
def test_denseflow_lists_a_moved_video_once_under_its_new_class(clip_directory, run_cli, options):
    arguments = ["extract-flow", "in", "--out", "out", *DENSEFLOW_OPTIONS, *options]
    run_cli(*arguments, cwd=clip_directory)
    (clip_directory / "in/kick/a.mp4").rename(clip_directory / "in/walk/a.mp4")
    run_cli(*arguments, cwd=clip_directory)
    lines = [line.split() for line in (clip_directory / "out/list.txt").read_text().splitlines()]
    assert sorted((name[-1], label) for name, _, label in lines) == [
        ("a", "1"),
        ("b", "0"),
        ("c", "1"),
    ]


def test_shard_names_the_failures_file_that_it_wrote(tmp_path, run_cli):
    write_user_file(tmp_path / "in/bad.mp4")
    output = run_cli("extract-flow", "in", "-o", "out", "--shard", "0/1", cwd=tmp_path, status=1)
    assert read_csv_rows(tmp_path / output.split()[-1])[0]["video"] == "bad.mp4"


@pytest.mark.parametrize(
    ("name", "options"),
    [("out.csv", ["--csv", "out.csv"]), ("actor0_front_near.mp4.timeline.csv", ["--timeline"])],
)
def test_predict_replaces_its_table_until_it_is_corrected(workspace, run_cli, name, options):
    arguments = ["predict", "videos/wave/actor0_front_near.mp4", *options]
    run_cli(*arguments, cwd=workspace)
    run_cli(*arguments, cwd=workspace)
    path = workspace / name
    corrected_text = path.read_text() + "a correction\n"
    path.write_text(corrected_text)
    assert_refused(run_cli(*arguments, cwd=workspace, status=1), name, "modified-output")
    assert path.read_text() == corrected_text
