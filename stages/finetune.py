"""finetune: train backbone and head end to end, for each split of each stream with `finetune`."""

from functools import partial

from vidrec.cache.builder import build_stage
from vidrec.cache.export import export_tuned_weights
from vidrec.cache.namespaces import FINETUNE
from vidrec.runtime.jobs import Runner
from vidrec.storage.hdf5 import retry_on_corruption
from vidrec.workspace.workspace import Workspace


def run(workspace: Workspace, runner: Runner, stream: str | None = None) -> None:
    for stream_name in workspace.select_streams(stream):
        retry_on_corruption(partial(_finetune_stream, workspace, runner, stream_name))


def _finetune_stream(workspace: Workspace, runner: Runner, stream_name: str) -> None:
    results = build_stage(workspace, runner, FINETUNE, stream_name)
    export_tuned_weights(workspace, stream_name, results)
