"""Splits of recordings whose groups the scan infers, on synthetic videos."""

import shutil

import cv2
import numpy as np
import pytest

from tests.support import encode_video, read_csv_rows, run_ffmpeg
from vidrec.configuration.params import ConfigurationRequest, create_params

FRAME_RATE = 4
DURATION_SECONDS = 10


def create_texture(seed):
    noise = np.random.default_rng(seed).random((48, 48), np.float32)
    blurred_noise = cv2.GaussianBlur(noise, (0, 0), 3)
    return cv2.normalize(blurred_noise, None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)


def draw_pan(seed, chapter=0):
    """Return frames of the texture of `seed`, translated by one pixel per frame."""
    indices = np.arange(DURATION_SECONDS * FRAME_RATE) + chapter * DURATION_SECONDS * FRAME_RATE
    return [np.roll(create_texture(seed), (index // 8, index), (0, 1)) for index in indices]


def draw_cage(seed, chapter=0, *, has_empty_ends=False):
    """Return frames of a disc on the random path of `seed`, in a scene that all seeds share."""
    phases = np.random.default_rng(seed).uniform(0, 7, (2, 2))
    frames = []
    for index in range(DURATION_SECONDS * FRAME_RATE):
        time = index / FRAME_RATE + chapter * DURATION_SECONDS
        center = 24 + 9 * np.sin(phases + time * np.array([0.23, 0.57])).sum(1)
        frame = create_texture(0) // 4 + 150
        if not has_empty_ends or 2 < index < DURATION_SECONDS * FRAME_RATE - 3:
            cv2.circle(frame, center.round().astype(int).tolist(), 5, 20, -1)
        frames.append(frame)
    return frames


@pytest.fixture
def write_video(tmp_path):
    def encode_frames(name, frames):
        rgb_frames = np.stack(frames)[..., None].repeat(3, -1)
        return encode_video(tmp_path / "videos" / name, rgb_frames, fps=FRAME_RATE)

    return encode_frames


@pytest.fixture
def scan_videos(tmp_path, run_cli):
    """Return a function that labels and scans all videos, and returns the annotated intervals."""

    def label_and_scan(*directories):
        lines = ["video,label,start,end"]
        for path in sorted((tmp_path / "videos").rglob("*.*")):
            lines += [f"{path},groom,2,4", f"{path},rear,7,9"]
        (tmp_path / "bouts.csv").write_text("\n".join(lines))
        video_paths = [tmp_path / name for name in directories or ["videos"]]
        create_params(tmp_path, ConfigurationRequest(video_paths, [tmp_path / "bouts.csv"])).save()
        run_cli("scan", cwd=tmp_path)
        return [
            row for row in read_csv_rows(tmp_path / "artifacts/manifest.csv") if not row["label"]
        ]

    return label_and_scan


def list_test_sets(intervals):
    """Return the sorted names of the videos that each split tests."""
    splits = [column for column in intervals[0] if column.startswith("split:")]
    return sorted(
        sorted(row["video"] for row in intervals if row[split] == "test") for split in splits
    )


@pytest.mark.parametrize(
    "chapter_names",
    [
        ("GX01004{}.MP4", "GX02004{}.MP4"),
        ("GOPR004{}.MP4", "GP01004{}.MP4"),
        ("DJI_000{}_001.MP4", "DJI_000{}_002.MP4"),
        ("202{}-01-05 (part 1).mp4", "202{}-01-05 (part 2).mp4"),
    ],
)
@pytest.mark.slow
def test_named_chapters_are_tested_together(chapter_names, write_video, scan_videos):
    expected = [[name.format(index) for name in chapter_names] for index in range(3)]
    for seed, name in enumerate(np.ravel(expected)):  # no chapter continues another
        write_video(name, draw_pan(seed))
    assert list_test_sets(scan_videos()) == expected


@pytest.mark.parametrize("draw", [draw_pan, draw_cage])
@pytest.mark.slow
def test_contiguous_files_are_tested_together(draw, write_video, scan_videos):
    seeds = (2, 3, 5)  # the disc is at a different position at each boundary
    for index in range(6):
        write_video(f"{index:05d}.mp4", draw(seeds[index // 2], chapter=index % 2))
    expected = [[f"{index:05d}.mp4", f"{index + 1:05d}.mp4"] for index in (0, 2, 4)]
    assert list_test_sets(scan_videos()) == expected


@pytest.mark.parametrize(
    ("draw", "suffix", "options"),
    [(draw_pan, "avi", "-vf scale=36:36"), (draw_cage, "mkv", "-vf fps=10,eq=gamma=1.3 -crf 30")],
)
@pytest.mark.slow
def test_reencoding_is_tested_with_its_original(draw, suffix, options, write_video, scan_videos):
    for index in range(3):
        original_video = write_video(f"{index}.mp4", draw(index + 1))
        run_ffmpeg(
            "-i",
            original_video,
            *options.split(),
            original_video.with_name(f"{index + 7}.{suffix}"),
        )
    expected = [[f"{index}.mp4", f"{index + 7}.{suffix}"] for index in range(3)]
    assert list_test_sets(scan_videos()) == expected


def test_shared_empty_scene_links_no_recordings(write_video, scan_videos):
    for index in range(4):
        write_video(f"{index}.mp4", draw_cage(index + 1, has_empty_ends=True))
    assert list_test_sets(scan_videos()) == [[f"{index}.mp4"] for index in range(4)]


@pytest.mark.parametrize("is_reencoded", [False, True])
@pytest.mark.slow
def test_duplicate_in_two_directories_allows_split(is_reencoded, write_video, scan_videos):
    names = ["monday/a.mp4", "monday/b.mp4", "monday/c.mp4", "tuesday/d.mp4", "tuesday/e.mp4"]
    paths = [write_video(name, draw_pan(seed)) for seed, name in enumerate(names)]
    duplicate = paths[3].with_name("c.mp4")
    if is_reencoded:
        run_ffmpeg("-i", paths[2], "-crf", "30", duplicate)
    else:
        shutil.copyfile(paths[2], duplicate)
    assert list_test_sets(scan_videos()) == [[*names[:3], "tuesday/c.mp4"], names[3:]]


def test_chapters_of_one_recording_are_split_by_time_without_copies(write_video, scan_videos):
    names = ["GX010001.MP4", "GX020001.MP4", "GX030001.MP4"]
    paths = [write_video(name, draw_pan(0, chapter)) for chapter, name in enumerate(names)]
    run_ffmpeg("-i", paths[0], "-crf", "30", paths[0].with_name("small.mp4"))
    assert list_test_sets(scan_videos()) == [names] * 5


@pytest.mark.parametrize(
    ("directories", "expected_groups"),
    [(["videos/spring", "videos/autumn"], {""}), (["videos"], {"spring", "autumn"})],
)
@pytest.mark.slow
def test_entries_of_videos_setting_are_not_groups(
    directories, expected_groups, write_video, scan_videos
):
    for index in range(4):
        write_video(f"{('spring', 'autumn')[index % 2]}/{index}.mp4", draw_pan(index))
    assert {row["group"] for row in scan_videos(*directories)} == expected_groups
