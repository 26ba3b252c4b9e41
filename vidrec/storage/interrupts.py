"""Deferral of Ctrl-C across code that cannot handle a `KeyboardInterrupt`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Suspend the SIGINT handler inside the block, and run it on exit if the signal arrived.

    HDF5 calls back into Python to write, and cannot close a file after an exception there.
    """
    handler = signal.getsignal(signal.SIGINT)
    # Python runs signal handlers only in the main thread.
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    received_signals: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _frame: received_signals.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received_signals:
            signal.raise_signal(signal.SIGINT)
