"""A Dask preload that keeps a broken TLS connection from closing the others of its thread.

Python leaves a broken-pipe error in OpenSSL's thread-local error queue, and reports it for the next
socket that would block: https://github.com/python/cpython/issues/148594
"""

import ssl
from contextlib import suppress
from typing import Any

_scratch_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _clear_error_queue() -> None:
    """Clear OpenSSL's error queue with a failing `set_ciphers` call: Python has no API for it."""
    with suppress(ssl.SSLError):
        _scratch_context.set_ciphers("none")


class ErrorClearingSocket(ssl.SSLSocket):
    """Clears OpenSSL's error queue before each operation."""

    def do_handshake(self, *args: Any) -> None:
        _clear_error_queue()
        super().do_handshake(*args)

    def read(self, *args: Any, **kwargs: Any) -> Any:
        _clear_error_queue()
        return super().read(*args, **kwargs)

    def send(self, *args: Any) -> int:
        _clear_error_queue()
        return super().send(*args)


def dask_setup(_server: object = None) -> None:
    """Use `ErrorClearingSocket` for this process's TLS connections. Dask requires this name."""
    ssl.SSLContext.sslsocket_class = ErrorClearingSocket
