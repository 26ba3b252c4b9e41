"""extract-features: run each stream's backbone over its snippets, and export the features."""

from functools import partial

from vidrec.cache.builder import build_stage
from vidrec.cache.export import export_features, export_tuned_weights
from vidrec.cache.frame_release import release_frames
from vidrec.cache.namespaces import EXTRACT_FEATURES
from vidrec.runtime.jobs import Runner
from vidrec.storage.hdf5 import retry_on_corruption
from vidrec.workspace.workspace import Workspace


def run(workspace: Workspace, runner: Runner, stream: str | None = None) -> None:
    for stream_name in workspace.select_streams(stream):
        retry_on_corruption(partial(_extract_stream, workspace, runner, stream_name))
    if not runner.shard:
        retry_on_corruption(partial(release_frames, workspace))


def _extract_stream(workspace: Workspace, runner: Runner, stream_name: str) -> None:
    results = build_stage(workspace, runner, EXTRACT_FEATURES, stream_name)
    export_tuned_weights(workspace, stream_name, results)
    export_features(workspace, runner, stream_name, results)
