"""Options that several commands share, and the workspace and runner built from them."""

import functools
import inspect
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

from cuda_flow.backends import BACKENDS

if TYPE_CHECKING:
    from pipeline.execution.runner import DaskRunner
    from vidrec.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

COMPUTE_PANEL = "Compute options"
Assignments = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Change a setting, as in streams.rgb.head.rate=0.01."
    ),
]
Labels = Annotated[
    list[Path] | None,
    Option(
        metavar="PATH",
        help="A label table, an annotation tool's file, or a directory of them; may be repeated. "
        "By default, directory names are the classes.",
    ),
]
Boxes = Annotated[
    list[Path] | None,
    Option(
        "--boxes",
        metavar="PATH",
        help="Each subject's box, for bouts of each subject: a table, a SLEAP, DeepLabCut or "
        "MOTChallenge file, or a directory of them; may be repeated.",
    ),
]
Recipe = Annotated[str | None, Option(help="default, fast, accurate, catnet or multiview.")]
StreamName = Annotated[str | None, Option("--stream", help="Process only this stream.")]
Device = Annotated[
    str,
    Option(envvar="VIDREC_DEVICE", help="auto, cpu, cuda or mps.", rich_help_panel=COMPUTE_PANEL),
]
BackendName = Annotated[
    Literal[("auto", *BACKENDS)],  # type: ignore[valid-type]
    Option(
        envvar="VIDREC_BACKEND",
        help="The implementation of TV-L1 optical flow.",
        rich_help_panel=COMPUTE_PANEL,
    ),
]
Precision = Annotated[
    Literal["auto", "float32"],
    Option(
        envvar="VIDREC_PRECISION",
        help="float32 disables mixed precision, and is slower.",
        rich_help_panel=COMPUTE_PANEL,
    ),
]
Workers = Annotated[
    int | None,
    Option(
        min=1,
        envvar="VIDREC_WORKERS",
        help="The number of local processes or Slurm jobs. Default: one per GPU, else per core.",
        rich_help_panel=COMPUTE_PANEL,
    ),
]
Scheduler = Annotated[
    str | None,
    Option(
        envvar="VIDREC_SCHEDULER",
        help="A Dask scheduler's address, or slurm.",
        rich_help_panel=COMPUTE_PANEL,
    ),
]
Shard = Annotated[
    str | None,
    Option(
        metavar="I/N",
        help="Process shard I of N, from 0 to N-1, as in a job array.",
        rich_help_panel=COMPUTE_PANEL,
    ),
]


def parse_shard(text: str | None) -> tuple[int, int] | None:
    """Return (I, N) for "I/N". N/N means 0/N, so that job arrays may count from 0 or from 1."""
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", text)
    if not match or int(match[1]) > int(match[2]):
        raise BadParameter(f"expected I/N with I from 0 to N-1, not {text}", param_hint="--shard")
    return int(match[1]) % int(match[2]), int(match[2])


def validate_device(device: str) -> str:
    """Return `device`, or raise `BadParameter`."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise BadParameter(f"expected auto, cpu, cuda or mps, not {device}", param_hint="--device")
    return device


# The annotation and default of each option.
COMPUTE_OPTIONS = {
    "device": (Device, "auto"),
    "backend": (BackendName, "auto"),
    "precision": (Precision, "auto"),
    "workers": (Workers, None),
    "scheduler": (Scheduler, None),
    "shard": (Shard, None),
}


def create_runner(
    device: str = "auto",
    backend: str = "auto",
    precision: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    shard: str | None = None,
) -> "DaskRunner":
    from pipeline.execution.runner import DaskRunner
    from vidrec.compute import ComputeOptions

    return DaskRunner(
        ComputeOptions(validate_device(device), backend, precision),
        workers,
        scheduler,
        parse_shard(shard),
    )


def add_compute_options(
    *excluded_names: str,
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that adds all `COMPUTE_OPTIONS` but `excluded_names` to a command.

    The command receives the resulting runner as its first argument.
    """
    names = [name for name in COMPUTE_OPTIONS if name not in excluded_names]

    def decorate_command(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run_command(**kwargs: Any) -> None:
            runner_options = {name: kwargs.pop(name) for name in names}
            with create_runner(**runner_options) as runner:
                command(runner, **kwargs)

        # Typer reads a command's options from its signature, and has no way to share a group.
        _runner, *parameters = inspect.signature(command).parameters.values()
        for name in names:
            annotation, default = COMPUTE_OPTIONS[name]
            parameters.append(
                Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            )
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        return run_command

    return decorate_command


def load_workspace(assignments: list[str] | None) -> "Workspace":
    """Return the workspace in the current directory, with `--set` assignments applied."""
    from vidrec.configuration import params

    return params.load_workspace(Path.cwd(), assignments or [])


@contextmanager
def lock_workspace(workspace: "Workspace", *, shared: bool = False) -> Iterator["Workspace"]:
    """Wait for exclusive access to the workspace's artifacts.

    With `shared`, take no lock: that is for shards, which write only to the cache.
    """
    from filelock import FileLock, Timeout

    from vidrec.configuration.dvc_outputs import guard_workspace
    from vidrec.storage.files import delete_temporary_files

    with ExitStack() as stack:
        if not shared:
            lock = FileLock(workspace.root / ".vidrec.lock")
            try:
                stack.enter_context(lock.acquire(timeout=0))
            except Timeout:
                logger.info("another vidrec command is running in this workspace; waiting for it")
                stack.enter_context(lock.acquire())
            guard_workspace(workspace)
            delete_temporary_files(workspace.artifacts_directory)
        workspace.create_state_directory()
        yield workspace
