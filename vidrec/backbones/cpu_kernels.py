"""Layers and attention that are faster than PyTorch's defaults for inference on a CPU."""

import functools

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

QUERY_CHUNK_SIZE = 512
MAX_WINOGRAD_THREADS = 2  # its transforms use one thread


def is_avx2_cpu() -> bool:
    """Return whether AVX2 is the widest instruction set that PyTorch uses."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


class OneDnnLinear(nn.Linear):
    """Multiplies with oneDNN. On an AMD core, PyTorch's default kernel does not use AVX-512."""

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim < 2 or not x.numel():
            return super().forward(x)
        return linear(x.to_mkldnn(), self.weight, self.bias).to_dense()


class CachedCastLinear(nn.Linear):
    """Casts its parameters to bfloat16 once. Autocast would spend a tenth of each pass on it."""

    @functools.cached_property
    def _bfloat16_parameters(self) -> tuple[Tensor, Tensor | None]:
        bias = None if self.bias is None else self.bias.bfloat16()
        return self.weight.bfloat16(), bias

    def forward(self, x: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            return linear(x, *self._bfloat16_parameters)
        return super().forward(x)


def optimize_linear_layers(network: nn.Module, dtype: torch.dtype | None) -> None:
    """Convert the `nn.Linear` layers of a frozen network in place. `dtype` is that of autocast."""
    if not dtype and (is_avx2_cpu() or not torch.backends.mkldnn.is_available()):
        return
    for module in network.modules():
        if type(module) is nn.Linear:
            # A new module would lose the hooks with which a user's backbone may read its features.
            module.__class__ = CachedCastLinear if dtype else OneDnnLinear


def optimize_convolutions(block: nn.Module) -> None:
    """Replace the 3×3 convolutions among the children of a frozen block, where that is faster."""
    if not is_avx2_cpu() or torch.get_num_threads() > MAX_WINOGRAD_THREADS:
        return
    from vidrec.backbones.winograd import WinogradConv2d

    for name, module in block.named_children():
        if isinstance(module, nn.Conv2d) and WinogradConv2d.is_supported(module):
            setattr(block, name, WinogradConv2d(module))


def is_unfused_attention_faster(value: Tensor) -> bool:
    """Return whether `compute_unfused_attention` applies and beats PyTorch's fused kernel."""
    if is_avx2_cpu():
        return False
    return value.is_cpu and not torch.is_grad_enabled() and torch.backends.mkldnn.is_available()


def compute_unfused_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Return [B, N, heads, D] for inputs of [B, heads, N, D]. `query` is already scaled."""
    outputs = []
    for queries, keys, values in zip(query, key, value, strict=True):
        head_outputs = list(map(_compute_head_attention, queries, keys, values))
        outputs.append(torch.stack(head_outputs, 1))
    return torch.stack(outputs)


def _compute_head_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Return the attention output [N, D] of one head, for inputs of [N, D]."""
    key = key.contiguous()
    transposed_value = value.T.contiguous()
    outputs = []
    for chunk in query.split(QUERY_CHUNK_SIZE):
        if value.dtype == torch.float32:  # bfloat16 uses oneDNN by default
            chunk = chunk.to_mkldnn()
        weights = linear(chunk, key).softmax(-1)
        outputs.append(linear(weights, transposed_value).to_dense())
    return torch.cat(outputs)
