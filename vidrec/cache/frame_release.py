"""Removing the frames of recordings from the cache once every stream has read them."""

from vidrec.cache import namespaces
from vidrec.cache.dependencies import execute_stages
from vidrec.cache.inspector import inspect_stage
from vidrec.cache.stage_base import ScannedVideos
from vidrec.storage import hdf5
from vidrec.storage.cache_namespace import CacheIndex, CacheNamespace
from vidrec.workspace.workspace import Workspace

MIN_ENTRY_BYTES = 100_000  # a smaller entry has no frames, or too few to be worth rewriting


def _remove_frames(namespace: CacheNamespace, chunk_id: str) -> None:
    """Rewrite an entry with its timestamps and pairs alone. Readers then decode the video."""
    path = namespace.get_path(chunk_id)
    with hdf5.open_file(path) as file:
        datasets = {name: file[name][:] for name in ("seconds", "moves", "offsets")}
    datasets["offsets"][:] = 0
    with hdf5.create_file(path, namespace.settings) as file:
        for name, array in datasets.items():
            hdf5.write_dataset(file, name, array)
        hdf5.set_json(file, "summary", len(datasets["seconds"]))


def release_frames(workspace: Workspace) -> None:
    """With `discard_frames`, remove the frames of each chunk whose features are all cached."""
    if not workspace.settings.discard_frames or not namespaces.get_sparse_requirements(workspace):
        return
    namespace = namespaces.get_frames_namespace(workspace)
    index = CacheIndex(namespace, workspace.state_directory)
    videos = ScannedVideos.read(workspace)
    frame_counts, _ = index.classify_entries(videos.colour_units | videos.depth_units)
    chunk_ids = {name for name in frame_counts if index.get_entry_size(name) >= MIN_ENTRY_BYTES}
    if not chunk_ids:
        return
    streams = workspace.settings.streams
    for result in execute_stages(
        videos, namespaces.EXTRACT_FEATURES, streams, workspace.read_last_weights, inspect_stage
    ):
        chunk_ids -= result.usable_owners - result.summaries.keys()
    try:
        for chunk_id in chunk_ids:
            _remove_frames(namespace, chunk_id)
            index.record_entry(chunk_id, frame_counts[chunk_id])
    finally:
        index.save()
