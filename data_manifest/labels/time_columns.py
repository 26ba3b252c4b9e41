"""The time ranges of a table: which columns give them, in which unit, and whether they agree."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence

from data_manifest.errors import DataError
from data_manifest.io.tables import Row
from data_manifest.io.workbook import HOURS_AND_MINUTES_SUFFIX
from data_manifest.schema import SourceLocation, TimeColumn, TimeValue

START = "start"
END = "end"
DURATION = "duration"
FRAMES = "frames"
CLOCK = "clock"
ROLE_PATTERNS = {
    START: "t?start(?:s|ed|ing)?|begin(?:s|ning)?|onset|from|first(?=frame)|^tmin$",
    END: "t?end(?:s|ed|ing)?|t?stop(?:s|ped)?|offset|finish|until|to|last(?=frame)|^tmax$",
    DURATION: "duration|dur|length",
}
UNIT_PATTERNS = {
    CLOCK: "(?:hh?mm?|mm)ss?(?:ms|msec|mmm|f+|s+)?|timecode|tc|clock",
    "s": "s|secs?|seconds?|ssmsec",
    "ms": "ms|msecs?|millis|millisecs?|milliseconds?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    FRAMES: "f|frames?(?:number|num|no|nr|index|idx|id)?|imageindex",
}
SECONDS_PER_UNIT = {"ms": 0.001, "min": 60, "h": 3600}
FILLER_PATTERN = "(?:timestamp|time|point|bout|event|clip|segment|action|behaviou?r)*"
IGNORED_WORDS = {"t", "ts", "in", "at", "of"}
# Names that need not denote a time. They are used only if no other column has their role.
AMBIGUOUS_NAMES = {"from", "to", "length"}
# If several columns have one role, these take precedence.
PREFERRED_NAME = re.compile(r"(start|end)(_(s|sec|seconds|time))?|time_(start|end)|stop")
TIME_LIKE_NAME = re.compile(
    r"(.*_)?(start|begin|onset|stop|end|offset)(time|frame|pts|index|sample|[un]s)?\d*(_.*)?"
    r"|((video|media|event|bout)_)?(time(stamp|code|s)?|t\d?|frame|sec(ond)?s|ms|interval)"
    r"(_?(range|span|in|out|in_video))?"
    rf"(_({'|'.join(UNIT_PATTERNS.values())}|\d|[hms_]+|number|index|id))?"
    r"|(in|out)(_?(point|time|frame))?"
)
NON_TIME_WORDS = {"x", "y", "z", "date", "day", "year", "age", "position", "weight", "score"}
TIME_CELL = re.compile(
    r"(?:(?:(\d+):)?(\d+):)?((?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?0?\d)?)\s*([a-z]*)", re.I
)
PLAIN_SECONDS = re.compile(r"[0-9]{1,9}(?:\.([0-9]{1,6}))?")  # needs no rounding
# Those that cannot be a decimal separator: 1,200.5 and 1.200,5 and 1 200.
THOUSANDS_SEPARATOR = re.compile(r"(?<=\d)(,(?=\d{3}\.)|\.(?=\d{3},)|\s(?=\d{3}\b))")
TIME_LIKE_CELL = re.compile(r".*\d:\d|(?!\d+([-/.])\d+\1\d+$)[-+.,\[(]?\d")  # but no date
# Datavyu's HH:MM:SS:mmm. A timecode, whose last field counts frames, has two digits there.
DATAVYU_TIME = re.compile(r"(\d+:\d\d:\d\d):(\d{3})")
NON_SECOND_UNITS = (FRAMES, *SECONDS_PER_UNIT)
MAX_TIME_CHARACTERS = 64
TOLERANCE_SECONDS = 0.1  # between columns that state the same time
EPSILON_SECONDS = 1e-6


def _parse_unit(word: str) -> str | None:
    """Return the key of `UNIT_PATTERNS` that `word` spells, or None."""
    for unit, pattern in UNIT_PATTERNS.items():
        if re.fullmatch(pattern, word):
            return unit
    return None


def _parse_column_name(name: str) -> TimeColumn | None:
    """Parse a name such as `stop_time_ms`. Return None unless all of it is recognised."""
    letters = "".join(word for word in name.split("_") if word not in IGNORED_WORDS)
    for role, role_pattern in ROLE_PATTERNS.items():
        for unit, unit_pattern in {**UNIT_PATTERNS, "": ""}.items():
            forms = [f"({role_pattern}){FILLER_PATTERN}({unit_pattern})"]
            if "_" in name or unit == FRAMES:  # `send` is not an end in seconds
                forms.append(f"({unit_pattern}){FILLER_PATTERN}({role_pattern})")
            if any(re.fullmatch(FILLER_PATTERN + form + FILLER_PATTERN, letters) for form in forms):
                return TimeColumn(name, role, unit)
    return None


def parse_seconds(text: str, location: SourceLocation, separator: str) -> float | None:
    """Return the seconds in a cell of a table with `separator`, or None if it is empty."""
    if not text:
        return None
    return _parse_time(TimeColumn("", START, ""), text, location, separator).value


def parse_number(text: str, separator: str) -> float | None:
    """Return the number in a cell of a table with `separator`; None if invalid or ambiguous."""
    text = THOUSANDS_SEPARATOR.sub("", text).replace("\u2212", "-")
    is_ambiguous = separator != ";" and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text)
    if is_ambiguous or not re.fullmatch(
        r"[-+]?(\d{1,12}([.,]\d*)?|[.,]\d+)([eE][-+]?\d\d?)?", text
    ):
        return None
    return float(text.replace(",", "."))


def _parse_frame_index(column: TimeColumn, text: str, location: SourceLocation) -> TimeValue:
    match = re.fullmatch(r"(\d{1,12})([.,](0{1,2}|0{4,}))?", THOUSANDS_SEPARATOR.sub("", text))
    if not match:
        raise DataError(
            f"{location}: {column.name} is {text[:MAX_TIME_CHARACTERS]!r}; "
            "write a frame number in digits only, counted from 0",
            code="invalid-time",
        )
    return TimeValue(column, text, int(match[1]), 0)


def _parse_time(
    column: TimeColumn, text: str, location: SourceLocation, separator: str
) -> TimeValue:
    if column.unit in ("", "s") and (match := PLAIN_SECONDS.fullmatch(text)):  # the fast path
        return TimeValue(column, text, float(text), 0.1 ** len(match[1] or ""))
    if text.endswith(HOURS_AND_MINUTES_SUFFIX):
        raise DataError(
            f"{location}: Excel stores {text.split()[0]} as hours and minutes; "
            "write seconds, or hours, minutes and seconds, such as 0:01:05",
            code="ambiguous-time",
        )
    if column.unit == FRAMES:
        return _parse_frame_index(column, text, location)
    match = None
    if len(text) <= MAX_TIME_CHARACTERS:
        match = TIME_CELL.fullmatch(DATAVYU_TIME.sub(r"\1.\2", THOUSANDS_SEPARATOR.sub("", text)))
    unit = _parse_unit(match[4].lower()) if match and match[4] else column.unit
    if not match or unit is None or unit == FRAMES:
        raise DataError(
            f"{location}: {text[:MAX_TIME_CHARACTERS]!r} is not a time; "
            "write seconds, such as 75.5, or 1:15.5",
            code="invalid-time",
        )
    hours, minutes, number, _ = match.groups("")
    if (unit == CLOCK and not minutes) or (unit == "h" and minutes and not hours):
        raise DataError(
            f"{location}: {text!r} is ambiguous under {column.name}; write it as 0:01:15.5",
            code="ambiguous-time",
        )
    if not minutes:
        _check_decimal_separator(number, unit, location, separator)
    scale = 1 if minutes else SECONDS_PER_UNIT.get(unit, 1)
    number = number.replace(",", ".")
    seconds = 3600 * int(hours or 0) + 60 * int(minutes or 0) + float(number) * scale
    resolution = scale * 0.1 ** len(number.partition(".")[2])
    return TimeValue(column, text, round(seconds, 6), resolution)


def _check_decimal_separator(
    number: str, unit: str, location: SourceLocation, separator: str
) -> None:
    """Raise if the separator in a number such as `1,234` could also separate thousands."""
    match = re.fullmatch(r"([1-9]\d{0,2})([.,])(\d{3})", number)
    if not match:
        return
    if unit == "ms":
        advice = "write whole milliseconds, in digits only"
    elif match[2] == "," and separator != ";":
        advice = "write one of those"
    else:
        return
    raise DataError(
        f"{location}: {number} could be {match[1]}.{match[3]} or {match[1]}{match[3]} "
        f"{unit or 'seconds'}; {advice}",
        code="ambiguous-time",
    )


def _rank_column(column: TimeColumn) -> tuple[bool, ...]:
    """Return a key by which the preferred column of a role sorts first."""
    return (
        column.name != column.role,
        not PREFERRED_NAME.fullmatch(column.name),
        column.name in AMBIGUOUS_NAMES,
        column.unit == FRAMES,
    )


def _describe_first_time(name: str, rows: Sequence[Row]) -> str:
    """Describe the first cell of column `name` that could be a time. Return "" if none could."""
    for location, row in rows:
        if TIME_LIKE_CELL.match(row[name]):
            return f"{location}: {name} is {row[name][:MAX_TIME_CHARACTERS]!r}"
    return ""


class TimeColumns:
    """The columns of one table that give its time ranges."""

    def __init__(self, names: Sequence[str], rows: Sequence[Row], separator: str) -> None:
        parsed_columns = {name: _parse_column_name(name) for name in names}
        column_by_name = {name: column for name, column in parsed_columns.items() if column}
        columns = [
            column
            for name, column in column_by_name.items()
            if PREFERRED_NAME.fullmatch(name) or _describe_first_time(name, rows)
        ]
        columns.sort(key=_rank_column)
        if not any(column.role == START for column in columns):
            columns = [column for column in columns if column.role != DURATION]
        # These define the range. The other columns are only checked against them.
        self._primary_columns = {column.role: column for column in reversed(columns)}
        if END in self._primary_columns:
            self._primary_columns.pop(DURATION, None)
        self.roles = set(self._primary_columns)
        self.primary_names = {column.name for column in self._primary_columns.values()}
        self._columns = [
            column
            for column in columns
            if column.name in self.primary_names or column.name not in AMBIGUOUS_NAMES
        ]
        self._separator = separator
        self._check_unused_columns([name for name in names if name not in column_by_name], rows)
        self._check_primary_columns(rows)

    def _check_unused_columns(self, names: Iterable[str], rows: Sequence[Row]) -> None:
        """Raise `DataError` if one of the columns `names` looks like a time."""
        for name in names:
            could_be_duration = self.roles == {START} and name.startswith(DURATION)
            could_be_time = TIME_LIKE_NAME.fullmatch(name) and NON_TIME_WORDS.isdisjoint(
                name.split("_")
            )
            if (could_be_duration or could_be_time) and (cell := _describe_first_time(name, rows)):
                raise DataError(
                    f"{cell}, which looks like a time that would not be used. Name the columns of "
                    "a range start and end, with their unit if it is not seconds (start_ms, "
                    "end_frame). If it is something else, give it another name",
                    code="unused-time-column",
                )

    def _check_primary_columns(self, rows: Sequence[Row]) -> None:
        """Raise `DataError` if the role or the unit of a time column is ambiguous."""
        columns = self._primary_columns
        if self.roles == {END} and "offset" in columns[END].name:
            raise DataError(
                f"{_describe_first_time(columns[END].name, rows)}, which without an onset could be "
                "the start or the end; name it start or end",
                code="ambiguous-column",
            )
        units = [column.unit for column in columns.values() if column.unit in NON_SECOND_UNITS]
        for column in columns.values():
            if units and not column.unit and (cell := _describe_first_time(column.name, rows)):
                raise DataError(
                    f"{cell}, which could be in seconds or in {units[0]}; "
                    f"name it {column.name}_s or {column.name}_{units[0]}",
                    code="ambiguous-column",
                )

    def parse_row(self, row: Mapping[str, str], location: SourceLocation) -> tuple[TimeValue, ...]:
        """Return a value for each of the row's cells that holds a time."""
        values = []
        for column in self._columns:
            text = row[column.name]
            if text and (column.name in self.primary_names or TIME_LIKE_CELL.match(text)):
                values.append(_parse_time(column, text, location, self._separator))
        return tuple(values)


def has_frame_indices(values: Iterable[TimeValue]) -> bool:
    return any(value.column.unit == FRAMES for value in values)


def _convert_to_seconds(
    value: TimeValue, start: float, location: SourceLocation, frame_times: Sequence[float]
) -> float:
    """Return the time in the video that `value` denotes. A duration counts from `start`."""
    role = value.column.role
    if value.column.unit != FRAMES:
        return round(value.value + (start if role == DURATION else 0), 6)
    frame_count = len(frame_times) - 1
    index = int(value.value)
    if role == DURATION:
        index += bisect_left(frame_times, start - EPSILON_SECONDS)
    if index > (frame_count - 1 if role == START else frame_count):
        raise DataError(
            f"{location}: {value.column.name} is {value.text}, but the video has {frame_count:,} "
            "frames; count them from 0 in this file, or give seconds",
            code="time-outside-video",
        )
    if role == END:
        index += 1  # the end frame is part of the range
    return round(float(frame_times[min(index, frame_count)]), 6)


def _resolve_time(
    values: Sequence[TimeValue],
    start: float,
    location: SourceLocation,
    frame_times: Sequence[float],
) -> float | None:
    """Return the time of the first value, after checking that the others agree with it."""
    if not values:
        return None
    primary, *other_values = values
    time = _convert_to_seconds(primary, start, location, frame_times)
    if not other_values:
        return time
    tolerance = TOLERANCE_SECONDS + EPSILON_SECONDS
    if frame_times:
        tolerance += 2 * (frame_times[-1] - frame_times[0]) / (len(frame_times) - 1)
    for other in other_values:
        interpretations = [other]
        unit = primary.column.unit
        if not other.column.unit and unit in NON_SECOND_UNITS:  # as for `duration` beside `end_ms`
            scaled_value = other.value * SECONDS_PER_UNIT.get(unit, 1)
            column = other.column._replace(unit=unit)
            interpretations.append(TimeValue(column, other.text, scaled_value, 0))
        rounding_error = max(primary.resolution, other.resolution) - EPSILON_SECONDS
        differences = (
            abs(_convert_to_seconds(value, start, location, frame_times) - time)
            for value in interpretations
        )
        if all(difference > max(tolerance, rounding_error) for difference in differences):
            other_time = _convert_to_seconds(other, start, location, frame_times)
            raise DataError(
                f"{location}: {primary.column.name} {primary.text} and {other.column.name} "
                f"{other.text} contradict each other ({time:g} s and {other_time:g} s into the "
                "video); correct one, or rename the column that is not about this range",
                code="conflicting-times",
            )
    return time


def resolve_time_range(
    values: Sequence[TimeValue], location: SourceLocation, frame_times: Sequence[float] = ()
) -> tuple[float | None, float | None]:
    """Return the start and the end in seconds; None where the row does not give one.

    `frame_times` has the time of each frame, then the end of the last. Only frame indices need it.
    """
    start_values = [value for value in values if value.column.role == START]
    end_values = [value for value in values if value.column.role == END]
    if start_values or end_values:
        end_values += [value for value in values if value.column.role == DURATION]
    start = _resolve_time(start_values, 0, location, frame_times)
    end = _resolve_time(end_values, start or 0, location, frame_times)
    if start is not None and end is not None and end < start:
        raise DataError(
            f"{location}: the end, {end:g} s, is before the start, {start:g} s",
            code="invalid-interval",
        )
    return start, end
