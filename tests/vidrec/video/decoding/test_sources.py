"""Uncommon sources, seeking, and metadata queries."""

import struct
from unittest.mock import Mock

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support import create_texture, encode_video, run_ffmpeg
from vidrec import VideoError, read_frames
from vidrec.video.decoding import handlers
from vidrec.video.decoding.protocol import DecodeRequest
from vidrec.video.reader import probe_video, read_frame_times

H264_OPTIONS = "-c:v libx264 -preset veryfast -pix_fmt yuv420p"
INDEX_BITS = 12
GRAY = 0  # channel selectors
RGB = slice(None)


def create_indexed_frames(count, first_index=0):
    """Return gray RGB frames, each with its index as a barcode along the top."""
    frames = np.tile(create_texture(96, 32), (count, 1, 1))
    bits = np.arange(first_index, first_index + count)[:, None] >> np.arange(INDEX_BITS) & 1
    frames[:, :16] = (16 + 219 * bits).repeat(8, 1)[:, None]
    return frames[..., None].repeat(3, -1)


def decode_barcode(frame):
    bar_means = frame[4:12].reshape(8, INDEX_BITS, 8, 3)[:, :, 2:6].mean((0, 2, 3))
    return int((bar_means > 125) @ (1 << np.arange(INDEX_BITS)))


def read_indices(path, **time_range):
    return [decode_barcode(frame) for _, frame in read_frames(path, None, None, **time_range)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("piped.avi", "-c:v mjpeg -seekable 0"),
        ("piped-h264.avi", f"{H264_OPTIONS} -seekable 0"),
        ("a.264", f"{H264_OPTIONS} -f h264"),
        ("a.mjpeg", ""),
        ("webcam.mjpg", "-f mpjpeg"),
        ("a.ivf", "-c:v libvpx -deadline realtime"),
        ("no-extension", f"{H264_OPTIONS} -f nut"),
    ],
)
def test_uncommon_containers_are_decoded(tmp_path, name, options):
    path = encode_video(tmp_path / name, create_indexed_frames(20), options)
    assert read_indices(path) == list(range(20))


@pytest.mark.parametrize(
    ("name", "options", "tag", "value"),
    [
        ("log.mkv", "-c:v ffv1 -vf format=yuv420p,setparams=color_trc=log100", "color_trc", 9),
        ("log316.mp4", f"{H264_OPTIONS} -x264-params transfer=log316", "color_trc", 10),
        (
            "constant-luminance.mp4",
            f"{H264_OPTIONS} -x264-params colormatrix=bt2020c",
            "colorspace",
            10,
        ),
    ],
)
def test_uncommon_color_tags_are_decoded(tmp_path, name, options, tag, value):
    path = encode_video(tmp_path / name, create_indexed_frames(20), options)
    with av.open(path) as container:  # FFmpeg versions differ in which options reach the file
        assert getattr(next(container.decode(video=0)), tag) == value
    assert read_indices(path) == list(range(20))


def test_chroma_location_tag_does_not_change_pixels(tmp_path):
    """Otherwise a model's scores would depend on the FFmpeg version."""
    pixels = np.random.default_rng(0).integers(0, 256, (2, 48, 64, 3), np.uint8)
    source_path = encode_video(tmp_path / "source.mp4", pixels)
    videos = []
    for location in range(3):
        path = tmp_path / f"{location}.mp4"
        bitstream_filter = f"h264_metadata=chroma_sample_loc_type={location}"
        run_ffmpeg("-i", source_path, "-c", "copy", "-bsf:v", bitstream_filter, path)
        videos.append([frame for _, frame in read_frames(path, None, 36)])
    assert len(videos[0]) == 2
    assert np.array_equal(videos[1:], videos[:-1])


def mux_dav(h264_stream, fps):
    """Return a security camera's DAV file of an H.264 stream with one keyframe per second."""
    delimiter = b"\0\0\0\1\x09"
    extension = bytes([0x80, 0, 12, 4, 0x81, 0, 8, fps])
    content = b""
    for index, access_unit in enumerate(h264_stream.split(delimiter)[1:]):
        payload = extension + delimiter + access_unit
        size = 32 + len(payload)
        date = 24 << 26 | 1 << 22 | 1 << 17 | index // fps
        frame_type = 0xFC if index % fps else 0xFD
        content += b"DHAV" + bytes([frame_type, 0, 0, 0])
        content += struct.pack("<IIIHBB", index, size, date, index * 1000 // fps, len(extension), 0)
        content += payload + b"dhav" + struct.pack("<I", size)
    return content


@pytest.mark.parametrize("fps", [25, 10])
def test_dav_file_is_decoded_and_seekable(tmp_path, fps):
    options = f"{H264_OPTIONS} -bf 0 -g {fps} -x264-params aud=1"
    stream_path = encode_video(tmp_path / "a.h264", create_indexed_frames(10 * fps), options, fps)
    path = tmp_path / "camera.dav"
    path.write_bytes(mux_dav(stream_path.read_bytes(), fps))
    assert read_indices(path) == list(range(10 * fps))
    assert read_indices(path, start=8, end=9) == list(range(8 * fps, 9 * fps))


@pytest.mark.parametrize("header", [b"\xed\xfe\0\0N\0o\0r\0p\0i\0x\0", b"LUCAM-RECORDER"])
def test_format_with_unreadable_frame_rate_is_rejected(tmp_path, header):
    jpeg_stream = encode_video(tmp_path / "a.mjpeg", create_indexed_frames(20), "").read_bytes()
    (tmp_path / "a.seq").write_bytes(header.ljust(1024, b"\0") + jpeg_stream)
    with pytest.raises(VideoError, match=r"a\.seq: the frame rate"):
        read_indices(tmp_path / "a.seq")


def test_jpeg_stream_uses_requested_frame_rate(tmp_path):
    path = encode_video(tmp_path / "a.mjpeg", create_indexed_frames(5), "")
    assert not probe_video(path).has_frame_rate
    assert np.allclose(read_frame_times(path, 10), np.arange(6) / 10)


def test_single_jpeg_is_rejected(tmp_path):
    path = encode_video(tmp_path / "a.jpg", create_indexed_frames(1), "")
    with pytest.raises(VideoError, match="single image"):
        read_indices(path)


def write_timestamped_images(directory, suffix):
    for index, frame in enumerate(create_indexed_frames(30)):
        cv2.imwrite(str(directory / f"{1700000000.2 + index / 20:.6f}.{suffix}"), frame)


def test_images_named_by_timestamp_are_decoded_in_order(tmp_path):
    write_timestamped_images(tmp_path, "png")
    assert read_indices(tmp_path) == list(range(30))


def test_directory_with_two_image_sequences_is_rejected(tmp_path):
    write_timestamped_images(tmp_path, "png")
    write_timestamped_images(tmp_path, "jpg")
    with pytest.raises(VideoError, match=r"more than one image sequence .*jpg, .*png"):
        read_indices(tmp_path)


@pytest.mark.parametrize("channels", [GRAY, RGB])
def test_tiff_stack_is_decoded_as_video(tmp_path, channels):
    path = tmp_path / "1.tif"
    cv2.imwritemulti(str(path), list(create_indexed_frames(30)[..., channels].copy()))
    assert read_indices(path) == list(range(30))
    assert read_indices(path, start=1) == list(range(25, 30))
    assert np.allclose(read_frame_times(path, 10), np.arange(31) / 10)
    with pytest.raises(VideoError, match=r"1\.tif has several pages"):
        read_indices(tmp_path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(VideoError, match="cannot be read"):
        read_indices(path)


def test_multichannel_tiff_stack_is_rejected(tmp_path):
    path = tmp_path / "a.tif"
    first_page, *other_pages = map(Image.fromarray, create_indexed_frames(6))
    description = "ImageJ=1.53\nimages=6\nchannels=2\nframes=3\n"
    first_page.save(path, save_all=True, append_images=other_pages, description=description)
    with pytest.raises(VideoError, match="channels and frames"):
        read_indices(path)


@pytest.mark.parametrize(
    ("storage_format", "bit_depth", "channels"),
    [
        ("gray16le", 12, GRAY),
        ("gbrp16le", 10, RGB),
        ("gray16le", 16, GRAY),
        ("stack", 14, GRAY),
        ("stack", 12, RGB),
        ("png", 10, GRAY),
        ("tif", 12, RGB),
    ],
)
def test_gain_is_equal_for_every_time_range(tmp_path, storage_format, bit_depth, channels):
    expected = create_indexed_frames(50)
    expected[:25] //= 8
    stored_frames = expected.astype(np.uint16) << (bit_depth - 8)
    if storage_format == "stack":
        path = tmp_path / "a.tif"
        cv2.imwritemulti(str(path), list(stored_frames[..., channels].copy()))
    elif storage_format in ("png", "tif"):
        path = tmp_path
        for index, frame in enumerate(stored_frames[..., channels].copy()):
            cv2.imwrite(str(path / f"{index}.{storage_format}"), frame)
    else:
        options = f"-c:v ffv1 -pix_fmt {storage_format}"
        path = encode_video(tmp_path / "a.mkv", stored_frames, options)
    assert probe_video(path).gain == 1 << (16 - bit_depth)
    for start in (0, 1):
        frames = [frame for _, frame in read_frames(path, 25, None, start=start, end=start + 1)]
        assert np.abs(np.array(frames, int) - expected[25 * start :][:25]).max() <= 2


@pytest.mark.parametrize(("suffix", "delay"), [("mp4", 2), ("mkv", 1), ("ts", 3), ("mkv", 0)])
def test_time_range_is_relative_to_file_start(tmp_path, suffix, delay):
    source_path = encode_video(
        tmp_path / "source.mp4", create_indexed_frames(300), f"{H264_OPTIONS} -g 25"
    )
    path = tmp_path / f"a.{suffix}"
    audio_options = ["-f", "lavfi", "-i", "sine=d=15:r=22050", "-c:v", "copy", "-c:a", "aac"]
    run_ffmpeg("-itsoffset", str(delay), "-i", source_path, *audio_options, path)
    actual_delay = probe_video(path).delay
    assert actual_delay == pytest.approx(delay, rel=0.07)
    assert read_frame_times(path)[0] == actual_delay
    for start in (4, 11):
        first_index = read_indices(path, start=start, end=start + 0.5)[0]
        assert first_index == pytest.approx(25 * (start - delay), abs=1)
    first_seconds, _ = next(read_frames(path))
    assert first_seconds == 0


def test_seek_is_exact_in_open_gop_stream(tmp_path):
    options = f"{H264_OPTIONS} -g 30 -x264-params open-gop=1:b-adapt=0:scenecut=0"
    path = encode_video(tmp_path / "a.h264", create_indexed_frames(400), options)
    for start in (9, 10, 11):
        expected = list(range(25 * start, 25 * start + 25))
        assert read_indices(path, start=start, end=start + 1) == expected


def decode_one_second(path, start):
    """Decode in this process, and return the number of packets read."""
    send_heartbeat = Mock()  # called once per packet
    request = DecodeRequest(str(path), 25, 32, start, start + 1)
    list(handlers.handle_frame_request(request, send_heartbeat))
    return send_heartbeat.call_count


def test_seek_in_avi_without_index_decodes_few_frames(tmp_path, monkeypatch):
    options = f"{H264_OPTIONS} -g 25 -seekable 0"
    path = encode_video(tmp_path / "a.avi", create_indexed_frames(1000), options)
    assert read_indices(path, start=36, end=37) == list(range(900, 925))
    frame_spy = Mock(wraps=handlers.normalize_color_tags)
    monkeypatch.setattr(handlers, "normalize_color_tags", frame_spy)
    decode_one_second(path, 36)
    assert 25 <= frame_spy.call_count < 200


def test_time_range_accepts_numpy_scalars(tmp_path):
    path = encode_video(tmp_path / "a.mp4", create_indexed_frames(60))
    for start, end in [(np.int64(1), np.float32(2)), (np.float16(1), np.array(2))]:
        assert read_indices(path, start=start, end=end) == list(range(25, 50))
    with pytest.raises(ValueError, match="start and end"):
        read_indices(path, start=np.nan)


def encode_concatenated_streams(path, options, timestamp_offsets, segment_frame_count):
    """Concatenate one segment for each of `timestamp_offsets`, in seconds."""
    contents = []
    for index, offset in enumerate(timestamp_offsets):
        frames = create_indexed_frames(segment_frame_count, index * segment_frame_count)
        encode_video(path, frames, f"{options} -output_ts_offset {offset}")
        contents.append(path.read_bytes())
    path.write_bytes(b"".join(contents))
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "offsets"),
    [
        ("a.mts", f"{H264_OPTIONS} -g 25", [0]),
        ("a.h264", f"{H264_OPTIONS} -g 25", [0]),
        ("a.ts", f"{H264_OPTIONS} -g 25", [0, 0, 500]),
        ("a.mpg", "-c:v mpeg2video -bf 2 -q:v 2", [100, 0]),
    ],
)
def test_seek_in_stream_is_exact_and_reads_few_packets(tmp_path, name, options, offsets):
    path = encode_concatenated_streams(tmp_path / name, options, offsets, 3000 // len(offsets))
    times = read_frame_times(path)
    assert len(times) == 3001
    for first_index in (400, 990, 1010, 1490, 1700, 2100, 2980):
        indices = read_indices(path, start=times[first_index], end=times[first_index + 20])
        assert indices == list(range(first_index, first_index + 20))
    decode_one_second(path, 115)  # builds the keyframe index
    assert decode_one_second(path, 110) < min(2 * decode_one_second(path, 30), 1000)


@pytest.mark.parametrize(
    ("name", "options", "fps"),
    [
        ("a.mp4", H264_OPTIONS, 30),
        ("a.avi", H264_OPTIONS, 25),
        ("a.h264", H264_OPTIONS, 10),
        ("slow.mkv", H264_OPTIONS, 0.2),
        ("variable.mp4", f"-vf setpts=PTS*N -fps_mode vfr {H264_OPTIONS}", 25),
    ],
)
def test_frame_times_delimit_frame_ranges(tmp_path, name, options, fps):
    path = encode_video(tmp_path / name, create_indexed_frames(100), options, fps)
    times = read_frame_times(path)
    assert np.allclose(times[:-1], [seconds for seconds, _ in read_frames(path, None, 16)])
    for first_index, stop_index in [(0, 1), (33, 41), (80, 90), (99, 100)]:
        indices = read_indices(path, start=times[first_index], end=times[stop_index])
        assert indices == list(range(first_index, stop_index))
