"""Inference with a backbone on a device: precision, batch size and out-of-memory handling."""

import functools
import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cuda_flow import UnavailableError
from cuda_flow.batching import Batcher
from vidrec.backbones.base import Backbone, build_backbone
from vidrec.backbones.cpu_kernels import is_avx2_cpu, optimize_linear_layers
from vidrec.backbones.weights import BackboneSpec
from vidrec.compute import ComputeOptions
from vidrec.errors import DataError
from vidrec.runtime.fork import limit_threads_if_forked
from vidrec.settings.registry import get_user_module
from vidrec.settings.schema import FeatureSettings
from vidrec.storage.tensors import read_tensors, select_by_prefix

INT16 = "int16"
FRAMES_PER_BATCH = 64
FRAMES_PER_CPU_BATCH = 8  # larger batches exceed the CPU's caches
MAX_CONCURRENT_PASSES = 2  # on a GPU, where each forward pass allocates its own memory
VERIFIED_FRAME_COUNT = 2  # of a GPU's first batch, or else one clip; the CPU encodes them too
MAX_RELATIVE_ERROR = 0.1  # between those features; half precision causes a few hundredths at most


def cpu_has_bfloat16() -> bool:
    """Return whether the CPU has bfloat16 instructions. Emulation is far slower than float32."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return bool(torch.cpu._is_avx512_bf16_supported())  # noqa: SLF001  (as in PyTorch 2.11)


def get_default_dtype(device: str, *, training: bool = False) -> torch.dtype | None:
    """Return the autocast type of `backbone.precision: auto` on `device`, or None for float32."""
    if device == "cpu":
        return torch.bfloat16 if cpu_has_bfloat16() and not training else None
    return None if device == "mps" else torch.float16


def _format_dtype(dtype: torch.dtype | None) -> str:
    return str(dtype or torch.float32).removeprefix("torch.")


def get_default_precision_name(device: str) -> str:
    """Return the precision of a frozen backbone with `backbone.precision: auto` on `device`."""
    dtype = get_default_dtype(device)
    if dtype is None and device == "cpu" and is_avx2_cpu():
        return INT16
    return _format_dtype(dtype)


def select_dtype(
    stream: FeatureSettings, compute: ComputeOptions, *, training: bool = False
) -> torch.dtype | None:
    """Return the autocast type for the stream's backbone, or None for float32."""
    if compute.precision == "float32":
        return None
    device = compute.resolve_torch_device()
    if device == "mps":
        return None
    # In bfloat16, oneDNN's 3D convolution computes wrong gradients for short feature maps.
    has_wrong_gradients = training and device == "cpu" and stream.is_clip
    policy = stream.backbone.precision_policy
    if policy == "bfloat16" and not has_wrong_gradients:
        return torch.bfloat16
    if device == "cpu" and policy != "auto":
        return None
    return get_default_dtype(device, training=training)


def get_precision_name(stream: FeatureSettings, compute: ComputeOptions) -> str:
    """Return float32, bfloat16, float16 or int16: the precision of the stream's frozen backbone."""
    # A user's class may use its layers in ways that the int16 ones do not support.
    is_built_in = not get_user_module(stream.backbone.name)
    if is_built_in and compute.precision == stream.backbone.precision_policy == "auto":
        return get_default_precision_name(compute.resolve_torch_device())
    return _format_dtype(select_dtype(stream, compute))


def create_out_of_memory_error(purpose: str, device: torch.device) -> UnavailableError:
    """Return an error for `device`. `purpose` names the work, as in "one pass of resnet18"."""
    return UnavailableError(
        f"{device} is out of memory for {purpose}; free device memory, lower backbone.size, or "
        "use --device cpu"
    )


def create_autocast(device: torch.device, dtype: torch.dtype | None) -> torch.autocast:
    """Return an autocast context, which is disabled if `dtype` is None."""
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


def _get_batch_size(stream: FeatureSettings, backbone: Backbone, device: str) -> int:
    """Return the number of snippets in one forward pass."""
    frame_count = FRAMES_PER_BATCH
    if device == "cpu" and not backbone.mixes_snippets:
        frame_count = FRAMES_PER_CPU_BATCH
    return max(1, frame_count // stream.length) if stream.is_clip else frame_count


class Encoder:
    """A frozen backbone on a device. Several threads may call it concurrently.

    On a GPU, the first call is verified against the CPU, and the snippets of concurrent calls
    share forward passes, unless they would affect each other's features.
    """

    def __init__(
        self, stream: FeatureSettings, backbone: Backbone, compute: ComputeOptions
    ) -> None:
        device = compute.resolve_torch_device()
        self.size = backbone.size
        self.batch_size = _get_batch_size(stream, backbone, device)
        self.merges_batches = device != "cpu" and not backbone.mixes_snippets
        self._name = stream.backbone.name
        self._device = torch.device(device)
        self._dtype = select_dtype(stream, compute)
        self._max_snippet_count = FRAMES_PER_BATCH  # lowered after an out-of-memory error
        self._backbone = backbone.eval()
        self._move_to_device()
        self._verified_count = 1 if stream.is_clip else VERIFIED_FRAME_COUNT
        self._verification_lock = threading.Lock()
        self._is_verified = False
        # A reference cycle would keep a dropped encoder in the GPU's memory.
        encoder: Any = weakref.proxy(self)
        self._batcher = Batcher[Tensor, Tensor](
            functools.partial(Encoder._encode_merged, encoder), lambda batch: batch.shape[1:]
        )
        self._executor: ThreadPoolExecutor | None = None
        if device == "cpu":
            optimize_linear_layers(backbone, self._dtype)
            if self._dtype is None:
                backbone.optimize_for_cpu()
            if get_precision_name(stream, compute) == INT16:
                from vidrec.backbones.int16.layers import convert_layers_to_int16

                convert_layers_to_int16(backbone)
        else:
            # cuDNN caches its plans per thread, so a fixed set of threads calls the GPU.
            self._executor = ThreadPoolExecutor(1 if device == "mps" else MAX_CONCURRENT_PASSES)

    @classmethod
    def load(cls, network: BackboneSpec, compute: ComputeOptions) -> Self:
        """Build the backbone of `network`, without advancing PyTorch's random generator."""
        limit_threads_if_forked()
        with torch.random.fork_rng(devices=[]):
            backbone = build_backbone(
                network.stream, network.weights_path, verify=not network.is_saved_model
            )
        if network.tuned_path:
            backbone.load_state_dict(select_by_prefix(read_tensors(network.tuned_path), "backbone"))
        return cls(network.stream, backbone, compute)

    def _move_to_device(self) -> None:
        try:
            self._backbone.to(self._device)
        except torch.OutOfMemoryError as error:
            purpose = f"the weights of {self._name}"
            raise create_out_of_memory_error(purpose, self._device) from error

    def forward(self, snippets: Tensor) -> Tensor:
        """Return float16 features [K, …] on the device, for uint8 `snippets` [K, …].

        A batch that exceeds the device's memory is split, unless that would change the features.
        """
        if len(snippets) <= self._max_snippet_count:
            try:
                with torch.inference_mode(), create_autocast(self._device, self._dtype):
                    return self._backbone(snippets.to(self._device)[None])[0].half()
            except torch.OutOfMemoryError as error:
                if len(snippets) == 1 or self._backbone.mixes_snippets:
                    purpose = f"one pass of {self._name}"
                    raise create_out_of_memory_error(purpose, self._device) from error
                self._max_snippet_count = len(snippets) // 2
        return torch.cat([self.forward(batch) for batch in snippets.split(self._max_snippet_count)])

    def _encode_on_gpu(self, batches: Sequence[Tensor]) -> Tensor:
        """Return the features of all `batches` on the CPU, from one forward pass each."""
        assert self._executor
        return torch.cat(list(self._executor.map(lambda batch: self.forward(batch).cpu(), batches)))

    def _encode_merged(self, requests: Sequence[Tensor]) -> list[Tensor]:
        features = self._encode_on_gpu(torch.cat(list(requests)).split(self.batch_size))
        return list(features.split(list(map(len, requests))))

    def _verify_against_cpu(self, snippets: Tensor) -> None:
        """Raise `UnavailableError` if the GPU's features of `snippets` differ from the CPU's."""
        self._backbone.cpu()
        with torch.no_grad():
            expected = self._backbone(snippets[None])[0]
        self._move_to_device()
        actual = self._encode_on_gpu([snippets])
        relative_error = float((actual - expected).norm() / expected.norm())
        if actual.isfinite().all() and relative_error > MAX_RELATIVE_ERROR:
            raise UnavailableError(
                f"on {self._device}, the features of {self._name} differ from the CPU's by "
                f"{relative_error:.0%}; use --precision float32 or --device cpu, and report this "
                "with the output of `vidrec doctor`"
            )

    def _encode(self, snippets: Tensor) -> Tensor:
        if not self._executor:
            return self.forward(snippets)
        with self._verification_lock:
            if not self._is_verified:
                self._verify_against_cpu(snippets[: self._verified_count])
                self._is_verified = True
        return self._batcher(snippets) if self.merges_batches else self._encode_on_gpu([snippets])

    def __call__(self, snippets: np.ndarray) -> np.ndarray:
        """Return float16 features [K, …] for uint8 `snippets` [K, …] of one video."""
        limit_threads_if_forked()
        features = self._encode(torch.from_numpy(snippets))
        if not features.isfinite().all():
            raise DataError(
                f"{self._name} returns features that are not finite in float16",
                code="non-finite-features",
            )
        return features.numpy()


_load_lock = threading.Lock()
_load_cached_encoder = functools.lru_cache(maxsize=1)(Encoder.load)


def get_shared_encoder(network: BackboneSpec, compute: ComputeOptions) -> Encoder:
    """Return an encoder that all threads share. Only the most recently used one stays loaded."""
    with _load_lock:
        return _load_cached_encoder(network, compute)
