"""No OpenCV wheel has CUDA, so these tests check the calls to a fake, not OpenCV's flow."""

from types import SimpleNamespace
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from cuda_flow import Parameters, UnavailableError, backends, tvl1

FRAMES = np.arange(3, dtype=np.uint8).repeat(20).reshape(3, 4, 5)


class FakeGpuMat:
    def upload(self, array):
        self.array = array


class FakeSolver:
    def calc(self, first, second, flow):
        """Return the two frames in place of the two flow components."""
        return SimpleNamespace(download=lambda: np.dstack([first.array, second.array]))


@pytest.fixture
def create_solver_mock(monkeypatch):
    create_solver = Mock(return_value=FakeSolver())
    fake_cuda = SimpleNamespace(
        OpticalFlowDual_TVL1=SimpleNamespace(create=create_solver),
        GpuMat=FakeGpuMat,
        getCudaEnabledDeviceCount=lambda: 1,
        setDevice=lambda index: None,
    )
    monkeypatch.setattr(cv2, "cuda", fake_cuda)
    yield create_solver
    backends.select_backend.cache_clear()


@pytest.mark.usefixtures("create_solver_mock")
@pytest.mark.slow
def test_backend_with_incorrect_flow_fails_self_test():
    with pytest.raises(UnavailableError, match="px from the CPU's"):
        tvl1(FRAMES, backend="opencv")


def test_parameters_and_frame_pairs_are_passed_to_opencv(create_solver_mock, monkeypatch):
    monkeypatch.setattr("cuda_flow.solver.verify_against_cpu", lambda *_: None)
    flow = tvl1(FRAMES, backend="opencv", parameters=Parameters(warps=3))
    # tau, lambda, theta, nscales, warps, epsilon, iterations, scaleStep
    create_solver_mock.assert_called_once_with(0.25, 0.15, 0.3, 5, 3, 0.01, 300, 0.8)
    assert flow[:, 0, 0].tolist() == [[0, 1], [1, 2]]
