"""status, gc and runs: commands that inspect or clean the cache and its results."""

from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from pipeline import options
from pipeline.options import Assignments

MAX_PRINTED_FAILURES = 50


def status(*, assignments: Assignments = None) -> None:
    """Show what is done, failed and pending, and the disk space that pending work needs."""
    from pipeline.console import escape_control_characters
    from pipeline.tables import format_byte_count, print_table
    from vidrec.cache.inspector import get_workspace_status

    report = get_workspace_status(options.load_workspace(assignments))
    if report is None:
        print("Nothing is done yet. `vidrec scan` finds the videos; `vidrec run` runs all stages.")
        return
    rows = [
        [
            stage.title,
            f"{stage.done_count:,}",
            f"{stage.failed_count:,}",
            f"{stage.pending_count:,}",
            format_byte_count(stage.size_bytes),
            format_byte_count(stage.pending_bytes),
        ]
        for stage in report.stages
    ]
    for stream_name, is_current in report.has_current_heads.items():
        counts = ["1", "0", "0"] if is_current else ["0", "0", "1"]
        rows.append([f"train-head {stream_name}", *counts, "", ""])
    pending_bytes = sum(stage.pending_bytes for stage in report.stages)
    caption = (
        f"As of the last scan. Pending work needs about {format_byte_count(pending_bytes)}; "
        f"{format_byte_count(report.free_bytes)} is free."
    )
    print_table(["stage", "done", "failed", "pending", "size", "pending size"], rows, caption)
    for name, reason in report.failures[:MAX_PRINTED_FAILURES]:
        print(escape_control_characters(f"failed: {name}: {reason}"))
    omitted_count = len(report.failures) - MAX_PRINTED_FAILURES
    if omitted_count > 0:
        print(f"and {omitted_count:,} more, in the indexes under artifacts/")


def _print_unused_files(sizes: dict[Path, int], cache_directory: Path) -> None:
    """Print the number and the size of the files in each namespace."""
    from pipeline.tables import format_byte_count, print_table

    if not sizes:
        print("Nothing to remove.")
        return
    file_counts = Counter[str]()
    byte_counts = Counter[str]()
    for path, size in sizes.items():
        directory = path.parents[1].relative_to(cache_directory).as_posix()
        file_counts[directory] += 1
        byte_counts[directory] += size
    rows = [
        [directory, f"{file_counts[directory]:,}", format_byte_count(byte_counts[directory])]
        for directory in sorted(file_counts)
    ]
    print_table(["unused", "files", "size"], rows, f"in {cache_directory}")


def gc(
    *,
    is_confirmed: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list what would be removed.")
    ] = False,
    assignments: Assignments = None,
) -> None:
    """Remove the cache entries that neither this workspace nor any other uses."""
    from pipeline.tables import format_byte_count
    from vidrec.cache.gc import CacheGarbageCollector

    with options.lock_workspace(options.load_workspace(assignments)) as workspace:
        collector = CacheGarbageCollector(workspace)
        sizes = collector.find_unused_files()
        _print_unused_files(sizes, workspace.cache_directory)
        if dry_run:
            return
        total_size = format_byte_count(sum(sizes.values()))
        if sizes and not is_confirmed:
            typer.confirm(f"Remove these {total_size}?", abort=True)
        collector.delete_files(sizes)
        if sizes:
            print(f"Removed {total_size}.")


def runs() -> None:
    """List each evaluation's scores, and how its settings differed from the previous one's."""
    from pipeline.tables import print_table
    from vidrec.workspace.run_history import describe_differences, read_runs

    records = read_runs(Path.cwd())
    if not records:
        print("No run has been evaluated here yet.")
        return
    rows = []
    for index, run in enumerate(records):
        metric, score = next(iter(run.fused.items()))
        streams = ", ".join(f"{name} {scores[metric]:.1%}" for name, scores in run.streams.items())
        if index:
            changes = "; ".join(describe_differences(records[index - 1], run))
        else:
            changes = f"recipe {run.settings['recipe']}"
        time = f"{datetime.fromisoformat(run.time).astimezone():%Y-%m-%d %H:%M}"
        rows.append([time, run.model, changes, streams, f"{run.videos:,}", f"{score:.1%}"])
    print_table(
        ["time", "model", "changes", "streams", "videos", metric], rows, text_column_count=4
    )
