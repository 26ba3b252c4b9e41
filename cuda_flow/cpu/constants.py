"""`Parameters`, in the form and the types that the kernel uses."""

from typing import NamedTuple

from numpy import float32 as f32

from cuda_flow.parameters import Parameters


class Constants(NamedTuple):
    # The kernel stores the flow in units of theta / tau pixels, and the image gradient per such
    # unit. The dual update then needs no multiplication by its step size.
    flow_unit: f32
    max_data_step: f32  # lambda × theta, converted to that unit
    epsilon: float  # converted to that unit
    tau: f32
    level_ratio: f32
    warp_count: int
    max_iterations: int


def compute_constants(parameters: Parameters) -> Constants:
    flow_unit = parameters.theta / parameters.tau
    return Constants(
        flow_unit=f32(flow_unit),
        max_data_step=f32(parameters.lambda_ * parameters.theta / flow_unit**2),
        epsilon=float(parameters.epsilon / flow_unit),
        tau=f32(parameters.tau),
        level_ratio=f32(1 / parameters.scale_step),
        warp_count=parameters.warps,
        max_iterations=parameters.iterations,
    )
