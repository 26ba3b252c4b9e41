"""BORIS projects: `.boris` and `.boris.gz`."""

import itertools
import json
import math
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from data_manifest.errors import DataError
from data_manifest.intervals import Interval
from data_manifest.io.text import normalize_text
from data_manifest.labels.events import Event, EventType
from data_manifest.labels.formats.base import LabelSource, ParseContext, get_relative_link
from data_manifest.labels.formats.boris_observation import (
    EventAttributes,
    MediaFile,
    Observation,
    concatenate_media,
    convert_observation,
    create_reference,
    pair_observation_events,
    select_observations,
    warn_of_empty_observation,
)
from data_manifest.labels.prediction_marker import MODEL_MARKER, format_marker
from data_manifest.schema import NO_SUBJECT, Annotation, PredictedRecording, SourceLocation

PROJECT_SUFFIXES = (".boris", ".boris.gz")
FIRST_PLAYER = "1"
PLAYER_COUNT = 8
SHORTCUT_KEYS = string.ascii_lowercase + string.digits
# BORIS has no list of an observation's subjects, so a prediction's description has a line for each.
SUBJECT_PREFIX = "subject: "


def _get_time_offset(entry: Mapping[str, Any]) -> float:
    return float(entry.get("time offset") or 0)


def _read_player(
    entry: Mapping[str, Any], player: str, location: SourceLocation
) -> list[MediaFile]:
    """Return one player's media files, positioned on the observation's clock."""
    names = entry["file"][player]
    media_info = entry.get("media_info", {})
    player_offsets = media_info.get("offset", {})
    if "time offset second player" in entry:  # before project format 7.0
        player_offsets = {"2": entry["time offset second player"]}
    start = _get_time_offset(entry)
    if player != FIRST_PLAYER:
        start += float(player_offsets.get(player) or 0)
    if names and entry.get("media_creation_date_as_offset"):
        if len(names) > 1 or player != FIRST_PLAYER:
            raise DataError(
                f"{location}: has several files, and uses creation dates as offsets; use one file",
                code="unknown-time-offset",
            )
        start += float(media_info["media_creation_time"][names[0]])
    lengths = {name: float(length) for name, length in media_info.get("length", {}).items()}
    videos = [create_reference(name, lengths.get(name)) for name in names]
    # Only the last file's length is not needed to place the events.
    durations = [lengths[name] for name in names[:-1]]
    durations += [lengths.get(name) or math.inf for name in names[-1:]]
    return concatenate_media(videos, durations, start)


def _read_stated_interval(entry: Mapping[str, Any]) -> Interval | None:
    """Return the interval to which the observation is limited. BORIS stores 0 for no limit."""
    start, end = (float(time or 0) for time in entry.get("observation time interval") or (0, 0))
    if not (start > 0 or end > 0):
        return None
    offset = _get_time_offset(entry)
    return Interval(offset + start, offset + end if end > 0 else math.inf)


def _read_events(
    entry: Mapping[str, Any], event_types: Mapping[str, EventType], location: SourceLocation
) -> Iterator[Event[EventAttributes]]:
    for time, subject, code, modifier, *_ in entry["events"]:
        if code not in event_types:
            raise DataError(
                f"{location}: {code!r} is not in the ethogram, so its type is unknown",
                code="invalid-label",
            )
        if not math.isfinite(float(time)):
            raise DataError(f"{location}: an event of {code} has no time", code="invalid-time")
        attributes = EventAttributes(subject or NO_SUBJECT, modifier)
        yield Event(location, float(time), event_types[code], code, attributes)


def _read_observation(
    entry: Mapping[str, Any],
    event_types: Mapping[str, EventType],
    location: SourceLocation,
    context: ParseContext,
) -> Observation:
    players = {player: _read_player(entry, player, location) for player in sorted(entry["file"])}
    first_player = players.get(FIRST_PLAYER)
    playable_interval = Interval(-math.inf, math.inf)
    if first_player:
        playable_interval = Interval(first_player[0].start, first_player[-1].end)
    return Observation(
        location,
        entry.get("description", ""),
        entry.get("independent_variables", {}),
        list(itertools.chain(*players.values())),
        pair_observation_events(_read_events(entry, event_types, location), context),
        playable_interval,
        _read_stated_interval(entry),
        is_scan_sampled=bool(entry.get("media_scan_sampling_duration")),
        ethogram=frozenset(map(normalize_text, event_types)),
    )


def _check_event_times(observation: Observation, context: ParseContext) -> None:
    """Warn of events outside the videos. Raise `DataError` if all events are."""
    outside_bouts = observation.find_bouts_outside_media()
    if outside_bouts and len(outside_bouts) == len(observation.bouts):
        raise DataError(
            f"{observation.location}: all events are outside its videos, starting with one at "
            f"{outside_bouts[0][1].start:g} s; correct the observation's time offset in BORIS",
            code="time-outside-video",
        )
    for location, bout in outside_bouts:
        context.add_warning(
            f"{location}: {bout.label} at {bout.start:g} s",
            "events outside their observation's videos",
            code="events-outside-video",
        )


def _assign_shortcut_keys(labels: Sequence[str]) -> dict[str, str]:
    """Return a BORIS shortcut key for each label.

    Prefer a letter of the label. Where keys run out and repeat, BORIS offers a choice.
    """
    keys: dict[str, str] = {}
    for index, label in enumerate(labels):
        candidates = (key for key in label.lower() + SHORTCUT_KEYS if key in SHORTCUT_KEYS)
        free_keys = (key for key in candidates if key not in keys.values())
        keys[label] = next(free_keys, SHORTCUT_KEYS[index % len(SHORTCUT_KEYS)])
    return keys


def _read_predicted_subjects(description: str, project: Mapping[str, Any]) -> list[str]:
    """Return the subjects in a prediction's `description`, except renamed or deleted ones."""
    lines = set(description.splitlines())
    names = (subject["name"] for subject in project.get("subjects_conf", {}).values())
    return [normalize_text(name) for name in names if SUBJECT_PREFIX + name in lines]


def _format_observation(recording: PredictedRecording, directory: Path, date: str) -> Any:
    file = get_relative_link(recording.path, directory)
    bouts = [
        bout._replace(start=round(bout.start, 3), end=round(bout.end, 3))
        for bout in sorted(recording.bouts)
    ]
    events: list[list[Any]] = []
    for bout in bouts:
        for time, comment in ((bout.start, f"score {bout.score:.2f}"), (bout.end, "")):
            frame_index = round(time * recording.frame_rate)
            events.append([time, bout.subject, bout.label, "", comment, frame_index])
    description_lines = [format_marker(bouts, recording.content_id, recording.generator)]
    description_lines += [SUBJECT_PREFIX + name for name in recording.subjects]
    return {
        "file": {str(player): [] for player in range(1, PLAYER_COUNT + 1)} | {FIRST_PLAYER: [file]},
        "type": "MEDIA",
        "date": date,
        "description": "\n".join(description_lines),
        "time offset": 0.0,
        "events": sorted(events, key=lambda event: event[0]),
        "observation time interval": [0, 0],
        "independent_variables": {},
        "visualize_spectrogram": False,
        "visualize_waveform": False,
        "close_behaviors_between_videos": False,
        "media_info": {
            "length": {file: recording.duration},
            "fps": {file: recording.frame_rate},
            "hasVideo": {file: True},
            "hasAudio": {file: False},
            "offset": {FIRST_PLAYER: 0},
        },
    }


class BorisProjectFormat:
    name = "BORIS"
    option_name = "boris"
    codes_recordings = True

    def matches(self, source: LabelSource) -> bool:
        if source.path.name.lower().endswith(PROJECT_SUFFIXES):
            return True
        return isinstance(source.document, dict) and "behaviors_conf" in source.document

    def read(self, source: LabelSource, context: ParseContext) -> Iterator[Annotation]:
        event_types = {
            behaviour["code"]: EventType.STATE
            if behaviour["type"].casefold().startswith("state")
            else EventType.POINT
            for behaviour in source.document["behaviors_conf"].values()
        }
        entries = source.document["observations"]
        for name in select_observations(entries, context):
            entry = entries[name]
            is_predicted = MODEL_MARKER in entry.get("description", "")
            if entry["type"] != "MEDIA" or not (entry["events"] or is_predicted):
                warn_of_empty_observation(name, context)
                continue
            location = SourceLocation(source.path, f"observation {name}")
            observation = _read_observation(entry, event_types, location, context)
            if is_predicted:
                subjects = _read_predicted_subjects(observation.description, source.document)
                observation = replace(observation, predicted_subjects=subjects)
            _check_event_times(observation, context)
            yield from convert_observation(observation, context)

    def list_output_paths(self, directory: Path, names: Iterable[str]) -> list[Path]:
        return [directory / "predicted.boris"]

    def serialize(
        self,
        directory: Path,
        recordings: Sequence[PredictedRecording],
        labels: Sequence[str],
        step_seconds: float | None,
    ) -> dict[Path, str]:
        """Return one project, with an observation for each recording."""
        date = datetime.now().isoformat(timespec="seconds")
        keys = _assign_shortcut_keys(labels)
        blanks = dict.fromkeys(("description", "color", "category", "excluded", "coding map"), "")
        ethogram = [
            {"type": "State event", "key": keys[label], "code": label, "modifiers": {}, **blanks}
            for label in labels
        ]
        subjects = dict.fromkeys(name for recording in recordings for name in recording.subjects)
        subject_entries = [{"key": "", "name": name, "description": ""} for name in subjects]
        project = {
            "project_format_version": "7.0",
            "project_name": MODEL_MARKER,
            "project_date": date,
            "project_description": MODEL_MARKER,
            "time_format": "hh:mm:ss",
            "behaviors_conf": dict(enumerate(ethogram)),
            "observations": {
                recording.name: _format_observation(recording, directory, date)
                for recording in recordings
            },
            "subjects_conf": dict(enumerate(subject_entries)),
            "independent_variables": {},
            "coding_map": {},
            "converters": {},
            "behavioral_categories": [],
            "behaviors_coding_map": [],
        }
        return {self.list_output_paths(directory, [])[0]: json.dumps(project)}
