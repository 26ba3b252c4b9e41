"""The task-specific part of configuration: inferring the task and its time step from labels."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from data_manifest.labels.bouts import POINT_SECONDS, is_behaviour
from data_manifest.labels.loader import load_annotations
from data_manifest.labels.spelling import find_reserved_label
from data_manifest.schema import CODED_INTERVAL, Annotation
from vidrec.configuration import recipes
from vidrec.settings.assignments import apply_assignments, get_assigned_key
from vidrec.settings.params_file import PARAMS_FILE_NAME, validate_settings
from vidrec.settings.schema import DEFAULT_TASK, DEFAULTS_BY_TASK, Settings
from vidrec.workspace.labels import discover_workspace_videos, get_label_options
from vidrec.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

RECORDING_FPS = DEFAULTS_BY_TASK["recordings"]["fps"]  # also assumed where `fps` is null
STEP_CHOICES = (1 / 15, 0.125, 0.25, 0.5, 1.0)  # seconds; below these, one step per frame
STEPS_PER_BOUT = 3
MAX_DEFAULT_STEP = 0.25  # unless all bouts are long
LONG_BOUT_SECONDS = 20
STEPS_PER_LONG_BOUT = 40
# The stream keys that are not written out with their defaults, as `model_dump` excludes them.
OMITTED_STREAM_KEYS: dict[str, Any] = {
    "clips": {"sampling": {"every"}},
    "recordings": {"sampling": {"every", "snippets"}, "head": {"name"}},
}
TRAINING_PLOT_COLUMN = {"clips": "held_out_top1", "recordings": "loss"}


def get_document_task(document: Any) -> str:
    return str(document.get("task", DEFAULT_TASK))


def configure_task(
    document: Any, root: Path, recipe: str, assignments: Sequence[str], *, infer: bool
) -> None:
    """Write the frame settings, flow settings and `step` that suit the document's task.

    `assignments` override them, and must not concern the streams. With `infer`, the labels decide
    the task unless it is assigned. The labels are read at most once.
    """
    annotations = None
    if infer and "task" not in map(get_assigned_key, assignments):
        annotations, has_bouts = _read_labels(document, root)
        if has_bouts or document.get("boxes"):
            document["task"] = "recordings"
            logger.info(
                "the labels are bouts, so the task is recordings; --set task=clips overrides this"
            )
    task = get_document_task(document)
    recipes.set_preprocessing(document, recipe, task)
    document["step"] = None
    if task == "clips":
        document["unlabelled"] = "background"
        recipes.remove_recording_preprocessing(document)
    apply_assignments(document, assignments)
    if task == "recordings":
        settings = _validate_for_recordings(document)
        if not settings.step:
            if annotations is None:
                annotations, _ = _read_labels(document, root)
            document["step"] = choose_step(annotations, settings.fps or RECORDING_FPS)


def limit_flow_length(streams: Any, document: Any) -> None:
    """Shorten the flow snippets of a recipe's `streams` to the document's `step`, if it has one."""
    if get_document_task(document) != "recordings" or not document.get("step"):
        return
    settings = _validate_for_recordings(document)
    max_length = max(1, round(settings.step_seconds * (settings.fps or RECORDING_FPS)))
    for stream in streams.values():
        if stream["input"] == "flow":
            stream["sampling"]["length"] = min(stream["sampling"]["length"], max_length)


def _validate_for_recordings(document: Any) -> Settings:
    """Validate all but the recipe and its streams, which are chosen after the task."""
    placeholders = {
        "task": "recordings",
        "streams_from": None,
        "streams": recipes.load_recipe("fast", "recordings")["streams"],
    }
    return validate_settings({**document, **placeholders}, PARAMS_FILE_NAME)


def _read_labels(document: Any, root: Path) -> tuple[list[Annotation], bool]:
    """Return the annotations, and whether they code bouts along whole recordings.

    An error in a label file is raised now, since ignoring it could select the wrong task.
    """
    workspace = Workspace(root, _validate_for_recordings({**document, "fps": RECORDING_FPS}))
    label_paths = workspace.resolve_paths(workspace.settings.labels)
    if not label_paths:
        return [], False
    videos, _ = discover_workspace_videos(workspace)
    labels = load_annotations(
        videos, label_paths, get_label_options(workspace.settings.annotations)
    )
    timed_annotations = [item for item in labels.annotations if item.has_times]
    # Several coders may each give a clip one range.
    range_counts = Counter((item.video.name, item.coder) for item in timed_annotations)
    has_bouts = (
        labels.has_recording_format
        or any(count > 1 for count in range_counts.values())
        or any(find_reserved_label(item.label) == CODED_INTERVAL for item in timed_annotations)
    )
    return labels.annotations, has_bouts


def choose_step(annotations: Iterable[Annotation], fps: float) -> float:
    """Return a step that fits STEPS_PER_BOUT times into most bouts of the shortest behaviour."""
    durations_by_label = defaultdict(list)
    for annotation in annotations:
        if annotation.has_times and is_behaviour(annotation):
            start = annotation.start or 0
            end = start if annotation.end is None else annotation.end
            durations_by_label[annotation.label].append(end - start or POINT_SECONDS)
    lower_quartiles = (sorted(values)[len(values) // 4] for values in durations_by_label.values())
    shortest_seconds = min(lower_quartiles, default=1.0)
    if shortest_seconds > LONG_BOUT_SECONDS:
        max_step = shortest_seconds / STEPS_PER_LONG_BOUT
    else:
        max_step = min(shortest_seconds / STEPS_PER_BOUT, MAX_DEFAULT_STEP)
    return round(max([1 / fps, *(step for step in STEP_CHOICES if step <= max_step)]), 6)
