"""splits.csv, which both the user and the scan edit."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from data_manifest.errors import DataError
from data_manifest.io.csv_files import write_csv
from data_manifest.io.tables import find_text_table
from data_manifest.io.text import normalize_text
from data_manifest.labels.formats.base import parse_subset
from data_manifest.schema import Sample, SourceLocation, format_time_fragment
from data_manifest.videos.path_matching import PathMatcher

COLUMNS = ("video", "split", "id", "drawn_with")
SAMPLE_ID = re.compile(r"[0-9a-f]{32}")
FOLD_NUMBER = re.compile(r"([1-9]\d?)([.,]0+)?")
# `check` is a checksum that includes the row's assignment and id, so that an edit is detected.
PARAMETERS_CELL = re.compile(
    r"test_share=(null|\d\.?\d*(?:e-\d+)?) seed=(-?\d{1,20}) group=(.*) check=\w+"
)
SAMPLE_NAME = re.compile(r"(.*?)(?:#t=(\d+\.?\d*)(?:,(\d+\.?\d*))?)?", re.DOTALL)


class SplitParameters(NamedTuple):
    test_fraction: float | None
    seed: int
    group: str


def _normalize_name(name: str) -> str:
    return normalize_text(name.replace("\\", "/").encode(errors="replace").decode())


def get_group_key(sample: Sample) -> str:
    return " ".join(_normalize_name(sample.group).casefold().split())


@dataclass(slots=True)
class SplitRow:
    name: str
    assignment: str = ""  # a subset, or the number of the fold that tests the sample
    id: str = ""
    user_cells: list[str] = field(default_factory=list)
    location: SourceLocation | None = None
    parameters: SplitParameters | None = None  # the values at the time of the assignment
    is_generated: bool = False  # the scan made the assignment, and the user has not changed it

    def format_parameters(self) -> str:
        if not self.parameters:
            return ""
        test_fraction, seed, group = self.parameters
        text = f"test_share={test_fraction or 'null'} seed={seed} group={group}"
        checksum = hashlib.sha256(f"{text} {self.assignment} {self.id}".encode()).hexdigest()[:8]
        return f"{text} check={checksum if self.is_generated else 'edited'}"


def _parse_row(location: SourceLocation, cells: dict[str, str], user_cells: list[str]) -> SplitRow:
    name, assignment, sample_id, parameters_cell = (cells.get(column, "") for column in COLUMNS)
    if assignment and not name:
        raise DataError(
            f"{location}: the split is {assignment!r}, but the row names no video",
            code="missing-video-name",
        )
    if fold_match := FOLD_NUMBER.fullmatch(assignment):
        assignment = fold_match[1]
    elif assignment:
        assignment = parse_subset(assignment, location)
    row = SplitRow(name, assignment, sample_id, user_cells, location)
    parameters_cell = " ".join(parameters_cell.split())
    if assignment and (match := PARAMETERS_CELL.fullmatch(parameters_cell)):
        test_fraction = None if match[1] == "null" else float(match[1])
        row.parameters = SplitParameters(test_fraction, int(match[2]), match[3])
        row.is_generated = True  # so that the next line computes the checksum
        row.is_generated = row.format_parameters() == parameters_cell
    return row


class SplitFile:
    """The file's rows, in the user's order and with the user's columns, matched to samples."""

    def __init__(self, path: Path, samples: Sequence[Sample], matcher: PathMatcher) -> None:
        self.path = path
        self.rows: list[SplitRow] = []
        self._preamble: list[list[str]] = []
        self._user_titles: list[str] = []
        if path.exists():
            self._read_rows()
        self._original_lines = self._list_lines()
        self._rows_by_sample_name: dict[str, list[SplitRow]] = defaultdict(list)
        sample_by_name = {_normalize_name(sample.name): sample for sample in samples}
        remaining_rows = self._match_exact_names(sample_by_name)
        remaining_rows = self._match_ids(remaining_rows, samples)
        remaining_rows = self._match_listed_names(remaining_rows, sample_by_name, matcher)
        self.unmatched_names = [row.name for row in remaining_rows if row.assignment]

    def _read_rows(self) -> None:
        """Load the file's rows, and keep the user's additional columns and preamble."""
        table = find_text_table(self.path, lambda header: {"video", "split"} <= set(header))
        if table is None:
            raise DataError(
                f"{self.path}: has no header with the columns video and split",
                code="malformed-table",
            )
        table.check_unique_columns()
        records = list(table.read_records())
        header = list(table.header)
        titles = list(table.titles)
        if "id" in header:
            id_index = header.index("id")
            ids = [cells[id_index] for _, cells in records]
            if any(ids) and not any(map(SAMPLE_ID.fullmatch, ids)):  # the user's own ids
                titles[id_index] = f"your {titles[id_index]}"
                header[id_index] = titles[id_index]
        user_indices = [index for index, column in enumerate(header) if column not in COLUMNS]
        self._preamble = table.preamble
        self._user_titles = [titles[index] for index in user_indices]
        for location, cells in records:
            user_cells = [cells[index] for index in user_indices]
            self.rows.append(
                _parse_row(location, dict(zip(header, cells, strict=True)), user_cells)
            )

    def _match_exact_names(self, sample_by_name: dict[str, Sample]) -> list[SplitRow]:
        """Link rows to the samples of the same name, and return the unmatched rows."""
        remaining_rows = []
        for row in self.rows:
            if sample := sample_by_name.get(_normalize_name(row.name)):
                self._link_row(sample, row)
            elif row.name:
                remaining_rows.append(row)
        return remaining_rows

    def _match_ids(self, rows: list[SplitRow], samples: Sequence[Sample]) -> list[SplitRow]:
        """Link `rows` to renamed samples by id, and return the unmatched rows."""
        unmatched_by_id = defaultdict(list)
        for sample in reversed(samples):
            if rows and not self.get_rows(sample):
                unmatched_by_id[sample.get_id()].append(sample)
        remaining_rows = []
        for row in rows:
            if candidates := unmatched_by_id.get(row.id):
                sample = candidates.pop()
                row.name = _normalize_name(sample.name)
                self._link_row(sample, row)
            else:
                remaining_rows.append(row)
        return remaining_rows

    def _match_listed_names(
        self, rows: list[SplitRow], sample_by_name: dict[str, Sample], matcher: PathMatcher
    ) -> list[SplitRow]:
        """Link `rows` by the name matching of label tables, and return the unmatched rows."""
        samples_by_path = defaultdict(list)
        for sample in sample_by_name.values():
            samples_by_path[sample.path].append(sample)
        name_matches = ((row, SAMPLE_NAME.fullmatch(row.name)) for row in rows)
        parsed_rows = [(row, match) for row, match in name_matches if match]
        locations = {match[1]: row.location for row, match in parsed_rows if not row.id}
        path_by_name = matcher.match_names(locations).path_by_name
        remaining_rows = []
        for row, match in parsed_rows:
            # A row with an id is for an absent video, unless only the spelling of its name changed.
            path = matcher.find_equivalent_path(match[1]) if row.id else path_by_name.get(match[1])
            start, end = (float(time) if time else None for time in (match[2], match[3]))
            name = _normalize_name((path or "") + format_time_fragment(start, end))
            matches = [sample_by_name[name]] if name in sample_by_name else []
            if row.id:
                matches = [sample for sample in matches if not self.get_rows(sample)]
            elif start is None:
                matches = samples_by_path.get(path or "", [])  # a video name matches all its ranges
            for sample in matches:
                self._link_row(sample, row)
            if not matches:
                remaining_rows.append(row)
        return remaining_rows

    def _link_row(self, sample: Sample, row: SplitRow) -> None:
        rows = self._rows_by_sample_name[sample.name]
        for other_row in rows:
            if other_row.assignment and row.assignment and other_row.assignment != row.assignment:
                raise DataError(
                    f"{row.location}: {sample.name} is listed twice, in different subsets "
                    f"(see {other_row.location}); keep one",
                    code="conflicting-rows",
                )
        rows.append(row)

    def get_rows(self, sample: Sample) -> list[SplitRow]:
        return self._rows_by_sample_name.get(sample.name, [])

    def clear_assignments(self) -> None:
        for row in self.rows:
            row.assignment = ""
            row.parameters = None

    def record_assignment(
        self,
        sample: Sample,
        assignment: str,
        parameters: SplitParameters,
        *,
        keeps_parameters: bool,
    ) -> None:
        """Update the sample's rows, or add one. An existing assignment is not changed."""
        # A blank row for a whole video cannot take the assignment of just one of its ranges.
        rows = [
            row
            for row in self.get_rows(sample)
            if row.assignment or not sample.time_fragment or "#t=" in row.name
        ]
        name = _normalize_name(sample.name)
        if not rows:
            rows = [SplitRow(name, user_cells=[""] * len(self._user_titles))]
            self.rows += rows
        for row in rows:
            if not row.assignment:
                row.assignment = assignment
                row.is_generated = True
            if row.id or _normalize_name(row.name) == name:  # a row with an id needs the exact name
                row.id = sample.get_id()
            if not (keeps_parameters and row.parameters):
                row.parameters = parameters

    def _list_lines(self) -> list[list[str]]:
        rows = (
            [row.name, row.assignment, row.id, row.format_parameters(), *row.user_cells]
            for row in self.rows
        )
        return [*self._preamble, [*COLUMNS, *self._user_titles], *rows]

    def save(self) -> None:
        lines = self._list_lines()
        if lines != self._original_lines:
            write_csv(self.path, lines[0], lines[1:])
