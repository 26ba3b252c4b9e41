"""DVC and Git initialization of a workspace."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ruamel.yaml import CommentedMap

from data_manifest.io.atomic import write_text
from vidrec.configuration.dvc_outputs import guard_workspace, run_dvc
from vidrec.configuration.params import ConfigurationRequest, prepare_params
from vidrec.configuration.task_inference import TRAINING_PLOT_COLUMN
from vidrec.errors import DataError
from vidrec.settings.documents import dump_document, read_document
from vidrec.settings.params_file import PARAMS_FILE_NAME
from vidrec.storage.artifacts import ARTIFACTS, TRAINING_CURVES
from vidrec.workspace.workspace import Workspace

TEMPLATE_PATH = Path(__file__).with_name("dvc.template")  # DVC would run a file named dvc.yaml
STATE_NAMES = (".vidrec.lock", ".vidrec", "dvc_plots")


def initialize_workspace(root: Path, request: ConfigurationRequest) -> Workspace:
    """Create params.yaml, dvc.yaml and the DVC and Git repositories, where they are missing."""
    configuration = prepare_params(root, request)
    if configuration.text and (root / PARAMS_FILE_NAME).exists():
        raise DataError(
            f"{PARAMS_FILE_NAME} has other settings: edit it, or give these to `vidrec run`",
            code="conflicting-settings",
        )
    workspace = configuration.workspace
    guard_workspace(workspace)
    configuration.save()
    if not (root / "dvc.yaml").exists():
        write_text(root / "dvc.yaml", render_pipeline(workspace.settings.task))
        guard_workspace(workspace)  # DVC also replaces artifacts/plots
    if not (root / ".dvc").exists():
        git_root = _find_or_create_git_repository(root)
        _write_ignore_files(workspace, git_root)
        _create_dvc_repository(root, git_root)
    return workspace


def render_pipeline(task: str) -> str:
    """Return the text of a new dvc.yaml: the template, with the outputs and plot of `task`."""
    document = read_document(TEMPLATE_PATH, keep_comments=True)
    for spec in ARTIFACTS:
        if spec.task == task:
            options = CommentedMap(persist=True)
            options.fa.set_flow_style()
            document["stages"][spec.stage]["outs"].append({f"artifacts/{spec.name}": options})
    for plot in document["plots"]:
        if training_plot := plot.get(f"artifacts/{TRAINING_CURVES.name}"):
            training_plot["y"] = TRAINING_PLOT_COLUMN[task]
    return dump_document(document, indent_lists=True)


def _find_or_create_git_repository(root: Path) -> Path | None:
    """Return the top directory of the repository; None if there is none and Git is missing."""
    for directory in (root, *root.parents):
        if (directory / ".git").exists():
            return directory
    if not shutil.which("git"):
        return None
    subprocess.run(["git", "init", "--quiet"], cwd=root, check=True)
    return root


def _write_ignore_files(workspace: Workspace, git_root: Path | None) -> None:
    """Keep videos and the cache out of Git, and out of DVC's search for stages.

    An existing .gitignore is not modified: the patterns then go to .git/info/exclude.
    """
    root = workspace.root
    state_paths = [root / name for name in STATE_NAMES]
    candidates = [*workspace.video_directories, workspace.cache_directory, *state_paths]
    ignored_paths = [path for path in candidates if root in path.parents]
    if git_root and (root / ".gitignore").exists() and (git_root / ".git/info").is_dir():
        with (git_root / ".git/info/exclude").open("a", encoding="utf-8") as file:
            file.write("\n" + _format_ignore_patterns(ignored_paths, git_root))
    for name in (".gitignore", ".dvcignore"):
        if not (root / name).exists():
            write_text(root / name, _format_ignore_patterns(ignored_paths, root))


def _format_ignore_patterns(paths: Sequence[Path], directory: Path) -> str:
    """Return the lines of a .gitignore in `directory`, with glob characters escaped."""
    lines = "".join(f"/{path.relative_to(directory).as_posix()}\n" for path in paths)
    return re.sub(r"[\[\]*?\\]", r"\\\g<0>", lines)


def _create_dvc_repository(root: Path, git_root: Path | None) -> None:
    init_arguments = ["init"]
    if git_root is None:
        init_arguments.append("--no-scm")
    elif git_root != root:
        init_arguments.append("--subdir")
    for arguments in (
        init_arguments,
        ["config", "core.analytics", "false"],
        ["config", "core.check_update", "false"],
    ):
        process = run_dvc(root, *arguments)
        if process.returncode:
            raise DataError(
                f"`dvc {' '.join(arguments)}` failed in {root}: {process.stderr.strip()}",
                code="dvc-failed",
            )
