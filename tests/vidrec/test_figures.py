import io
import subprocess

import pytest

from vidrec import figures


def render_label(text):
    buffer = io.BytesIO()
    with figures.render_figure(buffer, 2, 1) as axes:
        axes.set_yticks([0], [text])
    return buffer.getvalue()


def test_japanese_labels_are_drawn_with_distinct_glyphs():
    if not subprocess.run("fc-list :lang=ja", shell=True, capture_output=True).stdout:
        pytest.skip("needs a Japanese font")
    assert render_label("歩行") != render_label("睡眠")
