"""The parent's side of the decoder processes: one process with its watchdog, and the idle pool."""

import atexit
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np

from vidrec.errors import VideoError
from vidrec.video.decoding.protocol import DecodeRequest

SERVER_COMMAND = [sys.executable, "-P", "-m", "vidrec.video.decoding.server"]
TIMEOUT_SECONDS = 60
SOCKET_BUFFER_BYTES = 1 << 20


def _create_reply_channel() -> tuple[int, int]:
    """Return file descriptors (read, write).

    On Linux, a socket pair transfers frames three times as fast as a pipe.
    `multiprocessing.connection` is not used, since it copies each message that it receives.
    """
    if sys.platform != "linux":
        return os.pipe()
    read_socket, write_socket = socket.socketpair()
    write_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
    # The host program may have called `socket.setdefaulttimeout`.
    read_socket.settimeout(None)
    write_socket.settimeout(None)
    return read_socket.detach(), write_socket.detach()


class DecoderProcess:
    """A decoder subprocess. It is killed if a read blocks for `TIMEOUT_SECONDS`."""

    def __init__(self) -> None:
        read_descriptor, write_descriptor = _create_reply_channel()
        self._replies = os.fdopen(read_descriptor, "rb")
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        with os.fdopen(write_descriptor, "wb") as child_stdout:
            self._process = subprocess.Popen(
                SERVER_COMMAND, stdin=subprocess.PIPE, stdout=child_stdout, env=environment
            )
        assert self._process.stdin
        self._requests = self._process.stdin
        self._request_path = ""
        self._blocked_seconds: int | None = None  # None while no read is in progress
        self._has_timed_out = False
        threading.Thread(target=self._run_watchdog, daemon=True).start()

    def _run_watchdog(self) -> None:
        # It counts iterations, not elapsed time, so that a system suspend causes no timeout.
        while self.is_running():
            time.sleep(1)
            if (blocked_seconds := self._blocked_seconds) is not None:
                self._blocked_seconds = blocked_seconds + 1
                if blocked_seconds >= TIMEOUT_SECONDS:
                    self._has_timed_out = True
                    self._process.kill()

    def is_running(self) -> bool:
        return self._process.poll() is None

    def write_request(self, request: DecodeRequest) -> None:
        self._request_path = request.path
        with suppress(OSError):  # `read_bytes` reports a process that has exited
            self._requests.write(json.dumps(vars(request), default=float).encode() + b"\n")
            self._requests.flush()

    def read_bytes(self, size: int) -> memoryview:
        """Return the next `size` bytes of the reply. Raise `VideoError` on a crash or timeout."""
        buffer = np.empty(size, np.uint8).data
        self._blocked_seconds = 0
        byte_count = self._replies.readinto(buffer)
        self._blocked_seconds = None
        if byte_count == size:
            return buffer
        exit_status = self._process.wait()
        if self._has_timed_out:
            reason = f"the decoder made no progress for {TIMEOUT_SECONDS} s"
        else:
            reason = f"the decoder crashed (exit status {exit_status})"
        raise VideoError(self._request_path, reason)

    def close(self) -> None:
        self._process.kill()
        self._replies.close()
        with suppress(OSError):  # flushing fails once the process has exited
            self._requests.close()
        self._process.wait()


_idle_decoders: list[DecoderProcess] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_decoders.clear)


def acquire_decoder() -> DecoderProcess:
    """Return an idle decoder that is still running, or else a new one."""
    while True:
        try:
            decoder = _idle_decoders.pop()  # atomic, so no lock is needed
        except IndexError:
            return DecoderProcess()
        if decoder.is_running():
            return decoder
        decoder.close()


def release_decoder(decoder: DecoderProcess) -> None:
    """Return `decoder` to the pool. Its last reply must have been read to the end."""
    _idle_decoders.append(decoder)


@atexit.register
def close_idle_decoders() -> None:
    while _idle_decoders:
        _idle_decoders.pop().close()
