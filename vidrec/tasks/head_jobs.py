"""Jobs that train one head each, and the files that store their results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from vidrec.compute import ComputeOptions
from vidrec.errors import DataError, VideoError
from vidrec.runtime.jobs import Job, Runner, WorkloadType
from vidrec.settings.schema import HeadSettings, Settings, Stream
from vidrec.storage import hdf5
from vidrec.storage.artifacts import StreamFiles
from vidrec.storage.tensors import write_tensors
from vidrec.tasks.registry import get_task
from vidrec.workspace.workspace import Workspace

type TrainingCurve = list[dict[str, float]]  # `epoch`, `loss` and optional metrics of each epoch


@dataclass(frozen=True)
class HeadJob:
    """The input for training one head. The worker reads the manifest, which is slow to send."""

    files: StreamFiles
    manifest_path: Path
    settings: Settings  # its `seed` assigns the folds
    stream: Stream
    split_index: int  # or ALL_VIDEOS
    seed: int  # seeds the initialization and the sampling
    compute: ComputeOptions
    initial_weights_path: Path | None  # a fine-tuned network whose head is trained further


class StreamScores(NamedTuple):
    """One stream's held-out scores. The videos' rows are concatenated in the order of `names`.

    A clip has one row, and a recording has one row for each step.
    """

    names: Sequence[str]
    logits: np.ndarray  # [rows, outputs]
    similarity: np.ndarray  # [rows, ...]: cosine similarity to the training data


@dataclass(frozen=True)
class HeadTrainingResult:
    state: dict[str, np.ndarray]  # the model's tensors by name
    scores: StreamScores
    curve: TrainingCurve
    # Written to the scores file.
    extra_datasets: Mapping[str, np.ndarray] = field(default_factory=dict)


def create_head_job(
    workspace: Workspace,
    compute: ComputeOptions,
    stream_name: str,
    head: HeadSettings,
    split_index: int,
    seed_offset: int = 0,
) -> HeadJob:
    """Return the job that trains `head` on a stream's features.

    `seed_offset` leaves the folds unchanged, because a fine-tuned backbone has seen all but one.
    """
    stream = workspace.settings.streams[stream_name].model_copy(update={"head": head})
    files = workspace.get_stream_files(stream_name)
    tuned_path = files.get_tuned_path(split_index) if stream.starts_from_tuned_head else None
    return HeadJob(
        files=files,
        manifest_path=workspace.artifacts_directory / "manifest.csv",
        settings=workspace.settings,
        stream=stream,
        split_index=split_index,
        seed=workspace.settings.seed + seed_offset,
        compute=compute,
        initial_weights_path=tuned_path,
    )


def run_head_jobs(runner: Runner, title: str, jobs: Sequence[HeadJob]) -> list[HeadTrainingResult]:
    """Run `jobs` in parallel, and return their results in the same order."""
    required_paths = list({job.files.features_record_path for job in jobs})
    train_head = get_task(jobs[0].settings.task).train_head
    training = Job(title, WorkloadType.TRAINING, train_head, "heads", required_paths=required_paths)
    results = {}
    for job, result in runner.map(training, jobs):
        if isinstance(result, VideoError):
            raise DataError(f"{title}: {result.reason}", code="head-training-failed")
        results[id(job)] = result
    return [results[id(job)] for job in jobs]


def write_head(job: HeadJob, result: HeadTrainingResult, settings: dict[str, Any]) -> None:
    """Write the head's tensors and its scores, each with `settings` as metadata."""
    tensors = {name: torch.from_numpy(array.copy()) for name, array in result.state.items()}
    write_tensors(job.files.get_head_path(job.split_index), tensors, settings)
    names = [name.encode(errors="surrogateescape") for name in result.scores.names]
    with hdf5.create_file(job.files.get_scores_path(job.split_index), settings) as file:
        hdf5.write_dataset(file, "videos", np.array(names, "S"))
        hdf5.write_dataset(file, "logits", result.scores.logits)
        hdf5.write_dataset(file, "likeness", result.scores.similarity)
        for name, array in result.extra_datasets.items():
            hdf5.write_dataset(file, name, array)


def read_scores(path: Path) -> StreamScores:
    with hdf5.open_file(path) as file:
        names = [name.decode(errors="surrogateescape") for name in file["videos"][:]]
        return StreamScores(names, file["logits"][:], file["likeness"][:])


def read_split_scores(workspace: Workspace, split_index: int) -> dict[str, StreamScores]:
    """Return the scores of each stream's head for one split."""
    return {
        name: read_scores(workspace.get_stream_files(name).get_scores_path(split_index))
        for name in workspace.settings.streams
    }
