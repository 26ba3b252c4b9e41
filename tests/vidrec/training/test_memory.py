"""Memory use of each recipe on an 8 GB GPU, emulated with fake tensors."""

import weakref

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import VJEPA2Config, VJEPA2Model, XCLIPConfig, XCLIPModel

from cuda_flow import UnavailableError
from tests.support import VJEPA, EmulatedGpu
from vidrec.backbones.base import Pretrained, build_backbone
from vidrec.backbones.runtime import MAX_CONCURRENT_PASSES, Encoder
from vidrec.backbones.weights import fetch_weights
from vidrec.configuration import recipes
from vidrec.heads.base import Head
from vidrec.settings import params_file
from vidrec.settings.registry import get_backbone_kind, load_class
from vidrec.settings.schema import Finetune, HeadSettings
from vidrec.training.finetuning import EndToEndModel
from vidrec.training.trainer import Examples, Trainer

pytestmark = pytest.mark.slow

USABLE_BYTES = 6.5 * 2**30  # on an 8 GB GPU; the rest is for the driver, cuDNN and fragmentation


class MemoryLimit(TorchDispatchMode):
    """Tracks live tensor storage, and raises `OutOfMemoryError` above `capacity_bytes`."""

    def __init__(self, capacity_bytes, *resident_tensors):
        super().__init__()
        self.capacity_bytes = capacity_bytes
        self.allocated_bytes = 0
        self.error_count = 0
        self._tracked_storages = weakref.WeakSet()
        self.track_tensors(resident_tensors)

    def track_tensors(self, values):
        for value in values:
            if not isinstance(value, torch.Tensor):
                continue
            storage = value.untyped_storage()
            if storage not in self._tracked_storages:
                self._tracked_storages.add(storage)
                self.allocated_bytes += storage.nbytes()
                weakref.finalize(storage, self.release_bytes, storage.nbytes())
        if self.allocated_bytes > self.capacity_bytes:
            self.error_count += 1
            raise torch.OutOfMemoryError

    def release_bytes(self, byte_count):
        self.allocated_bytes -= byte_count

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function is not torch.ops.prim.device.default:
            self.track_tensors(tree_leaves(result))
        return result


@pytest.fixture(autouse=True)
def disable_module_moves(monkeypatch):
    """Disable `Module.to`, which fails on fake tensors even for their current device."""
    monkeypatch.setattr(torch.nn.Module, "to", lambda module, *_: module)


def build_full_size_backbone(stream, random_weights, directory):
    """Return the stream's backbone. Those from transformers are built on the meta device."""
    name = stream.backbone.name
    if "/" not in name:
        weights_path = random_weights.get(name) or fetch_weights(stream.backbone, directory).file
        return build_backbone(stream, weights_path)
    with torch.device("meta"):
        model = VJEPA2Model(VJEPA2Config()) if name == VJEPA else XCLIPModel(XCLIPConfig())
    pretrained = Pretrained(name, model.state_dict(), stream.backbone.size)
    backbone = load_class(get_backbone_kind(name).builder)(pretrained)
    backbone.adapt_to_stream(stream)
    return backbone


def replace_with_fake_tensors(module):
    """Reallocate all parameters and buffers. Call it inside `FakeTensorMode`."""

    def allocate_like(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)

    for submodule in module.modules():
        for name, parameter in submodule.named_parameters(recurse=False):
            replacement = torch.nn.Parameter(allocate_like(parameter), parameter.requires_grad)
            setattr(submodule, name, replacement)
        for name, buffer in submodule.named_buffers(recurse=False):
            setattr(submodule, name, allocate_like(buffer))


def allocate_snippets(stream, backbone, *batch_shape):
    time_shape = [stream.length] if stream.is_clip else []
    shape = *batch_shape, *time_shape, backbone.size, backbone.size, stream.channels
    return torch.empty(shape, dtype=torch.uint8)


def run_train_step(model, settings, inputs, capacity_bytes, *, has_optimizer_state):
    """Run one update under a memory limit. The first of a real run has no optimizer state."""
    batch_size = settings.batch
    trainer = Trainer(model, Examples(None, np.zeros(batch_size)), settings, 0, "cpu")
    if settings.pair_loss:
        trainer.embeddings = torch.zeros(batch_size, model.head.classifier.in_features)
    with MemoryLimit(capacity_bytes, inputs, *model.state_dict().values()):
        if has_optimizer_state:
            for parameter in model.parameters():
                parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
            trainer.optimizer.step()
        mask = torch.ones(inputs.shape[:2], dtype=torch.bool)
        labels = torch.zeros(batch_size, dtype=torch.long)
        trainer.train_step((inputs, mask), labels, torch.arange(batch_size))


@pytest.mark.parametrize(
    ("recipe", "stream_name", "finetune_settings", "min_micro_batch_size"),
    [
        pytest.param("default", "rgb", Finetune(), 16, marks=pytest.mark.network),
        pytest.param("default", "flow", Finetune(), 32, marks=pytest.mark.network),
        ("accurate", "video", Finetune(batch=2), 1),
        ("catnet", "flow", None, 32),
        ("multiview", "rgb", None, 8),
    ],
)
def test_recipe_predicts_and_trains_within_8_gb(
    recipe, stream_name, finetune_settings, min_micro_batch_size, random_weights, tmp_path
):
    stream = params_file.validate_settings(recipes.load_recipe(recipe), recipe).streams[stream_name]
    settings = finetune_settings or stream.finetune
    backbone = build_full_size_backbone(stream, random_weights, tmp_path)
    with FakeTensorMode(allow_non_fake_inputs=True):
        replace_with_fake_tensors(backbone)
        encoder = Encoder(stream, backbone, EmulatedGpu())
        encoder._device = torch.device("cpu")  # noqa: SLF001 (fake tensors tell cpu:0 from cpu)
        bytes_per_pass = USABLE_BYTES / MAX_CONCURRENT_PASSES
        with MemoryLimit(bytes_per_pass, *backbone.state_dict().values()) as memory:
            features = encoder.forward(allocate_snippets(stream, backbone, encoder.batch_size))
        assert features.dtype == torch.float16
        assert memory.error_count == 0

        head = Head(settings.head, features.shape[1], 101)
        model = EndToEndModel(backbone, head, torch.float16, partial_bn=settings.partial_bn).train()
        video_count = 2 * settings.batch if settings.pair_loss else settings.batch
        snippets = allocate_snippets(stream, backbone, video_count, settings.segments)
        run_train_step(model, settings, snippets, USABLE_BYTES, has_optimizer_state=True)
        assert (model.micro_batch_size or video_count) >= min_micro_batch_size


def test_insufficient_memory_for_one_video_raises_unavailable_error():
    with FakeTensorMode():
        head = Head("dual-attention", 1024, 9)
        features = torch.empty(8, 16, 1024, 7, 7)
        settings = HeadSettings(batch=8)
        with pytest.raises(UnavailableError, match="training on one video"):
            run_train_step(head, settings, features, 50 << 20, has_optimizer_state=False)
