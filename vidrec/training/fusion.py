"""Late fusion of streams: a weighted sum of their scores before the softmax."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import softmax

FUSED = "fused"  # the name of the fusion, where it is listed with the streams


def fuse_scores(scores: Sequence[np.ndarray] | np.ndarray, weights: Sequence[float]) -> np.ndarray:
    """Return the weighted sum of `scores` [streams, ...] over the streams."""
    return np.tensordot(np.asarray(weights, np.float64), np.asarray(scores), 1)


def fit_fusion_weights(
    logits: np.ndarray,
    targets: np.ndarray,
    predict: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    initial_weights: Sequence[float],
    bounds: tuple[float, float | None],
    *,
    keeps_ratios: bool,
) -> list[float]:
    """Return the stream weights with the least log loss. Their sum calibrates the softmax.

    `logits` is [streams, N, classes] and `targets` [N, classes]. `predict` maps fused logits to
    probabilities and their logarithms. With `keeps_ratios`, only a common factor of
    `initial_weights` is fitted. `bounds` apply to each fitted parameter.
    """
    from scipy.optimize import minimize

    ratios = np.divide(initial_weights, sum(initial_weights))
    basis = ratios[None] if keeps_ratios else np.eye(len(ratios))
    components = np.tensordot(basis, logits.astype(np.float64), 1)
    sample_count = max(1, len(targets))

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities, log_probabilities = predict(np.tensordot(parameters, components, 1))
        loss = -(targets * log_probabilities).sum() / sample_count
        gradient = (components * (probabilities - targets)).sum((1, 2)) / sample_count
        return loss, gradient

    start = np.ones(1) if keeps_ratios else ratios
    solution = minimize(compute_loss_and_gradient, start, jac=True, bounds=[bounds] * len(start))
    return list((solution.x @ basis).tolist())


def _compute_softmax_and_log(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    probabilities = softmax(logits, -1)
    return probabilities, np.log(probabilities + 1e-300)


def fit_class_fusion(
    logits: np.ndarray, labels: np.ndarray, initial_weights: Sequence[float], *, keeps_ratios: bool
) -> list[float]:
    """Return non-negative weights for held-out `logits` [streams, N, classes] and `labels` [N].

    As in Platt scaling, the targets allow for one error in N + 2, which keeps the weights finite
    if every held-out sample is classified correctly.
    """
    ratios = np.divide(initial_weights, sum(initial_weights))
    if not len(labels):
        return ratios.tolist()
    sample_count, class_count = logits.shape[1:]
    targets = np.full((sample_count, class_count), 1 / (sample_count + 2) / (class_count - 1))
    targets[np.arange(sample_count), labels] = (sample_count + 1) / (sample_count + 2)
    weights = fit_fusion_weights(
        logits,
        targets,
        _compute_softmax_and_log,
        initial_weights,
        (0, None),
        keeps_ratios=keeps_ratios,
    )
    if any(weights):
        return weights
    # No stream beats chance: return almost uniform scores that keep the order of the classes.
    return list((1e-3 * ratios).tolist())
