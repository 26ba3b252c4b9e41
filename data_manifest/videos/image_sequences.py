"""Detection and ordering of a video's frames among a directory's images, by file name."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from data_manifest.errors import format_truncated_list

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
NUMBER = re.compile(r"\d+(?:\.\d+)?")
COUNTER = re.compile(r"(.*?)(\d+)\)?")
YEAR_LAST_DATE = re.compile(r"(?<!\d)(\d\d)[-_.](\d\d)[-_.]((?:19|20)\d\d)(?!\d)")
# A number, or a timestamp that consists of several numbers.
FIELD = re.compile(
    rf"""(?:
        (?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d\d*       # a date
        | \d\d[-_.]\d\d[-_.](?:19|20)\d\d(?!\d)         # a date with its year last
        | \d{{10,}}                                     # Unix time
        | \d\d?[-_.:h][0-5]\d[-_.:m][0-5]\d(?!\d)       # a time of day
        | (?!00)[0-2]\d[0-5]\d[0-5]\d(?!\d)
    )(?:(?:[-_.:Thms\ ]|\ at\ )\d\d+)*(?:[-_.]\d(?![-_.]?\d))?
    | {NUMBER.pattern}""",
    re.VERBOSE,
)
# A fraction of the frame count, at least 2 images. More could be a second video, or part of it.
MAX_UNRELATED_FRACTION = 0.1


class ImageSequence(NamedTuple):
    names: list[str]
    error: str = ""  # why the images are not one video


def list_frame_files(directory: Path) -> list[Path]:
    sequence = find_image_sequence(path.name for path in directory.iterdir())
    return [directory / name for name in sequence.names]


def find_image_sequence(names: Iterable[str]) -> ImageSequence:
    """Return the frames among `names` in order, without flow, masks and a few unrelated images."""
    names_by_pattern = _group_by_pattern(names)
    if not names_by_pattern:
        return ImageSequence([])
    if len(names_by_pattern) > 1:
        ordered_names = _sort_by_leading_counter([*chain(*names_by_pattern.values())])
        if ordered_names:
            return ImageSequence(ordered_names)
    main_key = max(sorted(names_by_pattern), key=lambda key: len(names_by_pattern[key]))
    frames = names_by_pattern.pop(main_key)
    unrelated_names = [
        name
        for (pattern, _), pattern_names in names_by_pattern.items()
        if not _is_companion_pattern(pattern, main_key[0])
        for name in pattern_names
    ]
    max_unrelated = min(len(frames) - 1, max(2, MAX_UNRELATED_FRACTION * len(frames)))
    if len(frames) > 1 and len(unrelated_names) > max_unrelated:
        return _reject_multiple_sequences(frames + unrelated_names, frames[0], unrelated_names[0])
    return _sort_frames(frames)


def _get_stem(name: str) -> str:
    return name.rpartition(".")[0]


def _group_by_pattern(names: Iterable[str]) -> dict[tuple[str, str], list[str]]:
    """Group numbered images by their stem, with `/` for each number.

    The key's second element is the suffix if two images share a stem, and otherwise empty.
    """
    stems = {
        name: _get_stem(name)
        for name in sorted(names)
        if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith((".", "flow_"))
    }
    has_duplicate_stems = len(set(stems.values())) < len(stems)
    names_by_pattern: dict[tuple[str, str], list[str]] = {}
    for name, stem in stems.items():
        pattern = NUMBER.sub("/", stem)
        if "/" in pattern:
            suffix = name[len(stem) :] if has_duplicate_stems else ""
            names_by_pattern.setdefault((pattern, suffix), []).append(name)
    return names_by_pattern


def _sort_frames(frames: list[str]) -> ImageSequence:
    stems = [*map(_get_stem, frames)]
    keys = _parse_trailing_counters(stems)
    if not keys:
        dates = {date.groups() for date in map(YEAR_LAST_DATE.search, stems) if date}
        if sum(len(set(part)) > 1 for part in zip(*dates, strict=True)) > 1:
            return ImageSequence(frames, "the dates in its image names need the year first")
        keys = _parse_ordering_field(stems)
    name_by_key: dict[tuple, str] = {}
    for key, name in zip(keys, frames, strict=True):
        if name_by_key.setdefault(key, name) != name:
            return _reject_multiple_sequences(frames, name_by_key[key], name)
    return ImageSequence([name_by_key[key] for key in sorted(keys)])


def _is_companion_pattern(pattern: str, main_pattern: str) -> bool:
    """Return whether `pattern` extends `main_pattern` without a number, as in 7_mask.png."""
    extension = pattern.removeprefix(main_pattern)
    return pattern.startswith(main_pattern) and bool(extension) and "/" not in extension


def _sort_by_leading_counter(names: list[str]) -> list[str]:
    """Sort names such as 7_walk.jpg and 8_run.jpg. Return [] if they have no common counter."""
    parts = [re.split(r"(\d+)", name, maxsplit=1) for name in names]
    if len({prefix for prefix, _, _ in parts}) > 1:
        return []
    if any(remainder.lower() in IMAGE_SUFFIXES for _, _, remainder in parts):
        return []
    numbers = [int(number) for _, number, _ in parts]
    if not _are_consecutive(numbers):
        return []
    return [name for _, name in sorted(zip(numbers, names, strict=True))]


def _reject_multiple_sequences(names: list[str], *examples: str) -> ImageSequence:
    return ImageSequence(
        names,
        f"contains more than one image sequence ({format_truncated_list(examples)}); "
        "move each to a separate directory",
    )


def _parse_trailing_counters(stems: list[str]) -> list[tuple]:
    """Return each stem's last number, or [] if more differs or it is a fraction of a second."""
    matches = [match for match in map(COUNTER.fullmatch, stems) if match]
    if len(matches) < len(stems) or len({match[1] for match in matches}) > 1:
        return []
    numbers = [int(match[2]) for match in matches]
    if re.fullmatch(r"\d+\.", matches[0][1]) and not _are_consecutive(numbers):
        return []
    return [(number,) for number in numbers]


def _parse_ordering_field(stems: list[str]) -> list[tuple]:
    """Return each stem's value in the field that counts frames, else in the first that varies."""
    field_pattern = FIELD if len({FIELD.sub("/", stem) for stem in stems}) == 1 else NUMBER
    rows = (
        [tuple(map(Decimal, NUMBER.findall(field))) for field in field_pattern.findall(stem)]
        for stem in stems
    )

    def rank_column(column: list[tuple]) -> tuple[bool, bool]:
        return _are_consecutive([field[0] for field in column]), len(set(column)) > 1

    return max((list(column) for column in zip(*rows, strict=False)), key=rank_column)


def _are_consecutive(numbers: Sequence[int] | Sequence[Decimal]) -> bool:
    first = int(min(numbers))
    return sorted(numbers) == [*range(first, first + len(numbers))]
