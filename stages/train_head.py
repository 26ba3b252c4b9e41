"""train-head: train each stream's head on its features alone, for each split."""

from vidrec.runtime.jobs import Runner
from vidrec.tasks.head_training import train_stream_heads
from vidrec.workspace.workspace import Workspace


def run(workspace: Workspace, runner: Runner, stream: str | None = None) -> None:
    for name in workspace.select_streams(stream):
        train_stream_heads(workspace, runner, name)
