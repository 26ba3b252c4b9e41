"""Any image network of timm, with the normalisation of its pretrained configuration."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d
from torch.nn.utils import fuse_conv_bn_eval

from vidrec.backbones.base import DEFAULT_INPUT_SIZE, Backbone, Pretrained
from vidrec.backbones.cpu_kernels import optimize_convolutions
from vidrec.errors import DataError


def _get_first_name(names: str | Sequence[str] | None) -> str:
    """Return the first module name of a field of timm's configuration, or "" if it has none."""
    if isinstance(names, str):
        return names
    return names[0] if names else ""


def _fold_batch_norms(block: nn.Module) -> None:
    """Merge each `bnN` of a ResNet, or of one of its blocks, into the preceding `convN`."""
    for number in "123":
        convolution: Any = getattr(block, f"conv{number}", None)
        batch_norm = getattr(block, f"bn{number}", None)
        if type(convolution) is nn.Conv2d and type(batch_norm) is nn.BatchNorm2d:
            setattr(block, f"conv{number}", fuse_conv_bn_eval(convolution, batch_norm))
            setattr(block, f"bn{number}", nn.Identity())


class TimmModel(Backbone):
    has_layers = True

    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__()
        name = pretrained.name.removeprefix("timm/")
        if not timm.is_model(name):
            raise DataError(
                f"backbone.name is {name}, which is neither a timm model nor a built-in backbone",
                code="unknown-backbone",
            )
        config = timm.get_pretrained_cfg(name)
        native_size = config.input_size[-1]
        size_options = {}
        if config.fixed_input_size:
            self.size = pretrained.size or min(native_size, DEFAULT_INPUT_SIZE)
            if self.size != native_size:
                size_options["img_size"] = self.size
        else:
            self.size = pretrained.size or native_size
        self.mean = config.mean
        self.std = config.std
        if first_conv := _get_first_name(config.first_conv):
            self.first_conv = f"network.{first_conv}"
        # timm loads strictly only if the network has the checkpoint's classifier.
        classifier = _get_first_name(config.classifier)
        class_count = len(pretrained.state.get(f"{classifier}.weight", ()))
        self.network = timm.create_model(
            name,
            pretrained=True,
            pretrained_cfg_overlay={
                "state_dict": dict(pretrained.state),
                "num_classes": class_count,
                "label_offset": 0,
                "custom_load": False,
            },
            num_classes=class_count,
            **size_options,
        )
        self.network.reset_classifier(0)
        self._layers = sorted(pretrained.layers or ())
        layer_count = len(getattr(self.network, "feature_info", ()))
        if self._layers and self._layers[-1] >= layer_count:
            raise DataError(
                f"backbone.layers is {self._layers}, but the layers of {name} go from 0 to "
                f"{layer_count - 1}",
                code="unsupported-backbone-setting",
            )

    def optimize_for_cpu(self) -> None:
        for module in list(self.network.modules()):
            if type(module) in (ResNet, BasicBlock, Bottleneck):
                _fold_batch_norms(module)
            if type(module) is BasicBlock:  # deeper ResNets would need much more memory
                optimize_convolutions(module)

    def encode(self, x: Tensor, snippets: int) -> Tensor:
        """Return the network's pooled vector, unless `grid` or `layers` is set.

        With `grid`, return the maps of the selected layers (by default, the last). With only
        `layers`, return each layer's spatial mean and standard deviation, concatenated.
        """
        if not self.grid and not self._layers:
            return self.network(x)
        feature_maps = self.network.forward_intermediates(
            x, indices=self._layers or 1, stop_early=True, intermediates_only=True
        )
        outputs = []
        for feature_map in feature_maps:
            if self.grid:
                outputs.append(adaptive_avg_pool2d(feature_map.float(), self.grid))
            else:
                vectors = feature_map.flatten(2).mT.float()  # [N, h * w, D]
                mean = vectors.mean(1)
                std = (vectors - mean[:, None]).square().mean(1).sqrt()
                outputs += [mean, std]
        return torch.cat(outputs, 1)
