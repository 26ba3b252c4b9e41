"""Opening a container with FFmpeg, reading its packets, and decoding them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av

from data_manifest.videos.signatures import UNKNOWN_RATE_SIGNATURES, read_file_header
from vidrec.video.decoding.protocol import (
    DEFAULT_FPS,
    MAX_PIXELS,
    UnreadableError,
    check_frame_size,
)

type HeartbeatCallback = Callable[[], None]  # resets the reader's timeout

# Playlists and scripts (hls, dash, concat, image2, …) are excluded, as they open other files.
VIDEO_FORMATS = (
    "mov,matroska,avi,flv,live_flv,asf,ogg,rm,mpeg,mpegts,mpegvideo,mxf,dv,yuv4mpegpipe,gif,nut,"
    "ivf,dhav,cine,wtv,nsv,nuv,gxf,lxf,mxg,ifv,apng,swf,flic,bink,smk,"
    "h261,h263,h264,hevc,vvc,m4v,obu,av1,vc1,dirac,dnxhd,mjpeg,mpjpeg,jpeg_pipe"
)
IMAGE_FORMATS = "jpeg_pipe,mjpeg,png_pipe,bmp_pipe,tiff_pipe,webp_pipe"
MAX_CORRUPT_FRACTION = 0.02  # relative to a video's packet count
# An AVI written to an unseekable output declares at least this frame count.
PLACEHOLDER_FRAME_COUNT = 2**30
MAX_MULTIPART_TRAILER_BYTES = 1024


@contextmanager
def open_container(path: Path, formats: str = VIDEO_FORMATS) -> Iterator[tuple[Any, Any]]:
    """Yield the container and its main video stream. FFmpeg may open no other file or URL."""
    _check_file(path)
    container_options = {"format_whitelist": formats, "protocol_whitelist": "none"}
    codec_options = {"max_pixels": str(MAX_PIXELS)}
    # A file that is opened by descriptor has no name, so FFmpeg detects the format by content.
    with path.open("rb") as named_file, open(named_file.fileno(), "rb", closefd=False) as file:
        try:
            container = av.open(
                file, "r", container_options=container_options, options=codec_options
            )
        except (av.FFmpegError, OSError) as error:
            raise UnreadableError(
                f"not a video, or an incomplete copy ({error.strerror})"
            ) from None
        with container:
            stream = _select_video_stream(container)
            check_frame_size(stream.codec_context.width, stream.codec_context.height)
            stream.codec_context.options = dict(codec_options)
            yield container, stream


def _check_file(path: Path) -> None:
    """Reject a file that is missing, is empty, or has a frame rate that FFmpeg cannot read."""
    if not path.is_file():
        raise UnreadableError("no such file")
    if not path.stat().st_size:
        raise UnreadableError("the file is empty")
    header = read_file_header(path)
    for signature, format_name in UNKNOWN_RATE_SIGNATURES.items():
        if header.startswith(signature):
            raise UnreadableError(
                f"the frame rate of a {format_name} file cannot be read; export it as AVI or MP4"
            )


def _select_video_stream(container: Any) -> Any:
    """Return the default video stream, or else the largest. Cover art is ignored."""

    def get_priority(stream: Any) -> tuple[bool, int]:
        is_default = bool(stream.disposition & av.stream.Disposition.default)
        return is_default, stream.codec_context.width * stream.codec_context.height

    cover_art_flag = av.stream.Disposition.attached_pic
    streams = [
        stream for stream in container.streams.video if not stream.disposition & cover_art_flag
    ]
    if not streams:
        raise UnreadableError("has no video stream")
    decodable_streams = [stream for stream in streams if stream.codec_context]
    if not decodable_streams:
        raise UnreadableError("FFmpeg has no decoder for its codec")
    return max(decodable_streams, key=get_priority)


def get_declared_duration(container: Any, stream: Any) -> float:
    """Return the duration in the file's header, in seconds; 0 if FFmpeg only estimates it."""
    format_name = container.format.name
    if format_name == "avi":
        # FFmpeg reduces the duration of a truncated AVI, but not its frame count.
        if stream.frames >= PLACEHOLDER_FRAME_COUNT:
            return 0.0
        return float(stream.frames * stream.time_base)
    if format_name.startswith(("mov", "matroska", "flv", "mxf")) and container.duration:
        # Some muxers measure the duration from zero, others from the first timestamp.
        return (container.duration - max(container.start_time or 0, 0)) / av.time_base
    return 0.0


def get_frame_interval(stream: Any) -> float:
    """Return the nominal seconds between consecutive frames."""
    return 1 / float(stream.guessed_rate or DEFAULT_FPS)


def _demux_all_streams(container: Any) -> Iterator[av.Packet]:
    end_position = 0
    try:
        for packet in container.demux():
            end_position = (packet.pos or 0) + packet.size
            yield packet
    except av.InvalidDataError:
        # A webcam's multipart stream ends with a boundary that no image follows.
        is_multipart = container.format.name == "mpjpeg"
        if not is_multipart or container.size - end_position > MAX_MULTIPART_TRAILER_BYTES:
            raise


def read_packets(
    container: Any, stream: Any, send_heartbeat: HeartbeatCallback
) -> Iterator[av.Packet]:
    """Yield the stream's packets from the current position. Raise if the file is truncated."""
    end_seconds = 0.0
    for packet in _demux_all_streams(container):
        send_heartbeat()
        timestamp = packet.pts if packet.pts is not None else packet.dts
        if timestamp is not None:
            packet_end = (timestamp + (packet.duration or 0)) * float(packet.time_base)
            end_seconds = max(end_seconds, packet_end)
        # An empty packet flushes FFmpeg's decoder, but in mid-stream it means "frame unchanged".
        if packet.stream is stream and packet.size:
            yield packet
    duration = end_seconds - max(container.start_time or 0, 0) / av.time_base
    declared_duration = get_declared_duration(container, stream)
    tolerance = max(0.25, 2 * get_frame_interval(stream), 0.01 * declared_duration)
    if declared_duration and duration < declared_duration - tolerance:
        raise UnreadableError(
            f"truncated: it ends at {duration:.1f} s of a declared {declared_duration:.1f} s"
        )


def decode_packets(
    packets: Iterable[Any], stream: Any, on_corrupt_packet: Callable[[], None] = lambda: None
) -> Iterator[av.VideoFrame]:
    """Yield the frames of `packets` in display order, skipping corrupt packets."""
    has_decoded_frame = False
    for packet in packets:
        try:
            frames = packet.decode()
        except av.FFmpegError:
            if has_decoded_frame:  # a broadcast stream may begin between keyframes
                on_corrupt_packet()
            continue
        if frames:
            has_decoded_frame = True
        yield from frames
    try:
        yield from stream.codec_context.decode(None)
    except av.FFmpegError:
        on_corrupt_packet()


@dataclass
class CorruptionStats:
    packet_count: int = 0
    corrupt_count: int = 0
    demux_error: str = ""  # if set, the probable cause of the corrupt packets

    def check_limit(self) -> None:
        """Raise if more than `MAX_CORRUPT_FRACTION` of the packets are corrupt."""
        if self.corrupt_count > MAX_CORRUPT_FRACTION * self.packet_count:
            counts = f"{self.corrupt_count} of its {self.packet_count} frames"
            raise UnreadableError(self.demux_error or f"corrupt: {counts} cannot be decoded")


def measure_corruption(packets: Iterable[Any], stream: Any) -> CorruptionStats:
    """Decode all `packets`, up to the end of the file or the first demuxing error."""
    stats = CorruptionStats()

    def count_packets() -> Iterator[Any]:
        try:
            for packet in packets:
                stats.packet_count += 1
                yield packet
        except (UnreadableError, av.FFmpegError) as error:
            stats.demux_error = str(error)

    def count_corrupt_packet() -> None:
        stats.corrupt_count += 1

    for _ in decode_packets(count_packets(), stream, count_corrupt_packet):
        pass
    return stats
