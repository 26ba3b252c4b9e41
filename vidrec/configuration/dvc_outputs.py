"""Protecting a workspace's outputs, and recognising those that DVC checked out."""

import functools
import os
import subprocess
import sys
from pathlib import Path

from vidrec.configuration.output_protection import protect_outputs
from vidrec.migrations.dvc_pipeline import upgrade_pipeline
from vidrec.storage.ownership import compute_checksum
from vidrec.workspace.workspace import Workspace


def run_dvc(root: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run this environment's `dvc` in `root`, without analytics, and capture its output."""
    return subprocess.run(
        [sys.executable, "-P", "-X", "utf8", "-m", "dvc", *arguments],
        cwd=root,
        env=os.environ | {"DVC_NO_ANALYTICS": "1"},
        capture_output=True,
        encoding="utf-8",
    )


@functools.cache
def _find_cache_directory(root: Path) -> Path | None:
    process = run_dvc(root, "cache", "dir")
    return None if process.returncode else root / process.stdout.strip()


def _is_versioned(root: Path, path: Path) -> bool:
    """Return whether dvc.lock or DVC's cache has the content of `path`."""
    lock_path = root / "dvc.lock"
    if not lock_path.is_file():
        return False
    checksum = compute_checksum(path, "md5")
    if checksum.encode() in lock_path.read_bytes():
        return True
    directory = _find_cache_directory(root)  # dvc.lock omits the files of a directory
    return (
        directory is not None and (directory / "files/md5" / checksum[:2] / checksum[2:]).exists()
    )


def guard_workspace(workspace: Workspace) -> None:
    """Raise `DataError` if a stage would replace a user's file. Call it before any stage runs."""
    upgrade_pipeline(workspace.root)
    protect_outputs(workspace, functools.partial(_is_versioned, workspace.root))
