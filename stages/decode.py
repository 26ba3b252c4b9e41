"""decode: store each video's frames, upright and scaled, in the cache."""

from vidrec.cache.builder import build_stage
from vidrec.cache.frame_size import find_region_frame_size
from vidrec.cache.namespaces import DECODE
from vidrec.runtime.jobs import Runner
from vidrec.workspace.workspace import Workspace


def run(workspace: Workspace, runner: Runner) -> None:
    find_region_frame_size(workspace, runner)  # videos of several sizes fail before any work
    build_stage(workspace, runner, DECODE)
