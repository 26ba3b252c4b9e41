"""The paths under artifacts/ that the stages replace."""

from collections.abc import Iterable
from pathlib import Path

from vidrec.storage.artifacts import ARTIFACTS, STREAM_DIRECTORIES
from vidrec.workspace.workspace import Workspace


def list_outputs(workspace: Workspace) -> list[Path]:
    """Return the files and directories that the stages, or DVC, replace."""
    settings = workspace.settings
    names = [spec.name for spec in ARTIFACTS if spec.is_stage_output(settings.task)]
    names.append("model")
    names += [f"{parent}/{stream}" for parent in STREAM_DIRECTORIES for stream in settings.streams]
    if (workspace.root / "dvc.yaml").exists():
        names.append("plots")
    return [workspace.artifacts_directory / name for name in names]


def is_within(path: Path, parents: Iterable[Path]) -> bool:
    """Return whether `path` is, or lies in, one of `parents`, which must be resolved."""
    return any(map(path.resolve().is_relative_to, parents))
