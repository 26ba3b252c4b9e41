"""Running every stage in order, as `vidrec run` does."""

from typing import Any

import stages
from vidrec.configuration.params import PendingConfiguration
from vidrec.runtime.jobs import Runner
from vidrec.settings.registry import get_backbone_kind
from vidrec.workspace.workspace import Workspace


def run_all_stages(configuration: PendingConfiguration, runner: Runner) -> Any:
    """Return the result of `evaluate`. params.yaml is saved once the scan has accepted it."""
    workspace = configuration.workspace
    _check_backbones(workspace)
    for name in stages.STAGE_NAMES:
        result = stages.import_stage(name).run(workspace, runner)
        if name == "scan":
            configuration.save()
    return result


def _check_backbones(workspace: Workspace) -> None:
    """Raise `DataError` for missing or incompatible weights, before hours of decoding and flow."""
    for name, stream in workspace.settings.streams.items():
        weights = workspace.fetch_weights(name)
        # Local files and transformers models may not fit; other hub weights always do.
        if not weights.repository or get_backbone_kind(stream.backbone.name).configs:
            from vidrec.backbones.base import build_backbone

            build_backbone(stream, weights.file)
