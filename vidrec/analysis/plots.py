"""The plots of the analysis pages. Each function returns an SVG image as a `data:` URL."""

import base64
import io
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from vidrec.figures import STYLE
from vidrec.statistics.estimators import estimate_mean

PANEL_INCHES = (3.4, 2.9)
# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
LINE_STYLES = ("-", "--")
MAX_GROUPS = len(COLOURS) * len(LINE_STYLES)
# Text stays text, so that it can be edited, and the browser finds a font for any script.
SVG_STYLE = STYLE | {"svg.fonttype": "none", "svg.hashsalt": "vidrec", "font.size": 9}


def _render_svg(draw_plot: Callable[[Any], None], title: str, size: tuple[float, float]) -> str:
    with matplotlib.rc_context(SVG_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(size, layout="constrained")
        axes = figure.subplots()
        axes.set_title(_wrap_text(title, 36), fontsize=10)
        draw_plot(axes)
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _wrap_text(text: str, width: int) -> str:
    """Return at most two lines of `width` characters, without control characters, for XML."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.fill(printable, width, max_lines=2, placeholder="…")


def plot_totals(totals: np.ndarray, names: Sequence[str], title: str) -> str:
    """Plot the seconds [recordings, 2] of the two codings `names` against each other."""

    def draw_plot(axes: Any) -> None:
        limit = 1.05 * max(totals.max(), 1e-3)
        axes.plot([0, limit], [0, limit], color="0.6", linewidth=1)
        axes.scatter(*totals.T, s=16, color=COLOURS[0], alpha=0.7, clip_on=False, zorder=3)
        axes.set(xlim=(0, limit), ylim=(0, limit))
        axes.set_xlabel(_wrap_text(f"seconds, {names[0]}", 36))
        axes.set_ylabel(_wrap_text(f"seconds, {names[1]}", 30))

    return _render_svg(draw_plot, title, PANEL_INCHES)


def plot_bland_altman(
    totals: np.ndarray, names: Sequence[str], statistics: Mapping[str, Any], title: str
) -> str:
    """Plot the difference of the two totals against their mean, with the bias and its limits."""

    def draw_plot(axes: Any) -> None:
        differences = totals[:, 1] - totals[:, 0]
        axes.axhline(0, color="0.8", linewidth=1)
        axes.scatter(totals.mean(1), differences, s=16, color=COLOURS[0], alpha=0.7, zorder=3)
        axes.axhline(statistics["bias_seconds"], color=COLOURS[1])
        if interval := statistics["intervals"]["bias_seconds"]:
            axes.axhspan(*interval, color=COLOURS[1], alpha=0.12, linewidth=0)
        for limit in statistics["limits_of_agreement"] or ():
            axes.axhline(limit, color=COLOURS[1], linestyle="--", linewidth=1)
        axes.margins(y=0.1)
        axes.set_xlabel("mean of the two, seconds")
        axes.set_ylabel(_wrap_text(f"{names[1]} − {names[0]}, seconds", 30))

    return _render_svg(draw_plot, title, PANEL_INCHES)


def plot_groups(groups: Mapping[str, np.ndarray], title: str, x_label: str, y_label: str) -> str:
    """Plot a dot for each value of a group, and the group's mean with its 95% interval."""

    def draw_plot(axes: Any) -> None:
        rng = np.random.default_rng(0)
        for index, values in enumerate(groups.values()):
            known_values = values[np.isfinite(values)]
            positions = index - 0.1 + rng.uniform(-0.12, 0.12, len(known_values))
            colour = COLOURS[index % len(COLOURS)]
            axes.scatter(positions, known_values, s=14, color=colour, alpha=0.6, clip_on=False)
            mean, low, high = estimate_mean(known_values)
            axes.plot([index + 0.2] * 2, [low, high], color="black")
            axes.plot(index + 0.2, mean, "_", color="black", markersize=12, markeredgewidth=2)
        names = [_wrap_text(name, 14) for name in groups]
        is_crowded = len(names) * max(map(len, names)) > 40
        axes.set_xticks(range(len(names)), names, rotation=90 if is_crowded else 0)
        axes.set(xlim=(-0.6, len(names) - 0.4), ylabel=y_label)
        axes.set_xlabel(_wrap_text(x_label, 36))
        axes.set_ylim(bottom=0)

    return _render_svg(draw_plot, title, PANEL_INCHES)


def plot_time_course(
    minutes: np.ndarray, groups: Mapping[str, np.ndarray], title: str, y_label: str
) -> str:
    """Plot each group's mean of [timelines, bins], with a band of one standard error."""

    def draw_plot(axes: Any) -> None:
        lines = []
        for index, values in enumerate(groups.values()):
            known_values = np.ma.masked_invalid(values)
            means = known_values.mean(0)
            errors = known_values.std(0, ddof=1) / np.ma.sqrt(known_values.count(0))
            style_index, colour_index = divmod(index, len(COLOURS))
            style = {"color": COLOURS[colour_index], "linestyle": LINE_STYLES[style_index]}
            lines += axes.plot(minutes, means, marker="." if len(minutes) < 40 else "", **style)
            axes.fill_between(minutes, means - errors, means + errors, alpha=0.15, lw=0, **style)
        if len(groups) > 1:
            names = [_wrap_text(name, 20) for name in groups]
            axes.legend(lines, names, frameon=False, fontsize=8)
        axes.set(xlabel="minutes, middle of the bin", ylabel=y_label)
        axes.set_xlim(left=0)
        axes.set_ylim(bottom=0)

    return _render_svg(draw_plot, title, PANEL_INCHES)
