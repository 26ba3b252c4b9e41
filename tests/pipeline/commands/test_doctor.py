import json

import numpy as np
import pytest

from cuda_flow import numba_backend

pytestmark = pytest.mark.slow


def test_doctor_reports_versions_and_a_working_backend(run_cli, tmp_path):
    diagnostics = json.loads(run_cli("doctor", "--json", cwd=tmp_path))
    assert diagnostics["backends"]["numba"]["state"] == "works"
    assert diagnostics["versions"]["numpy"] == np.__version__


def test_doctor_fails_for_a_backend_that_computes_wrong_flow(run_cli, tmp_path, monkeypatch):
    def solve_with_zeros(frames, *_):
        return np.zeros((1, *frames.shape[1:], 2))

    monkeypatch.setattr(numba_backend, "solve", solve_with_zeros)
    assert "broken: endpoint error 1.3" in run_cli("doctor", cwd=tmp_path, status=1)
