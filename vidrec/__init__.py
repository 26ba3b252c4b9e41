"""Action recognition from videos: read frames, or label a video with a trained model."""

import importlib
from typing import TYPE_CHECKING, Any

from vidrec.versions import __version__

if TYPE_CHECKING:
    from vidrec.analysis.agreement import measure_agreement
    from vidrec.analysis.summary import summarize_bouts
    from vidrec.backbones.base import Backbone
    from vidrec.errors import DataError, VideoError
    from vidrec.heads.base import Pooling
    from vidrec.tasks.dataset import Features
    from vidrec.video.reader import read_frames

__all__ = [
    "Backbone",
    "DataError",
    "Features",
    "Pooling",
    "Recognizer",
    "VideoError",
    "__version__",
    "measure_agreement",
    "read_frames",
    "summarize_bouts",
]
_MODULE_BY_NAME = {
    "Backbone": "backbones.base",
    "Pooling": "heads.base",
    "Features": "tasks.dataset",
    "DataError": "errors",
    "VideoError": "errors",
    "Recognizer": "prediction.recognizer",
    "read_frames": "video.reader",
    "measure_agreement": "analysis.agreement",
    "summarize_bouts": "analysis.summary",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `import vidrec` does not load PyTorch."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"vidrec.{_MODULE_BY_NAME[name]}"), name)
