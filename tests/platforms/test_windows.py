"""The installed command on Windows: two drives, two workers, non-ASCII names and open files.

`make test-windows` runs this file under Wine. On Windows itself, set VIDREC_TEST_SECOND_DRIVE to a
directory on another drive than the temporary directory's, and pass this file to pytest.
"""

import _winapi
import codecs
import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest

import vidrec
from data_manifest.io.content_hash import get_stat_signature
from pipeline import demo
from tests.support import (
    BIN_DIRECTORY,
    SMALL_CLIP_SETTINGS,
    assert_refused,
    build_set_options,
    list_failed_videos,
    read_csv_rows,
    read_metrics,
    run_command,
)

WAVE = "手を振る"
KICK = "coup de pied é"
FILE_SHARE_READ = 1
TIMEOUT_SECONDS = 900  # the first command compiles the dependencies and the flow kernel


def run_vidrec(*arguments, cwd, status=0):
    command = [BIN_DIRECTORY / "vidrec", *arguments]
    return run_command(*command, cwd=cwd, status=status, timeout_seconds=TIMEOUT_SECONDS)


@contextmanager
def open_as_excel_does(path):
    """Hold `path` open for writing, and let other processes only read it."""
    access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
    handle = _winapi.CreateFile(str(path), access, FILE_SHARE_READ, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        yield
    finally:
        _winapi.CloseHandle(handle)


@pytest.fixture(scope="module")
def second_drive(tmp_path_factory):
    parent = os.environ["VIDREC_TEST_SECOND_DRIVE"]
    with tempfile.TemporaryDirectory(prefix="Vidéos 動画 ", dir=parent) as name:
        assert Path(name).drive != tmp_path_factory.getbasetemp().drive
        yield Path(name)


@pytest.fixture(scope="module")
def clip_workspace(tmp_path_factory, second_drive):
    """A workspace that was trained on class directories on both drives."""
    directory = tmp_path_factory.mktemp("clips") / "Prüfung 実験"
    roots = [directory / "videos", second_drive / "clips"]
    for actor in range(4):
        for action, label in {"wave": WAVE, "kick": KICK}.items():
            for view in ("front", "side"):
                path = roots[actor % 2] / label / f"actor{actor}_{view}_é.mp4"
                demo.write_video(path, demo.render_clip(action, actor, view, "near"))
    options = ["--recipe", "fast", "--workers", 2, *build_set_options(*SMALL_CLIP_SETTINGS)]
    run_vidrec("run", *roots, *options, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def recording_workspace(tmp_path_factory, second_drive):
    """A workspace with its labels, which was trained on recordings on the second drive."""
    directory = tmp_path_factory.mktemp("recordings") / "Prüfung 実験"
    directory.mkdir()
    video_directory = second_drive / "recordings"
    demo.write_recordings(video_directory, actors=4, seconds=15)
    table = (second_drive / "bouts.csv").read_text("utf-8").replace("wave", WAVE)
    table = table.replace("actor", f"{video_directory}\\actor")
    (directory / "Étiquettes.csv").write_text(table, "utf-8-sig")
    settings = build_set_options("short_side=64", "test_share=0.25")
    options = ["--recipe", "fast", "--workers", 2, *settings]
    output = run_vidrec(
        "run", video_directory, "--labels", "Étiquettes.csv", *options, cwd=directory
    )
    assert WAVE in output
    return directory


def test_doctor_finds_a_working_flow_back_end(tmp_path):
    diagnostics = json.loads(run_vidrec("doctor", "--json", cwd=tmp_path))
    assert diagnostics["backends"]["numba"]["state"] == "works"


def test_clips_on_two_drives_are_trained_on_and_predicted(clip_workspace, second_drive):
    assert list_failed_videos(clip_workspace) == []
    assert len(read_csv_rows(clip_workspace / "artifacts/manifest.csv")) == 16
    assert read_metrics(clip_workspace)["streams"]["flow"]["top1"] >= 0.75

    paths = [
        clip_workspace / f"videos/{WAVE}/actor0_front_é.mp4",
        second_drive / f"clips/{KICK}/actor1_front_é.mp4",
    ]
    (clip_workspace / "list.txt").write_text("\n".join(map(str, paths)), "utf-8")
    output = run_vidrec("predict", "list.txt", "--csv", "labels.csv", cwd=clip_workspace)
    assert WAVE in output
    assert (clip_workspace / "labels.csv").read_bytes().startswith(codecs.BOM_UTF8)
    assert [row["label"] for row in read_csv_rows(clip_workspace / "labels.csv")] == [WAVE, KICK]


def test_mapped_features_are_replaced_once_they_are_closed(clip_workspace):
    arguments = ["run", "--workers", 1, "--set", "streams.rgb.sampling.snippets=3"]
    features = vidrec.Features.open(clip_workspace, "rgb")
    assert len(features[0]["features"]) == 4
    assert_refused(run_vidrec(*arguments, cwd=clip_workspace, status=1), ".h5", "file-in-use")
    del features
    run_vidrec(*arguments, cwd=clip_workspace)
    assert len(vidrec.Features.open(clip_workspace, "rgb")[0]["features"]) == 3


def test_dvc_runs_a_stage(clip_workspace, second_drive):
    run_vidrec("init", "videos", second_drive / "clips", cwd=clip_workspace)
    run_command(sys.executable, "-m", "dvc", "repro", "decode", cwd=clip_workspace)
    assert "artifacts/decode.csv" in (clip_workspace / "dvc.lock").read_text("utf-8")


def test_predictions_on_another_drive_link_to_their_videos(recording_workspace, second_drive):
    assert list_failed_videos(recording_workspace) == []
    video_path = second_drive / "recordings/actor0.mp4"
    copy_path = shutil.copyfile(
        video_path.with_stem("actor1"), recording_workspace / "Leçon 授業.mp4"
    )
    formats = ["--format", "boris", "--format", "eaf", "--format", "label-studio"]
    options = ["--out", "out", "--workers", 2, "--labels", "Étiquettes.csv", *formats]
    run_vidrec("predict", video_path, copy_path, *options, cwd=recording_workspace)

    directory = recording_workspace / "out"
    rows = read_csv_rows(directory / "durations.csv")
    assert {row["video"] for row in rows} == {str(video_path), str(copy_path)}
    assert all(float(row["seconds"]) > 0 for row in rows if row["label"] == WAVE)
    assert video_path.as_uri() in (directory / "actor0.mp4.timeline.html").read_text("utf-8")
    document = (directory / "actor0.mp4.eaf").read_text("utf-8")
    assert f'MEDIA_URL="file:///{video_path.as_posix()}"' in document
    assert "RELATIVE_MEDIA_URL" not in document
    project = json.loads((directory / "predicted.boris").read_bytes())
    links = [observation["file"]["1"] for observation in project["observations"].values()]
    assert links == [[video_path.as_posix()], ["../Leçon 授業.mp4"]]

    arguments = ["agreement", "Étiquettes.csv", "out/predicted.boris", "--out", "agreement"]
    assert WAVE in run_vidrec(*arguments, cwd=recording_workspace)


@pytest.mark.parametrize("command", ["run", "predict"])
def test_table_that_excel_has_open_is_named_and_kept(recording_workspace, second_drive, command):
    arguments = [command]
    path = recording_workspace / "artifacts/durations.csv"
    if command == "predict":
        arguments += [second_drive / "recordings/actor2.mp4", "--out", "excel"]
        run_vidrec(*arguments, cwd=recording_workspace)
        path = recording_workspace / "excel/durations.csv"
    expected = path.read_bytes()
    with open_as_excel_does(path):
        output = run_vidrec(*arguments, cwd=recording_workspace, status=1)
    assert_refused(output, "durations.csv", "file-in-use")
    assert path.read_bytes() == expected


INTERRUPT_SCRIPT = """
import signal, time, weakref
from pipeline import signals

signals.install_interrupt_handler()
try:
    weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
    time.sleep(30)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_in_a_finalizer_raises_keyboard_interrupt(tmp_path):
    assert run_command(sys.executable, "-c", INTERRUPT_SCRIPT, cwd=tmp_path) == "interrupted\n"


def test_overwrite_that_keeps_size_and_mtime_changes_the_stat_signature(tmp_path):
    path = tmp_path / "a.mp4"
    path.write_text("old")
    status = path.stat()
    signature = get_stat_signature(str(path))
    time.sleep(0.05)  # more than the clock's resolution
    path.write_text("new")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert get_stat_signature(str(path)) != signature


def test_16_bit_colour_tiff_stack_with_a_non_ascii_name_is_decoded(tmp_path):
    pages = [np.full((32, 32, 3), value * 257, np.uint16) for value in (0, 128, 255)]
    _, content = cv2.imencodemulti(".tif", pages)
    path = tmp_path / "細胞.tif"
    path.write_bytes(content)
    frames = vidrec.read_frames(path, fps=25, short_side=None)
    assert [frame.mean() for _, frame in frames] == pytest.approx([0, 128, 255], abs=2)
