"""The base class of backbones, and their construction from a stream's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vidrec.backbones.weights import list_shard_paths
from vidrec.errors import DataError
from vidrec.settings.registry import get_backbone_kind, get_user_module, load_class
from vidrec.settings.schema import FeatureSettings
from vidrec.storage.tensors import read_tensors
from vidrec.video.flow import NO_MOTION

StateDict = Mapping[str, Tensor]
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# In pixels. Some transformers are published at 518, which costs six times as much.
DEFAULT_INPUT_SIZE = 224
MAX_ERROR_LENGTH = 300  # characters quoted from another library's error


@dataclass(frozen=True)
class Pretrained:
    """The argument of a backbone's constructor."""

    name: str
    state: StateDict  # empty if there is no weights file
    size: int | None  # `backbone.size`
    weights_directory: Path | None = None
    layers: Sequence[int] | None = None  # `backbone.layers`
    revision: str | None = None  # `backbone.revision`


class Backbone(nn.Module):
    """Normalises snippets, encodes them, and pools the resulting maps.

    A subclass takes a `Pretrained`, loads its state strictly, sets `size`, and defines `encode`.
    """

    size: int  # the input's height and width in pixels
    mean: Sequence[float] = IMAGENET_MEAN  # per channel, for pixel values from 0 to 1
    std: Sequence[float] = IMAGENET_STD
    first_conv = ""  # the name of the input layer; by default, the first convolution
    clip_length: int | None = None  # the default frame count of a user's class with a time axis
    has_layers = False  # whether it supports `Pretrained.layers`
    mixes_snippets = False  # whether a snippet's features depend on the video's other snippets

    gain: Tensor
    shift: Tensor
    grid: int | None

    def encode(self, x: Tensor, snippets: int) -> Tensor:
        """Return vectors [N, D] or maps [N, D, h, w] for `x` of [N, C, H, W] or [N, C, L, H, W].

        `snippets` is the number of consecutive rows of `x` that belong to one video.
        """
        raise NotImplementedError

    def forward(self, snippets: Tensor) -> Tensor:
        """Return float32 features [B, K, D], or [B, K, D, grid, grid] if `grid` is set.

        `snippets` is uint8 [B, K, H, W, C] or [B, K, L, H, W, C]: K snippets of each of B videos.
        """
        inputs = snippets.flatten(0, 1).float().mul_(self.gain).add_(self.shift).movedim(-1, 1)
        features = self.encode(inputs, snippets.shape[1]).float()
        if self.grid:
            if features.ndim == 2:
                raise DataError(
                    "this backbone returns vectors, not maps; remove backbone.grid",
                    code="unsupported-backbone-setting",
                )
            features = functional.adaptive_avg_pool2d(features, self.grid)
        elif features.ndim > 2:
            features = features.mean((2, 3))
        return features.unflatten(0, snippets.shape[:2])

    def optimize_for_cpu(self) -> None:
        """Replace layers with faster equivalents for float32 inference on a CPU, in place."""

    def verify_support(self, stream: FeatureSettings) -> None:
        """Raise `DataError` if the loaded network would give wrong features for `stream`."""

    def adapt_to_stream(self, stream: FeatureSettings) -> None:
        """Set the input channels, normalisation and output grid that `stream` requires."""
        self.first_conv = self.first_conv or _find_first_convolution(self)
        _adapt_input_channels(self, stream)
        mean = torch.tensor(self.mean)
        std = torch.tensor(self.std)
        if stream.form == "stack":
            mean = torch.tensor([NO_MOTION / 255])
            std = std.mean()[None]
        self.register_buffer("gain", 1 / (255 * std), persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)
        self.grid = stream.backbone.grid
        for parameter in self.parameters():
            if parameter.ndim in (4, 5):
                layout = torch.channels_last if parameter.ndim == 4 else torch.channels_last_3d
                parameter.data = parameter.data.contiguous(memory_format=layout)


def _find_first_convolution(network: nn.Module) -> str:
    """Return the name of the first convolution, or "" if there is none."""
    for name, module in network.named_modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d):
            return name
    return ""


def _adapt_input_channels(backbone: Backbone, stream: FeatureSettings) -> None:
    """Make an RGB input layer accept `stream.channels`, by repeating its mean filter.

    This is the cross-modality initialisation of Temporal Segment Networks.
    """
    convolution: Any = backbone.get_submodule(backbone.first_conv)
    if getattr(convolution, "in_channels", 3) == stream.channels:
        return
    if not hasattr(convolution, "in_channels"):
        raise DataError(
            f"{stream.backbone.name} has no input convolution to adapt to flow stacks",
            code="unsupported-backbone-setting",
        )
    if convolution.in_channels != 3:
        raise DataError(
            f"the weights of {stream.backbone.name} take {convolution.in_channels} channels, but "
            f"the stream has {stream.channels}; flow weights need `input: flow` and `flow: stack`",
            code="weights-mismatch",
        )
    mean_filter = convolution.weight.detach().mean(1, keepdim=True)
    convolution.weight = nn.Parameter(mean_filter.repeat_interleave(stream.channels, 1))
    convolution.in_channels = stream.channels
    # Modules of transformers validate their input, also inside a user's own backbone.
    parent = backbone.get_submodule(backbone.first_conv.rpartition(".")[0])
    for module in backbone.modules():
        if getattr(module, "num_channels", None) == 3 and parent in module.modules():
            module.num_channels = stream.channels  # type: ignore[assignment]


def exclude_by_prefix(state: StateDict, prefix: str) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in state.items() if not name.startswith(prefix)}


def summarize_error(error: Exception) -> str:
    """Return the error's message as one line of at most `MAX_ERROR_LENGTH` characters."""
    return " ".join(str(error).split())[:MAX_ERROR_LENGTH]


def _read_pretrained(stream: FeatureSettings, weights_path: Path | None) -> Pretrained:
    state: dict[str, Tensor] = {}
    if weights_path:
        for shard_path in list_shard_paths(weights_path):
            state.update(read_tensors(shard_path))
    return Pretrained(
        name=stream.backbone.name,
        state=state,
        size=stream.backbone.size,
        weights_directory=weights_path.parent if weights_path else None,
        layers=stream.backbone.layers,
        revision=stream.backbone.revision,
    )


def _construct_backbone(backbone_class: Any, pretrained: Pretrained) -> Backbone:
    if not get_user_module(pretrained.name):
        return backbone_class(pretrained)
    # Parameters that a user's class initialises randomly must be equal on all workers.
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return backbone_class(pretrained)


def build_backbone(
    stream: FeatureSettings, weights_path: Path | None, *, verify: bool = True
) -> Backbone:
    """Return the stream's backbone on the CPU, in evaluation mode.

    With `verify`, raise `DataError` for a network whose features would be wrong.
    """
    name = stream.backbone.name
    pretrained = _read_pretrained(stream, weights_path)
    backbone_class = load_class(get_backbone_kind(name).builder or name)
    if stream.backbone.layers and not backbone_class.has_layers:
        raise DataError(
            f"{name} returns only its last layer; remove backbone.layers",
            code="unsupported-backbone-setting",
        )
    try:
        backbone = _construct_backbone(backbone_class, pretrained)
    except (RuntimeError, KeyError) as error:
        raise DataError(
            f"{weights_path}: not weights for {name}: {summarize_error(error)}",
            code="weights-mismatch",
        ) from error
    backbone.adapt_to_stream(stream)
    backbone.eval()
    if verify:
        backbone.verify_support(stream)
    return backbone
