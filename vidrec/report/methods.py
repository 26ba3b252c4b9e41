"""The parts of a report's methods paragraph that describe the model, and their references."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from vidrec.settings.schema import Stream


class Reference(NamedTuple):
    authors: str
    year: int
    title: str

    @property
    def citation(self) -> str:
        return f"{self.authors}, {self.year}"


CATNET = Reference(
    "Liu et al.",
    2018,
    "Content-Aware Attention Network for Action Recognition. doi:10.1007/978-3-319-92007-8_10",
)
DUAL_ATTENTION = Reference(
    "Zhang et al.",
    2023,
    "Multi-view and multi-scale behavior recognition algorithm based on attention mechanism",
)
TV_L1 = Reference("Zach et al.", 2007, "A Duality Based Approach for Realtime TV-L1 Optical Flow")
# Keyed by a regular expression for `backbone.name`. The first match is used.
BACKBONE_REFERENCES = {
    r"(timm/|microsoft/)?resnet-?\d.*": Reference(
        "He et al.", 2016, "Deep Residual Learning for Image Recognition"
    ),
    r".*dinov2.*": Reference(
        "Oquab et al.", 2023, "DINOv2: Learning Robust Visual Features without Supervision"
    ),
    r".+/xclip.*": Reference(
        "Ni et al.",
        2022,
        "Expanding Language-Image Pretrained Models for General Video Recognition",
    ),
    r".+/vjepa2.*": Reference(
        "Assran et al.",
        2025,
        "V-JEPA 2: Self-Supervised Video Models Enable Understanding, Prediction and Planning",
    ),
    "bninception": Reference(
        "Ioffe and Szegedy",
        2015,
        "Batch Normalization: Accelerating Deep Network Training by Reducing Internal Covariate "
        "Shift",
    ),
    "i3d": Reference(
        "Carreira and Zisserman",
        2017,
        "Quo Vadis, Action Recognition? A New Model and the Kinetics Dataset",
    ),
}
INPUT_NAMES = {
    "rgb": "colour frames",
    "depth": "depth frames",
    "flow": f"TV-L1 optical flow ({TV_L1.citation})",
}


class Methods(NamedTuple):
    streams: list[str]  # one phrase per stream
    papers: tuple[Reference, Reference]  # the papers that vidrec implements
    references: list[Reference]  # all cited works, in alphabetical order


def _find_backbone_reference(name: str) -> Reference | None:
    for pattern, reference in BACKBONE_REFERENCES.items():
        if re.fullmatch(pattern, name):
            return reference
    return None


def describe_methods(streams: Mapping[str, Stream]) -> Methods:
    """Return the phrases and references of `streams`. An unknown backbone gets no citation."""
    phrases = []
    references = {CATNET, DUAL_ATTENTION}
    for stream in streams.values():
        backbone = stream.backbone.name
        if reference := _find_backbone_reference(backbone):
            backbone += f" ({reference.citation})"
            references.add(reference)
        if stream.input == "flow":
            references.add(TV_L1)
        training = "fine-tuned" if stream.finetune else "frozen"
        phrases.append(
            f"a {training} {backbone} on {INPUT_NAMES[stream.input]}, with the head "
            f"“{stream.head.name}”"
        )
    return Methods(phrases, (CATNET, DUAL_ATTENTION), sorted(references))
