"""Training of a stream's heads for all splits of a workspace."""

import logging

from vidrec.cache import provenance
from vidrec.runtime.jobs import Runner
from vidrec.storage.artifacts import ALL_VIDEOS
from vidrec.storage.files import delete_managed_paths, write_json
from vidrec.workspace.workspace import Workspace

logger = logging.getLogger(__name__)


def train_stream_heads(workspace: Workspace, runner: Runner, stream_name: str) -> None:
    """Train and save the head of each split and of the saved model, unless they are up to date."""
    title = f"train-head {stream_name}"
    record = provenance.describe_head_inputs(workspace, stream_name)
    if provenance.has_current_heads(workspace, stream_name):
        logger.info("%s: up to date", title)
        return

    from vidrec.tasks import head_jobs  # loads PyTorch

    head = workspace.settings.streams[stream_name].head
    split_indices = {*range(len(workspace.read_manifest().splits)), workspace.get_saved_split()}
    jobs = [
        head_jobs.create_head_job(workspace, runner.compute, stream_name, head, split_index)
        for split_index in sorted(split_indices)
    ]
    logger.info("%s: %d to do", title, len(jobs))
    results = head_jobs.run_head_jobs(runner, title, jobs)
    files = workspace.get_stream_files(stream_name)
    delete_managed_paths(files.heads_directory)
    curves = []
    for job, result in zip(jobs, results, strict=True):
        head_jobs.write_head(job, result, record["settings"])
        if job.split_index != ALL_VIDEOS:
            curves.append(result.curve)
    record |= {"curves": curves, "files": provenance.hash_split_files(files.heads_directory)}
    write_json(files.heads_record_path, record)
