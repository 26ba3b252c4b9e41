"""Device, flow back end and precision of a run. They are options, and enter no cache key."""

from dataclasses import dataclass

from cuda_flow.backends import get_triton_problem, select_backend
from cuda_flow.devices import UnavailableError, get_gpu_problem, has_mps, resolve_device


@dataclass(frozen=True)
class ComputeOptions:
    """`auto` is resolved in the process that computes: a cluster's driver may have no GPU.

    The methods raise `UnavailableError` if this machine lacks a requested device or back end.
    """

    device: str = "auto"
    backend: str = "auto"
    precision: str = "auto"  # or float32

    def resolve_torch_device(self) -> str:
        """Return the PyTorch device for networks and heads."""
        if self.device in ("auto", "mps") and has_mps():
            return "mps"
        if self.device == "mps":
            raise UnavailableError("device is mps, but PyTorch finds no Apple GPU")
        return resolve_device(self.device)

    def resolve_flow_backend(self) -> tuple[str, str]:
        """Return the device and back end for TV-L1. Numba runs on the CPU, whatever `device` is."""
        is_mps_default = self.device == "mps" and self.backend == "auto"
        if self.backend == "numba" or is_mps_default:
            return select_backend("cpu", self.backend)
        return select_backend(self.device, self.backend)

    def describe_devices(self) -> str:
        """Return a message that names the resolved devices, and why a GPU is unused if one is."""
        network_device = self.resolve_torch_device()
        flow_device, backend = self.resolve_flow_backend()
        message = f"networks run on {network_device}"
        if network_device == "mps":
            message += " (its speed is unmeasured)"
        message += f", and flow on {flow_device} ({backend})"
        if self.device != "auto":
            return message
        if problem := get_gpu_problem():
            return f"{message}. The GPU is not used, as {problem}"
        if self.backend == "auto" and (problem := get_triton_problem()):
            return f"{message}, as {problem.removesuffix(', or use the numba back end')}"
        return message
