"""Scores of whether a video belongs to any known class.

A softmax head can be as confident about a test pattern as about a real action. Kernel ridge
regression on the same features scores a class about 1 near its videos, and about 0 elsewhere.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

RIDGE = 0.1
# The fractions of correctly classified held-out videos that may be rejected.
MAX_REJECTION_RATE = 0.04
MAX_APPEARANCE_REJECTION_RATE = 0.01  # applies to the appearance streams alone
PRIOR_VIDEO_COUNT = 5  # shrinks the mean score of a small class towards the overall mean
DISTANCE_MARGIN = 1.15  # the threshold, relative to the largest held-out distance


def pool_features(features: np.ndarray) -> np.ndarray:
    """Return [2 D] for [snippets, views, D, ...]: signed roots of the mean and the deviation."""
    vectors = features[:, 0].astype(np.float32)
    if vectors.ndim > 2:
        vectors = vectors.mean((2, 3))
    moments = np.r_[vectors.mean(0), vectors.std(0)]
    return np.asarray(np.sign(moments) * np.sqrt(abs(moments)))


class RegressionOutput(NamedTuple):
    class_scores: np.ndarray  # [videos, classes]
    distance: np.ndarray  # [videos]: from the training mean, in standard deviations


class KernelRegression(NamedTuple):
    """One stream's regression from pooled features to one-hot labels. Field names are stored."""

    centre: np.ndarray  # [2 D]
    scale: np.ndarray  # [2 D]
    directions: np.ndarray  # float16 [examples, 2 D]
    weights: np.ndarray  # [examples, classes]

    @classmethod
    def fit(cls, features: np.ndarray, labels: Sequence[int], class_count: int) -> Self:
        """Fit the regression on `features` [examples, 2 D]."""
        mean = features.mean(0)
        deviation = features.std(0)
        scale = deviation + 0.1 * deviation.mean() + 1e-6
        directions = _normalize_rows(features - mean).astype(np.float16)
        vectors = directions.astype(np.float32)
        kernel = np.exp(vectors @ vectors.T - 1) + RIDGE * np.eye(len(vectors), dtype=np.float32)
        targets = np.eye(class_count, dtype=np.float32)[labels]
        return cls(mean, scale, directions, np.linalg.solve(kernel, targets))

    def __call__(self, features: np.ndarray) -> RegressionOutput:
        """Score `features` [videos, 2 D]."""
        centered_features = features - self.centre
        kernel = np.exp(
            _normalize_rows(centered_features) @ self.directions.T.astype(np.float32) - 1
        )
        distance = np.sqrt(((centered_features / self.scale) ** 2).mean(1))
        return RegressionOutput(kernel @ self.weights, distance)


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6))


def _average_class_scores(outputs: Sequence[RegressionOutput]) -> np.ndarray:
    return np.asarray(np.mean([output.class_scores for output in outputs], 0))


def compute_in_distribution_scores(
    outputs: Sequence[RegressionOutput], is_appearance_stream: Sequence[bool]
) -> np.ndarray:
    """Return three scores [videos, 3] from the streams' `outputs`; higher is more typical.

    They are the best class score of all streams, that of the appearance streams (those not of
    flow, if there are any), and the negated mean distance of the appearance streams.
    """
    pairs = zip(outputs, is_appearance_stream, strict=True)
    appearance_outputs = [output for output, is_appearance in pairs if is_appearance] or outputs
    overall_score = _average_class_scores(outputs).max(1)
    appearance_score = _average_class_scores(appearance_outputs).max(1)
    distance = np.mean([output.distance for output in appearance_outputs], 0)
    return np.stack([overall_score, appearance_score, -distance], 1)


def fit_class_gains(outputs: Sequence[RegressionOutput], labels: np.ndarray) -> np.ndarray:
    """Return factors [classes] that partly equalize the classes' mean held-out scores.

    Without them, the hardest class would set a threshold that is too low for the others.
    """
    scores = _average_class_scores(outputs)
    class_count = scores.shape[1]
    label_scores = scores[np.arange(len(labels)), labels]
    sums = np.bincount(labels, label_scores, class_count) + PRIOR_VIDEO_COUNT * label_scores.mean()
    means = sums / (np.bincount(labels, minlength=class_count) + PRIOR_VIDEO_COUNT)
    return np.asarray(means.clip(0.05) ** -0.5, np.float32)


def _fit_threshold(values: np.ndarray, rejection_rate: float) -> float:
    """Return a lower conformal quantile, extrapolated below the minimum if `values` are few."""
    rank = rejection_rate * (len(values) + 1)
    if rank >= 1:
        return float(np.sort(values)[int(rank) - 1])
    return float(values.min() + 0.4 * values.std() * np.log(rank))


def fit_thresholds(scores: np.ndarray) -> list[float]:
    """Return a threshold for each column of `scores`, those of correct held-out videos."""
    overall_scores, appearance_scores, negated_distances = scores.T
    appearance_threshold = _fit_threshold(appearance_scores, MAX_APPEARANCE_REJECTION_RATE)
    is_accepted = appearance_scores >= appearance_threshold
    remaining_rate = MAX_REJECTION_RATE - np.mean(~is_accepted)
    return [
        _fit_threshold(overall_scores[is_accepted], remaining_rate),
        appearance_threshold,
        DISTANCE_MARGIN * float(negated_distances.min()),
    ]
