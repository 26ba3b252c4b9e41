"""summary.html: the means and plots of time budgets."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vidrec.analysis import plots
from vidrec.analysis.summary_tables import Grouping, SummaryTables
from vidrec.report.render import write_page
from vidrec.statistics.time_budget import TimeBudget
from vidrec.statistics.validation import mark_behaviour
from vidrec.versions import __version__

MAX_PLOT_COUNT = 60  # applies separately to plots by condition and plots over time


class _Panel(NamedTuple):
    """The plotted measure of one behaviour: its time fraction or, for point events, its rate."""

    behaviour_index: int
    title: str
    shows_rate: bool

    @property
    def y_label(self) -> str:
        return "events a minute" if self.shows_rate else "% of coded time"

    def select_values(self, budget: TimeBudget) -> np.ndarray:
        """Return a value for each bin."""
        if self.shows_rate:
            return np.asarray(budget.bouts_per_minute[self.behaviour_index])
        return np.asarray(100 * budget.fraction[self.behaviour_index])


def _list_panels(summary: SummaryTables) -> Iterator[_Panel]:
    statuses = summary.list_unreliable_behaviours()
    seconds = np.nansum(summary.stack_totals("seconds"), 0)
    counts = np.nansum(summary.stack_totals("bout_count"), 0)
    for index, behaviour in enumerate(summary.behaviours[:MAX_PLOT_COUNT]):
        title = mark_behaviour(behaviour, statuses.get(behaviour))
        yield _Panel(index, title, shows_rate=bool(counts[index] and not seconds[index]))


def _plot_conditions(
    summary: SummaryTables, column: str, grouping: Grouping
) -> Iterator[tuple[str, str]]:
    """Yield the title and the image of each behaviour."""
    for panel in _list_panels(summary):
        values = np.concatenate([panel.select_values(budget) for _, budget in summary.unbinned])
        groups = {value: values[rows] for value, rows in grouping.items()}
        yield panel.title, plots.plot_groups(groups, panel.title, column, panel.y_label)


def _plot_bins(summary: SummaryTables, grouping: Grouping) -> Iterator[tuple[str, str]]:
    """Yield the title and the image of each behaviour, without bins cut to under half."""
    bin_seconds = summary.bin_seconds
    if bin_seconds is None:
        return
    indices = [(edges[:-1] + edges[1:]) / 2 // bin_seconds for edges, _ in summary.binned]
    all_indices = np.unique(np.concatenate(indices))
    minutes = (all_indices + 0.5) * bin_seconds / 60
    for panel in _list_panels(summary):
        values = np.full((len(summary.keys), len(all_indices)), np.nan)
        for row, (edges, budget) in enumerate(summary.binned):
            is_long = np.diff(edges) >= bin_seconds / 2
            columns = all_indices.searchsorted(indices[row][is_long])
            values[row, columns] = panel.select_values(budget)[is_long]
        groups = {value: values[rows] for value, rows in grouping.items()}
        yield panel.title, plots.plot_time_course(minutes, groups, panel.title, panel.y_label)


def _select_groupings(summary: SummaryTables) -> dict[str, Grouping]:
    """Return the plottable groupings or, if there is none, one group of all timelines."""
    plottable_groupings = (
        (column, grouping)
        for column, grouping in summary.list_groupings().items()
        if 1 < len(grouping) <= plots.MAX_GROUPS
    )
    max_count = max(1, MAX_PLOT_COUNT // len(summary.behaviours))
    groupings = dict(itertools.islice(plottable_groupings, max_count))
    return groupings or {"": {"all": list(range(len(summary.keys)))}}


def write_summary_page(path: Path, summary: SummaryTables) -> None:
    groupings = _select_groupings(summary)
    estimates: dict[str, dict[tuple[str, str], dict[str, Any]]] = defaultdict(dict)
    for (
        column,
        value,
        behaviour,
        measure,
        count,
        *other_cells,
    ) in summary.get_condition_means().rows:
        estimates[column].setdefault((behaviour, value), {"n": count})[measure] = other_cells[:3]
    transitions = Counter[tuple[str, str]]()
    for counts in summary.transition_counts:
        transitions.update(counts)
    behaviours = summary.behaviours
    write_page(
        path,
        "summary.html",
        recording_count=len({key.video for key in summary.keys}),
        subject_count=len({key.subject for key in summary.keys} - {""}),
        coded_seconds=summary.stack_totals("coded_seconds").max(1).sum(),
        uncertain_seconds=summary.stack_totals("uncertain_seconds").min(1).sum(),
        model_labelled_count=len(summary.validation),
        statuses=summary.list_unreliable_behaviours(),
        behaviours=behaviours,
        estimates=estimates,
        group_plots={
            column: list(_plot_conditions(summary, column, grouping))
            for column, grouping in groupings.items()
        },
        time_plots=list(_plot_bins(summary, next(iter(groupings.values())))),
        bin_seconds=summary.bin_seconds,
        transitions=[[transitions[a, b] for b in behaviours] for a in behaviours],
        warnings=summary.warnings,
        version=__version__,
    )
