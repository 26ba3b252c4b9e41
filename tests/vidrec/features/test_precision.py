"""`--precision float32` recomputes stored features of another precision, once."""

import shutil

import h5py
import numpy as np
import pytest
import torch

from tests.support import build_set_options, get_modification_times
from vidrec.backbones import runtime
from vidrec.compute import ComputeOptions
from vidrec.settings.schema import BackboneSettings, FeatureSettings

FLOAT32_OPTIONS = ("--precision", "float32")
VIDEO = "videos/wave/actor0_front_near.mp4"


def read_features(path):
    with h5py.File(path) as file:
        return file["features"][:]


def test_float32_recomputes_cached_features_and_heads(workspace, run_cli):
    options = ["--stream", "rgb"]
    run_cli("extract-features", *options, *FLOAT32_OPTIONS, cwd=workspace)
    expected = {path: read_features(path) for path in workspace.glob("artifacts/features/rgb/*.h5")}
    # Simulate an earlier run on a GPU.
    shutil.rmtree(workspace / "artifacts/features/rgb")
    for path in workspace.glob("cache/extract-features/**/*.h5"):
        with h5py.File(path, "r+") as file:
            file.attrs["precision"] = np.bytes_('"float16"')
            file["features"][...] = file["features"][:] + 0.5
    run_cli("extract-features", *options, cwd=workspace)
    run_cli("train-head", *options, cwd=workspace)
    head_times = get_modification_times(workspace / "artifacts/heads/rgb")

    run_cli("extract-features", *options, *FLOAT32_OPTIONS, cwd=workspace)
    run_cli("train-head", *options, cwd=workspace)

    for path, features in expected.items():
        np.testing.assert_array_equal(read_features(path), features)
    retrained_times = get_modification_times(workspace / "artifacts/heads/rgb")
    assert retrained_times.items().isdisjoint(head_times.items())
    expected_times = get_modification_times(workspace)
    for precision in ("float32", "auto"):
        run_cli("extract-features", *options, "--precision", precision, cwd=workspace)
        run_cli("train-head", *options, cwd=workspace)
    assert get_modification_times(workspace) == expected_times


@pytest.mark.parametrize("file_format", ["h5", "npy"])
def test_float32_recomputes_standalone_features(
    trained_clip_workspace, tmp_path, run_cli, monkeypatch, file_format
):
    monkeypatch.setattr(runtime, "cpu_has_bfloat16", lambda: True)
    arguments = ["extract-features", trained_clip_workspace / VIDEO]
    arguments += ["--out", "out", "--format", file_format]
    arguments += ["--recipe", "fast", "--snippets", "1", "--device", "cpu"]
    arguments += build_set_options("streams.rgb.backbone.size=32")
    run_cli(*arguments, cwd=tmp_path)
    [path] = tmp_path.glob(f"out/*.{file_format}")
    read_output = np.load if file_format == "npy" else read_features
    bfloat16_features = read_output(path)
    run_cli(*arguments, *FLOAT32_OPTIONS, cwd=tmp_path)
    assert not np.array_equal(read_output(path), bfloat16_features)
    expected_times = get_modification_times(tmp_path, "out/*.mp4.*")
    run_cli(*arguments, *FLOAT32_OPTIONS, cwd=tmp_path)
    assert get_modification_times(tmp_path, "out/*.mp4.*") == expected_times


@pytest.mark.parametrize(
    ("instruction_set", "backbone", "option", "expected"),
    [
        ("AVX2", {"name": "resnet18", "precision": "auto"}, "auto", "int16"),
        ("AVX2", {"name": "resnet18", "precision": "auto"}, "float32", "float32"),
        ("AVX2", {"name": "resnet18"}, "auto", "float32"),
        ("AVX2", {"name": "mine:Tiny", "precision": "auto"}, "auto", "float32"),
        ("DEFAULT", {"name": "resnet18", "precision": "auto"}, "auto", "float32"),
    ],
)
def test_int16_needs_avx2_a_built_in_backbone_and_automatic_precision(
    monkeypatch, instruction_set, backbone, option, expected
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instruction_set)
    stream = FeatureSettings.model_construct(backbone=BackboneSettings(**backbone))
    assert runtime.get_precision_name(stream, ComputeOptions("cpu", precision=option)) == expected
