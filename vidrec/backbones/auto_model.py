"""Any image or video encoder of transformers, with its processor's normalisation.

Code from a model's repository is never run.
"""

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import MODEL_MAPPING, AutoConfig, AutoImageProcessor, AutoVideoProcessor
from transformers.utils import logging

from vidrec import hub
from vidrec.backbones.base import DEFAULT_INPUT_SIZE, Backbone, Pretrained, summarize_error
from vidrec.errors import DataError
from vidrec.settings.registry import get_backbone_kind
from vidrec.settings.schema import FeatureSettings

# Uniform images are unchanged by resizing and cropping. Two determine each channel's linear map.
PROBE_COLORS = (32, 96, 160), (224, 192, 64)
MAX_PIXEL_ERROR = 1.0  # on a scale from 0 to 255


def _create_unsupported_error(name: str, cause: str) -> DataError:
    return DataError(
        f"backbone {name} is not supported: {cause}. Choose another backbone.name; timm has a "
        "version of most image networks",
        code="unsupported-backbone",
    )


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Hide the warnings and progress bars of transformers, and restore its settings on exit."""
    verbosity = logging.get_verbosity()
    previous_hook = logging.set_tqdm_hook(
        lambda create_bar, args, kwargs: create_bar(*args, **(kwargs | {"disable": True}))
    )
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(previous_hook)


def _find_config_directory(pretrained: Pretrained) -> Path:
    """Return the weights' directory if it has a config.json; otherwise fetch it from the hub."""
    directory = pretrained.weights_directory
    if directory and (directory / "config.json").exists():
        return directory
    paths = [
        hub.fetch_file(pretrained.name, pretrained.revision, *alternative_names)
        for alternative_names in get_backbone_kind(pretrained.name).configs
    ]
    return paths[0].parent


def _load_model(pretrained: Pretrained) -> tuple[Any, Any, list[str]]:
    """Return the model, its processor, and the sorted names of tensors that the weights lack."""
    directory = _find_config_directory(pretrained)
    options = {"trust_remote_code": False, "local_files_only": True}
    is_image_model = (directory / "preprocessor_config.json").exists()
    processor_class = AutoImageProcessor if is_image_model else AutoVideoProcessor
    try:
        config = AutoConfig.from_pretrained(directory, **options)
        processor = processor_class.from_pretrained(directory, **options)
        model_class = MODEL_MAPPING[type(config)]
    except (OSError, ValueError, KeyError, ImportError) as error:
        first_line = str(error).strip().splitlines()[0]
        cause = f"transformers cannot load it ({first_line})"
        raise _create_unsupported_error(pretrained.name, cause) from error
    model, loading_info = model_class.from_pretrained(
        None,
        config=config,
        state_dict=dict(pretrained.state),
        dtype="float32",
        output_loading_info=True,
    )
    return model, processor, sorted(loading_info["missing_keys"])


def _get_output_size(processor: Any) -> int | None:
    """Return the height in pixels of the processor's images, if its configuration has one."""
    is_cropped = getattr(processor, "do_center_crop", False)
    sizes = dict((processor.crop_size if is_cropped else processor.size) or {})
    return sizes.get("height") or sizes.get("shortest_edge")


def _convert_normalization(processor: Any) -> tuple[list[float], list[float]]:
    """Return the `mean` and `std` with which `Backbone` reproduces the processor.

    The processor computes ((pixel × rescale_factor - offset) - mean) / std, and `Backbone`
    computes (pixel / 255 - mean) / std.
    """
    max_value = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    offset = 1.0 if getattr(processor, "offset", False) else 0.0
    is_normalized = getattr(processor, "do_normalize", False)
    means = processor.image_mean if is_normalized else [0, 0, 0]
    stds = processor.image_std if is_normalized else [1, 1, 1]
    return [(mean + offset) / max_value for mean in means], [std / max_value for std in stds]


class AutoEncoder(Backbone):
    """The vision encoder of a model that transformers' `AutoModel` can load."""

    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__()
        with _silence_transformers():
            model, self._processor, missing_keys = _load_model(pretrained)
        # A classifier's checkpoint may lack the pooler, which is then random and unused.
        if required_keys := [key for key in missing_keys if "pooler." not in key]:
            raise KeyError(f"{len(required_keys)} tensors are missing, such as {required_keys[0]}")
        self._has_pooler = not missing_keys
        self.network = getattr(model, "vision_model", model)
        if not self.network.main_input_name.startswith("pixel_values"):
            raise _create_unsupported_error(pretrained.name, "it does not encode images or video")

        native_size = _get_output_size(self._processor) or DEFAULT_INPUT_SIZE
        self.size = pretrained.size or native_size
        self._forward_options = {}
        parameters = inspect.signature(self.network.forward).parameters
        if self.size != native_size and "interpolate_pos_encoding" in parameters:
            self._forward_options["interpolate_pos_encoding"] = True
        self.mean, self.std = _convert_normalization(self._processor)

    def verify_support(self, stream: FeatureSettings) -> None:
        """Raise `DataError` if normalisation differs from the processor's, or output is random."""
        try:
            with _silence_transformers():
                reason = self._compare_with_processor(stream) or self._compare_passes(stream)
        except (TypeError, ValueError, RuntimeError, AttributeError) as error:
            reason = (
                f"it fails with backbone.size={self.size} and "
                f"sampling.length={stream.length} ({summarize_error(error)})"
            )
        if reason:
            raise _create_unsupported_error(stream.backbone.name, reason)

    def _compare_with_processor(self, stream: FeatureSettings) -> str | None:
        """Return how the processor differs from `mean` and `std`, or None if they agree."""
        frame_count = stream.length if stream.is_clip else 1
        for color in PROBE_COLORS:
            frame = np.full((self.size, self.size, 3), color, np.uint8)
            inputs = self._processor([frame] * frame_count, return_tensors="pt")
            pixels = inputs.get("pixel_values", inputs.get("pixel_values_videos"))
            if pixels is None or pixels.ndim < 4 or pixels.shape[-3] != 3:
                return "its processor does not produce images of shape [3, height, width]"
            values = pixels.movedim(-3, 0).flatten(1).median(1).values  # the median ignores padding
            equivalent_color = 255 * (values * torch.tensor(self.std) + torch.tensor(self.mean))
            if (equivalent_color - torch.tensor(color)).abs().max() > MAX_PIXEL_ERROR:
                return (
                    "its processor reorders or rescales the channels: it treats RGB "
                    f"{list(color)} as vidrec would treat {equivalent_color.round().int().tolist()}"
                )
        return None

    def _compare_passes(self, stream: FeatureSettings) -> str | None:
        """Return a message if two forward passes of one input differ, or None."""
        clip_axis = [stream.length] if stream.is_clip else []
        shape = 1, 1, *clip_axis, self.size, self.size, stream.channels
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            snippets = torch.randint(256, shape, dtype=torch.uint8)
            first = self(snippets)
            second = self(snippets)
        if (first - second).abs().max() > 1e-4 * first.abs().max():
            return "its output is random, as in a model that masks its input"
        return None

    def encode(self, x: Tensor, snippets: int) -> Tensor:
        """Return the pooler's output, or else the tokens' mean; with `grid`, their map."""
        pixels = x.transpose(1, 2) if x.ndim == 5 else x
        output = self.network(**{self.network.main_input_name: pixels}, **self._forward_options)
        tokens = output.last_hidden_state
        pooled_output = getattr(output, "pooler_output", None)
        if not self.grid and self._has_pooler and pooled_output is not None:
            return pooled_output.flatten(1)
        if tokens.ndim == 4:  # a convolutional network's map
            return tokens
        if not self.grid:
            return tokens.mean(1)
        token_count = tokens.shape[1]
        map_size = math.isqrt(token_count)
        patch_size = getattr(self.network.config, "patch_size", None)
        if isinstance(patch_size, int):
            map_size = min(self.size // patch_size, map_size)
        patches = tokens[:, token_count % map_size**2 :]  # skips the class and register tokens
        return patches.unflatten(1, (-1, map_size, map_size)).mean(1).movedim(-1, 1)
