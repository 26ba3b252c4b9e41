"""The lists of UCF-101, HMDB-51, Kinetics, IsoGD and MMAction2."""

import re
from collections.abc import Iterator

from data_manifest.errors import DataError
from data_manifest.io.text import read_lines
from data_manifest.labels.formats.base import (
    DEFAULT_SPLIT,
    LabelSource,
    ParseContext,
    parse_subset,
)
from data_manifest.labels.time_columns import parse_seconds
from data_manifest.schema import (
    TEST,
    TRAIN,
    UNUSED,
    Annotation,
    AnnotationKind,
    Coding,
    SourceLocation,
    VideoReference,
)
from data_manifest.videos.discovery import VIDEO_SUFFIXES

UCF_LIST_NAME = re.compile(r"(train|test)list0*(\d+)\.txt", re.IGNORECASE)
HMDB_LIST_NAME = re.compile(r"(.+)_test_split(\d+)\.txt", re.IGNORECASE)
HMDB_SUBSETS = {"0": UNUSED, "1": TRAIN, "2": TEST}


def _split_trailing_numbers(line: str) -> tuple[str, list[str]]:
    """Split `my clip.mp4 3` into `my clip.mp4` and [`3`]."""
    tokens = re.split(r"(\s+)", line)
    numbers: list[str] = []
    while len(tokens) > 2 and re.fullmatch(r"-?\d+", tokens[-1]):
        numbers.append(tokens[-1])
        del tokens[-2:]
    return "".join(tokens).replace("\\", "/"), numbers[::-1]


def _get_kind(label: str) -> AnnotationKind:
    return AnnotationKind.LABELLED if label else AnnotationKind.LISTED


class Ucf101Format:
    """The directory in each line gives the class, as the test lists have no class numbers."""

    name = "UCF-101"
    codes_recordings = False

    def matches(self, source: LabelSource) -> bool:
        return not source.header and bool(UCF_LIST_NAME.fullmatch(source.path.name))

    def read(self, source: LabelSource, context: ParseContext) -> Iterator[Annotation]:
        subset, split = UCF_LIST_NAME.findall(source.path.name)[0]
        subsets = {split: subset.lower()}
        coding = Coding(SourceLocation(source.path))
        for location, line in read_lines(source.path, context.options.encoding):
            name, _ = _split_trailing_numbers(line)
            if "/" not in name:
                raise DataError(
                    f"{location}: expected CLASS/VIDEO, got {line[:80]!r}", code="malformed-file"
                )
            label = name.split("/")[-2]
            match = re.search(r"_(g\d+)_c\d+", name)
            group = f"{label}/{match[1]}" if match else ""
            video = VideoReference(name)
            yield Annotation(video, coding, location, label, group=group, subsets=subsets)


class Hmdb51Format:
    name = "HMDB-51"
    codes_recordings = False

    def matches(self, source: LabelSource) -> bool:
        return not source.header and bool(HMDB_LIST_NAME.fullmatch(source.path.name))

    def read(self, source: LabelSource, context: ParseContext) -> Iterator[Annotation]:
        label, split = HMDB_LIST_NAME.findall(source.path.name)[0]
        coding = Coding(SourceLocation(source.path))
        for location, line in read_lines(source.path, context.options.encoding):
            name, numbers = _split_trailing_numbers(line)
            if len(numbers) != 1 or numbers[0] not in HMDB_SUBSETS:
                raise DataError(
                    f"{location}: expected a name and then 0, 1 or 2, got {line[:80]!r}",
                    code="malformed-file",
                )
            film = name.rpartition(f"_{label}_")[0] or name
            video = VideoReference(f"{label}/{name}")
            subsets = {split: HMDB_SUBSETS[numbers[0]]}
            yield Annotation(
                video, coding, location, label, group=f"{label}/{film}", subsets=subsets
            )


class KineticsFormat:
    """The Kinetics lists, whose video files are already cut to the times in their names."""

    name = "Kinetics"
    codes_recordings = False

    def matches(self, source: LabelSource) -> bool:
        return "youtube_id" in source.header

    def read(self, source: LabelSource, context: ParseContext) -> Iterator[Annotation]:
        table = source.get_table()
        coding = Coding(table.location)
        for location, row in table.read_rows():
            start, end = (
                int(parse_seconds(row.get(column, ""), location, table.separator) or 0)
                for column in ("time_start", "time_end")
            )
            subsets = {}
            if "split" in row:
                subsets[DEFAULT_SPLIT] = parse_subset(row["split"], location)
            label = row.get("label", "")
            yield Annotation(
                VideoReference(f"{row['youtube_id']}_{start:06d}_{end:06d}"),
                coding,
                location,
                label,
                kind=_get_kind(label),
                group=row["youtube_id"],
                subsets=subsets,
            )


class PlainListFormat:
    """IsoGD's `RGB DEPTH [label]`, and MMAction2's `VIDEO label` and `DIRECTORY frames label`."""

    name = "MMAction2"
    codes_recordings = False

    def matches(self, source: LabelSource) -> bool:
        """Match any text file in which no header was found."""
        return not source.header and source.document is None

    def read(self, source: LabelSource, context: ParseContext) -> Iterator[Annotation]:
        coding = Coding(SourceLocation(source.path))
        for location, line in read_lines(source.path, context.options.encoding):
            name, numbers = _split_trailing_numbers(line)
            is_file = name.lower().endswith(VIDEO_SUFFIXES)
            if len(numbers) > (1 if is_file else 2):
                raise DataError(
                    f"{location}: {line[:80]!r} has several labels or a frame offset; give each "
                    "video one label, and time ranges in a table with start and end columns",
                    code="unknown-format",
                )
            if not (numbers or is_file):
                raise DataError(
                    f"{location}: got {line[:80]!r}, but expected a header with the columns video "
                    "and label, or a list of `VIDEO number`",
                    code="unknown-format",
                )
            depth_path = ""
            words = name.split()
            if len(words) == 2 and is_file and words[0].lower().endswith(VIDEO_SUFFIXES):
                name, depth_path = words
            label = numbers[-1] if numbers else ""
            video = VideoReference(name)
            yield Annotation(
                video, coding, location, label, kind=_get_kind(label), depth_path=depth_path
            )
