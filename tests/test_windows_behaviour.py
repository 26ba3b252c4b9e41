"""Windows' paths, file locks and encodings, emulated. `make test-windows` tests them under Wine."""

import codecs
import io
import ntpath
import os
import signal
import sys
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest

from data_manifest.io import atomic, content_hash
from data_manifest.io.csv_files import read_csv
from data_manifest.io.paths import find_common_directory, get_name_below
from data_manifest.labels.formats import elan
from data_manifest.videos import collection
from pipeline import console, signals
from tests.data_manifest.support import raises_code
from vidrec.configuration.input_paths import extend_paths
from vidrec.configuration.recipes import load_recipe
from vidrec.settings import schema
from vidrec.settings.params_file import validate_settings
from vidrec.storage import files, ownership, video_paths
from vidrec.workspace import workspace
from vidrec.workspace.labels import discover_workspace_videos


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(atomic, "RETRY_DELAYS_SECONDS", (0, 0))


@pytest.fixture
def deny_access(windows, monkeypatch):
    """A function that makes a method of `Path` fail, as on an open file, for some calls."""

    def patch_method(name, failure_count=1000):
        method = getattr(Path, name)
        failures = iter(range(failure_count))

        def call_or_fail(path, *arguments, **options):
            is_read = name == "open" and "rb+" not in arguments
            if not is_read and next(failures, None) is not None:
                raise PermissionError(13, "Access is denied", str(path))
            return method(path, *arguments, **options)

        monkeypatch.setattr(Path, name, call_or_fail)

    return patch_method


def test_directories_on_other_drives_keep_absolute_names():
    directories = [*map(PureWindowsPath, ["C:/lab/a", "D:/b", "c:/lab/c", "//nas/lab/d"])]
    root = find_common_directory(directories)
    names = [get_name_below(directory, root) for directory in directories]
    assert names == ["a", "D:/b", "c", "//nas/lab/d"]


def test_workspace_finds_the_videos_of_both_drives(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "find_common_directory", lambda directories: directories[0])
    for name in ("c/a.mp4", "d/b.mp4"):
        atomic.write_text(tmp_path / name, name)
    settings = validate_settings(load_recipe("fast") | {"videos": ["c", "d"]}, "params.yaml")
    videos, _ = discover_workspace_videos(workspace.Workspace(tmp_path, settings))
    assert videos.paths == ["a.mp4", f"{tmp_path.as_posix()}/d/b.mp4"]


def test_list_file_with_several_drives_gives_relative_output_names(tmp_path, monkeypatch):
    monkeypatch.setattr(video_paths, "normalize_path", PureWindowsPath)
    list_path = tmp_path / "list.txt"
    list_path.write_text("C:\\lab\\a.mp4\nD:\\lab\\a.mp4\n\\\\nas\\lab\\a.mp4\n")
    monkeypatch.setattr(video_paths, "is_rendered_output", lambda path: False)
    names = [name for name, _ in video_paths.expand_video_paths([list_path])]
    assert names == ["a.mp4", "D/lab/a.mp4", "nas/lab/a.mp4"]


def test_output_names_that_differ_in_case_collide(monkeypatch):
    monkeypatch.setattr(video_paths, "os", SimpleNamespace(path=ntpath))
    named_paths = [("a.mp4", Path("x/a.mp4")), ("A.MP4", Path("y/A.MP4"))]
    with raises_code("output-name-collision"):
        video_paths.index_by_output_name(named_paths, "")


@pytest.fixture
def videos_on_two_drives(monkeypatch):
    """A collection whose probe returns each absolute path as its content id."""
    monkeypatch.setattr(collection, "os", SimpleNamespace(path=ntpath))
    probe = SimpleNamespace(compute_content_ids=lambda paths: {path: path for path in paths})
    paths_by_directory = {"": ["a.mp4"], "D:/more": ["b.mp4"]}
    videos = collection.VideoCollection(PureWindowsPath("C:/Lab"), paths_by_directory, probe)
    vars(videos)["_root_prefixes"] = {"C:/Lab/"}  # a pure path cannot be resolved
    return videos


def test_video_on_another_drive_is_read_from_that_drive(videos_on_two_drives):
    content_ids = videos_on_two_drives.compute_content_ids(videos_on_two_drives.paths)
    assert content_ids == {"a.mp4": "C:\\Lab\\a.mp4", "D:/more/b.mp4": "D:/more/b.mp4"}


@pytest.mark.parametrize(
    ("link", "expected"),
    [("c:/lab/a.mp4", "a.mp4"), ("d:/more/b.mp4", "D:/more/b.mp4"), ("E:/lab/a.mp4", None)],
)
def test_absolute_link_matches_regardless_of_case(videos_on_two_drives, link, expected):
    assert videos_on_two_drives.get_relative_path(link) == expected


@pytest.mark.parametrize(
    ("path", "url", "other_urls"),
    [
        ("//nas/lab/a.mp4", "file://nas/lab/a.mp4", ["file:////nas/lab/a.mp4"]),
        ("D:/a.mp4", "file:///D:/a.mp4", ["file://D:/a.mp4", "file:/D:/a.mp4"]),
        ("/lab/a.mp4", "file:///lab/a.mp4", ["file://localhost/lab/a.mp4", "file:/lab/a.mp4"]),
    ],
)
def test_elan_url_keeps_host_and_drive(path, url, other_urls):
    assert elan.format_url(PureWindowsPath(path)) == url
    assert {elan.parse_url(spelling) for spelling in (url, *other_urls)} == {path}


def test_briefly_open_file_is_replaced(tmp_path, deny_access):
    deny_access("replace", failure_count=2)
    atomic.write_text(tmp_path / "a.txt", "new")
    assert (tmp_path / "a.txt").read_text() == "new"


def test_open_file_is_kept_and_named(tmp_path, deny_access):
    path = tmp_path / "a.txt"
    path.write_text("old")
    deny_access("replace")
    with raises_code("file-in-use", str(path)):
        atomic.write_text(path, "new")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_directory_with_an_open_file_is_kept_and_named(tmp_path, deny_access):
    directory = tmp_path / "model"
    atomic.write_text(directory / "a.txt", "old")
    deny_access("rename")
    with raises_code("file-in-use", str(directory)), atomic.atomic_write(directory) as new_path:
        new_path.mkdir()
    assert (directory / "a.txt").read_text() == "old"


def test_open_table_is_reported_before_any_work(tmp_path, deny_access):
    path = tmp_path / "durations.csv"
    files.write_csv(path, ["video"], [])
    ownership.check_managed_paths(path)
    deny_access("open")
    with raises_code("file-in-use", "durations.csv"):
        ownership.check_managed_paths(path)


@pytest.mark.parametrize(
    ("name", "label", "has_mark"),
    [
        ("predictions.csv", "毛づくろい", True),
        ("predictions.csv", "groom", False),
        ("plots/confusion.csv", "毛づくろい", False),
    ],
)
def test_non_ascii_table_has_a_byte_order_mark_for_excel(tmp_path, windows, name, label, has_mark):
    path = tmp_path / "artifacts" / name
    files.write_csv(path, ["label"], [[label]])
    assert path.read_bytes().startswith(codecs.BOM_UTF8) == has_mark
    assert list(read_csv(path)) == [{"label": label}]


def test_table_with_a_byte_order_mark_keeps_its_signature(tmp_path):
    path = tmp_path / "failures.csv"
    path.write_bytes(codecs.BOM_UTF8 + b"video,reason\r\n")
    assert ownership.is_managed(path)


def test_redirected_output_is_utf8(monkeypatch):
    streams = [io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True) for _ in range(2)]
    monkeypatch.setattr(sys, "stdout", streams[0])
    monkeypatch.setattr(sys, "stderr", streams[1])
    console.configure_standard_streams()
    for stream in streams:
        stream.write("毛づくろい")
        assert stream.buffer.getvalue() == "毛づくろい".encode()


def test_stat_signature_has_the_change_time(tmp_path, windows, monkeypatch):
    path = tmp_path / "a.mp4"
    path.write_text("video")
    status = path.stat()
    status_with_creation_time = SimpleNamespace(
        st_mode=status.st_mode, st_size=5, st_mtime_ns=status.st_mtime_ns, st_ctime_ns=0
    )
    windows_os = SimpleNamespace(stat=lambda path: status_with_creation_time, fstat=os.fstat)
    monkeypatch.setattr(content_hash, "os", windows_os)
    assert content_hash.get_stat_signature(str(path)).endswith(f",{status.st_ctime_ns}")


def test_redelivered_ctrl_c_does_not_terminate_the_process(windows, monkeypatch):
    raised_signals = []
    monkeypatch.setattr(os, "kill", lambda *_: pytest.fail("os.kill calls TerminateProcess"))
    monkeypatch.setattr(signal, "raise_signal", raised_signals.append)
    signals.send_interrupt()
    assert raised_signals == [signal.SIGINT]


def test_advice_is_quoted_for_cmd_and_powershell(tmp_path, windows):
    with raises_code("conflicting-paths", '--set "videos=new videos"'):
        extend_paths({"videos": "old"}, "videos", [Path("new videos")], tmp_path)


def test_stream_name_that_windows_reserves_is_rejected(windows, monkeypatch):
    monkeypatch.setattr(schema, "os", SimpleNamespace(path=ntpath))
    document = load_recipe("fast")
    document["streams"]["aux"] = document["streams"]["rgb"]
    with raises_code("invalid-settings", "'aux'"):
        validate_settings(document, "params.yaml")
