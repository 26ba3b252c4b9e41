"""The Viterbi algorithm for a hidden Markov model."""

import numba
import numpy as np


@numba.njit(cache=True, nogil=True)
def find_best_paths(
    log_emissions: np.ndarray, log_transitions: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Return the most probable states [steps], given [steps, states] and [from, to].

    The steps between two adjacent `offsets` are an independent sequence.
    """
    step_count, state_count = log_emissions.shape
    backpointers = np.zeros((step_count, state_count), np.int16)
    path = np.empty(step_count, np.int64)
    for index in range(len(offsets) - 1):
        start = offsets[index]
        stop = offsets[index + 1]
        scores = log_emissions[start].copy()
        for step in range(start + 1, stop):
            next_scores = np.full(state_count, -np.inf)
            for state in range(state_count):
                emission = log_emissions[step, state]
                for source in range(state_count):
                    score = scores[source] + log_transitions[source, state] + emission
                    if score > next_scores[state]:
                        next_scores[state] = score
                        backpointers[step, state] = source
            scores = next_scores
        state = int(np.argmax(scores))
        for step in range(stop - 1, start - 1, -1):
            path[step] = state
            state = backpointers[step, state]
    return path
