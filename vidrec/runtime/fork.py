"""Protection against an OpenMP deadlock in a forked process."""

import os

import torch

_IMPORTING_PROCESS_ID = os.getpid()


def limit_threads_if_forked() -> None:
    """Limit PyTorch to one thread if this process was forked after this module was imported.

    OpenMP's threads do not survive a fork, and a parallel operation would wait for them forever.
    """
    if os.getpid() != _IMPORTING_PROCESS_ID:
        torch.set_num_threads(1)
