"""Importing and using the library must not reconfigure the host process."""

import json
import sys

from tests.support import run_command
from vidrec.runtime.process import ENVIRONMENT_DEFAULTS

PROGRAM = """
import gc, json, logging, os, random, signal, ssl, sys, zlib

# Dependencies are imported first: only changes by vidrec count.
import cv2, h5py, numba, numpy, timm, torch
from huggingface_hub import constants, utils
from transformers.utils import logging as transformers_logging


def get_global_state():
    return {
        "environment": dict(os.environ),
        "directory": os.getcwd(),
        "import path": sys.path[:],
        "gc thresholds": gc.get_threshold(),
        "SIGINT handler": repr(signal.getsignal(signal.SIGINT)),
        "hooks": repr((sys.excepthook, sys.unraisablehook)),
        "TLS socket class": repr(ssl.SSLContext.sslsocket_class),
        "loggers": [
            repr((logger.level, logger.handlers, logger.propagate))
            for logger in (logging.getLogger(), logging.getLogger("vidrec"))
        ],
        "OpenCV threads": cv2.getNumThreads(),
        "PyTorch threads": torch.get_num_threads(),
        "gradient mode": torch.is_grad_enabled(),
        "PyTorch generator": zlib.crc32(torch.get_rng_state().numpy()),
        "NumPy generator": zlib.crc32(repr(numpy.random.get_state()).encode()),
        "Python generator": hash(random.getstate()),
        "hub timeout": constants.HF_HUB_ETAG_TIMEOUT,
        "hub progress bars": utils.are_progress_bars_disabled(),
        "transformers verbosity": transformers_logging.get_verbosity(),
    }


before = get_global_state()
import vidrec

model_directory, video_path, output_path = sys.argv[1:]
list(vidrec.read_frames(video_path))
vidrec.Recognizer.load(model_directory).predict(video_path)
with open(output_path, "w") as file:
    json.dump([before, get_global_state()], file)
"""


def test_reading_frames_and_predicting_change_no_global_state(
    trained_clip_workspace, tmp_path, monkeypatch
):
    for name in ENVIRONMENT_DEFAULTS:
        monkeypatch.delenv(name)
    paths = (
        trained_clip_workspace / "artifacts/model",
        trained_clip_workspace / "videos/wave/actor0_front_near.mp4",
        tmp_path / "state.json",
    )
    output = run_command(
        sys.executable, "-c", PROGRAM, *paths, cwd=tmp_path, env={"OMP_NUM_THREADS": "2"}
    )
    before, after = json.loads((tmp_path / "state.json").read_text())
    assert after == before
    assert output == ""
