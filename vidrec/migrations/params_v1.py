"""Version 1 of params.yaml, which differs from version 2 in its defaults.

A file keeps its version on disk, and is upgraded in memory each time it is loaded.
"""

import re
from collections.abc import Mapping
from typing import Any

from vidrec.settings.documents import fill_defaults, flatten_document

# The meaning of a missing key, for every task.
VERSION1_DEFAULTS = {
    "test_share": 0.2,
    "flip": True,
    "fps": 25,
    "short_side": 256,
    "keep_frames": True,
    "scaling": "exact",
    "flow.pairs": "all",
    "flow.short_side": None,
    "streams.*.backbone.precision": None,
}
_RESNET = "resnet18.a1_in1k"
_XCLIP = "microsoft/xclip-base-patch32"
# Each stream's backbone, in the releases that wrote no `streams_from`.
BACKBONES_BY_RECIPE = {
    "default": {"rgb": _XCLIP, "flow": _RESNET},
    "fast": {"rgb": _RESNET, "flow": _RESNET},
    "accurate": {"video": "facebook/vjepa2-vitl-fpc64-256", "rgb": _XCLIP, "flow": _RESNET},
    "catnet": {"rgb": "bninception", "flow": "bninception"},
    "multiview": {"rgb": "i3d", "depth": "i3d"},
}


def upgrade_document(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a document of version 1, or without a version, as an equivalent one of version 2."""
    if document.get("version", 1) != 1:
        return document
    # Version 1 merged the bouts of all subjects. Adding boxes asks to separate them.
    defaults = VERSION1_DEFAULTS | {"pool_subjects": not document.get("boxes")}
    return fill_defaults(document, defaults) | {"version": 2}


def get_source_recipe(document: Mapping[str, Any]) -> Any:
    """Return `streams_from`, or infer it from the backbones in a file that predates that key.

    The document need not be valid. `recipe` is returned if it matches, or if no recipe does.
    """
    recipe = document.get("recipe")
    if document.get("streams_from") or str(recipe) not in BACKBONES_BY_RECIPE:
        return document.get("streams_from") or recipe
    backbone_by_stream = {}
    for key, value in flatten_document(document):
        if match := re.fullmatch(r"streams\.(.+)\.backbone\.name", key):
            backbone_by_stream[match[1]] = str(value)
    for candidate in (str(recipe), *BACKBONES_BY_RECIPE):
        if backbone_by_stream.items() <= BACKBONES_BY_RECIPE[candidate].items():
            return candidate
    return recipe
