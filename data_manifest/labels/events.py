"""Pairing the start and stop events of a log into bouts."""

from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from data_manifest.errors import DataError
from data_manifest.schema import SourceLocation


class EventType(Enum):
    START = "START"
    STOP = "STOP"
    POINT = "POINT"
    STATE = "STATE"  # a start or a stop: only the order determines which


class Event[Payload](NamedTuple):
    location: SourceLocation
    time: float
    type: EventType
    label: str
    payload: Payload


def pair_events[Payload](
    events: Iterable[Event[Payload]],
) -> Iterator[tuple[Event[Payload], Event[Payload]]]:
    """Yield the first and last event of each bout, given the events of one subject and behaviour.

    A point event is paired with itself. Simultaneous events keep their order.
    """
    open_event = None
    for event in sorted(events, key=lambda event: event.time):
        if event.type is EventType.POINT:
            yield event, event
        elif event.type is (EventType.START if open_event else EventType.STOP):
            state = "has already started" if open_event else "has not started"
            raise DataError(
                f"{event.location}: {event.type.value} of {event.label}, which {state}",
                code="unpaired-event",
            )
        elif open_event:
            yield open_event, event
            open_event = None
        else:
            open_event = event
    if open_event:
        raise DataError(
            f"{open_event.location}: {open_event.label} starts at {open_event.time:g} and never "
            "stops; add its stop (in BORIS, with Fix unpaired events)",
            code="unpaired-event",
        )
