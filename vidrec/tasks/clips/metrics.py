"""Classification accuracies and their confidence intervals."""

from collections.abc import Sequence

import numpy as np

Z_95 = 1.96  # the 97.5% quantile of the standard normal distribution


def compute_accuracies(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Return the top-1, top-5 and mean class accuracy of `logits` [videos, classes]."""
    ranks = (np.argsort(-logits, 1, kind="stable") == labels[:, None]).argmax(1)
    video_counts = np.bincount(labels)
    correct_counts = np.bincount(labels, ranks == 0)
    class_accuracies = correct_counts[video_counts > 0] / video_counts[video_counts > 0]
    return {
        "top1": float(np.mean(ranks == 0)),
        "top5": float(np.mean(ranks < 5)),
        "mean_class": float(class_accuracies.mean()),
    }


def estimate_clustered_variance(values: np.ndarray, groups: Sequence[str] | np.ndarray) -> float:
    """Return the variance of the mean of `values`, with `groups` as the independent units."""
    _, group_indices = np.unique(groups, return_inverse=True)
    sums = np.bincount(group_indices, values - values.mean())
    return float((sums**2).sum() / len(values) ** 2 * len(sums) / max(1, len(sums) - 1))


def compute_wilson_interval(
    is_correct: np.ndarray, groups: Sequence[str] | np.ndarray
) -> tuple[float, float]:
    """Return the 95% Wilson interval of the accuracy.

    Videos of one group are correlated, so the sample size is divided by the design effect (Kish,
    1965). If the variance is 0, the effect is undefined, and the sample size is the group count.
    """
    accuracy = float(np.mean(is_correct))
    variance = estimate_clustered_variance(is_correct, groups)
    if variance > 1e-12:
        sample_size = min(len(is_correct), accuracy * (1 - accuracy) / variance)
    else:
        sample_size = len(set(groups))
    ratio = Z_95**2 / sample_size
    center = (accuracy + ratio / 2) / (1 + ratio)
    margin = np.sqrt(ratio * accuracy * (1 - accuracy) + ratio**2 / 4) / (1 + ratio)
    return max(0.0, float(center - margin)), min(1.0, float(center + margin))
