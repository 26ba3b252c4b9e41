"""The table of classified clips, and their ranking by the value of a manual label."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from data_manifest.labels.formats.prediction_table import (
    CLIP_COLUMNS,
    MARKER_COLUMN,
    format_clip_marker,
)
from vidrec.prediction.results import JsonRecord
from vidrec.storage.files import write_csv
from vidrec.tasks.clips.predictor import BLANK_REASON, OUT_OF_DISTRIBUTION_REASON
from vidrec.tasks.predictor import Prediction
from vidrec.versions import format_provenance, get_provenance

logger = logging.getLogger(__name__)

MARGIN_FACTOR_BY_REASON: Mapping[str, float] = {
    BLANK_REASON: math.inf,
    OUT_OF_DISTRIBUTION_REASON: 0.25,
}
REPEAT_PENALTY = 0.02  # for each higher-ranked clip with the same two best classes
MAX_PENALIZED_REPEATS = 10


def _compute_margin(prediction: Prediction) -> float:
    """Return the difference between the two best probabilities, scaled for a rejected clip."""
    best_score, second_score, *_ = prediction.scores.values()
    return MARGIN_FACTOR_BY_REASON.get(prediction.reason, 1) * (best_score - second_score + 1e-6)


def rank_for_labelling(predictions: Sequence[Prediction]) -> list[int]:
    """Return each clip's rank, from 1, by how informative its label would be.

    Out-of-distribution clips and small margins come first, alternating between the pairs of
    confused classes. Blank clips come last.
    """
    margins = [_compute_margin(prediction) for prediction in predictions]
    pair_counts = Counter[frozenset[str]]()
    costs = {}
    for index in sorted(range(len(predictions)), key=margins.__getitem__):
        pair = frozenset(itertools.islice(predictions[index].scores, 2))
        repeat_count = min(pair_counts[pair], MAX_PENALIZED_REPEATS)
        costs[index] = margins[index] + REPEAT_PENALTY * repeat_count
        pair_counts[pair] += 1
    ranks = [0] * len(predictions)
    for rank, index in enumerate(sorted(costs, key=costs.__getitem__), 1):
        ranks[index] = rank
    return ranks


def build_clip_records(
    paths: Sequence[Path], predictions: Sequence[Prediction], model_id: str
) -> list[JsonRecord]:
    ranks = rank_for_labelling(predictions)
    return [
        {"video": str(path), **asdict(prediction), "label_next": rank, **get_provenance(model_id)}
        for path, prediction, rank in zip(paths, predictions, ranks, strict=True)
    ]


def write_clip_table(path: Path, records: Sequence[JsonRecord], model_id: str) -> None:
    generator = format_provenance(model_id)
    rows = []
    for record in records:
        cells = [record[column] for column in CLIP_COLUMNS]
        rows.append([*cells, format_clip_marker(record["label"], generator)])
    write_csv(path, [*CLIP_COLUMNS, MARKER_COLUMN], rows)
    if len(records) > 1:
        top_records = sorted(records, key=lambda record: record["label_next"])[:3]
        names = ", ".join(record["video"] for record in top_records)
        logger.info("most worth labelling (see label_next in %s): %s", path, names)
