"""Label Studio's timelines. A range counts frames from 1, at the rate of the Video tag."""

import json
import math
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from data_manifest.errors import DataError, format_truncated_list
from data_manifest.intervals import ALL_TIME, Interval
from data_manifest.io.text import normalize_text
from data_manifest.labels.formats.base import (
    LabelSource,
    ParseContext,
    create_bout_annotation,
    create_subject_annotations,
)
from data_manifest.labels.prediction_marker import MODEL_MARKER, format_marker, parse_marker
from data_manifest.schema import (
    Annotation,
    AnnotationKind,
    Authorship,
    Bout,
    Coding,
    PredictedRecording,
    SourceLocation,
    VideoReference,
)
from data_manifest.videos.discovery import VIDEO_SUFFIXES

DEFAULT_FRAME_RATE = 24  # applies to a Video tag that states no rate
LOCAL_FILES_URL = "/data/local-files/?d="
UPLOAD_PREFIX = re.compile(r"^.*/upload/(\d+/)?([0-9a-f]{8}-)?")
FRAME_RATE_FIELD = re.compile(r"(video_?)?(fps|frame_?rate)", re.IGNORECASE)
# The keys of a JSON-MIN row that are neither the task's data nor a result.
JSON_MIN_KEYS = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"}
JSON_MIN_KEYS |= {"agreement", "was_cancelled", "ground_truth"}

type _JsonObject = Mapping[str, Any]


def _convert_json_min_row(row: _JsonObject) -> _JsonObject:
    """Convert a row, which has the task's data, then `id`, then the results, to a task."""
    keys = list(row)
    has_data_first = "id" in row and keys[0] != "id"
    result_keys = set(keys[keys.index("id") :]) - JSON_MIN_KEYS if has_data_first else set()
    results = []
    for key, cell in row.items():
        if isinstance(cell, list) and all(isinstance(value, dict) for value in cell):
            results += [{"value": value} for value in cell]
        elif key in result_keys and cell not in ("", None):
            results.append({"value": {}})  # a choice, a rating or a text
    submissions = []
    if results or row.get("annotation_id"):
        submission = {"result": results, "completed_by": row.get("annotator")}
        submissions.append(submission | {"updated_at": row.get("updated_at")})
    return {"id": row.get("id"), "data": row, "annotations": submissions}


def _convert_to_task(item: _JsonObject) -> _JsonObject:
    """Return the task in an exported task, a webhook's payload, or a row of JSON-MIN."""
    if "data" in item:
        return item
    if isinstance(item.get("task"), dict):
        submissions = [item.get("annotation") or item]
        return item["task"] | {"annotations": submissions, "project": item.get("project")}
    return _convert_json_min_row(item)


def _list_tasks(document: Any) -> list[_JsonObject]:
    """Return the tasks. JSON-MIN has a row for each submission, so equal ids are merged."""
    tasks: dict[Any, dict[str, Any]] = {}
    for index, item in enumerate(document if isinstance(document, list) else [document]):
        task = _convert_to_task(item)
        merged_task = tasks.setdefault(task.get("id") or (index,), {**task, "annotations": []})
        merged_task["annotations"] += task.get("annotations", [])
    return list(tasks.values())


def _get_marker(task: _JsonObject) -> str:
    source = str(task["data"].get("source"))
    return source if MODEL_MARKER in source else ""


def _get_stated_frame_rate(task: _JsonObject) -> Any:
    """Return the Video tag's frameRate if the export contains it: a number, or `$FIELD`."""
    project = task.get("project")
    if isinstance(project, dict) and project.get("label_config"):
        pattern = r"""<Video\b[^<>]*?\bframerate=["']([^"']*)"""
        match = re.search(pattern, project["label_config"], re.IGNORECASE)
        return match[1] if match else DEFAULT_FRAME_RATE
    return task["data"].get("frame_rate") if _get_marker(task) else None


def _get_frame_rate(task: _JsonObject, location: SourceLocation, context: ParseContext) -> float:
    """Return the rate that the task states or, failing that, `annotations.frame_rate`."""
    task_data = task["data"]
    configured_rate = context.options.frame_rate
    stated_rate = _get_stated_frame_rate(task)
    rate = stated_rate or configured_rate
    if not rate:
        raise DataError(
            f"{location}: Label Studio counts frames at the frameRate of the project's Video tag "
            "(24 unless set), which its export lacks; give it, as in "
            "--set annotations.frame_rate=24",
            code="unknown-frame-rate",
        )
    if str(rate).startswith("$"):
        rate = task_data[str(rate).removeprefix("$")]
    elif not stated_rate:
        for key in filter(FRAME_RATE_FIELD.fullmatch, task_data):
            if not math.isclose(float(task_data[key] or rate), float(rate), rel_tol=1e-4):
                raise DataError(
                    f"{location}: its field {key} is {task_data[key]}, but annotations.frame_rate "
                    f'is {rate:g}. If the Video tag has frameRate="${key}", set '
                    f"annotations.frame_rate to '${key}'; otherwise rename the field in the file",
                    code="unknown-frame-rate",
                )
    if stated_rate and isinstance(configured_rate, int | float) and float(rate) != configured_rate:
        context.add_warning(
            location,
            "tasks that state their frame rate, which overrides annotations.frame_rate",
            code="overridden-frame-rate",
        )
    return float(rate)


def _sanitize_file_name(name: str) -> str:
    """Return the name under which Label Studio stores an upload."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


def _find_link(task_data: _JsonObject, location: SourceLocation) -> str:
    def rank_field(key: str) -> tuple[bool, bool, bool]:
        text = task_data[key].lower()
        has_suffix = any(part.endswith(VIDEO_SUFFIXES) for part in re.split("[?&]", text))
        return has_suffix, "video" in key.lower(), "/" in text

    keys = [
        key for key, cell in task_data.items() if isinstance(cell, str) and any(rank_field(key))
    ]
    if not keys:
        raise DataError(f"{location}: names no video", code="missing-video-name")
    return str(task_data[max(keys, key=rank_field)])


def _find_reference(
    task_data: _JsonObject, location: SourceLocation, context: ParseContext
) -> VideoReference:
    """Return the video that a task links to. An upload is mapped to its original name."""
    url = re.sub(r"^.*\?d=", "/", _find_link(task_data, location)).partition("?")[0]
    name = normalize_text(unquote(url))
    upload_name = UPLOAD_PREFIX.sub("", name)
    if upload_name == name or not context.videos:
        return VideoReference(upload_name)
    for candidate in (name, upload_name):
        if context.videos.matcher.find_candidates(candidate):
            return VideoReference(candidate)
    originals = [
        path
        for path in context.videos.paths
        if _sanitize_file_name(normalize_text(posixpath.basename(path))) == upload_name
    ]
    if len(originals) > 1:
        raise DataError(
            f"{location}: the upload {upload_name} could be {format_truncated_list(originals)}",
            code="ambiguous-video",
        )
    return VideoReference(originals[0] if originals else upload_name)


def _get_coder(submission: _JsonObject) -> str:
    user = submission.get("completed_by")
    if isinstance(user, dict):
        user = user.get("email") or user.get("id")
    return "" if user is None else str(user)


def _select_submissions(submissions: Iterable[Any]) -> list[_JsonObject]:
    """Return the ground truth if there is one, and otherwise each coder's last submission."""
    # An export may give only the ids of predictions.
    valid_items: list[_JsonObject] = [
        item for item in submissions if isinstance(item, dict) and not item.get("was_cancelled")
    ]
    valid_items.sort(key=lambda submission: submission.get("updated_at") or "")
    if ground_truths := [
        submission for submission in valid_items if submission.get("ground_truth")
    ]:
        return ground_truths[-1:]
    return list({_get_coder(submission): submission for submission in valid_items}.values())


def _convert_frames(first_frame: int, last_frame: int, frame_rate: float) -> Interval:
    return Interval((first_frame - 1) / frame_rate, last_frame / frame_rate)


def _get_subject(task: _JsonObject, context: ParseContext) -> str:
    """Return the task's subject, or "". Without boxes, a user's `subject` field is ignored."""
    if not (context.options.separates_subjects or _get_marker(task)):
        return ""
    subject = task["data"].get("subject")
    return "" if subject is None else normalize_text(str(subject))


def _read_submission(
    task: _JsonObject,
    submission: _JsonObject,
    video: VideoReference,
    location: SourceLocation,
    context: ParseContext,
) -> Iterator[Annotation]:
    """Yield a `REVIEWED` annotation and the bouts of one coder's submission for a task."""
    results = submission["result"]
    values = [result["value"] for result in results if "ranges" in result.get("value", ())]
    if len(values) < len(results):
        context.add_warning(
            video.name, "tasks with results that are not timeline labels", code="unread-results"
        )
    if results and not values:
        yield Annotation(video, Coding(location), location, kind=AnnotationKind.LISTED)
        return
    frame_rate = _get_frame_rate(task, location, context) if values else DEFAULT_FRAME_RATE
    subject = _get_subject(task, context)
    bouts = [
        Bout(*_convert_frames(frames["start"], frames["end"], frame_rate), label, subject)
        for value in values
        for frames in value["ranges"]
        for label in value.get("timelinelabels", ())
    ]
    status = context.options.get_output_status(location.file)
    authorship, content_id = parse_marker(_get_marker(task), bouts, status)
    if authorship is not Authorship.PERSON:
        if not task["annotations"]:
            authorship = Authorship.UNCHANGED_PREDICTION
        elif submission.get("ground_truth"):
            authorship = Authorship.CORRECTED_PREDICTION
    video = video._replace(content_id=content_id)
    coding = Coding(location, _get_coder(submission), authorship, confirmed_interval=ALL_TIME)
    yield Annotation(video, coding, location, kind=AnnotationKind.REVIEWED, subject=subject or None)
    if subject and not bouts:
        yield from create_subject_annotations(video, coding, [subject], context)
    for bout in bouts:
        annotation = create_bout_annotation(video, coding, location, bout.label, bout.interval)
        yield replace(annotation, subject=subject or None)


def _format_task(recording: PredictedRecording, subject: str, frame_rate: float) -> _JsonObject:
    results = []
    stored_bouts = []
    for index, bout in enumerate(bout for bout in recording.bouts if bout.subject == subject):
        first_frame = round(bout.start * frame_rate) + 1
        last_frame = max(first_frame, round(bout.end * frame_rate))
        interval = _convert_frames(first_frame, last_frame, frame_rate)
        stored_bouts.append(Bout(*interval, bout.label, subject))
        ranges = [{"start": first_frame, "end": last_frame}]
        results.append(
            {
                "id": f"bout{index}",
                "from_name": "bouts",
                "to_name": "video",
                "type": "timelinelabels",
                "score": round(bout.score, 4),
                "value": {"ranges": ranges, "timelinelabels": [bout.label]},
            }
        )
    path = recording.path.resolve().as_posix().lstrip("/")
    task_data = {
        "video": LOCAL_FILES_URL + quote(path, errors="replace"),
        "frame_rate": frame_rate,
        "source": format_marker(stored_bouts, recording.content_id, recording.generator),
    }
    if recording.subjects:
        task_data["subject"] = subject
    return {"data": task_data, "predictions": [{"model_version": MODEL_MARKER, "result": results}]}


def _format_interface(labels: Sequence[str], frame_rate: float, *, has_subjects: bool) -> str:
    view = Element("View")
    if has_subjects:
        SubElement(view, "Header", value="$subject")
    timeline = SubElement(view, "TimelineLabels", name="bouts", toName="video")
    for label in labels:
        SubElement(timeline, "Label", value=label)
    SubElement(view, "Video", name="video", value="$video", frameRate=f"{frame_rate:g}")
    indent(view)
    return tostring(view, "unicode")


class LabelStudioFormat:
    name = "Label Studio"
    option_name = "label-studio"
    codes_recordings = True

    def matches(self, source: LabelSource) -> bool:
        document = source.document
        first_item = document[0] if isinstance(document, list) and document else document
        if not isinstance(first_item, dict):
            return False
        return not first_item.keys().isdisjoint({"data", "task", "annotation_id"})

    def read(self, source: LabelSource, context: ParseContext) -> Iterator[Annotation]:
        tasks = _list_tasks(source.document)
        has_submissions = any(task["annotations"] for task in tasks)
        for number, task in enumerate(tasks, 1):
            location = SourceLocation(source.path, f"task {task.get('id') or number}")
            video = _find_reference(task["data"], location, context)
            key = "predictions" if _get_marker(task) and not has_submissions else "annotations"
            submissions = _select_submissions(task.get(key, []))
            if not submissions:
                yield Annotation(video, Coding(location), location, kind=AnnotationKind.LISTED)
            for submission in submissions:
                yield from _read_submission(task, submission, video, location, context)

    def list_output_paths(self, directory: Path, names: Iterable[str]) -> list[Path]:
        return [directory / "label-studio.json", directory / "label-studio.xml"]

    def serialize(
        self,
        directory: Path,
        recordings: Sequence[PredictedRecording],
        labels: Sequence[str],
        step_seconds: float | None,
    ) -> dict[Path, str]:
        """Return a task for each recording and subject, and the project's labelling interface."""
        frame_rate: float = DEFAULT_FRAME_RATE
        if step_seconds:  # a whole number of frames per step, so that bouts end on frames
            frames_per_step = math.ceil(DEFAULT_FRAME_RATE * step_seconds - 1e-3)
            frame_rate = round(frames_per_step / step_seconds, 2)
        tasks = [
            _format_task(recording, subject, frame_rate)
            for recording in recordings
            for subject in recording.subjects or [""]
        ]
        has_subjects = any(recording.subjects for recording in recordings)
        tasks_path, interface_path = self.list_output_paths(directory, [])
        return {
            tasks_path: json.dumps(tasks) + "\n",
            interface_path: _format_interface(labels, frame_rate, has_subjects=has_subjects) + "\n",
        }
