"""Upgrading the dvc.yaml that vidrec 0.1.0 or 0.2.0 wrote."""

import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from data_manifest.io.atomic import write_text
from vidrec.settings.documents import dump_document, read_document
from vidrec.storage.artifacts import SCAN

logger = logging.getLogger(__name__)

# With --out, a command is stand-alone and writes nothing under artifacts/.
STAGE_COMMAND = re.compile(
    r"\bvidrec (scan|decode|extract-flow|finetune|extract-features|train-head|evaluate)\b"
    r"(?!.* (-o|--out)\b)"
)


def upgrade_pipeline(root: Path) -> None:
    """Set `persist: true` on the outputs of vidrec's stages in `root`/dvc.yaml.

    Without it, DVC deletes a stage's outputs before the stage can check them for edits.
    """
    path = root / "dvc.yaml"
    if not path.is_file():
        return
    document = read_document(path, keep_comments=True)
    original_text = dump_document(document, indent_lists=True)
    with suppress(AttributeError, TypeError):  # DVC itself reports a file that breaks its schema
        for definition in document.get("stages", {}).values():
            stage = definition.get("do", definition)
            if STAGE_COMMAND.search(str(stage.get("cmd"))):
                _upgrade_stage(stage)
    text = dump_document(document, indent_lists=True)
    if text != original_text:
        write_text(path, text)
        logger.info(
            "updated dvc.yaml, so that DVC no longer deletes the outputs of vidrec's stages"
        )


def _upgrade_stage(stage: dict[str, Any]) -> None:
    for outputs in (stage.get("outs", []), stage.get("metrics", [])):
        for index, output in enumerate(outputs):
            options_by_path = {output: {}} if isinstance(output, str) else output
            for options in options_by_path.values():
                options.setdefault("persist", True)
            outputs[index] = options_by_path
    scan_path = f"artifacts/{SCAN.name}"  # holds `region`, which decode depends on
    if "vidrec decode" in stage["cmd"] and scan_path not in stage.setdefault("deps", []):
        stage["deps"].append(scan_path)
