"""One recording's timeline as a CSV table, WebVTT subtitles and a plot."""

import html
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from data_manifest.schema import BACKGROUND, UNCERTAIN
from vidrec import figures
from vidrec.bouts.segments import Segment
from vidrec.statistics.validation import BehaviourValidation, mark_behaviour
from vidrec.storage.files import write_csv, write_text
from vidrec.tasks.timeline import sum_seconds_by_label
from vidrec.versions import format_provenance, get_provenance

TIMELINE_COLUMNS = ("start", "end", "label", "score")  # followed by the provenance columns
MAX_AXIS_SECONDS = 180  # a longer recording is plotted in minutes


def format_timestamp(seconds: float) -> str:
    """Return HH:MM:SS.mmm."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}"


def _format_label(segment: Segment) -> str:
    return f"{segment.subject}: {segment.label}" if segment.subject else segment.label


def format_subtitles(segments: Sequence[Segment], comment: str) -> str:
    """Return WebVTT, which unlike SRT can escape a label that looks like markup."""
    blocks = [f"WEBVTT - {comment}"]
    for segment in sorted(segments, key=lambda segment: segment.start):
        if segment.label == BACKGROUND:
            continue
        text = html.escape(" ".join(_format_label(segment).split()), quote=False)
        if segment.label != UNCERTAIN:
            text += f" ({segment.score:.0%})"
        time_range = f"{format_timestamp(segment.start)} --> {format_timestamp(segment.end)}"
        blocks.append(f"{time_range}\n{text}")
    return "\n\n".join(blocks) + "\n"


def _plot_segments(
    path: Path, title: str, segments: Sequence[Segment], comment: str, statuses: Mapping[str, str]
) -> None:
    segments_by_subject = defaultdict(list)
    for segment in segments:
        segments_by_subject[segment.subject].append(segment)
    rows = []  # each has the segments of one subject and label, and their total seconds
    for subject_segments in segments_by_subject.values():
        for label, total in sum_seconds_by_label(subject_segments).items():
            rows.append(([item for item in subject_segments if item.label == label], total))
    colour_indices = {label: index for index, label in enumerate(sum_seconds_by_label(segments))}
    duration = max(segment.end for segment in segments)
    is_long = duration > MAX_AXIS_SECONDS
    unit_seconds = 60 if is_long else 1
    unit_symbol = "min" if is_long else "s"
    with figures.save_figure(path, 10, 1.2 + 0.32 * len(rows)) as axes:
        tick_labels = []
        for row, (row_segments, total) in enumerate(rows):
            label = row_segments[0].label
            bars = [
                (segment.start / unit_seconds, (segment.end - segment.start) / unit_seconds)
                for segment in row_segments
            ]
            color = "0.7" if label in (UNCERTAIN, BACKGROUND) else f"C{colour_indices[label]}"
            axes.broken_barh(bars, (row - 0.35, 0.7), color=color)
            name = mark_behaviour(_format_label(row_segments[0]), statuses.get(label))
            tick_labels.append(f"{name}  ({total / unit_seconds:.1f} {unit_symbol})")
        axes.set_title(comment, loc="right", fontsize="x-small")
        axes.set_yticks(range(len(rows)), tick_labels)
        axes.set(
            xlabel="minutes" if is_long else "seconds",
            xlim=(0, duration / unit_seconds),
            ylim=(len(rows) - 0.5, -0.5),
            title=title,
        )


def list_timeline_paths(stem: Path) -> list[Path]:
    """Return the paths of the table, the subtitles and the plot."""
    return [Path(f"{stem}.timeline.{suffix}") for suffix in ("csv", "vtt", "png")]


def write_timeline_files(
    stem: Path,
    segments: Sequence[Segment],
    model_id: str,
    validation: Mapping[str, BehaviourValidation] | None = None,
) -> None:
    table_path, subtitles_path, plot_path = list_timeline_paths(stem)
    provenance = get_provenance(model_id)
    rows: list[list[Any]] = [["subject", *TIMELINE_COLUMNS, *provenance]]
    for segment in segments:
        cells = [segment.start, segment.end, segment.label, round(segment.score, 4)]
        rows.append([segment.subject, *cells, *provenance.values()])
    if not segments[0].subject:
        rows = [row[1:] for row in rows]
    write_csv(table_path, rows[0], rows[1:])
    comment = format_provenance(model_id)
    write_text(subtitles_path, format_subtitles(segments, comment))
    title = stem.name.encode(errors="replace").decode()  # a file name may hold lone surrogates
    statuses = {name: item.status for name, item in (validation or {}).items()}
    _plot_segments(plot_path, title, segments, comment, statuses)
