"""TV-L1 with OpenCV's CUDA implementation. It requires a custom build of OpenCV."""

import cv2
import numpy as np

from cuda_flow.devices import UnavailableError, get_device_index
from cuda_flow.parameters import Parameters


def check_availability(device_index: int) -> None:
    if not hasattr(cv2.cuda, "OpticalFlowDual_TVL1"):
        raise UnavailableError(
            f"the opencv back end needs OpenCV built with CUDA and its cudaoptflow module, and "
            f"this one ({cv2.__version__}) is not; the triton back end needs no such build"
        )
    if device_index >= cv2.cuda.getCudaEnabledDeviceCount():
        raise UnavailableError(f"the opencv back end finds no NVIDIA GPU with index {device_index}")


def solve(frames: np.ndarray, pairs: np.ndarray, parameters: Parameters, device: str) -> np.ndarray:
    """Return float32 flow [P, H, W, 2] from uint8 `frames` [T, H, W] and indices `pairs` [P, 2]."""
    cv2.cuda.setDevice(get_device_index(device))
    solver = cv2.cuda.OpticalFlowDual_TVL1.create(
        parameters.tau,
        parameters.lambda_,
        parameters.theta,
        parameters.scales,
        parameters.warps,
        parameters.epsilon,
        parameters.iterations,
        parameters.scale_step,
    )
    flow = np.empty((len(pairs), *frames.shape[1:], 2), np.float32)
    first_frame = cv2.cuda.GpuMat()
    second_frame = cv2.cuda.GpuMat()
    for pair_index, (first_index, second_index) in enumerate(pairs):
        first_frame.upload(np.ascontiguousarray(frames[first_index]))
        second_frame.upload(np.ascontiguousarray(frames[second_index]))
        flow[pair_index] = solver.calc(first_frame, second_frame, None).download()
    return flow
