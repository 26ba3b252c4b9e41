"""Conversion of flow to the range of int8, for arrays and for tensors on any device."""

from typing import Any

MAX_LEVEL = 127


def scale_to_levels(flow: Any, gains: Any) -> Any:
    """Return `flow` [P, H, W, 2] times `gains` [P], rounded and clipped to ±MAX_LEVEL, as floats.

    This overwrites `flow`.
    """
    flow *= gains[:, None, None, None]
    return flow.clip(-MAX_LEVEL, MAX_LEVEL).round()
