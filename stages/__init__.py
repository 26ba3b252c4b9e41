"""One module for each stage of dvc.yaml. Its `run` takes a workspace and a runner."""

import importlib
from typing import Any

STAGE_NAMES = (
    "scan",
    "decode",
    "extract-flow",
    "finetune",
    "extract-features",
    "train-head",
    "evaluate",
)


def import_stage(stage: str) -> Any:
    """Import the module of `stage` on demand, because the later stages load PyTorch."""
    return importlib.import_module(f"stages.{stage.replace('-', '_')}")
