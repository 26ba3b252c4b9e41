"""The `vidrec` command. Commands import their dependencies lazily, so `--help` is fast."""

import logging
import sys
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import vidrec
from pipeline import signals
from pipeline.commands import analysis, cache, doctor, extract, predict, stages, workspace
from vidrec.runtime.process import configure_process

logger = logging.getLogger(__name__)


class _Command(TyperCommand):
    """Corrects two of Typer's defaults."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Reject a repeated option that takes one value. Typer would keep only the last."""
        _, _, given_parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(given_parameters).items():
            if count > 1 and not (parameter.multiple or getattr(parameter, "is_flag", False)):
                message = f"takes one value, got {count}"
                raise typer.BadParameter(message, ctx, param_hint=parameter.opts[0])
        return super().parse_args(ctx, args)

    def get_params(self, ctx: Any) -> list[Any]:
        """Show no value for a flag in the help. Typer would show `--json <bool>`."""
        parameters = super().get_params(ctx)
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


app = typer.Typer(
    help="Train and evaluate an action-recognition model on your videos, and label new ones.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
COMMANDS_BY_PANEL: dict[str, list[Any]] = {
    "Workspace": [
        workspace.run,
        workspace.init,
        predict.predict,
        predict.export,
        workspace.compare,
        cache.status,
        cache.runs,
        cache.gc,
        doctor.doctor,
    ],
    "Single stages": [
        stages.scan,
        stages.decode,
        extract.extract_flow,
        stages.finetune,
        extract.extract_features,
        stages.train_head,
        stages.evaluate,
    ],
}
for panel, commands in COMMANDS_BY_PANEL.items():
    for command in commands:
        app.command(rich_help_panel=panel, cls=_Command)(command)
app.command("agreement", rich_help_panel="Analysis", cls=_Command)(analysis.compare_codings)
app.command("summarize", rich_help_panel="Analysis", cls=_Command)(analysis.summarize_labels)


def _show_version(is_requested: bool) -> None:  # noqa: FBT001  (Typer's callback signature)
    if is_requested:
        print(f"vidrec {vidrec.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    *,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Declare the options that precede a command."""


def _format_error(error: Exception) -> str:
    """Return the line that reports `error`. A `DataError` ends with its code in brackets."""
    from data_manifest import DataError

    if isinstance(error, DataError):
        return f"error: {error} [{error.code}]"
    if isinstance(error, OSError) and error.filename:
        return f"error: {error.filename}: {error.strerror}"
    return f"error: {error}"


def run_app() -> None:
    """Run the command in `sys.argv`, and exit. Expected errors are logged without a traceback."""
    from cuda_flow import UnavailableError
    from data_manifest import DataError

    try:
        app()
    except (DataError, UnavailableError, OSError) as error:
        logger.error(_format_error(error))
        sys.exit(1)


def main() -> None:
    """Configure the process and run the `vidrec` command line."""
    from pipeline.console import configure_logging, configure_standard_streams

    configure_process()
    configure_standard_streams()
    configure_logging()
    signals.install_interrupt_handler()
    run_app()
