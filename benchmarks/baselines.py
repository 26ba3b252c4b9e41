"""Conventional implementations of each step: OpenCV, a plain PyTorch loop, one file per video."""

import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import av
import cv2
import numpy as np
import timm
import torch
from torch import nn

from vidrec.backbones.weights import fetch_weights
from vidrec.settings.schema import BackboneSettings

IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225])


def read_video(path: Path) -> list[np.ndarray]:
    """Return RGB frames with a short side of 256, at no more than 25 a second."""
    capture = cv2.VideoCapture(str(path))
    source_fps = capture.get(cv2.CAP_PROP_FPS)
    frames: list[np.ndarray] = []
    source_index = 0
    while capture.grab():
        if source_index * 25 / source_fps >= len(frames):
            frame = capture.retrieve()[1]
            scale = 256 / min(frame.shape[:2])
            interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
            frame = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=interpolation)
            frames.append(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
        source_index += 1
    return frames


def time_decoding(paths: Sequence[Path]) -> float:
    """Return the CPU seconds that one thread takes to decode and discard every frame."""
    start = time.process_time()
    for path in paths:
        with av.open(path) as container:
            container.streams.video[0].codec_context.thread_count = 1
            for _ in container.decode(video=0):
                pass
    return time.process_time() - start


def compute_flow(grey_frames: np.ndarray) -> list[np.ndarray]:
    """Return OpenCV's TV-L1 flow [H, W, 2] for each pair of consecutive frames."""
    solver = cv2.optflow.DualTVL1OpticalFlow_create()
    return [solver.calc(first, second, None) for first, second in pairwise(grey_frames)]


def convert_to_grey(frames: list[np.ndarray]) -> np.ndarray:
    return np.stack([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames])


def load_resnet(device: str) -> nn.Module:
    name = "resnet18.a1_in1k"
    overlay = {"file": fetch_weights(BackboneSettings(name=name), Path()).path}
    model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=0)
    return model.eval().to(device)


@torch.no_grad()
def extract_features(
    model: nn.Module, frames: list[np.ndarray], sample_count: int, device: str
) -> np.ndarray:
    """Return [sample_count, D] for the centre crops of uniformly sampled frames."""
    indices = np.linspace(0, len(frames) - 1, sample_count)
    images = np.stack([frames[int(index)] for index in indices])
    top = (images.shape[1] - 224) // 2
    left = (images.shape[2] - 224) // 2
    crops = torch.from_numpy(images[:, top : top + 224, left : left + 224])
    inputs = (crops / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return model(inputs.permute(0, 3, 1, 2).contiguous().to(device)).cpu().numpy()


class FeatureFileDataset(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], labels: list[int]) -> None:
        self.paths = paths
        self.labels = labels

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.from_numpy(np.load(self.paths[index])).float(), self.labels[index]


class CatNet(nn.Module):
    def __init__(self, feature_size: int, class_count: int) -> None:
        super().__init__()
        self.key = nn.Linear(feature_size, 1)
        self.content = nn.Linear(feature_size, feature_size)
        self.classifier = nn.Sequential(
            nn.BatchNorm1d(feature_size), nn.Dropout(), nn.Linear(feature_size, class_count)
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Return logits [videos, classes] for features [videos, snippets, D]."""
        unit_features = nn.functional.normalize(features, dim=2)
        summary = (self.key(unit_features).softmax(1) * unit_features).sum(1)
        query = self.content(summary).sigmoid()
        attention = (unit_features * query[:, None]).sum(2, keepdim=True).softmax(1)
        return self.classifier((attention * features).sum(1))


def train_catnet(
    dataset: FeatureFileDataset, epoch_count: int, batch_size: int, device: str
) -> None:
    first_features, _ = dataset[0]
    model = CatNet(first_features.shape[1], max(dataset.labels) + 1).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    loader = torch.utils.data.DataLoader(dataset, batch_size, shuffle=True, drop_last=True)
    for _ in range(epoch_count):
        for features, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(features.to(device)), labels.to(device)).backward()
            optimizer.step()
