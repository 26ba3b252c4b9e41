"""The code paths for a GPU, executed on the CPU."""

import itertools
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cuda_flow import (
    Parameters,
    UnavailableError,
    backends,
    devices,
    numba_backend,
    self_test,
    tvl1,
)
from pipeline.execution import runner
from tests.support import EmulatedGpu, build_set_options, create_texture, read_metrics
from vidrec.backbones import runtime
from vidrec.backbones.base import Backbone
from vidrec.compute import ComputeOptions
from vidrec.features.extractor import encode_steps, list_views
from vidrec.settings.schema import FeatureSettings
from vidrec.video import flow
from vidrec.video.duplicate_frames import FramePair, GrayFrame

triton_backend = pytest.importorskip("cuda_flow.triton_backend")

CACHED_FUNCTIONS = (
    devices.get_gpu_problem,
    devices.get_gpu_count,
    backends.select_backend,
    self_test.verify_against_cpu,
    triton_backend.get_batcher,
    flow.get_batch_budget,
)
CUDA_13_ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
PAIRS_PER_CLIP = 23  # at most, in `synthetic_videos`


@pytest.fixture(autouse=True)
def clear_caches():
    for function in CACHED_FUNCTIONS:
        function.cache_clear()
    yield
    for function in CACHED_FUNCTIONS:
        function.cache_clear()


@pytest.fixture
def install_fake_gpu(monkeypatch):
    """A function that makes PyTorch report one NVIDIA GPU."""

    def patch_torch(capability=(8, 6), cuda_version="13.0", driver_warning=""):
        def is_available():
            if driver_warning:
                warnings.warn(driver_warning, stacklevel=1)
            return not driver_warning

        monkeypatch.setattr(devices, "has_driver", lambda: True)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", cuda_version)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _index: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _index: "Tesla V100")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: CUDA_13_ARCHITECTURES)

    return patch_torch


@pytest.fixture
def fake_gpu(monkeypatch):
    """Runs the GPU's batching code with the CPU's flow kernel, and records `batch_sizes`.

    A batch above `max_batch_size` runs out of memory, and `flow_error` is added to all flow.
    """
    gpu = SimpleNamespace(batch_sizes=[], max_batch_size=10**6, flow_error=0.0)
    solve_tensors = triton_backend.solve_tensors

    def solve_batch(frames, pairs, parameters):
        if len(pairs) > gpu.max_batch_size:
            raise torch.OutOfMemoryError
        gpu.batch_sizes.append(len(pairs))
        result = numba_backend.solve(frames.numpy(), pairs.numpy(), parameters, "cpu")
        return torch.from_numpy(result) + gpu.flow_error

    def solve_on_cpu(frames, pairs, parameters, _device, gains=None):
        return solve_tensors(frames, pairs, parameters, "cpu", gains)

    monkeypatch.setattr(triton_backend, "solve_batch", solve_batch)
    monkeypatch.setattr(triton_backend, "solve_tensors", solve_on_cpu)
    monkeypatch.setattr("cuda_flow.solver.select_backend", lambda *_: ("cuda", "triton"))
    monkeypatch.setattr(ComputeOptions, "resolve_flow_backend", lambda _: ("cuda", "triton"))
    monkeypatch.setattr(ComputeOptions, "resolve_torch_device", EmulatedGpu.resolve_torch_device)
    return gpu


@pytest.mark.parametrize(
    ("gpu_options", "expected_cause"),
    [
        ({"capability": (7, 0)}, "sm_70"),
        ({"cuda_version": None}, "CUDA build"),
        ({"driver_warning": "The NVIDIA driver on your system is too old"}, "too old"),
    ],
)
def test_auto_device_skips_an_unusable_gpu_and_reports_the_cause(
    install_fake_gpu, gpu_options, expected_cause
):
    install_fake_gpu(**gpu_options)
    assert ComputeOptions().resolve_torch_device() == "cpu"
    assert expected_cause in ComputeOptions().describe_devices()
    with pytest.raises(UnavailableError, match=expected_cause):
        ComputeOptions("cuda").resolve_torch_device()


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (13, 0)])
def test_only_flow_falls_back_to_the_cpu_without_a_c_compiler(
    install_fake_gpu, monkeypatch, capability
):
    install_fake_gpu(capability)
    monkeypatch.setattr("shutil.which", lambda _name: None)
    for compute in (ComputeOptions(), ComputeOptions("cuda", "numba")):
        assert compute.resolve_torch_device() == "cuda"
        assert compute.resolve_flow_backend() == ("cpu", "numba")
    assert "C compiler" in ComputeOptions().describe_devices()
    with pytest.raises(UnavailableError, match="gcc"):
        ComputeOptions("cuda").resolve_flow_backend()


def test_mps_runs_networks_in_float32_and_flow_on_the_cpu(monkeypatch):
    monkeypatch.setattr("vidrec.compute.has_mps", lambda: False)
    with pytest.raises(UnavailableError):
        ComputeOptions("mps").resolve_torch_device()
    monkeypatch.setattr("vidrec.compute.has_mps", lambda: True)
    assert ComputeOptions().resolve_torch_device() == "mps"
    assert ComputeOptions("mps").resolve_flow_backend() == ("cpu", "numba")
    stream = FeatureSettings(backbone={"name": "resnet18"})
    assert runtime.select_dtype(stream, ComputeOptions()) is None


def test_gpu_uses_float16_unless_float32_is_requested():
    stream = FeatureSettings(backbone={"name": "resnet18", "precision": "auto"})
    assert runtime.select_dtype(stream, EmulatedGpu()) == torch.float16
    assert runtime.select_dtype(stream, EmulatedGpu(precision="float32")) is None


def test_run_batches_flow_across_videos_and_reuses_gpu_threads(
    fake_gpu, unprocessed_workspace, trained_clip_workspace, run_cli, monkeypatch
):
    callers = set()
    autocast_states = set()
    forward = Backbone.forward

    def record_forward(backbone, snippets):
        if torch.is_inference_mode_enabled():  # not the CPU's pass, which verifies the first one
            callers.add((backbone, threading.current_thread()))
            autocast_states.add(torch.is_autocast_enabled("cpu"))
        return forward(backbone, snippets)

    monkeypatch.setattr(Backbone, "forward", record_forward)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: fake_gpu.batch_sizes.append(0))

    run_cli("run", cwd=unprocessed_workspace)

    assert len(callers) <= 2 * runtime.MAX_CONCURRENT_PASSES  # for two streams
    assert autocast_states == {True}
    assert max(fake_gpu.batch_sizes) > PAIRS_PER_CLIP
    assert fake_gpu.batch_sizes[-1] == 0  # memory was released after the last batch
    expected_top1 = read_metrics(trained_clip_workspace)["fused"]["top1"]
    top1 = read_metrics(unprocessed_workspace)["fused"]["top1"]
    assert top1 == pytest.approx(expected_top1, abs=0.12)


def test_wrong_gpu_flow_is_not_cached(fake_gpu, unprocessed_workspace, run_cli):
    fake_gpu.flow_error = 0.05
    assert "px from the CPU's" in run_cli("run", cwd=unprocessed_workspace, status=1)
    assert list(unprocessed_workspace.glob("cache/extract-flow/**/*.h5")) == []


def test_flow_halves_its_batch_when_out_of_memory(fake_gpu):
    frames = np.stack([create_texture(40, 32, 0.3 * index) for index in range(9)])
    expected = numba_backend.solve(frames, np.c_[:8, 1:9], Parameters(), "cpu")
    fake_gpu.max_batch_size = 3
    np.testing.assert_array_equal(tvl1(frames), expected)
    assert fake_gpu.batch_sizes == [1, 2, 2, 2, 2]  # the first is the self-test
    fake_gpu.max_batch_size = 0
    with pytest.raises(UnavailableError, match="40×32"):
        tvl1(frames)


def test_workers_on_one_gpu_divide_its_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _device: 0)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _device: 0)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _device: (8e9, 8e9))
    monkeypatch.setenv(devices.GPU_PROCESS_COUNT_VARIABLE, "4")
    assert triton_backend.get_memory_budget(torch.device("cuda")) == 1.6e9


def test_concurrent_videos_divide_one_flow_batch_budget(fake_gpu, monkeypatch):
    video_count = 24
    pair_budget = 96
    monkeypatch.setattr(flow, "GPU_BATCH_PIXELS", pair_budget * 20 * 24)
    pair = tuple(GrayFrame(index, create_texture(24, 20, index / 9)) for index in range(2))
    solvers = [
        flow.solve_pairs(itertools.repeat(pair), Parameters(), ComputeOptions())
        for _ in range(video_count)
    ]
    for solver in solvers:
        next(solver)
    # Each pair's flow is a view of its batch.
    batch_sizes = {len(pair_flow.base) for _, pair_flow in itertools.islice(solvers[-1], 12)}
    assert batch_sizes == {pair_budget // video_count}


def test_encoder_halves_its_batch_when_out_of_memory():
    class MemoryLimitedBackbone(Backbone):
        size = 4
        max_batch_size = 3

        def forward(self, snippets):
            if snippets.shape[1] > self.max_batch_size:
                raise torch.OutOfMemoryError
            return snippets.float().mean((2, 3))

    backbone = MemoryLimitedBackbone()
    stream = FeatureSettings(backbone={"name": "resnet18"})
    encoder = runtime.Encoder(stream, backbone, EmulatedGpu())
    snippets = np.stack([np.full((4, 4, 3), value, np.uint8) for value in range(9)])
    assert encoder(snippets)[:, 0].tolist() == list(range(9))
    backbone.max_batch_size = 0
    with pytest.raises(UnavailableError, match="resnet18"):
        encoder(snippets[:2])


class MeanBackbone(Backbone):
    """Returns mean colours, times `gpu_gain` under autocast, and records its batch sizes."""

    size = 4

    def __init__(self, gpu_gain=1):
        super().__init__()
        self.gpu_gain = gpu_gain
        self.batch_sizes = []
        self.is_released = threading.Event()
        self.is_released.set()

    def forward(self, snippets):
        self.batch_sizes.append(snippets.shape[1])
        self.is_released.wait()
        gain = self.gpu_gain if torch.is_autocast_enabled("cpu") else 1
        return gain * snippets.float().mean((2, 3))


def create_gpu_encoder(backbone):
    return runtime.Encoder(FeatureSettings(backbone={"name": "resnet18"}), backbone, EmulatedGpu())


def create_uniform_snippets(values):
    return np.stack([np.full((4, 4, 3), value, np.uint8) for value in values])


def test_concurrent_videos_share_a_forward_pass():
    backbone = MeanBackbone()
    encoder = create_gpu_encoder(backbone)
    encoder(create_uniform_snippets([1]))
    backbone.batch_sizes.clear()
    backbone.is_released.clear()
    videos = [range(8 * index, 8 * index + 8) for index in range(4)]
    with ThreadPoolExecutor(len(videos)) as executor:
        futures = [executor.submit(encoder, create_uniform_snippets(videos[0]))]
        while not backbone.batch_sizes:
            time.sleep(0.01)
        futures += [executor.submit(encoder, create_uniform_snippets(item)) for item in videos[1:]]
        while len(encoder._batcher.pending_requests) < 3:  # noqa: SLF001
            time.sleep(0.01)
        backbone.is_released.set()
    assert backbone.batch_sizes == [8, 24]
    assert [future.result()[:, 0].tolist() for future in futures] == list(map(list, videos))


@pytest.mark.parametrize(("mixes_snippets", "expected_size"), [(False, 15), (True, 3)])
def test_crops_share_a_forward_pass_unless_snippets_mix(mixes_snippets, expected_size):
    backbone = MeanBackbone()
    backbone.mixes_snippets = mixes_snippets
    stream = FeatureSettings(backbone={"name": "resnet18"}, sampling={"crops": 5})
    snippets = [[image] for image in create_uniform_snippets([1, 2, 3])]
    encoder = create_gpu_encoder(backbone)
    features = encode_steps(snippets, stream, encoder, list_views(stream, ""), None)
    assert backbone.batch_sizes[-1] == expected_size
    assert features[..., 0].tolist() == [[1] * 5, [2] * 5, [3] * 5]


def test_wrong_gpu_features_are_refused_at_every_call():
    encoder = create_gpu_encoder(MeanBackbone(gpu_gain=1.25))
    for _ in range(2):
        with pytest.raises(UnavailableError, match="differ from the CPU's by 25%"):
            encoder(create_uniform_snippets([8, 16, 24]))


def test_flow_quantized_on_the_gpu_equals_that_of_the_host(fake_gpu, monkeypatch):
    frames = [GrayFrame(index, create_texture(64, 48, 1.5 * index)) for index in range(4)]
    # The short duration of the second pair makes its motion too fast for int8.
    pairs = [
        FramePair(*frames[index : index + 2], duration, 0.04)
        for index, duration in enumerate([0.04, 0.002, 0.08])
    ]
    solver = flow.QuantizingSolver(Parameters(), ComputeOptions(), 25, 1, clips_fast_flow=False)
    actual = list(solver.solve_pairs(pairs))
    assert fake_gpu.batch_sizes[1:] == [3, 1]  # only the fast pair is solved again, as floats
    monkeypatch.setitem(
        backends.BACKENDS, "triton", backends.Backend("cuda", triton_backend.__name__)
    )
    expected = list(solver.solve_pairs(pairs))
    assert [item.scale for item in actual] == [item.scale for item in expected] == [1, 2, 1]
    np.testing.assert_array_equal(
        [item.values for item in actual], [item.values for item in expected]
    )


@pytest.mark.parametrize(
    ("core_count", "gigabytes", "gpu_count", "item_count", "expected"),
    [
        (16, 80, 1, 1000, 4),
        (16, 80, 2, 1000, 4),
        (16, 24, 1, 1000, 2),
        (16, 8, 1, 1000, 1),
        (2, 80, 1, 1000, 1),
        (16, 80, 2, 20, 2),
    ],
)
def test_workers_share_a_gpu_if_cores_and_memory_suffice(
    monkeypatch, core_count, gigabytes, gpu_count, item_count, expected
):
    monkeypatch.setenv("OMP_NUM_THREADS", str(core_count))
    monkeypatch.setattr(runner, "get_min_gpu_memory", lambda: gigabytes << 30)
    assert runner.count_gpu_workers(gpu_count, item_count) == expected


def test_finetuning_in_float16_scales_the_loss(fake_gpu, workspace, run_cli, monkeypatch):
    scalers = []

    class RecordingScaler(torch.amp.GradScaler):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            scalers.append(self)

    monkeypatch.setattr(torch.amp, "GradScaler", RecordingScaler)
    options = build_set_options(
        "streams.rgb.finetune={epochs: 1, batch: 8, segments: 1}", "streams.rgb.backbone.size=32"
    )
    run_cli("finetune", "--stream", "rgb", *options, cwd=workspace)
    assert scalers[-1].is_enabled()
    assert scalers[-1].get_scale() > 1
