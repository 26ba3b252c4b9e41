"""The tidy tables of time budgets, transitions and means by condition."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from data_manifest.errors import ScanWarning
from vidrec.analysis.conditions import Conditions
from vidrec.analysis.tables import Table
from vidrec.statistics.estimators import estimate_mean, round_or_none
from vidrec.statistics.time_budget import (
    TimeBudget,
)
from vidrec.statistics.timelines import TimelineKey

# The conditions' columns stand between these two groups.
LEADING_COLUMNS = (
    "video",
    "subject",
    "behaviour",
    "bin_start",
    "bin_end",
    "seconds",
    "count",
    "fraction",
)
TRAILING_COLUMNS = (*TimeBudget._fields[3:], "validation")
TRANSITION_COLUMNS = ("video", "subject", "from", "to", "count", "probability")
MEAN_COLUMNS = ("condition", "value", "behaviour", "measure", "n", "mean", "low", "high")
MEASURES = {
    "seconds": "seconds",
    "count": "bout_count",
    "fraction": "fraction",
    "bouts_per_minute": "bouts_per_minute",
}
MAX_DISTINCT_VALUES = 12  # a column with more, and no value twice, is no condition

type Grouping = dict[str, list[int]]  # the indices of the timelines that have each value


@dataclass(frozen=True)
class SummaryTables:
    """docs/analysis.md describes the tables' columns."""

    keys: Sequence[TimelineKey]
    behaviours: Sequence[str]
    conditions: Conditions
    bin_seconds: float | None
    binned: Sequence[tuple[np.ndarray, TimeBudget]]  # each timeline's bin edges and budget
    unbinned: Sequence[tuple[np.ndarray, TimeBudget]]
    transition_counts: Sequence[Counter[tuple[str, str]]]
    # Applies to model-labelled videos; keyed by behaviour.
    validation: Mapping[str, Mapping[str, str]]
    warnings: Sequence[ScanWarning]

    def get_time_budget(self) -> Table:
        """Return a row for each recording, subject, behaviour and bin."""
        return self._tabulate_budgets(self.binned)

    def get_totals(self) -> Table:
        """Return the time budget with each recording as one bin."""
        return self._tabulate_budgets(self.unbinned)

    def get_transitions(self) -> Table:
        rows = []
        for key, counts in zip(self.keys, self.transition_counts, strict=True):
            totals = Counter[str]()
            for (previous, _), count in counts.items():
                totals[previous] += count
            for labels, count in sorted(counts.items()):
                probability = round(count / totals[labels[0]], 6)
                rows.append((*key, *labels, count, probability, *self.conditions.values[key]))
        return Table([*TRANSITION_COLUMNS, *self.conditions.columns], rows)

    def get_condition_means(self) -> Table:
        """Return the means of the totals, over all (a blank condition) and for each value."""
        groupings = {"": {"": list(range(len(self.keys)))}} | self.list_groupings()
        totals = {name: self.stack_totals(field) for name, field in MEASURES.items()}
        statuses = self.list_unreliable_behaviours()
        rows = []
        for column, grouping in groupings.items():
            for value, (index, behaviour), measure in itertools.product(
                grouping, enumerate(self.behaviours), MEASURES
            ):
                values = totals[measure][grouping[value], index]
                values = values[np.isfinite(values)]
                estimate = [round_or_none(number, 6) for number in estimate_mean(values)]
                status = statuses.get(behaviour, "")
                rows.append((column, value, behaviour, measure, len(values), *estimate, status))
        return Table([*MEAN_COLUMNS, "validation"], rows)

    def _tabulate_budgets(self, budgets: Sequence[tuple[np.ndarray, TimeBudget]]) -> Table:
        rows = []
        for key, (edges, budget) in zip(self.keys, budgets, strict=True):
            numbers = np.stack(budget, -1).round(6).reshape(-1, len(budget)) + 0.0
            cells = np.where(np.isnan(numbers), np.array(None), numbers).tolist()
            labels = itertools.product(self.behaviours, itertools.pairwise(edges.tolist()))
            conditions = self.conditions.values[key]
            statuses = self.validation.get(key.video, {})
            for (behaviour, bounds), values in zip(labels, cells, strict=True):
                seconds, count, fraction, *trailing = values
                count = None if count is None else int(count)
                leading = (*key, behaviour, *bounds, seconds, count, fraction)
                rows.append((*leading, *conditions, *trailing, statuses.get(behaviour, "")))
        return Table([*LEADING_COLUMNS, *self.conditions.columns, *TRAILING_COLUMNS], rows)

    def stack_totals(self, field: str) -> np.ndarray:
        """Return a field of the unbinned budgets as [timelines, behaviours]."""
        return np.array([getattr(budget, field)[:, 0] for _, budget in self.unbinned])

    def list_unreliable_behaviours(self) -> dict[str, str]:
        return {
            behaviour: status
            for statuses in self.validation.values()
            for behaviour, status in statuses.items()
            if status != "passed"
        }

    def list_groupings(self) -> dict[str, Grouping]:
        """Return a grouping for each condition, and one for the subjects."""
        groupings = {}
        rows = [[*self.conditions.values[key], key.subject] for key in self.keys]
        for position, column in enumerate([*self.conditions.columns, "subject"]):
            grouping = defaultdict(list)
            for index, row in enumerate(rows):
                if row[position]:
                    grouping[row[position]].append(index)
            if 0 < len(grouping) < max(len(rows), MAX_DISTINCT_VALUES + 1):
                groupings[column] = dict(sorted(grouping.items(), key=_get_sort_key))
        return groupings


def _get_sort_key(item: tuple[str, Any]) -> tuple[float, str]:
    """Sort numbers such as doses by value, and before text."""
    try:
        return float(item[0].replace(",", ".")), item[0]
    except ValueError:
        return math.inf, item[0]
