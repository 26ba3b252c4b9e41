"""The step after schema validation: derived values, and checks that load a backbone or head."""

from typing import Any

from vidrec.settings.registry import get_head_kind
from vidrec.settings.schema import RECORDING_HEADS, Settings, Stream
from vidrec.settings.streams import PATCH_ATTENTION


def resolve_settings(settings: Settings) -> Settings:
    """Return a copy in which each stream has the values that it inherits from other keys."""
    streams = {name: _resolve_stream(stream, settings) for name, stream in settings.streams.items()}
    return settings.model_copy(update={"streams": streams})


def _resolve_stream(stream: Stream, settings: Settings) -> Stream:
    """Return `stream` with the `flip`, `near` and `every` that follow from other settings."""
    sampling_changes: dict[str, Any] = {}
    if stream.finetune:
        sampling_changes["near"] = False  # fine-tuning draws its own crops
    # Without augmented views `sampling.flip` has no effect, and must not change cache ids.
    if stream.sampling.augment and "flip" not in stream.sampling.model_fields_set:
        sampling_changes["flip"] = settings.flip
    if interval_seconds := settings.get_sampling_interval(stream):
        sampling_changes["every"] = interval_seconds
    sampling = stream.sampling.model_copy(update=sampling_changes)

    finetune = stream.finetune
    if finetune and "flip" not in finetune.model_fields_set:
        finetune = finetune.model_copy(update={"flip": settings.flip})
    return stream.model_copy(update={"sampling": sampling, "finetune": finetune})


def list_incompatibilities(stream: Stream) -> list[str]:
    """Return a message for each setting that the stream's backbone or heads cannot support.

    This may import a user's class, or fetch the config.json of a transformers model.
    """
    messages = []
    if (stream.sampling.length or 1) > 1 and stream.input != "flow" and not stream.is_clip:
        messages.append(f"{stream.backbone.name} takes single frames: sampling.length must be 1")
    head_names = [stream.head.name]
    if stream.finetune:
        head_names.append(stream.finetune.head)
    for name in head_names:
        if name in RECORDING_HEADS:
            needs_maps = name == PATCH_ATTENTION
        else:
            needs_maps = get_head_kind(name).needs_maps
        if needs_maps and not stream.backbone.grid:
            messages.append(f"the {name} head needs feature maps: set backbone.grid")
    return messages
