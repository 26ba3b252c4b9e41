"""python -m benchmarks.label_next WORKSPACE: coding by label_next.csv against random intervals.

In each split, a simulated coder starts with random intervals of the training recordings, and adds
more in rounds. To keep the many trainings cheap, the model is the stream `rgb` alone.
"""

import math
import sys
from pathlib import Path

import numpy as np

from vidrec.bouts.decoder import BoutDecoder
from vidrec.bouts.label_groups import LabelGroups
from vidrec.bouts.segments import BoutStatistics, Segment
from vidrec.compute import ComputeOptions
from vidrec.settings.params_file import PARAMS_FILE_NAME, load_settings
from vidrec.settings.streams import LINEAR, HeadSettings
from vidrec.storage.tensors import read_tensors
from vidrec.tasks.head_jobs import create_head_job
from vidrec.tasks.recordings.heads.patch_attention import pool_patches
from vidrec.tasks.recordings.heads.step_features import StepFeatures
from vidrec.tasks.recordings.heads.stream_model import StreamModel
from vidrec.tasks.recordings.review_intervals import (
    CANDIDATE_SECONDS,
    list_candidates,
    rank_candidates,
)
from vidrec.tasks.recordings.scoring import Scorer
from vidrec.tasks.recordings.step_scores import StepScores
from vidrec.tasks.recordings.training.folds import NOT_TRAINED, TrainingSpan, load_recordings
from vidrec.tasks.recordings.training.linear_head import fit_linear_head
from vidrec.workspace.workspace import Workspace

STREAM = "rgb"
INTERVALS_PER_ROUND = 18
ROUND_COUNT = 2  # after the initial one
DRAW_COUNT = 5
# The simulation trains many heads, and a linear one takes a fraction of a second.
LINEAR_HEAD = HeadSettings(name=LINEAR, epochs=40, weight_decay=0.0003)
METRICS = ("time_accuracy", "time_f1", "bout_f1_50")

type Interval = tuple[str, int, int]  # the recording's path, the first step and the stop step


class CodingSimulation:
    """The simulated coding of one split."""

    def __init__(self, workspace: Workspace, split_index: int) -> None:
        manifest = workspace.read_recording_manifest()
        split = manifest.splits[split_index]
        self.scorer = Scorer(manifest, workspace.settings)
        self.settings = workspace.settings.streams[STREAM].head
        self.label_groups = LabelGroups.from_manifest(manifest, split)
        self.step_seconds = workspace.settings.step_seconds
        job = create_head_job(workspace, ComputeOptions("cpu"), STREAM, self.settings, split_index)
        # The query is fitted without labels.
        query = read_tensors(job.files.get_head_path(split_index))["query"]
        self.recordings = {}
        self.intervals: list[Interval] = []
        self.test_paths = []
        for path, recording in load_recordings(job, manifest, split, self.label_groups).items():
            chunks = [pool_patches(chunk, query) for chunk in recording.features.chunks]
            features = StepFeatures(chunks, recording.features.grid)
            self.recordings[path] = recording._replace(features=features)
            if (recording.folds == NOT_TRAINED).any():
                self.test_paths.append(path)
                continue
            step_count = len(recording.folds)
            interval_count = math.ceil(step_count * self.step_seconds / CANDIDATE_SECONDS)
            for steps in np.array_split(np.arange(step_count), interval_count):
                self.intervals.append((path, int(steps[0]), int(steps[-1]) + 1))

    def train_model(self, intervals: list[Interval]) -> tuple[BoutDecoder, dict[str, np.ndarray]]:
        """Return a decoder and each recording's scores, from the labels in `intervals`."""
        spans = [
            TrainingSpan(self.recordings[path], start, stop) for path, start, stop in intervals
        ]
        model = StreamModel([fit_linear_head(spans, self.label_groups, LINEAR_HEAD)[0]])
        targets = [span.targets for span in spans]
        decoder = BoutDecoder.fit(self.step_seconds, self.label_groups, {STREAM: 1}, targets)
        scores = {}
        for path, recording in self.recordings.items():
            chunks = map(model.encode_chunk, recording.features.chunks)
            output = model.score(chunks, recording.features.grid, self.label_groups, 1)
            scores[path] = output.log_probabilities
        return decoder, scores

    def evaluate_model(self, decoder: BoutDecoder, scores: dict[str, np.ndarray]) -> BoutStatistics:
        statistics = []
        for path in self.test_paths:
            recording = self.scorer.manifest.recordings[path]
            predicted_bouts = decoder.decode_bouts(scores[path], 0, recording.duration)
            true_bouts = list(map(Segment.from_bout, recording.bouts))
            statistics.append(self.scorer.compare_bouts(path, true_bouts, predicted_bouts))
        return BoutStatistics.combine(statistics)

    def rank_intervals(
        self, decoder: BoutDecoder, scores: dict[str, np.ndarray], coded_intervals: list[Interval]
    ) -> list[Interval]:
        """Return the uncoded intervals in the order of label_next.csv."""
        step = self.step_seconds
        intervals = []
        candidates = []
        for path in sorted(self.recordings.keys() - self.test_paths):
            empty_mask = np.zeros(len(scores[path]), bool)
            step_scores = StepScores(len(empty_mask) * step, scores[path], empty_mask, empty_mask)
            for candidate in list_candidates(step_scores, decoder):
                interval = (path, round(candidate.start / step), round(candidate.end / step))
                if interval not in coded_intervals:
                    intervals.append(interval)
                    candidates.append(candidate)
        return [intervals[index] for index in rank_candidates(candidates)]

    def run_draw(self, seed: int) -> tuple[BoutStatistics, BoutStatistics]:
        """Return the test statistics after coding random intervals, and after ranked ones."""
        order = np.random.default_rng(seed).permutation(len(self.intervals))
        random_intervals = [self.intervals[index] for index in order]
        coded_intervals = random_intervals[:INTERVALS_PER_ROUND]
        for _ in range(ROUND_COUNT):
            ranked_intervals = self.rank_intervals(
                *self.train_model(coded_intervals), coded_intervals
            )
            coded_intervals = coded_intervals + ranked_intervals[:INTERVALS_PER_ROUND]
        random_statistics = self.evaluate_model(
            *self.train_model(random_intervals[: len(coded_intervals)])
        )
        ranked_statistics = self.evaluate_model(*self.train_model(coded_intervals))
        return random_statistics, ranked_statistics


def main(root: Path) -> None:
    workspace = Workspace(root, load_settings(root / PARAMS_FILE_NAME))
    split_count = len(workspace.read_recording_manifest().splits)
    simulations = [CodingSimulation(workspace, index) for index in range(split_count)]
    scores = np.zeros((DRAW_COUNT, 2, len(METRICS)))
    for seed in range(DRAW_COUNT):
        draws = [simulation.run_draw(seed) for simulation in simulations]
        for strategy, statistics in enumerate(zip(*draws, strict=True)):
            metrics = BoutStatistics.combine(statistics).compute_metrics()
            scores[seed, strategy] = [100 * metrics[name] for name in METRICS]
    gains = scores[:, 1] - scores[:, 0]
    standard_errors = gains.std(0, ddof=1) / DRAW_COUNT**0.5
    for index, name in enumerate(METRICS):
        random_score, ranked_score = scores[:, :, index].mean(0)
        gain = f"{gains[:, index].mean():+.1f} ± {standard_errors[index]:.1f}"
        print(f"| {name} | random {random_score:.1f} | ranked {ranked_score:.1f} | {gain} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
