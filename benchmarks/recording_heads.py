"""python -m benchmarks.recording_heads WORKSPACE: baseline heads on a workspace's features.

A linear head and MS-TCN both take the concatenated, standardized features of the streams that are
sampled at every step. They are scored as in `vidrec evaluate`.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from data_manifest.schema import BACKGROUND, TEST, TRAIN
from vidrec import Features
from vidrec.bouts.label_groups import LabelGroups, is_unlabelled_ignored
from vidrec.bouts.segments import BoutStatistics, Segment, find_true_runs
from vidrec.settings.params_file import PARAMS_FILE_NAME, load_settings
from vidrec.tasks.recordings.scoring import Scorer
from vidrec.workspace.workspace import Workspace

EPOCH_COUNT = 50
SMOOTHING_WEIGHTS = {"linear": 0.0, "MS-TCN": 0.15}  # keyed by head name


class TemporalConvolutionStage(nn.Module):
    """One stage of MS-TCN: ten dilated residual layers, on [channels, steps]."""

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__()
        self.input_projection = nn.Conv1d(input_size, 64, 1)
        self.output_projection = nn.Conv1d(64, output_size, 1)
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(64, 64, 3, padding=2**index, dilation=2**index),
                nn.ReLU(),
                nn.Conv1d(64, 64, 1),
                nn.Dropout(),
            )
            for index in range(10)
        )

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.input_projection(features)
        for layer in self.layers:
            hidden = hidden + layer(hidden)
        return self.output_projection(hidden)


def build_stages(head_name: str, feature_size: int, state_count: int) -> nn.ModuleList:
    """Return one linear stage, or the four stages of MS-TCN (Farha and Gall, 2019)."""
    if head_name == "linear":
        return nn.ModuleList([nn.Conv1d(feature_size, state_count, 1)])
    input_sizes = [feature_size, state_count, state_count, state_count]
    return nn.ModuleList(TemporalConvolutionStage(size, state_count) for size in input_sizes)


def run_stages(stages: nn.ModuleList, features: Tensor, groups: LabelGroups) -> list[Tensor]:
    """Return each stage's log probabilities [states, steps], for features [D, steps]."""
    outputs = []
    stage_input = features
    for stage in stages:
        logits = stage(stage_input)
        outputs.append(torch.cat([logits[columns].log_softmax(0) for columns in groups.columns]))
        stage_input = outputs[-1].exp()
    return outputs


def train_head(
    head_name: str, examples: list[tuple[Tensor, Tensor]], groups: LabelGroups
) -> nn.ModuleList:
    """Train on pairs of features [D, steps] and targets [steps, groups]."""
    torch.manual_seed(0)
    stages = build_stages(head_name, len(examples[0][0]), len(groups.states))
    optimizer = torch.optim.Adam(stages.parameters(), 5e-4, fused=True)
    for _ in range(EPOCH_COUNT):
        for index in torch.randperm(len(examples)):
            features, targets = examples[index]
            loss = torch.zeros(())
            for output in run_stages(stages, features, groups):
                for columns, states in zip(groups.columns, targets.T, strict=True):
                    loss += functional.nll_loss(output[columns].T, states, ignore_index=-1)
                squared_changes = (output[:, 1:] - output[:, :-1].detach()) ** 2
                loss += SMOOTHING_WEIGHTS[head_name] * squared_changes.clamp(max=16).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return stages.eval()


def read_features(workspace: Workspace) -> dict[str, Tensor]:
    """Return [steps, D] by interval name, from the streams that are sampled at every step."""
    datasets = [
        Features.open(workspace.root, name)
        for name, stream in workspace.settings.streams.items()
        if stream.sampling.every == workspace.settings.step_seconds
    ]
    features = {}
    for index in range(len(datasets[0])):
        items = [dataset[index] for dataset in datasets]
        features[items[0]["video"]] = torch.cat([item["features"].flatten(1) for item in items], 1)
    return features


def decode_bouts(scores: np.ndarray, groups: LabelGroups, step_seconds: float) -> list[Segment]:
    """Return the runs of each group's most probable state, from scores [states, steps]."""
    bouts = []
    for names, columns in zip(groups.names, groups.columns, strict=True):
        states = np.argmax(scores[columns], 0)
        for state, name in enumerate(names, 1):
            intervals = find_true_runs(states == state) * step_seconds
            bouts += [Segment(start, end, name) for start, end in intervals]
    return bouts


def evaluate_head(workspace: Workspace, head_name: str) -> dict[str, float]:
    """Train a head on each split, and return the metrics pooled over all test intervals."""
    manifest = workspace.read_recording_manifest()
    step_seconds = workspace.settings.step_seconds
    ignores_unlabelled = is_unlabelled_ignored(workspace.settings)
    scorer = Scorer(manifest, workspace.settings)
    features = read_features(workspace)
    statistics = []
    for split in manifest.splits:
        groups = LabelGroups.from_manifest(manifest, split)
        train_intervals = manifest.get_subset(split, TRAIN)
        train_features = torch.cat([features[interval.name] for interval in train_intervals])
        deviation, mean = torch.std_mean(train_features, 0)
        inputs = {name: ((rows - mean) / (deviation + 1e-4)).T for name, rows in features.items()}
        examples = []
        for interval in train_intervals:
            recording = manifest.recordings[interval.path]
            targets = groups.encode_targets(
                recording, step_seconds, ignores_unlabelled=ignores_unlabelled
            )
            step_count = inputs[interval.name].shape[1]
            examples.append((inputs[interval.name], torch.from_numpy(targets[:step_count]).long()))
        stages = train_head(head_name, examples, groups)
        for interval in manifest.get_subset(split, TEST):
            scores = run_stages(stages, inputs[interval.name], groups)[-1].detach().numpy()
            predicted_bouts = [Segment(*interval.bounds, BACKGROUND)]
            predicted_bouts += decode_bouts(scores, groups, step_seconds)
            true_bouts = list(map(Segment.from_bout, manifest.recordings[interval.path].bouts))
            statistics.append(scorer.compare_bouts(interval.path, true_bouts, predicted_bouts))
    return BoutStatistics.combine(statistics).compute_metrics()


def main(root: Path) -> None:
    workspace = Workspace(root, load_settings(root / PARAMS_FILE_NAME))
    for head_name in SMOOTHING_WEIGHTS:
        start = time.perf_counter()
        metrics = evaluate_head(workspace, head_name)
        cells = " | ".join(f"{name} {100 * value:.1f}" for name, value in metrics.items())
        print(f"| {head_name} | {cells} | {time.perf_counter() - start:.0f} s |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
