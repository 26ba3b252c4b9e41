"""The encoder of V-JEPA 2 (Assran et al., 2025), a self-supervised video transformer."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, VJEPA2Config, VJEPA2Model
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.models.vjepa2.modeling_vjepa2 import VJEPA2RopeAttention

from vidrec.backbones import cpu_kernels
from vidrec.backbones.base import DEFAULT_INPUT_SIZE, Backbone, Pretrained
from vidrec.storage.tensors import select_by_prefix

RETAINED_LAYER_FRACTION = 5 / 6  # the features of the last layers separate actions less well
DEFAULT_HEAD_SIZE = 64
HEAD_SIZE_BY_HIDDEN_SIZE = {1280: 80}  # ViT-H
ATTENTION_IMPLEMENTATION = "vidrec"


def _compute_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, **options: Any
) -> tuple[Tensor, None]:
    """Return the attention output [B, N, heads, D], from the faster kernel for the device."""
    if cpu_kernels.is_unfused_attention_faster(value):
        return cpu_kernels.compute_unfused_attention(query * options["scaling"], key, value), None
    return sdpa_attention_forward(module, query, key, value, mask, **options)


AttentionInterface.register(ATTENTION_IMPLEMENTATION, _compute_attention)


class _RotaryCoefficients(NamedTuple):
    """The rotary embedding mixes each channel with the other channel of its pair."""

    diagonal: Tensor  # [1, 1, N, D]: the weight of the channel itself
    off_diagonal: Tensor  # [1, 1, N, D]: the weight of the other channel
    permutation: Tensor  # [D, D]: exchanges the channels of each pair


class _CachedRotaryAttention(VJEPA2RopeAttention):
    """Applies the rotary embedding five times as fast, from coefficients that all layers share."""

    def __init__(self, config: VJEPA2Config, cache: dict[Any, _RotaryCoefficients]) -> None:
        super().__init__(config, config.hidden_size, config.num_attention_heads)
        self._coefficient_cache = cache

    def _compute_coefficients(self, x: Tensor, position_ids: Any) -> _RotaryCoefficients:
        """Return the coefficients of the rotary embedding at `position_ids`.

        The embedding is linear, so its outputs for the even and odd channels determine it.
        """
        channels = torch.arange(x.shape[3], device=x.device)
        is_even = (channels % 2 == 0).expand(1, 1, *x.shape[2:])
        even_output = super().apply_rotary_embeddings(is_even.float(), position_ids)
        odd_output = super().apply_rotary_embeddings((~is_even).float(), position_ids)
        return _RotaryCoefficients(
            diagonal=even_output.where(is_even, odd_output).to(x.dtype),
            off_diagonal=odd_output.where(is_even, even_output).to(x.dtype),
            permutation=(channels[:, None] == channels ^ 1).to(x.dtype),
        )

    def apply_rotary_embeddings(self, qk: Tensor, pos_ids: Any) -> Tensor:
        """Return the rotated queries or keys `qk`, of shape [B, heads, N, D]."""
        if torch.is_grad_enabled():
            return super().apply_rotary_embeddings(qk, pos_ids)
        cache_key = (*qk.shape[2:], qk.dtype, qk.device)
        if cache_key not in self._coefficient_cache:
            self._coefficient_cache[cache_key] = self._compute_coefficients(qk, pos_ids)
        coefficients = self._coefficient_cache[cache_key]
        swapped_qk = (qk.transpose(1, 2) @ coefficients.permutation).transpose(1, 2)
        return swapped_qk.mul_(coefficients.off_diagonal).addcmul_(qk, coefficients.diagonal)


def _infer_config(state: dict[str, Tensor], size: int) -> VJEPA2Config:
    """Return the architecture that the tensor shapes of the encoder's `state` imply."""
    patch_weight = state["embeddings.patch_embeddings.proj.weight"]
    hidden_size, _, tubelet_size, patch_size, _ = patch_weight.shape
    head_size = HEAD_SIZE_BY_HIDDEN_SIZE.get(hidden_size, DEFAULT_HEAD_SIZE)
    return VJEPA2Config(
        crop_size=size,
        patch_size=patch_size,
        tubelet_size=tubelet_size,
        hidden_size=hidden_size,
        mlp_ratio=len(state["layer.0.mlp.fc1.bias"]) / hidden_size,
        num_hidden_layers=sum(key.endswith("mlp.fc1.bias") for key in state),
        num_attention_heads=hidden_size // head_size,
        attn_implementation=ATTENTION_IMPLEMENTATION,
    )


class VJepa(Backbone):
    """Loads the encoder of a checkpoint, and ignores its predictor or classifier."""

    first_conv = "network.embeddings.patch_embeddings.proj"

    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__()
        state = select_by_prefix(pretrained.state, "encoder")
        if not state:
            state = select_by_prefix(pretrained.state, "vjepa2.encoder")
        self.size = pretrained.size or DEFAULT_INPUT_SIZE
        config = _infer_config(state, self.size)
        coefficient_cache: dict[Any, _RotaryCoefficients] = {}
        with torch.device("meta"):
            self.network = VJEPA2Model(config).encoder
            for layer in self.network.layer:
                layer.attention = _CachedRotaryAttention(config, coefficient_cache)
        float_state = {name: tensor.float() for name, tensor in state.items()}
        self.network.load_state_dict(float_state, assign=True)
        del self.network.layer[round(RETAINED_LAYER_FRACTION * config.num_hidden_layers) :]
        self.network.layernorm = nn.LayerNorm(config.hidden_size, elementwise_affine=False)
        # Keeps the residual stream in float32 under mixed precision.
        self.network.embeddings.register_forward_hook(lambda _module, _x, output: output.float())

    def encode(self, x: Tensor, snippets: int) -> Tensor:
        """Return the tokens' mean and standard deviation; with `grid`, their map's time average."""
        config = self.network.config
        # The patch embedding would drop an incomplete last tubelet, so repeat the last frame.
        if padding_count := -x.shape[2] % config.tubelet_size:
            padding = [x[:, :, -1:]] * padding_count
            x = torch.cat([x, *padding], 2)
        tokens = self.network(x.transpose(1, 2)).last_hidden_state
        if not self.grid:
            return torch.cat([tokens.mean(1), tokens.std(1)], 1)
        map_size = self.size // config.patch_size
        return tokens.unflatten(1, (-1, map_size, map_size)).mean(1).movedim(-1, 1)
