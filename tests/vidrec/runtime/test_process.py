"""Effects of `configure_process`, each in a new process."""

import re
import sys

import pytest

from tests.support import run_command
from vidrec.hub import MAX_TIMEOUT_SECONDS

GNU_DEFAULT_SPIN_COUNT = 300_000
CONFIGURE_SCRIPT = "from vidrec.runtime.process import configure_process\nconfigure_process()\n"
PAGE_FAULT_SCRIPT = """
import resource
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(16 << 20).replace(b"\\0", b"x")
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def run_in_configured_process(program, env=None):
    """Return the integers that `program` prints after `configure_process()`."""
    output = run_command(sys.executable, "-c", CONFIGURE_SCRIPT + program, cwd=".", env=env)
    return [int(number) for number in output.split()]


@pytest.mark.skipif(sys.platform != "linux", reason="requires glibc")
def test_freed_memory_is_reused_despite_the_allocator_settings_of_dask():
    fault_counts = run_in_configured_process(PAGE_FAULT_SCRIPT, {"MALLOC_TRIM_THRESHOLD_": "65536"})
    assert fault_counts[-1] < fault_counts[0] / 2


def test_opencv_uses_one_thread(monkeypatch):
    monkeypatch.delenv("OPENCV_FOR_THREADS_NUM")
    assert run_in_configured_process("import cv2; print(cv2.getNumThreads())") == [1]


@pytest.mark.parametrize(("timeout", "expected"), [(5, 5), (10**10, MAX_TIMEOUT_SECONDS)])
def test_hub_timeout_is_capped(timeout, expected):
    program = "from huggingface_hub import constants; print(constants.HF_HUB_ETAG_TIMEOUT)"
    assert run_in_configured_process(program, {"HF_HUB_ETAG_TIMEOUT": str(timeout)}) == [expected]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="requires GNU OpenMP")
def test_command_limits_openmp_spinning(tmp_path, monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT")
    output = run_command("vidrec", "doctor", cwd=tmp_path, env={"OMP_DISPLAY_ENV": "verbose"})
    # Each runtime prints its count as it loads, so this fails if one loads before the count is set.
    spin_counts = [int(count) for count in re.findall(r"GOMP_SPINCOUNT = '(\d+)'", output)]
    assert min(spin_counts) > 0
    assert max(spin_counts) <= GNU_DEFAULT_SPIN_COUNT / 100
