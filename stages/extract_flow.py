"""extract-flow: store the TV-L1 flow between consecutive frames in the cache."""

import logging

from vidrec.cache.builder import build_stage
from vidrec.cache.namespaces import EXTRACT_FLOW
from vidrec.runtime.jobs import Runner
from vidrec.storage.artifacts import FLOW_INDEX
from vidrec.storage.files import write_csv
from vidrec.workspace.workspace import Workspace

logger = logging.getLogger(__name__)


def run(workspace: Workspace, runner: Runner) -> None:
    if not build_stage(workspace, runner, EXTRACT_FLOW):
        logger.info("extract-flow: no stream uses flow")
        write_csv(workspace.artifacts_directory / FLOW_INDEX.name, FLOW_INDEX.fields, [])
