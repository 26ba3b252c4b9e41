import hashlib
import os
from collections import Counter

import cv2
import numpy as np
import pytest

from data_manifest.io.content_hash import compute_content_id
from data_manifest.videos.discovery import find_videos
from data_manifest.videos.image_sequences import find_image_sequence
from tests.support import create_scene, encode_video, run_ffmpeg

PAGE = np.zeros((8, 8), np.uint8)


@pytest.mark.parametrize(
    "name",
    [
        lambda i: f"frame{i}.png",
        lambda i: f"IMG ({i}).JPG",
        lambda i: f"take1.{5 * i}.png",
        lambda i: f"{i}.{'png' if i % 2 else 'jpg'}",
        lambda i: f"{1700000000.2 + i / 20:.6f}.png",
        lambda i: f"t={9 + i / 8:g}.png",
        lambda i: f"{(i + 1) / 40}.png",
        lambda i: f"{1700000000 + i // 4}_{i % 4 * 250_000_000}.png",
        lambda i: f"cam2_2024-01-31_09-{58 + i // 16}-{i // 4 % 4:02}.{i % 4 * 250:03}.jpg",
        lambda i: f"2024{1 + i // 16:02}{1 + i // 4 % 4:02}T12000{i % 4}Z.jpg",
        lambda i: f"frame_{i}_cam1.png",
        lambda i: f"{9990 + i:06}_01.png",
        lambda i: f"{i}_{'walk' if i < 28 else 'run'}.png",
        lambda i: f"{i}_{i * 2654435761:x}.png",
        lambda i: f"img_{i}_exposure{i * 7 % 5}.png",
    ],
)
def test_frames_are_sorted_by_name(name):
    names = [name(i) for i in range(30)]
    assert find_image_sequence(reversed(names)) == (names, "")


@pytest.mark.parametrize(
    "patterns",
    [
        ("{}.jpg", "{}.png"),
        ("left{}.png", "right{}.png"),
        ("cam1_{}.png", "cam2_{}.png"),
        ("{}_cam1.png", "{}_cam2.png"),
        ("cam1_20240101_12000{}.png", "cam2_20240101_12000{}.png"),
        ("31-01-2024_0{}.png", "01-02-2024_0{}.png"),
    ],
)
def test_several_sequences_are_an_error(patterns):
    assert find_image_sequence(pattern.format(i) for pattern in patterns for i in range(9)).error


def test_other_images_are_counted_and_do_not_change_the_id(tmp_path):
    frames = [f"img_{i}.jpg" for i in range(12)]
    masks = [f"img_{i}_mask.png" for i in range(12)]
    for name in [*frames, *masks, "cover.JPG", "thumb1.jpg", "flow_x_1.jpg", "README", ".hidden"]:
        (tmp_path / name).write_text(name)
    skipped_counts = Counter()
    assert find_videos(tmp_path, skipped_counts=skipped_counts) == ["."]
    assert skipped_counts == {".png": 12, ".jpg": 3, "": 1}
    ids = "".join(compute_content_id(tmp_path / name) for name in frames)
    assert compute_content_id(tmp_path) == hashlib.sha256(ids.encode()).hexdigest()[:32]


def test_videos_are_paths_by_content_whatever_their_extension(tmp_path):
    plain = encode_video(tmp_path / "pi.h264", create_scene((32, 32), seconds=0.4))
    kinds = ["mp4", "matroska", "avi", "mpegts", "h264", "nut", "flv", "vob"]
    names = [f"{kind}.bin" if i % 2 else kind for i, kind in enumerate(kinds)]
    run_ffmpeg(
        "-i",
        plain,
        *(w for k, n in zip(kinds, names, strict=False) for w in ("-f", k, tmp_path / n)),
    )
    run_ffmpeg("-f", "lavfi", "-i", "sine=d=0.1", "-f", "ipod", tmp_path / "sound")
    (tmp_path / "cage.seq").write_bytes(b"\xed\xfe\0\0" + "Norpix seq".encode("utf-16-le"))
    (tmp_path / "list.m3u8").write_text("#EXTM3U\npi.h264\n")
    os.mkfifo(tmp_path / "pipe")
    paths = find_videos(tmp_path, skipped_counts=(skipped_counts := Counter()))
    assert paths == sorted([*names, "pi.h264", "cage.seq"])
    assert skipped_counts == {"": 2, ".m3u8": 1}


def test_tiff_stacks_are_videos_and_single_pages_are_frames(tmp_path):
    for directory, pages in [
        ("stacks", [PAGE] * 3),
        ("pages", [PAGE]),
        ("thumbs", [PAGE, PAGE[:2]]),
    ]:
        (tmp_path / directory).mkdir()
        for i in range(2):
            cv2.imwritemulti(str(tmp_path / directory / f"{i}.tif"), pages)
    assert find_videos(tmp_path) == ["pages", "stacks/0.tif", "stacks/1.tif", "thumbs"]


def test_known_suffixes_are_not_opened(tmp_path, monkeypatch):
    opened_paths = []
    for module in ("discovery", "signatures"):
        monkeypatch.setattr(
            f"data_manifest.videos.{module}.read_file_header",
            lambda p: opened_paths.append(p) or b"",
        )
    for i in range(50):
        for suffix in ("mp4", "json", "tif"):
            (tmp_path / f"{i}.{suffix}").touch()
    assert len(find_videos(tmp_path)) == 50
    assert len(opened_paths) <= 3
