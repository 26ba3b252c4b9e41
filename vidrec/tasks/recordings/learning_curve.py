"""The test score of recordings as a function of the coded time that the heads trained on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_manifest.schema import TEST
from vidrec.bouts.decoder import BoutDecoder
from vidrec.storage import hdf5
from vidrec.storage.artifacts import FIRST_SPLIT
from vidrec.tasks.head_jobs import read_split_scores
from vidrec.tasks.recordings.scoring import IntervalPrediction, Scorer
from vidrec.training.fusion import FUSED
from vidrec.workspace.workspace import Workspace


class SubsetScores(NamedTuple):
    """One stream's scores from heads that trained on nested subsets of the training time."""

    seconds: np.ndarray  # [subsets]: the labelled time of each
    logits: np.ndarray  # [subsets, steps, states], laid out like `StreamScores.logits`

    def get_datasets(self) -> dict[str, np.ndarray]:
        """Return the arrays by their names in the scores file."""
        return {"subset_seconds": self.seconds, "subset_logits": self.logits}


def _read_subset_scores(path: Path) -> SubsetScores | None:
    """Return the scores of a head trained on a subset; None for heads of vidrec 0.2.0."""
    with hdf5.open_file(path) as file:
        if "subset_logits" not in file:
            return None
        return SubsetScores(file["subset_seconds"][:], file["subset_logits"][:])


def compute_learning_curve(
    workspace: Workspace, scorer: Scorer, decoder: BoutDecoder
) -> list[dict[str, float]]:
    """Return each subset's minutes and fused test metrics, with the first split's `decoder`."""
    subsets_by_stream = {}
    for name in workspace.settings.streams:
        subsets = _read_subset_scores(workspace.get_stream_files(name).get_scores_path(FIRST_SPLIT))
        if subsets is None:
            return []
        subsets_by_stream[name] = subsets
    split = scorer.manifest.splits[FIRST_SPLIT]
    full_scores = read_split_scores(workspace, FIRST_SPLIT)
    subset_seconds = next(iter(subsets_by_stream.values())).seconds
    points = []
    for index, seconds in enumerate(subset_seconds.tolist()):
        scores = {
            name: full_scores[name]._replace(logits=subsets.logits[index].astype(np.float32))
            for name, subsets in subsets_by_stream.items()
        }
        predictions = []
        for scored_interval in scorer.list_scored_intervals(decoder.tracks, scores):
            if scored_interval.interval.subsets[split] == TEST:
                fused_scores = decoder.fuse_scores(scored_interval.logits)
                bouts = decoder.decode_bouts(fused_scores, *scored_interval.interval.bounds)
                predictions.append(
                    IntervalPrediction(split, scored_interval, decoder, {FUSED: bouts})
                )
        points.append({"minutes": round(seconds / 60, 2), **scorer.compute_metrics(predictions)})
    return points
