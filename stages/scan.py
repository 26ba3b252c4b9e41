"""scan: find the videos, their labels, groups and splits, and identify each by its content."""

from vidrec.runtime.jobs import Runner
from vidrec.tasks.scan import scan_workspace
from vidrec.workspace.workspace import Workspace


def run(workspace: Workspace, runner: Runner) -> None:
    scan_workspace(workspace, runner)
