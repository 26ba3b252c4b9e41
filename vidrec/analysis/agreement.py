"""`vidrec agreement`: how well the codings in some label files agree."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from data_manifest.errors import ScanWarning, format_truncated_list, warn_about
from vidrec.analysis import plots
from vidrec.analysis.label_files import (
    LabelFiles,
    PathArgument,
    list_timeline_warnings,
    read_label_files,
)
from vidrec.analysis.tables import AGREEMENT_FILE_NAMES, Table, write_tables
from vidrec.errors import DataError
from vidrec.report.render import write_page
from vidrec.statistics.agreement import (
    Comparison,
    compare_codings,
    get_totals,
    summarize_comparisons,
)
from vidrec.statistics.timelines import TimelineBuilder, Timelines, group_by_coder, list_behaviours
from vidrec.versions import __version__

MAX_PLOTTED_ROWS = 60  # a row is a pair and a behaviour, and has two plots
ESTIMATE_NAMES = (
    "kappa",
    "icc",
    "bias_seconds",
    "lower_limit",
    "upper_limit",
    "time_f1",
    "bout_f1_50",
)


class CodingPair(NamedTuple):
    names: tuple[str, str]
    behaviours: list[str]
    comparisons: list[Comparison]
    statistics: dict[str, Any]  # its JSON object


@dataclass(frozen=True)
class Agreement:
    """The result of `measure_agreement`. docs/analysis.md describes the statistics."""

    coding_pairs: Sequence[CodingPair]
    warnings: Sequence[ScanWarning]

    @property
    def pairs(self) -> list[dict[str, Any]]:
        """The statistics of each pair of codings, as `--json` prints them."""
        return [pair.statistics for pair in self.coding_pairs]

    def write(self, output_directory: PathArgument) -> list[Path]:
        """Write agreement.html and its three tables, and return their paths."""
        columns = ["a", "b", "subject", "behaviour", "n", "a_seconds", "b_seconds"]
        columns += [name + suffix for name in ESTIMATE_NAMES for suffix in ("", "_low", "_high")]
        total_columns = ["a", "b", "video", "subject", "behaviour", "a_seconds", "b_seconds"]
        confusion_columns = ["a", "b", "a_behaviour", "b_behaviour", "seconds"]
        page_name, statistics_name, totals_name, confusion_name = AGREEMENT_FILE_NAMES
        tables = {
            statistics_name: Table(columns, list(self._list_statistic_rows())),
            totals_name: Table(total_columns, list(self._list_total_rows())),
            confusion_name: Table(confusion_columns, list(self._list_confusion_rows())),
        }
        paths = write_tables(Path(output_directory), tables, page_name)
        write_page(
            paths[0],
            "agreement.html",
            pairs=self.pairs,
            plots=self._plot_pairs(),
            warnings=self.warnings,
            version=__version__,
        )
        return paths

    def _list_statistic_rows(self) -> Iterator[list[Any]]:
        for pair in self.pairs:
            for subject, table in [("", pair), *pair["subjects"].items()]:
                for behaviour, values in table["behaviours"].items():
                    lower_limit, upper_limit = values["limits_of_agreement"] or (None, None)
                    values = values | {"lower_limit": lower_limit, "upper_limit": upper_limit}
                    row = [pair["a"], pair["b"], subject, behaviour]
                    row += [values["n"], values["a_seconds"], values["b_seconds"]]
                    for name in ESTIMATE_NAMES:
                        row += [values[name], *(values["intervals"][name] or (None, None))]
                    yield row

    def _list_total_rows(self) -> Iterator[list[Any]]:
        for names, behaviours, comparisons, _ in self.coding_pairs:
            for item, (index, behaviour) in itertools.product(comparisons, enumerate(behaviours)):
                for totals in get_totals([item], index).round(2).tolist():
                    yield [*names, *item.key, behaviour, *totals]

    def _list_confusion_rows(self) -> Iterator[list[Any]]:
        for pair in self.pairs:
            labels = itertools.product(pair["confusion"]["labels"], repeat=2)
            cells = itertools.chain(*pair["confusion"]["seconds"])
            for label_pair, seconds in zip(labels, cells, strict=True):
                yield [pair["a"], pair["b"], *label_pair, seconds]

    def _plot_pairs(self) -> list[dict[str, list[str]]]:
        """Return the two plots of each pair's behaviours, up to MAX_PLOTTED_ROWS."""
        images: list[dict[str, list[str]]] = []
        for names, behaviours, comparisons, statistics in self.coding_pairs:
            images.append({})
            short_names = [Path(name).name for name in names]
            labels = short_names if len(set(short_names)) == len(names) else names
            for index, behaviour in enumerate(behaviours):
                totals = get_totals(comparisons, index)
                if len(totals) and sum(map(len, images)) < MAX_PLOTTED_ROWS:
                    values = statistics["behaviours"][behaviour]
                    images[-1][behaviour] = [
                        plots.plot_totals(totals, labels, behaviour),
                        plots.plot_bland_altman(totals, labels, values, behaviour),
                    ]
        return images


def _build_codings(labels: LabelFiles) -> dict[str, Timelines]:
    """Return each file's coding, or each of its coders' if it has several."""
    builder = TimelineBuilder(labels.durations, labels.ignores_unlabelled)
    codings = {}
    for path, source in zip(labels.paths, labels.sources, strict=True):
        groups = group_by_coder(source)
        for coder, annotations in groups.items():
            name = coder if coder and len(groups) > 1 else str(path)
            if name in codings:
                name = f"{path}: {coder}"
            codings[name] = builder.build_timelines(annotations)
    if len(codings) < 2:
        raise DataError(
            f"{format_truncated_list(map(str, labels.paths))}: has one coding; give a second file, "
            "or name each row's coder in a column coder (in BORIS, an independent variable)",
            code="single-coding",
        )
    return codings


def _check_overlap(
    names: tuple[str, str], a: Timelines, b: Timelines, comparisons: Sequence[Comparison]
) -> list[ScanWarning]:
    compared_keys = {item.key for item in comparisons}
    compared_videos = {key.video for key in compared_keys}
    unmatched_keys = sorted((a.keys() | b.keys()) - compared_keys)
    warnings = warn_about(
        (str(key) for key in unmatched_keys if key.video not in compared_videos),
        f"recordings omitted, as {names[0]} and {names[1]} did not both code them",
        code="unmatched-recordings",
    )
    warnings += warn_about(
        (str(key) for key in unmatched_keys if key.video in compared_videos),
        f"subjects that only one of {names[0]} and {names[1]} has; they are pooled if the other "
        "has no subjects, and else omitted",
        code="unmatched-subjects",
    )
    warnings += warn_about(
        sorted({*list_behaviours(a.values())} ^ {*list_behaviours(b.values())}),
        f"behaviours that only one of {names[0]} and {names[1]} uses",
        code="unmatched-behaviours",
    )
    return warnings


def compare_all_pairs(
    codings: Mapping[str, Timelines], warnings: Sequence[ScanWarning] = ()
) -> Agreement:
    """Compare each two codings that have coded time in common."""
    pairs = []
    warnings = [*warnings]
    for (a_name, a), (b_name, b) in itertools.combinations(codings.items(), 2):
        names = (a_name, b_name)
        behaviours = list_behaviours([*a.values(), *b.values()])
        if behaviours and (comparisons := compare_codings(a, b, behaviours)):
            statistics = {"a": a_name, "b": b_name} | summarize_comparisons(comparisons, behaviours)
            pairs.append(CodingPair(names, behaviours, comparisons, statistics))
            warnings += _check_overlap(names, a, b, comparisons)
    if not pairs:
        contents = (
            f"{name} has {format_truncated_list(map(str, timelines), 2) or 'none'}"
            for name, timelines in codings.items()
        )
        raise DataError(
            f"no two codings have a recording, a subject and some time in common: "
            f"{'; '.join(contents)}",
            code="no-common-recordings",
        )
    compared_names = {name for pair in pairs for name in pair.names}
    warnings += warn_about(
        (name for name in codings if name not in compared_names),
        "codings that have no time in common with another",
        code="unmatched-codings",
    )
    return Agreement(pairs, warnings)


def measure_agreement(
    files: PathArgument | Iterable[PathArgument],
    *,
    videos: PathArgument | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Agreement:
    """Compare the codings in `files`: one for each file, or for each coder that it names.

    `videos` is the directory of the recordings, for their lengths. `settings` may have the keys
    `annotations`, `unlabelled` and `fps` of params.yaml.
    """
    labels = read_label_files(files, videos, settings, ignores_directories=True)
    codings = _build_codings(labels)
    timelines = itertools.chain(*(coding.items() for coding in codings.values()))
    return compare_all_pairs(codings, labels.warnings + list_timeline_warnings(timelines))
