"""The choice of streams and the table of durations, on simulated scores."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax

from data_manifest.intervals import Interval
from data_manifest.manifest import RecordingManifest
from tests.support import read_csv_rows
from vidrec.settings.schema import Settings
from vidrec.tasks.head_jobs import StreamScores
from vidrec.tasks.recordings.evaluation import evaluate_split
from vidrec.tasks.recordings.scoring import Scorer
from vidrec.tasks.recordings.summary import RecordingEvaluation

DURATION_SECONDS = 400  # each recording's duration, with one step per second
BOUT_SECONDS = 10
SUBSETS = {"training.mp4": "train", "test.mp4": "test"}
STATES = np.arange(2 * DURATION_SECONDS) // BOUT_SECONDS % 2  # both recordings, concatenated


@pytest.fixture
def manifest(tmp_path):
    lines = ["video,label,group,start,end,depth,content,depth_content,split:1,recording_seconds"]
    for index, (video, subset) in enumerate(SUBSETS.items()):
        lines.append(f"{video},,,,,,{index:032},,{subset},{DURATION_SECONDS}")
        for start in range(BOUT_SECONDS, DURATION_SECONDS, 2 * BOUT_SECONDS):
            lines.append(f"{video},groom,,{start},{start + BOUT_SECONDS},,{index:032},,{subset},")
    (tmp_path / "manifest.csv").write_text("\n".join(lines))
    return RecordingManifest.read(tmp_path / "manifest.csv")


def simulate_stream(seed, noise_deviation):
    """Return scores whose log odds are ±2, plus noise that is constant within each bout."""
    noise = np.random.default_rng(seed).normal(0, noise_deviation, len(STATES) // BOUT_SECONDS)
    log_odds = 4 * STATES - 2 + noise.repeat(BOUT_SECONDS)
    logits = log_softmax(np.c_[np.zeros(len(STATES)), log_odds], 1).astype(np.float32)
    return StreamScores(list(SUBSETS), logits, np.ones(len(STATES), np.float32))


def create_scorer(manifest, scores, fusion="fitted"):
    stream = {"backbone": {"name": "resnet18.a1_in1k"}, "head": {"name": "temporal"}}
    streams = dict.fromkeys(scores, stream)
    settings = Settings(task="recordings", step=1, fusion=fusion, streams=streams)
    return Scorer(manifest, settings)


def evaluate_streams(manifest, scores, fusion="fitted"):
    """Return the model's weights and its test accuracy."""
    scorer = create_scorer(manifest, scores, fusion)
    decoder, predictions = evaluate_split(scorer, "1", scores)
    return decoder.weights, scorer.compute_metrics(predictions)["time_accuracy"]


def test_single_stream_replaces_fusion_that_is_worse_on_held_out_time(manifest):
    # Even at the lowest weight that the fusion allows, the noisy stream outweighs the other.
    scores = {"noisy": simulate_stream(0, 2000), "accurate": simulate_stream(1, 0)}
    weights, accuracy = evaluate_streams(manifest, scores)
    assert weights["noisy"] == 0
    assert weights["accurate"] > 0
    assert accuracy == 1


def test_fixed_fusion_is_never_replaced(manifest):
    scores = {"noisy": simulate_stream(0, 2000), "accurate": simulate_stream(1, 0)}
    weights, accuracy = evaluate_streams(manifest, scores, fusion="fixed")
    assert weights["noisy"] == weights["accurate"]
    assert accuracy < 0.8


def test_fusion_of_complementary_streams_is_kept(manifest):
    scores = {"first": simulate_stream(0, 2.5), "second": simulate_stream(1, 2.5)}
    weights, _ = evaluate_streams(manifest, scores)
    assert min(weights.values()) > 0


def test_true_durations_exclude_time_without_a_box(manifest, tmp_path):
    for key, recording in manifest.recordings.items():
        manifest.recordings[key] = replace(recording, box_gaps=(Interval(0, 35),))
    scores = {"accurate": simulate_stream(1, 0)}
    scorer = create_scorer(manifest, scores)
    RecordingEvaluation(scorer, {"1": evaluate_split(scorer, "1", scores)}).write_bouts(tmp_path)
    [row] = read_csv_rows(tmp_path / "durations.csv")
    assert float(row["seconds"]) == 185
    assert float(row["true_seconds"]) == 185
    assert int(row["true_count"]) == 19
