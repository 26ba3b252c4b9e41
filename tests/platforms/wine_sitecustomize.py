"""Installed as sitecustomize.py: makes Python avoid what Wine 8 lacks."""

import _winapi
import errno
import os
import sys

# The standard library has a fallback for each of these.
sys.modules["_wmi"] = None
del _winapi.CopyFile2


def deny_symlink(*arguments, **options):
    """Fail as Windows does for an ordinary account. Wine reports success, and creates nothing."""
    raise OSError(errno.EINVAL, "A required privilege is not held by the client")


os.symlink = deny_symlink
