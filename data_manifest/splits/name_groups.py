"""Fields of video paths that may identify a person or source."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from data_manifest.labels.formats.base import SUBSET_BY_NAME
from data_manifest.schema import Sample

PERSON_WORDS = (
    "person|subject|subj|sub|actor|participant|patient|child|kid|user|signer|speaker|performer|"
    "player|student|animal|mouse|rat|dog|group|source"
)
# Words that precede a number or value which does not identify a person.
CONDITION_WORDS = (
    "cam|camera|view|angle|take|trial|rep|clip|part|seg|segment|frames?|img|vid|video|dsc|mov"
)
CAMERA_PREFIXES = "gopr|gp|gx|gh|gl|gs|dji|mvi"
VIEW_WORDS = {"front", "back", "side", "left", "right", "top", "near", "far", "indoor", "outdoor"}
WORD_START = r"(?<![^\W\d_])"
NUMBER_VALUE = r"[\W_]?0*(\d+)"
TEXT_VALUE = r"[-_ ]([^\W_]+)"
TOKEN = re.compile(r"[^\W\d_]+|\d+")
NUMBERED_CONDITION = re.compile(rf"{WORD_START}({CONDITION_WORDS})[\W_]?\d{{1,5}}(?!\d)")
# A pattern for a prefix and its value, and whether the prefix states that the value is a person.
PREFIX_PATTERNS = (
    (re.compile(rf"{WORD_START}({PERSON_WORDS})(?:{NUMBER_VALUE}|{TEXT_VALUE})"), True),
    (re.compile(rf"{WORD_START}(p|g|id){NUMBER_VALUE}"), False),
    (re.compile(rf"{WORD_START}(s){NUMBER_VALUE}"), False),
)


class NameField(NamedTuple):
    values: list[str]  # one entry per video; "" if its path lacks the field
    is_explicit: bool  # it identifies people by its form; else their appearance must confirm it


def _split_path(sample: Sample) -> tuple[str, str]:
    """Return the directory and the stem in lower case, without the class and subset names."""
    *directories, name = sample.path.casefold().split("/")
    label_pattern = r"[\W_]*".join(map(re.escape, TOKEN.findall(sample.stratum.casefold())))
    stem = posixpath.splitext(name)[0]
    if label_pattern and not sample.stratum.isdecimal():
        stem = re.sub(rf"{WORD_START}{label_pattern}(?![^\W\d_])", "_", stem)
    remaining_directories = (
        directory
        for directory in directories
        if directory not in SUBSET_BY_NAME and not re.fullmatch(label_pattern, directory)
    )
    return "/".join(remaining_directories), stem


def _tokenize_stem(stem: str) -> list[str]:
    tokens = TOKEN.findall(NUMBERED_CONDITION.sub("_", stem))
    return [token for token in tokens if token not in VIEW_WORDS]


def _is_personal_name(token: str) -> bool:
    is_reserved = re.fullmatch(f"{CONDITION_WORDS}|{CAMERA_PREFIXES}", token)
    return token.isalpha() and len(token) > 1 and not is_reserved


def _list_leading_fields(stems: Sequence[str]) -> Iterator[NameField]:
    """Yield the first token that varies, then the first two: names go from general to specific."""
    rows = [_tokenize_stem(stem) for stem in stems]
    start = 0
    while rows[0][start:] and all(row[start : start + 1] == [rows[0][start]] for row in rows):
        start += 1
    prefix = rows[0][start - 1] if start else ""
    are_names = all(_is_personal_name(row[start]) for row in rows if row[start:])
    for stop in (start + 1, start + 2):
        values = [prefix + "".join(row[start:stop]) if row[start:] else "" for row in rows]
        yield NameField(values, is_explicit=are_names and 3 * len(set(values)) <= len(rows))


def _get_top_directory(directory: str) -> str:
    """Return the first component of `directory`, or "" if it names a view or a condition."""
    name = directory.partition("/")[0]
    if name in VIEW_WORDS or re.fullmatch(rf"({CONDITION_WORDS})\W*\d+", name):
        return ""
    return name


def list_name_fields(samples: Sequence[Sample]) -> Iterator[NameField]:
    """Yield the candidate fields, the most likely first."""
    split_paths = [_split_path(sample) for sample in samples]
    for pattern, is_explicit in PREFIX_PATTERNS:
        matches = (pattern.search(f"{directory}/{stem}") for directory, stem in split_paths)
        values = ["".join(match.groups("")) if match else "" for match in matches]
        yield NameField(values, is_explicit)
    top_directories = [_get_top_directory(directory) for directory, _ in split_paths]
    yield NameField(top_directories, is_explicit=True)
    yield from _list_leading_fields([stem for _, stem in split_paths])
