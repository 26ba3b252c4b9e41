"""The time steps of a recording's features. Step i is centred on (i + ½) × `step_seconds`."""

import math

from data_manifest.schema import AnnotatedInterval


def count_steps_before(seconds: float, step_seconds: float) -> int:
    """Return the number of steps whose centre lies before `seconds`."""
    return math.ceil(seconds / step_seconds - 0.5 - 1e-9)


def count_steps(duration: float, step_seconds: float) -> int:
    """Return the number of steps of a recording, which is at least 1."""
    return max(1, count_steps_before(duration, step_seconds))


def get_step_slice(interval: AnnotatedInterval, step_seconds: float) -> slice:
    """Return the indices of the steps whose centre lies in `interval`."""
    start, end = interval.bounds
    return slice(count_steps_before(start, step_seconds), count_steps(end, step_seconds))
