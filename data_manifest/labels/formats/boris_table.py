"""The tables that BORIS exports: tabular events and aggregated events."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from data_manifest.errors import DataError, format_truncated_list
from data_manifest.io.tables import Row, Table, normalize_column_name
from data_manifest.labels.events import Event, EventType
from data_manifest.labels.formats.base import LabelSource, ParseContext
from data_manifest.labels.formats.boris_observation import (
    TOLERANCE_SECONDS,
    EventAttributes,
    LocatedBout,
    MediaFile,
    Observation,
    concatenate_media,
    convert_observation,
    create_reference,
    pair_observation_events,
    select_observations,
    warn_of_empty_observation,
)
from data_manifest.labels.time_columns import parse_seconds
from data_manifest.schema import NO_SUBJECT, Annotation, Bout, SourceLocation

MEDIA_COLUMNS = ("media_file_name", "media_file", "media_file_path")
MISSING_VALUES = ("", "NA", "Not found", "LIVE")
OFFSET_COLUMN = "time_offset_s"
PLAYER_SOURCES = re.compile(r"player #\d:(.*?)(\|player #\d:.*)?$")


def _index_columns(header: Sequence[str]) -> dict[str, int]:
    """Return the index of each column name, of which an independent variable may repeat any.

    The variables follow the observation's columns, and precede Subject and the event's columns.
    """
    indices: dict[str, int] = {}
    for index, name in enumerate(header):
        indices.setdefault(name, index)
    subject_index = max((i for i, name in enumerate(header) if name == "subject"), default=0)
    for index, name in enumerate(header[subject_index:], subject_index):
        indices[name] = index
    return indices


def _read_rows_by_observation(table: Table) -> dict[str, list[Row]]:
    # BORIS 7 writes the observation's fields above the header of its tabular events.
    preamble: dict[str, str] = {}
    for cells in table.preamble:
        if len(cells) > 1:
            preamble.setdefault(normalize_column_name(cells[0]), cells[1])
    indices = _index_columns(table.header)
    rows = defaultdict(list)
    for location, cells in table.read_records():
        row = preamble | {name: cells[index] for name, index in indices.items()}
        if row["behavior"]:
            rows[row.get("observation_id", "")].append((location, row))
    return rows


class _ObservationParser:
    """Parses the rows of one observation."""

    def __init__(
        self, table: Table, location: SourceLocation, rows: list[Row], context: ParseContext
    ) -> None:
        self._table = table
        self._location = location
        self._context = context
        self._is_aggregated = {"start_s", "stop_s"} <= set(table.header)
        time_column = "start_s" if self._is_aggregated else "time"
        self._rows = sorted(rows, key=lambda row: self._parse_time(row[1][time_column], row[0]))
        self._fields = self._rows[0][1]
        self._offset = self._parse_time(self._fields.get(OFFSET_COLUMN) or "0", location)

    def _parse_time(self, text: str, location: SourceLocation) -> float:
        seconds = parse_seconds(text.strip().removeprefix("-"), location, self._table.separator)
        if seconds is None:
            raise DataError(f"{location}: has no time", code="missing-time")
        return -seconds if text.startswith("-") else seconds

    def _read_bouts(self) -> list[LocatedBout]:
        type_column = "behavior_type" if "behavior_type" in self._table.header else "status"
        bouts = []
        events = []
        for location, row in self._rows:
            subject = row.get("subject") or NO_SUBJECT
            type_name = row[type_column].upper()
            if self._is_aggregated:
                start = self._parse_time(row["start_s"], location)
                end = start if type_name == "POINT" else self._parse_time(row["stop_s"], location)
                if end < start:
                    raise DataError(
                        f"{location}: the stop, {end:g} s, is before the start, {start:g} s",
                        code="invalid-interval",
                    )
                bouts.append((location, Bout(start, end, row["behavior"], subject)))
            elif type_name in ("START", "STOP", "POINT"):
                time = self._parse_time(row["time"], location)
                modifiers = (cell for name, cell in row.items() if name.startswith("modifier"))
                attributes = EventAttributes(subject, "|".join(modifiers))
                event_type = EventType(type_name)
                events.append(Event(location, time, event_type, row["behavior"], attributes))
            else:
                raise DataError(
                    f"{location}: {type_name!r} is not START, STOP or POINT", code="malformed-table"
                )
        return bouts + pair_observation_events(events, self._context)

    def _read_listed_media(self) -> list[MediaFile] | None:
        """Return the first player's files if the table lists them, as it does since BORIS 8."""
        sources = PLAYER_SOURCES.match(self._fields.get("source", ""))
        if not sources:
            return None
        if sources[2]:
            self._context.add_warning(
                self._location,
                "tables of several players, of which only the first is read",
                code="unread-players",
            )
        duration_cell = self._fields.get("media_duration_s", "").partition("|")[0]
        if not duration_cell:
            return None
        durations = [self._parse_time(text, self._location) for text in duration_cell.split(";")]
        names = _split_file_names(sources[1], len(durations))
        if len(names) != len(durations):
            raise DataError(
                f"{self._location}: cannot divide {sources[1]!r} into {len(durations)} file names; "
                "give the BORIS project instead",
                code="ambiguous-video",
            )
        videos = [*map(create_reference, names, durations)]
        return concatenate_media(videos, durations, self._offset)

    def _infer_media(self) -> list[MediaFile]:
        """Return the files that the events name, with the durations of the videos themselves."""
        column = next((name for name in MEDIA_COLUMNS if name in self._fields), None)
        if not column:
            raise DataError(
                f"{self._location}: has no column Media file; export it again, or give the project",
                code="missing-video-name",
            )
        names = dict.fromkeys(row[column] for _, row in self._rows)
        videos = [create_reference(name) for name in names if name not in MISSING_VALUES]
        results = [self._context.find_duration(video, self._location.file) for video in videos]
        if results in ([], [None]):
            return [MediaFile(video, self._offset, math.inf) for video in videos]
        durations = [duration for duration in results if duration is not None]
        total_cell = self._fields.get("total_length", "")
        stated_total = None
        if total_cell not in MISSING_VALUES:
            stated_total = self._parse_time(total_cell, self._location)
        if len(videos) == 1 and stated_total and stated_total < durations[0]:
            videos = [videos[0]._replace(duration=stated_total)]  # checked with all durations
        elif None in results or not math.isclose(
            stated_total or sum(durations), sum(durations), rel_tol=0.01, abs_tol=TOLERANCE_SECONDS
        ):
            raise DataError(
                f"{self._location}: its files ({format_truncated_list(v.name for v in videos)}) "
                f"have a total length of {total_cell} s, and those present {sum(durations):.1f} s, "
                "so the start of each is unknown; give the BORIS project instead",
                code="duration-mismatch",
            )
        return concatenate_media(videos, durations, self._offset)

    def _check_event_times(self, observation: Observation) -> None:
        """Raise `DataError` if an event is outside the video, which implies an unstated offset."""
        outside_bouts = observation.find_bouts_outside_media()
        media_end = observation.media[-1].end
        # A point event on the last frame is at the end of the media, and harmless.
        outside_bouts = [
            (location, bout)
            for location, bout in outside_bouts
            if not media_end <= bout.end <= media_end + TOLERANCE_SECONDS
        ]
        if OFFSET_COLUMN not in self._fields:
            limit = media_end + TOLERANCE_SECONDS
            outside_bouts += [entry for entry in observation.bouts if entry[1].end > limit]
        is_present = any(
            self._context.find_video(file.video, self._location.file) for file in observation.media
        )
        if outside_bouts and is_present:
            location, bout = outside_bouts[0]
            raise DataError(
                f"{location}: {bout.label} at {bout.start:.3f} to {bout.end:.3f} s is outside the "
                f"video, which ends at {media_end:g} s. The times may include a time offset or a "
                "creation date that the table does not state; give the BORIS project instead",
                code="unknown-time-offset",
            )

    def parse(self) -> Observation:
        media = self._read_listed_media() or self._infer_media()
        description = self._fields.get("description", "")
        observation = Observation(
            self._location, description, self._fields, media, self._read_bouts()
        )
        if media:
            self._check_event_times(observation)
        return observation


def _split_file_names(text: str, count: int) -> list[str]:
    """Split names that BORIS joined with `;`, which a name may contain too."""
    if count == 1:
        return [text]
    names = text.split(";")
    return names if len(names) == count else re.findall(r"(.+?\.\w{2,5})(?:;|$)", text)


class BorisTableFormat:
    name = "BORIS"
    codes_recordings = True

    def matches(self, source: LabelSource) -> bool:
        header = set(source.header)
        has_times = {"start_s", "stop_s"} <= header or "time" in header
        has_type = "status" in header or "behavior_type" in header
        is_vidrec_table = "video" in header and "observation_id" not in header
        return "behavior" in header and has_times and has_type and not is_vidrec_table

    def read(self, source: LabelSource, context: ParseContext) -> Iterator[Annotation]:
        table = source.get_table()
        rows: Mapping[str, list[Row]] = _read_rows_by_observation(table)
        for name in select_observations(rows, context):
            location = SourceLocation(source.path, f"observation {name}")
            observation = _ObservationParser(table, location, rows[name], context).parse()
            if observation.media:
                yield from convert_observation(observation, context)
            else:
                warn_of_empty_observation(name, context)
