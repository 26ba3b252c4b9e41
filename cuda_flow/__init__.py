"""TV-L1 optical flow with the output of OpenCV's CUDA version, on a GPU or on the CPU."""

from typing import TYPE_CHECKING, Any

from cuda_flow.devices import UnavailableError
from cuda_flow.parameters import Parameters

if TYPE_CHECKING:
    from cuda_flow.solver import tvl1

__all__ = ["Parameters", "UnavailableError", "tvl1"]


def __getattr__(name: str) -> Any:
    """Import `tvl1` on first access, so that importing `Parameters` does not import NumPy."""
    if name != "tvl1":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from cuda_flow.solver import tvl1

    return tvl1
