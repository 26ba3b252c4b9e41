"""The values of the template recordings.html."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_manifest.schema import BACKGROUND
from vidrec.bouts.segments import TICKS_PER_SECOND, BoutAlignment, find_true_runs
from vidrec.report.methods import describe_methods
from vidrec.report.player import build_box_data, build_player_data, get_playable_url
from vidrec.report.render import (
    MAX_FAILURE_COUNT,
    MAX_LABEL_ERROR_COUNT,
    select_weakest_rows,
    write_page,
)
from vidrec.statistics.interval_fitting import MIN_TIME_F1
from vidrec.statistics.timelines import TimelineKey
from vidrec.storage.artifacts import ALL_VIDEOS
from vidrec.tasks.evaluation import LabelErrorCandidate
from vidrec.tasks.recordings.summary import RecordingEvaluation
from vidrec.training.fusion import FUSED
from vidrec.workspace.tracks import read_track
from vidrec.workspace.workspace import Workspace

ERROR_TOLERANCE_STEPS = 2  # the player marks only longer errors
MIN_LABEL_ERROR_SCORE = 0.8
MIN_CONFUSION_FRACTION = 0.25  # relative to a behaviour's bout count
# A behaviour seems sparsely coded if it is detected in background for longer than both of these.
SPARSE_MIN_FRACTION = 0.5  # relative to its coded time
SPARSE_MIN_SECONDS = 10.0


class RecordingPlayer(NamedTuple):
    key: str  # `Recording.key`
    name: TimelineKey
    time_accuracy: float
    data: dict[str, Any]


def find_sparse_behaviours(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Return the seconds detected in background, for the behaviours that seem sparsely coded."""
    sparse_behaviours = {}
    for name, seconds in metrics["background_detections"].items():
        coded_seconds = metrics["behaviours"][name]["true_seconds"]
        if seconds > max(SPARSE_MIN_SECONDS, SPARSE_MIN_FRACTION * coded_seconds):
            sparse_behaviours[name] = seconds
    return sparse_behaviours


def describe_main_errors(confusion: Mapping[str, Any]) -> dict[str, str]:
    """Return a phrase for each behaviour that has one frequent kind of error.

    `confusion` has the `labels` and the `seconds` of the confusion matrix, true labels in the rows.
    """
    labels = confusion["labels"]
    seconds = np.array(confusion["seconds"])
    errors = seconds - np.diag(seconds.diagonal())
    phrases = {}
    for index, behaviour in enumerate(labels[:-1]):
        is_overpredicted = errors[:, index].sum() > errors[index].sum()
        error_seconds = errors[:, index] if is_overpredicted else errors[index]
        other_label = labels[error_seconds.argmax()]
        total_seconds = seconds[index, index] + error_seconds.sum()
        is_frequent = error_seconds.max() > MIN_CONFUSION_FRACTION * total_seconds
        if is_overpredicted and is_frequent:
            phrases[behaviour] = f"predicted too often, in place of {other_label}"
        elif is_frequent and other_label == BACKGROUND:
            phrases[behaviour] = "often missed"
        elif is_frequent:
            phrases[behaviour] = f"often predicted as {other_label}"
    return phrases


def _find_error_intervals(alignment: BoutAlignment, step_seconds: float) -> np.ndarray:
    """Return [intervals, 2]: the start and end seconds between which a label is wrong."""
    is_incorrect = alignment.is_scored & (alignment.true != alignment.predicted).any(0)
    intervals = alignment.boundaries[find_true_runs(is_incorrect)] / TICKS_PER_SECOND
    durations = intervals[:, 1] - intervals[:, 0]
    return np.asarray(intervals[durations > ERROR_TOLERANCE_STEPS * step_seconds])


def _list_players(
    workspace: Workspace, evaluation: RecordingEvaluation, page_path: Path
) -> list[RecordingPlayer]:
    """Return a player for each tested recording and subject, the least accurate first."""
    players = []
    get_url = functools.cache(get_playable_url)  # it probes the video, which subjects share
    for key, (true_bouts, predicted_bouts) in evaluation.bouts.items():
        interval = evaluation.intervals[key]
        alignment = evaluation.scorer.align_bouts(key, true_bouts, predicted_bouts)
        player_data = build_player_data(
            get_url(workspace.video_root / interval.path, page_path),
            interval.recording_seconds,
            evaluation.scorer.manifest.behaviours,
            predicted_bouts,
            true_bouts,
            _find_error_intervals(alignment, workspace.settings.step_seconds),
        )
        subject = interval.subject
        # The track is missing where only the features were pulled.
        track = subject and read_track(workspace.state_directory, subject.track_id)
        if subject and track:
            player_data["box"] = build_box_data(
                interval.path, subject.name, track, player_data["seconds"]
            )
        accuracy = evaluation.statistics[key].compute_metrics()["time_accuracy"]
        players.append(RecordingPlayer(key, evaluation.comparisons[key].key, accuracy, player_data))
    return sorted(players, key=lambda player: player.time_accuracy)


def _measure_background_seconds(evaluation: RecordingEvaluation) -> float:
    seconds = 0.0
    for key, bouts in evaluation.bouts.items():
        alignment = evaluation.scorer.align_bouts(key, *bouts)
        seconds += np.diff(alignment.boundaries) @ alignment.is_background / TICKS_PER_SECOND
    return seconds


def write_recording_report(
    workspace: Workspace,
    evaluation: RecordingEvaluation,
    metrics: Mapping[str, Any],
    label_errors: Sequence[LabelErrorCandidate],
    failures: Mapping[str, str],
) -> None:
    """Write report.html. `failures` has the reason for each skipped recording."""
    page_path = workspace.artifacts_directory / "report.html"
    behaviours = metrics["behaviours"]
    tested_behaviours = {name: row for name, row in behaviours.items() if row["true_count"]}
    longest_seconds = max(
        max(row["true_seconds"], row["predicted_seconds"], 1) for row in behaviours.values()
    )
    background_seconds = _measure_background_seconds(evaluation)
    top_label_errors = label_errors[:MAX_LABEL_ERROR_COUNT]
    write_page(
        page_path,
        "recordings.html",
        metrics=metrics,
        recipe=workspace.settings.recipe or "of your own",
        warnings=workspace.read_scan_record()["notes"],
        background_fraction=background_seconds / max(metrics["counts"]["test_seconds"], 1e-9),
        weakest=select_weakest_rows(tested_behaviours, "time_f1"),
        sparse_behaviours=find_sparse_behaviours(metrics),
        main_errors=describe_main_errors(metrics["agreement"]["confusion"]),
        methods=describe_methods(workspace.settings.streams),
        trains_on_all=workspace.get_saved_split() == ALL_VIDEOS,
        min_time_f1=MIN_TIME_F1,
        longest_seconds=longest_seconds,
        recordings=_list_players(workspace, evaluation, page_path),
        label_errors=[error for error in top_label_errors if error.score > MIN_LABEL_ERROR_SCORE],
        splits={name: split[FUSED] for name, split in metrics["splits"].items()},
        failures=list(failures.items())[:MAX_FAILURE_COUNT],
    )
