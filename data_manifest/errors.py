"""Errors and warnings about the input, each with a stable code."""

from collections.abc import Iterable
from dataclasses import dataclass


class DataError(ValueError):
    """Invalid input. The message names the file and the cause.

    `code` identifies the cause in kebab case. It is stable across releases; the message is not.
    """

    def __init__(self, *args: object, code: str = "invalid-input") -> None:
        super().__init__(*args)
        self.code = code


@dataclass(frozen=True)
class ScanWarning:
    """A finding that does not stop the scan. `code` is stable across releases; the text is not."""

    description: str
    code: str
    items: tuple[str, ...] = ()  # the affected videos, rows or names

    def __str__(self) -> str:
        if not self.items:
            return self.description
        return f"{self.description}: {len(self.items):,} ({format_truncated_list(self.items, 3)})"


def warn_about(items: Iterable[str], description: str, *, code: str) -> list[ScanWarning]:
    """Return one warning that lists the distinct `items`, or no warning if there are none."""
    distinct_items = tuple(dict.fromkeys(items))
    return [ScanWarning(description, code, distinct_items)] if distinct_items else []


def format_truncated_list(names: Iterable[str], max_count: int = 5) -> str:
    """Join the first `max_count` names, and state how many are omitted."""
    names = list(names)
    text = ", ".join(names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count:,} more"
    return text
