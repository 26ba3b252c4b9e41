"""Cache keys: all the settings that affect a result, in a form that is stable across releases.

A field in `FROZEN` is always in a key. Any other field enters it only if it differs from its
baseline, so that adding a field invalidates no cache. Both tables are keyed by class name.
"""

from collections.abc import Container
from typing import Any

from vidrec.settings.registry import compute_code_id
from vidrec.settings.schema import FeatureSettings, Frames, Section, Settings, Stream
from vidrec.versions import ALGORITHMS

FROZEN = {
    "Frames": "fps short_side keep_frames",
    "Flow": "pairs tau lambda_ theta scales warps epsilon iterations scale_step",
    "BackboneSettings": "name weights revision size flow grid bfloat16",
    "Sampling": "snippets length spread crops whole_frame augment",
    "Training": "optimizer schedule rate weight_decay epochs batch dropout pair_loss "
    "partner_differs_in",
    "HeadSettings": "name folds",
    "Finetune": "head segments partial_bn scale_jitter flip",
    "FeatureSettings": "input backbone sampling",
}
# Never change a value. The baseline of a field that is not listed is its default.
KEY_BASELINE: dict[str, dict[str, Any]] = {
    "Frames": {"scaling": "exact", "region": None, "still_tolerance": None},
    "Flow": {"short_side": None, "adaptive_size": True},
    "BackboneSettings": {"layers": None, "precision": None},
    "Sampling": {"near": False, "flip": True, "every": None},
    "HeadSettings": {"novelty": None},
}


def dump_stable(section: Section, exclude: Container[str] = ()) -> dict[str, Any]:
    """Return the fields of `section` that belong in a key, as JSON values, except `exclude`."""
    section_type = type(section)
    frozen_names = set()
    baseline = {}
    for base in section_type.__mro__:
        frozen_names.update(FROZEN.get(base.__name__, "").split())
        baseline.update(KEY_BASELINE.get(base.__name__, {}))
    json_values = section.model_dump(mode="json")
    key = {}
    for name, value in section:
        if name in exclude:
            continue
        if name not in frozen_names:
            default = section_type.model_fields[name].get_default(call_default_factory=True)
            if value == baseline.get(name, default):
                continue
        key[name] = dump_stable(value) if isinstance(value, Section) else json_values[name]
    return key


def _build_implementation_key(algorithm: str, class_name: str) -> dict[str, Any]:
    """Return the algorithm's version if it is above 1, and the code id of a user's class."""
    key: dict[str, Any] = {}
    if ALGORITHMS[algorithm] > 1:
        key[f"{algorithm}_algorithm"] = ALGORITHMS[algorithm]
    if code_id := compute_code_id(class_name):
        key[f"{algorithm}_code"] = code_id
    return key


def build_frames_key(frames: Frames) -> dict[str, Any]:
    return {"algorithm": ALGORITHMS["frames"], **dump_stable(frames)}


def build_flow_key(settings: Settings, frames: Frames) -> dict[str, Any]:
    parameters = dump_stable(settings.flow, exclude={"pairs"})
    return {"algorithm": ALGORITHMS["flow"], "frames": build_frames_key(frames), **parameters}


def build_features_key(
    settings: Settings, frames: Frames, stream: FeatureSettings, weights_id: str
) -> dict[str, Any]:
    """Return the key of a stream's features. It has the weights' content id, not their path."""
    if stream.input == "flow":
        source_key = build_flow_key(settings, frames)
    else:
        source_key = build_frames_key(frames)
    overridden_names = {"snippets"} if stream.sampling.every else set()
    return _build_implementation_key("features", stream.backbone.name) | {
        "algorithm": ALGORITHMS["features"],
        "source": source_key,
        "form": stream.form,
        "backbone": dump_stable(stream.backbone, exclude={"weights", "revision", "flow"}),
        "weights": weights_id,
        "sampling": dump_stable(stream.sampling, overridden_names) | {"length": stream.length},
    }


def build_finetune_key(settings: Settings, stream: Stream, weights_id: str) -> dict[str, Any]:
    assert stream.finetune
    sampling = dump_stable(stream.sampling, exclude={"snippets", "crops", "augment", "flip"})
    return {
        **build_features_key(settings, settings.frames, stream, weights_id),
        **_build_implementation_key("head", stream.finetune.head),
        "algorithm": ALGORITHMS["finetune"],
        "sampling": sampling | {"length": stream.length},
        "finetune": dump_stable(stream.finetune),
        "seed": settings.seed,
    }


def build_head_key(settings: Settings, stream: Stream) -> dict[str, Any]:
    return {
        **dump_stable(stream.head),
        **_build_implementation_key("head", stream.head.name),
        "seed": settings.seed,
        **settings.get_target_settings(stream),
    }
