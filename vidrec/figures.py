"""The common style of all plots. Text is drawn literally, never parsed as a formula."""

import functools
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from vidrec.storage.artifacts import PLOT_DPI
from vidrec.storage.files import guarded_write

logger = logging.getLogger(__name__)

DEFAULT_FONT = "DejaVu Sans"
STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def _iterate_font_paths() -> Iterator[str]:
    """Yield the default font, then the system's fonts, those without serifs first."""
    yield font_manager.findfont(DEFAULT_FONT)
    paths = (path for path in font_manager.findSystemFonts() if "lastresort" not in path.lower())
    yield from sorted(paths, key=lambda path: ("Sans" not in path, "Bold" in path, path))


@functools.cache
def _find_font_families(characters: frozenset[str]) -> tuple[list[str], set[str]]:
    """Return font families that together cover `characters`, and those that no font covers."""
    families = []
    missing_characters = set(characters)
    for path in _iterate_font_paths():
        with suppress(OSError, RuntimeError, NotImplementedError):
            font = FT2Font(path)
            supported_characters = {
                character for character in missing_characters if font.get_char_index(ord(character))
            }
            if font.scalable and supported_characters:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing_characters -= supported_characters
        if not missing_characters:
            break
    return families or [DEFAULT_FONT], missing_characters


def _assign_fonts(figure: Figure) -> None:
    """Set fonts for non-ASCII text, as the default has no CJK or Indic glyphs."""
    for text in figure.findobj(Text):
        content = text.get_text()
        if content.isascii():
            continue
        families, missing_characters = _find_font_families(frozenset(content) - {"\n"})
        text.set_fontfamily(families)
        if missing_characters:
            logger.warning("no installed font can draw %a in plots; install Noto fonts", content)


@contextmanager
def render_figure(
    buffer: io.BytesIO, width: float, height: float, column_count: int = 1
) -> Iterator[Any]:
    """Yield the axes of a figure of this size in inches, then write it to `buffer` as a PNG."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure((width, height), dpi=PLOT_DPI, layout="constrained")
        yield figure.subplots(1, column_count)
        _assign_fonts(figure)
        figure.savefig(buffer, format="png")


@contextmanager
def save_figure(path: Path, width: float, height: float) -> Iterator[Any]:
    """Yield the axes of a figure of this size in inches, then write it to `path` as a PNG."""
    buffer = io.BytesIO()
    with render_figure(buffer, width, height) as axes:
        yield axes
    with guarded_write(path) as temporary_path:
        temporary_path.write_bytes(buffer.getvalue())
