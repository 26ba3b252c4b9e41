"""evaluate: fuse the streams, score them on the test videos, and save the model."""

from typing import Any

from vidrec.runtime.jobs import Runner
from vidrec.tasks.evaluation import evaluate_workspace
from vidrec.workspace.workspace import Workspace


def run(workspace: Workspace, runner: Runner) -> dict[str, Any]:
    """Return the contents of metrics.json."""
    return evaluate_workspace(workspace)
