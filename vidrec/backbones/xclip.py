"""The vision tower of X-CLIP (Ni et al., 2022), which encodes frames jointly, in groups."""

import math

import torch
from torch import Tensor, nn
from transformers import XCLIPVisionConfig, XCLIPVisionModel

from vidrec.backbones.base import Backbone, Pretrained
from vidrec.storage.tensors import select_by_prefix

HEAD_SIZE = 64


def _interleave_frames(frame_count: int, group_size: int) -> tuple[Tensor, Tensor]:
    """Distribute a video's frames over groups that each span the whole video, as in training.

    Returns the frame index of each slot of the concatenated groups, and the first slot of each
    frame. Frames repeat if `frame_count` is no multiple of `group_size`.
    """
    group_count = math.ceil(frame_count / group_size)
    slot_count = group_count * group_size
    sorted_indices = torch.arange(slot_count) * frame_count // slot_count
    frame_indices = sorted_indices.view(-1, group_count).T.flatten()
    first_ranks = (torch.arange(frame_count) * slot_count + frame_count - 1) // frame_count
    return frame_indices, frame_indices.argsort(stable=True)[first_ranks]


class XClip(Backbone):
    """Infers its architecture from the tensor shapes, so it needs no configuration file."""

    mixes_snippets = True
    first_conv = "network.embeddings.patch_embedding"

    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__()
        vision_state = select_by_prefix(pretrained.state, "vision_model")
        state = {name: tensor.float() for name, tensor in vision_state.items()}
        state.pop("embeddings.position_ids", None)
        hidden_size, _, patch_size, _ = state["embeddings.patch_embedding.weight"].shape
        position_count = len(state["embeddings.position_embedding.weight"])
        config = XCLIPVisionConfig(
            hidden_size=hidden_size,
            intermediate_size=len(state["encoder.layers.0.mlp.fc1.bias"]),
            num_hidden_layers=sum(key.endswith("mlp.fc1.bias") for key in state),
            num_attention_heads=hidden_size // HEAD_SIZE,
            patch_size=patch_size,
            image_size=math.isqrt(position_count - 1) * patch_size,
            num_frames=pretrained.state["mit.position_embedding"].shape[1],
        )
        with torch.device("meta"):
            self.network = XCLIPVisionModel(config)
        self.network.load_state_dict(state, assign=True)
        self.network.embeddings.position_ids = torch.arange(position_count)[None]
        self.size = pretrained.size or config.image_size
        self.network.encoder.layers[-1].mlp.register_forward_pre_hook(self._drop_unused_tokens)

    def _drop_unused_tokens(self, _module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        """Return the input of the last MLP: only the class token, unless `grid` needs patches."""
        return inputs[0] if self.grid else inputs[0][:, :1]

    def encode(self, x: Tensor, snippets: int) -> Tensor:
        """Return each frame's class token; with `grid`, the map of its patch tokens."""
        config = self.network.config
        frame_indices, first_slots = _interleave_frames(snippets, config.num_frames)
        grouped_frames = x.unflatten(0, (-1, snippets))[:, frame_indices].flatten(0, 1)
        is_resized = self.size != config.image_size
        output = self.network(grouped_frames, interpolate_pos_encoding=is_resized)
        features = output.pooler_output
        if self.grid:
            map_size = self.size // config.patch_size
            patches = self.network.post_layernorm(output.last_hidden_state[:, 1:])
            features = patches.transpose(1, 2).unflatten(2, (map_size, map_size))
        return features.unflatten(0, (-1, len(frame_indices)))[:, first_slots].flatten(0, 1)
