"""The decoder process. It reads requests from stdin, and writes replies to stdout."""

import json
import os
import queue
import signal
import threading
import time
from typing import BinaryIO

import av
import numpy as np

from vidrec.video.decoding.handlers import handle_frame_request, handle_query
from vidrec.video.decoding.protocol import REPLY_HEADER, DecodeRequest, ReplyType, UnreadableError

HEARTBEAT_INTERVAL_SECONDS = 1


class ReplyWriter:
    """Writes replies to the parent process, and exits if the parent has closed the channel."""

    def __init__(self, output: BinaryIO) -> None:
        self._output = output
        self._last_reply_time = time.monotonic()

    def send_frame(self, seconds: float, pixels: np.ndarray | None) -> None:
        if pixels is None:
            self._write_reply(REPLY_HEADER.pack(ReplyType.FRAME, seconds, 0, 0))
            return
        height, width, _ = pixels.shape
        self._write_reply(REPLY_HEADER.pack(ReplyType.FRAME, seconds, height, width), pixels.data)

    def send_text(self, reply_type: ReplyType, text: str) -> None:
        payload = text.encode(errors="replace")
        self._write_reply(REPLY_HEADER.pack(reply_type, 0, 0, len(payload)), payload)

    def send_heartbeat(self) -> None:
        """Send a heartbeat, unless a reply was sent within the heartbeat interval."""
        if time.monotonic() - self._last_reply_time > HEARTBEAT_INTERVAL_SECONDS:
            self._write_reply(REPLY_HEADER.pack(ReplyType.HEARTBEAT, 0, 0, 0))

    def _write_reply(self, header: bytes, payload: bytes | memoryview = b"") -> None:
        try:
            self._output.write(header)
            self._output.write(payload)
            self._output.flush()
        except OSError:
            os._exit(0)
        self._last_reply_time = time.monotonic()


def _enqueue_requests(requests: BinaryIO, request_lines: queue.SimpleQueue[bytes]) -> None:
    for line in requests:
        request_lines.put(line)
    os._exit(0)  # the parent has exited, and the main thread may be blocked in FFmpeg


def _serve_request(request: DecodeRequest, writer: ReplyWriter) -> None:
    try:
        result = None
        if request.query:
            result = handle_query(request, writer.send_heartbeat)
        else:
            for seconds, pixels in handle_frame_request(request, writer.send_heartbeat):
                writer.send_frame(seconds, pixels)
        writer.send_text(ReplyType.END, json.dumps(result))
    except (UnreadableError, av.FFmpegError, OSError) as error:
        writer.send_text(ReplyType.ERROR, getattr(error, "strerror", None) or str(error))


def serve_forever() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    writer = ReplyWriter(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # redirect stdout to stderr, so that libraries cannot corrupt the replies
    requests = os.fdopen(os.dup(0), "rb")
    # On Windows, a DLL that inspects stdin as it loads would wait for the pending read.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    request_lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_enqueue_requests, args=[requests, request_lines], daemon=True).start()
    while True:
        _serve_request(DecodeRequest(**json.loads(request_lines.get())), writer)


if __name__ == "__main__":
    serve_forever()
