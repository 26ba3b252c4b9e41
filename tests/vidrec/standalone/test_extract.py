import shutil
import sys
from unittest.mock import Mock

import cv2
import h5py
import numpy as np
import pytest

from cuda_flow import tvl1
from tests.support import (
    SPEED,
    assert_refused,
    create_scene,
    encode_video,
    flip_bytes,
    get_modification_times,
    read_csv_rows,
    run_command,
)
from vidrec import read_frames
from vidrec.standalone.denseflow_layout import DenseflowOptions, quantize_to_uint8
from vidrec.video import frame_providers
from vidrec.video import source as source_module
from vidrec.video.source import VideoSource

SMALL_FRAME_OPTIONS = ["--set", "short_side=120"]


@pytest.fixture
def working_directory(tmp_path):
    """A directory whose `in` holds three videos, of 25, 10 and 1 frames."""
    encode_video(tmp_path / "in/walk/IMG_1.MOV")
    encode_video(tmp_path / "in/run fast/IMG_1.mp4", fps=10)
    encode_video(tmp_path / "in/walk/still.mp4", create_scene()[:1])
    return tmp_path


@pytest.mark.slow
def test_flow_files_have_documented_format_despite_unreadable_video(working_directory, run_cli):
    (working_directory / "in/=bad.mp4").write_text("no")
    run_cli(
        "extract-flow", "in", "--out", "out", *SMALL_FRAME_OPTIONS, cwd=working_directory, status=1
    )
    [failure] = read_csv_rows(working_directory / "out/failures.csv")
    assert failure["video"] == "'=bad.mp4"
    assert failure["reason"].startswith("not a video")
    for name, frame_count in [
        ("walk/IMG_1.MOV", 25),
        ("run fast/IMG_1.mp4", 10),
        ("walk/still.mp4", 1),
    ]:
        with h5py.File(working_directory / f"out/{name}.h5") as file:
            assert file["flow"].shape == (frame_count - 1, 120, 160, 2)
            assert file["flow"].dtype == np.int8
            assert len(file["seconds"]) == frame_count
            assert file.attrs["format_version"] == 2
            for flow in file["flow"][:] * (file.attrs["bound"] / 127):
                assert np.median(flow, (0, 1)) == pytest.approx((SPEED * 120 / 25, 0), abs=0.16)
    encode_video(working_directory / "in/=bad.mp4")
    run_cli("extract-flow", "in", "--out", "out", *SMALL_FRAME_OPTIONS, cwd=working_directory)
    assert read_csv_rows(working_directory / "out/failures.csv") == []


@pytest.mark.slow
def test_only_changed_outputs_are_rewritten(working_directory, run_cli):
    def list_rewritten_files(*options):
        previous_times = get_modification_times(working_directory / "out")
        run_cli(
            "extract-flow",
            "in",
            "--out",
            "out",
            *SMALL_FRAME_OPTIONS,
            *options,
            cwd=working_directory,
        )
        times = get_modification_times(working_directory / "out")
        return sorted(path.name for path in times if previous_times.get(path) != times[path])

    assert len(list_rewritten_files()) == 3
    assert list_rewritten_files() == []
    shutil.rmtree(working_directory / "out/.vidrec")
    assert list_rewritten_files() == []
    encode_video(working_directory / "in/walk/still.mp4", create_scene()[:2])
    flip_bytes(working_directory / "out/walk/IMG_1.MOV.h5")
    assert list_rewritten_files() == ["IMG_1.MOV.h5", "still.mp4.h5"]
    assert len(list_rewritten_files("--set", "flow.warps=2")) == 3


@pytest.mark.slow
@pytest.mark.network
def test_features_have_fixed_count_or_one_row_per_frame(working_directory, run_cli):
    arguments = ["extract-features", "in/walk", "--recipe", "fast", *SMALL_FRAME_OPTIONS]
    arguments += ["--set", "streams.rgb.backbone.size=64"]
    for options, counts in [
        (["--snippets", "6"], (6, 6)),
        (["--snippets", "all"], (25, 1)),
        (["--stream", "flow", "--snippets", "2"], (2, 2)),
    ]:
        run_cli(*arguments, *options, "--out", "out", cwd=working_directory)
        for name, count in zip(["IMG_1.MOV", "still.mp4"], counts, strict=True):
            with h5py.File(working_directory / f"out/{name}.h5") as file:
                assert file["features"].shape == (count, 512)
                assert file["features"].dtype == np.float16
                assert file["seconds"].shape == (count,)
                assert file["features"][:].any()
    previous_times = get_modification_times(working_directory / "out")
    run_cli("extract-flow", "in/walk", "--out", "out", cwd=working_directory, status=1)
    assert get_modification_times(working_directory / "out") == previous_times


@pytest.mark.parametrize(("stream", "file_format"), [("rgb", "h5"), ("flow", "npy")])
@pytest.mark.slow
@pytest.mark.network
def test_long_video_gives_same_features_despite_wrong_timestamp_estimate(
    working_directory, run_cli, monkeypatch, stream, file_format
):
    decode_spy = Mock(wraps=source_module.decode_frames)
    monkeypatch.setattr(source_module, "decode_frames", decode_spy)

    def extract_features(output_directory):
        decode_spy.reset_mock()
        arguments = f"in/walk/IMG_1.MOV --recipe fast --snippets all --stream {stream}"
        arguments += f" --out {output_directory}"
        size_options = "--set", f"streams.{stream}.backbone.size=32"
        run_cli(
            "extract-features",
            *arguments.split(),
            "--format",
            file_format,
            *SMALL_FRAME_OPTIONS,
            *size_options,
            cwd=working_directory,
        )
        return (working_directory / output_directory / f"IMG_1.MOV.{file_format}").read_bytes()

    expected = extract_features("short")
    monkeypatch.setattr(frame_providers, "IN_MEMORY_BYTES", 1)
    assert extract_features("long") == expected
    assert all(call.args[0].requested_indices != [] for call in decode_spy.call_args_list)
    for count, fps in [(1, 25), (24, 25), (26, 25), (25, 24)]:
        times = np.arange(count) / fps
        monkeypatch.setattr(VideoSource, "estimate_frame_times", lambda *_, times=times: times)
        assert extract_features(f"{count}-{fps}") == expected


def test_colliding_output_names_are_refused(working_directory, run_cli):
    shutil.copytree(working_directory / "in/walk", working_directory / "other")
    arguments = ["extract-flow", "--out", "out"]
    output = run_cli(*arguments, "in/walk", "other", cwd=working_directory, status=1)
    assert "IMG_1.MOV" in output
    output = run_cli(*arguments, "in", "--format", "denseflow", cwd=working_directory, status=1)
    assert "--class-folders" in output


@pytest.mark.parametrize("options", [SMALL_FRAME_OPTIONS, ["--format", "denseflow"]])
def test_later_call_keeps_output_of_another_video_with_same_name(tmp_path, run_cli, options):
    def extract_flow(video, status=0):
        return run_cli("extract-flow", video, "--out", "out", *options, cwd=tmp_path, status=status)

    for name, count in (("a", 3), ("b", 4)):
        encode_video(tmp_path / name / "v.mp4", create_scene()[:count])
    extract_flow("a/v.mp4")
    previous_times = get_modification_times(tmp_path / "out", "[!.]*")
    for _ in range(2):
        assert_refused(extract_flow("b/v.mp4", status=1), "a/v.mp4", "output-name-collision")
    assert previous_times
    assert get_modification_times(tmp_path / "out", "[!.]*") == previous_times
    (tmp_path / "a/v.mp4").unlink()
    assert "1 to do" in extract_flow("b/v.mp4")


@pytest.mark.slow
def test_denseflow_writes_expected_names_values_and_list(working_directory, run_cli):
    arguments = ["extract-flow", "in", "--out", "out", "--format", "denseflow"]
    arguments += ["--class-folders", "--bound", "4"]
    run_cli(*arguments, cwd=working_directory)
    output_directory = working_directory / "out/run_fast/IMG_1"
    names = {f"flow_{axis}_{index:05d}.jpg" for axis in "xy" for index in range(9)}
    names |= {f"img_{index:05d}.jpg" for index in range(10)}
    assert {path.name for path in output_directory.iterdir()} == names
    assert (
        working_directory / "out/list.txt"
    ).read_text() == "run_fast/IMG_1 9 0\nwalk/IMG_1 24 1\n"
    frames = [
        frame for _, frame in read_frames(working_directory / "in/run fast/IMG_1.mp4", None, None)
    ]
    flow = tvl1(np.stack([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames[3:5]]))[0]
    for axis, plane in zip("xy", cv2.split(flow), strict=True):
        pixels = cv2.imread(str(output_directory / f"flow_{axis}_00003.jpg"), cv2.IMREAD_UNCHANGED)
        assert np.abs(pixels - (255 * (plane + 4) / 8).clip(0, 255)).mean() < 1
    image = cv2.imread(str(output_directory / "img_00003.jpg"))[..., ::-1]
    assert np.abs(image.astype(int) - frames[3]).mean() < 3

    (output_directory / "flow_y_00004.jpg").unlink()
    assert "1 to do, 2 done" in run_cli(*arguments, cwd=working_directory)
    run_cli(*arguments, "--step", "-2", "--no-frames", "--new-short", "60", cwd=working_directory)
    new_names = {path.name for path in output_directory.iterdir()} - names
    assert new_names == {
        f"flow_{axis}_m2_{index:05d}.jpg" for axis in "xy" for index in range(2, 10)
    }
    backward_flow = cv2.imread(str(output_directory / "flow_x_m2_00002.jpg"), cv2.IMREAD_UNCHANGED)
    assert backward_flow.shape == (60, 80)
    assert np.median(backward_flow) == pytest.approx(255 * (4 - 2.4) / 8, abs=3)


def test_denseflow_quantization_and_output_sizes():
    quantized_values = quantize_to_uint8(np.float32([-99, -20, 0, 1, 20, 99]), 20)
    assert quantized_values.tolist() == [0, 0, 128, 134, 255, 255]
    sizes = [
        DenseflowOptions(**kwargs).get_output_size(240, 320)
        for kwargs in ({"short": 256}, {"short": 100}, {"height": 256}, {"width": 9, "height": 8})
    ]
    assert sizes == [(320, 240), (133, 100), (341, 256), (9, 8)]


@pytest.mark.parametrize(
    ("arguments", "heavy_modules"),
    [
        (["--help"], "torch numpy pydantic"),
        (
            [
                "extract-flow",
                "in",
                "--out",
                "out",
                "--format",
                "denseflow",
                "--class-folders",
                "--device",
                "cpu",
            ],
            "torch transformers dvc",
        ),
    ],
)
@pytest.mark.slow
def test_commands_do_not_import_unneeded_libraries(working_directory, arguments, heavy_modules):
    program = (
        "import atexit, sys, pipeline.cli;"
        f"heavy_modules = {set(heavy_modules.split())};"
        "atexit.register(lambda: print('loaded', sys.modules.keys() & heavy_modules));"
        "pipeline.cli.main()"
    )
    assert "loaded set()" in run_command(
        sys.executable, "-c", program, *arguments, cwd=working_directory
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["extract-flow"],
        ["extract-features", "--recipe", "fast", "--stream", "flow", "--snippets", "2"],
    ],
)
@pytest.mark.slow
@pytest.mark.network
def test_concurrent_videos_give_identical_files(working_directory, run_cli, monkeypatch, arguments):
    run_cli(*arguments, "in", "--out", "sequential", *SMALL_FRAME_OPTIONS, cwd=working_directory)
    for module in ("pipeline.execution.runner", "vidrec.runtime.worker"):
        monkeypatch.setattr(f"{module}.get_concurrency", lambda workload, compute: 3)
    run_cli(*arguments, "in", "--out", "concurrent", *SMALL_FRAME_OPTIONS, cwd=working_directory)

    def read_outputs(name):
        return [path.read_bytes() for path in sorted(working_directory.glob(f"{name}/**/*.h5"))]

    expected = read_outputs("sequential")
    assert len(expected) == 3
    assert read_outputs("concurrent") == expected


def test_listed_videos_are_named_relative_to_common_directory(working_directory, run_cli):
    (working_directory / "some.txt").write_text("in/walk/still.mp4\r\n\nin/run fast/IMG_1.mp4\n")
    run_cli("extract-flow", "some.txt", "--out", "out", *SMALL_FRAME_OPTIONS, cwd=working_directory)
    output_names = sorted(
        path.relative_to(working_directory / "out").as_posix()
        for path in get_modification_times(working_directory / "out")
    )
    assert output_names == ["run fast/IMG_1.mp4.h5", "walk/still.mp4.h5"]


def test_flow_video_shows_frames_beside_middlebury_colours(tmp_path, run_cli):
    encode_video(tmp_path / "right.mp4")
    arguments = ["extract-flow", "right.mp4", "--out", "out", "--format", "video"]
    arguments += ["--set", "short_side=64"]
    run_cli(*arguments, cwd=tmp_path)
    frames = [frame for _, frame in read_frames(tmp_path / "out/right.mp4.flow.mp4", None, None)]
    red, green, blue = frames[10][30:60, 110:160].mean((0, 1))
    assert len(frames) == 25
    assert frames[0].shape == (64, 170, 3)
    assert red > 240
    assert green < 200
    assert abs(green - blue) < 25
    assert "0 to do" in run_cli(*arguments, cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.network
def test_named_backbone_runs_at_its_native_size(working_directory, run_cli):
    arguments = ["extract-features", "in/walk/still.mp4", "--stream", "flow"]
    arguments += ["--backbone", "resnet18", "--snippets", 1]

    def extract_features(output_name, *options):
        run_cli(*arguments, *options, "--out", output_name, cwd=working_directory)
        with h5py.File(working_directory / output_name / "still.mp4.h5") as file:
            return file["features"][:].tolist()

    default_features = extract_features("default")
    assert extract_features("224", "--set", "streams.flow.backbone.size=224") == default_features
    assert extract_features("128", "--set", "streams.flow.backbone.size=128") != default_features
