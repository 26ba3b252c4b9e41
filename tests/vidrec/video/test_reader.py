"""`read_frames` on common formats, invalid input and decoder failures."""

import itertools
import shutil
import socket
import struct
import sys

import cv2
import numpy as np
import pytest

from tests.support import (
    DATA_DIRECTORY,
    RED,
    SPEED,
    create_scene,
    create_texture,
    encode_video,
    read_reference_frames,
    run_ffmpeg,
)
from vidrec import VideoError, read_frames
from vidrec.video.decoding import client

H264_OPTIONS = "-c:v libx264 -crf 16 -pix_fmt yuv420p"
VP8_OPTIONS = "-c:v libvpx -b:v 1M -deadline realtime"
SHORT_SIDE = 120


def read_pixels(path, *args, **kwargs):
    return np.array([frame for _, frame in read_frames(path, *args, **kwargs)])


def assert_matches_scene(path, size=(160, SHORT_SIDE), frame_count=25, start=0.0, tolerance=4):
    """Check the orientation, the colors, and that each frame's content matches its timestamp."""
    times, frames = zip(*read_frames(path, short_side=SHORT_SIDE), strict=True)
    assert len(frames) == frame_count
    assert times[0] == 0
    assert (np.diff(times) > 0).all()
    width, height = size
    for seconds, frame in zip(times, frames, strict=True):
        assert frame.shape == (height, width, 3)
        assert np.abs(frame[4:20, 4:20].mean((0, 1)) - RED).max() < 3 * tolerance
        expected = create_texture(*size, SPEED * SHORT_SIDE * (start + seconds)).astype(int)
        assert np.abs(frame[30:, :, 1] - expected[30:]).mean() < tolerance, seconds


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", H264_OPTIONS),
        ("b-frames.avi", f"{H264_OPTIONS} -x264-params bframes=3:b-adapt=0"),
        ("b-frames-mpeg4.avi", "-c:v mpeg4 -q:v 2 -bf 2"),
        ("full-range.avi", "-c:v mjpeg -q:v 2 -pix_fmt yuvj422p"),
        ("bt709.mkv", f"-vf scale=out_color_matrix=bt709 -colorspace bt709 {H264_OPTIONS}"),
        ("ten-bit.mov", "-c:v prores_ks"),
        ("offset.ts", f"{H264_OPTIONS} -output_ts_offset 3600"),
        ("offset.mkv", f"{H264_OPTIONS} -output_ts_offset 10"),
        ("long-audio.mkv", f"-f lavfi -i sine=d=3 -c:a aac {H264_OPTIONS}"),
        ("long-audio.mp4", f"-f lavfi -i sine=d=3 -c:a aac {H264_OPTIONS}"),
        ("fragments.mp4", f"{H264_OPTIONS} -g 5 -movflags frag_keyframe+empty_moov"),
        ("anamorphic.mp4", f"-vf scale=120:120,setsar=4/3 {H264_OPTIONS}"),
        ("a.mpg", "-c:v mpeg2video -q:v 2"),
        ("a.wmv", "-c:v wmv2 -q:v 2"),
        ("a.flv", H264_OPTIONS),
        ("a.gif", "-vf split[a][b];[a]palettegen[p];[b][p]paletteuse"),
        ("tags.avi", "-c:v mpeg4 -q:v 2 -metadata title=caf\udce9\udc8c"),
    ],
)
def test_common_containers_and_codecs_are_decoded(tmp_path, name, options):
    assert_matches_scene(encode_video(tmp_path / name, options=options))


@pytest.mark.parametrize(
    "name", ["-dash.MOV", "take:1 50%d.mp4", "#2_(a)[b];!.avi", "動画.v2.mp4", "caf\udce9.mp4"]
)
def test_file_name_and_extension_do_not_affect_decoding(tmp_path, monkeypatch, name):
    encode_video(tmp_path / "a.mp4").rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert_matches_scene(name)


@pytest.mark.parametrize(
    ("fps", "frame_count"), [(10, 10), (24, 24), (30, 25), (50, 25), (60, 25), (240, 25)]
)
def test_excess_frames_are_dropped_and_none_is_repeated(tmp_path, fps, frame_count):
    path = encode_video(tmp_path / "a.mkv", create_scene(fps=fps)[: fps - fps // 60], fps=fps)
    assert_matches_scene(path, frame_count=frame_count)


def test_variable_frame_rate_preserves_timestamps(tmp_path):
    options = f"-vf select='gte(n,50)+not(mod(n,5))' -fps_mode vfr {H264_OPTIONS}"
    path = encode_video(tmp_path / "a.mp4", create_scene(fps=50, seconds=2), options, 50)
    assert_matches_scene(path, frame_count=35)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("x_sign", [1, -1])
@pytest.mark.parametrize("y_sign", [1, -1])
def test_display_matrix_is_applied(tmp_path, is_transposed, x_sign, y_sign):
    stored_frames = create_scene((SHORT_SIDE, 160))[:, ::y_sign, ::x_sign]
    matrix = (x_sign, 0, 0, 0, y_sign)  # the first five of its nine elements
    if is_transposed:
        stored_frames = stored_frames.swapaxes(1, 2)
        matrix = (0, y_sign, 0, x_sign, 0)
    path = encode_video(tmp_path / "a.mp4", stored_frames)
    content = bytearray(path.read_bytes())
    matrix_offset = content.index(b"tkhd", content.rindex(b"moov")) + 44
    struct.pack_into(">5i", content, matrix_offset, *(element << 16 for element in matrix))
    path.write_bytes(content)
    assert_matches_scene(path, (SHORT_SIDE, 160))


def test_edit_list_discards_frames(tmp_path):
    source_path = encode_video(tmp_path / "a.mp4", create_scene(seconds=1.6))
    run_ffmpeg("-ss", "0.6", "-i", source_path, "-c", "copy", tmp_path / "b.mp4")
    assert_matches_scene(tmp_path / "b.mp4", start=0.6)


def test_interlaced_frames_have_no_combing(tmp_path):
    options = f"-vf tinterlace=interleave_top,setfield=tff -flags +ildct {H264_OPTIONS}"
    path = encode_video(tmp_path / "a.ts", create_scene((320, 240), fps=50), options, 50)
    frames = read_pixels(path, short_side=None)
    assert len(frames) == 25
    texture = frames[9, 60:, :, 1].astype(int)
    assert np.abs(np.diff(texture, 2, 0)).mean() < 2 * np.abs(np.diff(texture, 2, 1)).mean()


@pytest.mark.slow
def test_pq_hdr_is_tone_mapped_to_sdr(tmp_path):
    bt709_to_bt2020 = np.array(
        [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
    )
    luminance = 203 / 10_000 * (create_scene(seconds=0.2) / 255) ** 2.4 @ bt709_to_bt2020.T
    compressed_luminance = luminance**0.1593017578125
    pq_signal = (
        (0.8359375 + 18.8515625 * compressed_luminance) / (1 + 18.6875 * compressed_luminance)
    ) ** 78.84375
    options = (
        "-vf scale=out_color_matrix=bt2020,format=yuv420p10le,"
        "setparams=color_primaries=bt2020:colorspace=bt2020nc:color_trc=smpte2084 -c:v ffv1"
    )
    path = encode_video(tmp_path / "a.mkv", (pq_signal * 65535).astype(np.uint16), options)
    assert_matches_scene(path, frame_count=5, tolerance=8)


def encode_concatenated_streams(directory, *segments):
    """Return a transport stream in which the timestamps restart with each segment."""
    contents = [encode_video(directory / "segment.ts", frames).read_bytes() for frames in segments]
    path = directory / "concatenated.ts"
    path.write_bytes(b"".join(contents))
    return path


def test_size_change_and_timestamp_reset_lose_no_frame(tmp_path):
    path = encode_concatenated_streams(tmp_path, create_scene(), create_scene((240, 180), start=1))
    assert_matches_scene(path, frame_count=50)


def test_aspect_ratio_change_is_letterboxed(tmp_path):
    path = encode_concatenated_streams(tmp_path, create_scene(), create_scene((120, 160)))
    last_frame = read_pixels(path, short_side=SHORT_SIDE)[-1]
    assert last_frame.shape == (SHORT_SIDE, 160, 3)
    assert not last_frame[:, :30].any()
    assert last_frame[:, 40:120].mean() > 100


def test_cover_art_is_ignored(tmp_path):
    video_path = encode_video(tmp_path / "a.mp4")
    cover_path = tmp_path / "cover.jpg"
    cv2.imwrite(str(cover_path), np.zeros((400, 400, 3), np.uint8))
    options = ["-map", "1", "-map", "0", "-c", "copy", "-disposition:v:0", "attached_pic"]
    run_ffmpeg("-i", video_path, "-i", cover_path, *options, tmp_path / "b.mp4")
    assert_matches_scene(tmp_path / "b.mp4")


@pytest.mark.parametrize("suffix", ["png", "JPG"])
def test_directory_of_numbered_frames_is_decoded(tmp_path, suffix):
    for index, frame in enumerate(create_scene()):
        cv2.imwrite(str(tmp_path / f"frame{index}.{suffix}"), frame[..., ::-1])
    assert_matches_scene(tmp_path)
    (tmp_path / f"frame7.{suffix}").write_text("not an image")
    with pytest.raises(VideoError, match="frame7"):
        read_pixels(tmp_path)


@pytest.mark.parametrize("suffix", ["mp4", "avi", "mkv", "ts"])
@pytest.mark.slow
def test_time_range_selects_exactly_its_frames(tmp_path, suffix):
    scene = create_scene(fps=10, seconds=12)
    path = encode_video(tmp_path / f"a.{suffix}", scene, f"{H264_OPTIONS} -g 20", 10)
    all_frames = read_pixels(path, short_side=None)
    for start, end in [(0.5, 2), (9.5, 11), (10.5, None)]:
        times, frames = zip(*read_frames(path, short_side=None, start=start, end=end), strict=True)
        first_index = round(10 * start)
        assert times[0] == 0
        assert np.array_equal(frames, all_frames[first_index : first_index + 15])
    for start, end in [(20, None), (20, 25), (10, 30)]:
        with pytest.raises(VideoError, match="time range"):
            read_pixels(path, start=start, end=end)
    with pytest.raises(VideoError, match=r"11\.9 s.* 2500 s"):
        read_pixels(path, start=1500, end=2500)


def test_frames_match_ffmpeg_cli(tmp_path):
    path = encode_video(tmp_path / "odd.webm", create_scene((161, 121), fps=60), VP8_OPTIONS, 60)
    actual = read_pixels(path, None, None)
    assert np.abs(actual.ravel().astype(int) - read_reference_frames(path)).mean() < 2


@pytest.mark.slow
@pytest.mark.realdata
def test_public_videos_match_ffmpeg_cli():
    paths = list((DATA_DIRECTORY / "originals").rglob("*.avi"))
    assert len(paths) == 35
    for path in paths:
        actual = read_pixels(path, None, None)
        expected = read_reference_frames(path)
        assert actual.size == expected.size, path
        assert np.abs(actual.ravel()[::7].astype(int) - expected[::7]).mean() < 3, path


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", ""), ("a.mp4", "-movflags faststart"), ("a.mkv", ""), ("a.avi", ""), ("a.flv", "")],
)
def test_truncated_file_is_rejected(tmp_path, name, options):
    path = encode_video(tmp_path / name, create_scene(seconds=2), f"{H264_OPTIONS} -g 5 {options}")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(VideoError) as error_info:
        read_pixels(path)
    assert error_info.value.reason.startswith(("truncated", "not a video"))


def test_error_for_non_video_names_file_and_cause(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("This video is no longer available.")
    run_ffmpeg("-f", "lavfi", "-i", "sine=d=1", tmp_path / "audio.mp4")
    expected_reasons = {
        "empty.mp4": "empty",
        "text.mp4": "not a video",
        "audio.mp4": "no video stream",
        "missing.mp4": "no such file",
    }
    for name, reason in expected_reasons.items():
        with pytest.raises(VideoError, match=f"{name}: .*{reason}"):
            read_pixels(tmp_path / name)


def test_playlist_opens_no_other_file_or_url(tmp_path):
    video_path = encode_video(tmp_path / "real.ts")
    templates = [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile {}\n",
    ]
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(0)
        targets = [video_path.name, video_path, f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"]
        for name, template, target in itertools.product(["a.mp4", "a.m3u8"], templates, targets):
            (tmp_path / name).write_text(template.format(target))
            with pytest.raises(VideoError, match="not a video"):
                read_pixels(tmp_path / name)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_error_for_exceeded_limit_names_limit(tmp_path):
    (tmp_path / "wide.y4m").write_bytes(b"YUV4MPEG2 W20000 H2000 F25:1 C420\nFRAME\n")
    encode_video(tmp_path / "long.mkv", create_scene(seconds=0.12), fps="1/40000")
    encode_video(tmp_path / "thin.mp4", np.zeros((2, 4, 400, 3), np.uint8))
    expected_limits = {"wide.y4m": "16384 pixels", "long.mkv": "25 hours", "thin.mp4": "16:1"}
    for name, limit in expected_limits.items():
        with pytest.raises(VideoError, match=limit):
            read_pixels(tmp_path / name)


FAULTY_SERVER_SCRIPT = """
import os, time
from vidrec.video.decoding import handlers, server

def handle_with_faults(request, send_heartbeat):
    for index, frame in enumerate(handlers.handle_frame_request(request, send_heartbeat)):
        if index == 3 and request.path.endswith("hang.mp4"):
            time.sleep(1000)
        if index == 3 and request.path.endswith("crash.mp4"):
            os.abort()
        yield frame

server.handle_frame_request = handle_with_faults
server.serve_forever()
"""


@pytest.fixture
def faulty_decoders(monkeypatch):
    """Make decoder processes hang on a file named hang.mp4, and crash on crash.mp4."""
    client.close_idle_decoders()
    monkeypatch.setattr(client, "SERVER_COMMAND", [sys.executable, "-c", FAULTY_SERVER_SCRIPT])
    yield
    client.close_idle_decoders()


@pytest.mark.slow
@pytest.mark.usefixtures("faulty_decoders")
@pytest.mark.parametrize(
    ("name", "reason"), [("hang.mp4", "no progress"), ("crash.mp4", "crashed")]
)
def test_decoder_hang_or_crash_fails_only_one_video(tmp_path, monkeypatch, name, reason):
    valid_path = encode_video(tmp_path / "valid.mp4")
    faulty_path = shutil.copy(valid_path, tmp_path / name)
    assert_matches_scene(valid_path)
    with monkeypatch.context() as patch:
        patch.setattr(client, "TIMEOUT_SECONDS", 2)
        with pytest.raises(VideoError, match=reason):
            read_pixels(faulty_path)
    assert_matches_scene(valid_path)


@pytest.mark.slow
def test_readers_can_be_interleaved_and_abandoned(tmp_path):
    path = encode_video(tmp_path / "a.mp4")
    next(read_frames(path))
    for (_, first), (_, second) in zip(read_frames(path), read_frames(path), strict=True):
        assert np.array_equal(first, second)
    assert_matches_scene(path)
