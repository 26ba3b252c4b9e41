"""The driver's side of a batch: it divides the work into items, and collects their results."""

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from vidrec.errors import VideoError
from vidrec.prediction import worker
from vidrec.prediction.checkpoints import ChunkCheckpoints
from vidrec.prediction.saved_model import SavedModel
from vidrec.prediction.worker import ChunkItem, ClipItem, ModelReference
from vidrec.runtime.jobs import Job, Runner, WorkloadType
from vidrec.storage.array_spool import ArraySpool
from vidrec.storage.ownership import STATE_DIRECTORY
from vidrec.tasks.predictor import Prediction, Predictor
from vidrec.tasks.timeline import ChunkArrays, Timeline, TimelinePlan, TimelineRequest
from vidrec.video.chunks import Chunk

logger = logging.getLogger(__name__)

# Within an item, the next chunk is decoded during inference. This matters only where items run one
# at a time; elsewhere an item is one chunk, which balances the load best.
SEQUENTIAL_CHUNKS_PER_ITEM = 8


class _PendingRecording:
    """A planned recording, and the arrays of its chunks that are computed so far."""

    def __init__(self, name: str, plan: TimelinePlan, output_directory: Path) -> None:
        self.name = name
        self.plan = plan
        self.checkpoints = ChunkCheckpoints(output_directory, name, plan)
        self._arrays_by_chunk: dict[Chunk, ChunkArrays] = {}
        # Another process may replace or delete the checkpoints, so they are not read again.
        self._spool = ArraySpool(output_directory / STATE_DIRECTORY)

    def load_checkpoints(self) -> None:
        for chunk in self.plan.chunks:
            if arrays := self.checkpoints.load_chunk(chunk):
                self._arrays_by_chunk[chunk] = self._spool.add_arrays(arrays)
        if loaded_count := len(self._arrays_by_chunk):
            chunk_count = len(self.plan.chunks)
            logger.info("%s: resuming with %d of %d chunks", self.name, loaded_count, chunk_count)

    def count_missing_chunks(self) -> int:
        return len(self.plan.chunks) - len(self._arrays_by_chunk)

    def list_items(self, chunks_per_item: int) -> list[ChunkItem]:
        """Return the items for the missing chunks, with paths that are valid on a worker."""
        request = self.plan.request
        request = replace(
            request,
            video_path=request.video_path.absolute(),
            depth_path=request.depth_path.absolute() if request.depth_path else None,
        )
        missing_chunks = [chunk for chunk in self.plan.chunks if chunk not in self._arrays_by_chunk]
        items = []
        for chunks in itertools.batched(missing_chunks, chunks_per_item):
            subjects = request.subjects
            if subjects:
                subjects = subjects.slice_time(chunks[0].start, chunks[-1].end or math.inf)
            items.append(ChunkItem(self.name, replace(request, subjects=subjects), chunks))
        return items

    def add_results(self, chunks: Sequence[Chunk], results: Sequence[ChunkArrays]) -> None:
        for chunk, arrays in zip(chunks, results, strict=True):
            self.checkpoints.save_chunk(chunk, arrays)
            self._arrays_by_chunk[chunk] = self._spool.add_arrays(arrays)

    def assemble_timeline(self, predictor: Predictor[Any]) -> Timeline:
        """Return the timeline. No chunk may be missing."""
        if self.plan.cached_timeline:
            return self.plan.cached_timeline
        results = [self._arrays_by_chunk[chunk] for chunk in self.plan.chunks]
        return predictor.assemble_timeline(self.plan, results)

    def close(self) -> None:
        """Release the arrays."""
        self._spool.close()


@contextmanager
def _open_reference(runner: Runner, model: SavedModel) -> Iterator[ModelReference]:
    """Yield the reference to `model`, and unload the model from this process afterwards."""
    digest = model.metadata.compute_digest()
    try:
        yield ModelReference(model.directory.absolute(), model.allow_import, digest, runner.compute)
    finally:
        worker.clear_predictor_cache()


def _list_required_paths(reference: ModelReference, video_paths: Iterable[Path]) -> list[Path]:
    """Return the directories that every worker must be able to access."""
    directories = {path.absolute().parent for path in video_paths}
    return [reference.directory, *filter(Path.exists, sorted(directories))]


def _attribute_error(error: VideoError, video_path: Path) -> VideoError:
    """Add `video_path` to the error for a killed worker, which has no path."""
    return error if error.path else VideoError(video_path, error.reason, error.code)


def map_clips(
    runner: Runner, model: SavedModel, paths: Sequence[Path], depth_path: Path | None
) -> Iterator[tuple[int, Prediction | VideoError]]:
    """Yield each video's index in `paths` with its prediction or error, in any order."""
    depth_path = depth_path.absolute() if depth_path else None
    items = [ClipItem(index, path.absolute(), depth_path) for index, path in enumerate(paths)]
    with _open_reference(runner, model) as reference:
        job = Job(
            "predict",
            WorkloadType.NETWORK,
            partial(worker.classify_clip, reference),
            required_paths=_list_required_paths(reference, paths),
        )
        for item, result in runner.map(job, items):
            if isinstance(result, VideoError):
                result = _attribute_error(result, item.video_path)
            yield item.position, result


def _compute_missing_chunks(
    runner: Runner, reference: ModelReference, recordings: Sequence[_PendingRecording]
) -> Iterator[tuple[_PendingRecording, VideoError | None]]:
    """Yield each recording once: as soon as it is complete, or with its first error."""
    pending = {}
    for recording in recordings:
        if recording.count_missing_chunks():
            pending[recording.name] = recording
        else:
            yield recording, None
    if not pending:
        return
    video_paths = [recording.plan.request.video_path for recording in pending.values()]
    job = Job(
        "predict",
        WorkloadType.NETWORK,
        partial(worker.compute_chunks, reference),
        unit="s",
        get_size=ChunkItem.sum_seconds,
        # Equal costs keep the input order, so few recordings are in memory at once.
        get_cost=lambda item: 1,
        required_paths=_list_required_paths(reference, video_paths),
    )
    chunk_count = sum(recording.count_missing_chunks() for recording in pending.values())
    chunks_per_item = SEQUENTIAL_CHUNKS_PER_ITEM if runner.is_sequential(job, chunk_count) else 1
    items = []
    for recording in pending.values():
        items += recording.list_items(chunks_per_item)
    for item, result in runner.map(job, items):
        if item.name not in pending:  # another of its chunks failed
            continue
        if isinstance(result, VideoError):
            yield pending.pop(item.name), _attribute_error(result, item.request.video_path)
            continue
        pending[item.name].add_results(item.chunks, result)
        if not pending[item.name].count_missing_chunks():
            yield pending.pop(item.name), None


def map_recordings(
    runner: Runner,
    model: SavedModel,
    requests: Mapping[str, TimelineRequest],
    output_directory: Path,
) -> Iterator[tuple[str, Callable[[], Timeline] | VideoError]]:
    """Yield each key of `requests` with its error, or with a function that returns its timeline.

    That function saves the scores file, and must be called before the next iteration. Computed
    chunks are checkpointed in `output_directory` until then or, without a scores file, until the
    batch ends.
    """
    with _open_reference(runner, model) as reference, ExitStack() as stack:
        predictor = worker.get_cached_predictor(reference)
        recordings = []
        for name, request in requests.items():
            try:
                plan = predictor.plan_timeline(request)
            except VideoError as error:
                yield name, error
                continue
            recording = stack.enter_context(
                closing(_PendingRecording(name, plan, output_directory))
            )
            recording.load_checkpoints()
            recordings.append(recording)
        retained_checkpoints = []
        for recording, chunk_error in _compute_missing_chunks(runner, reference, recordings):
            if chunk_error:
                recording.close()
                yield recording.name, chunk_error
                continue
            yield recording.name, partial(recording.assemble_timeline, predictor)
            recording.close()
            if recording.plan.request.scores_path:
                recording.checkpoints.delete_files()
            else:
                retained_checkpoints.append(recording.checkpoints)
        for checkpoints in retained_checkpoints:
            checkpoints.delete_files()
