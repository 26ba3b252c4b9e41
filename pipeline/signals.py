"""Redelivery of a Ctrl-C that Python discards."""

import os
import signal
import sys
import threading

REDELIVERY_DELAY_SECONDS = 0.01


def send_interrupt() -> None:
    """Interrupt the main thread from another thread, even in a blocking call."""
    if sys.platform == "win32":  # there, `os.kill` terminates the process without any cleanup
        signal.raise_signal(signal.SIGINT)
    else:
        os.kill(os.getpid(), signal.SIGINT)


def _handle_unraisable_exception(unraisable: "sys.UnraisableHookArgs") -> None:
    """Send SIGINT again if a `KeyboardInterrupt` was raised in a finaliser, where it is ignored."""
    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)
        return
    timer = threading.Timer(REDELIVERY_DELAY_SECONDS, send_interrupt)
    timer.daemon = True
    timer.start()


def install_interrupt_handler() -> None:
    sys.unraisablehook = _handle_unraisable_exception
