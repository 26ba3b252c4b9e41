import logging
from types import SimpleNamespace

import pytest

from pipeline import console
from pipeline.execution.runner import DaskRunner
from vidrec.compute import ComputeOptions
from vidrec.runtime.jobs import Job, WorkloadType


@pytest.fixture
def clock(monkeypatch, caplog):
    """A fake clock for the console. Each advance of a progress bar is logged."""
    fake_clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(console.console, "get_time", lambda: fake_clock.seconds)
    monkeypatch.setattr(console, "LOG_INTERVAL_SECONDS", -1)
    caplog.set_level(logging.INFO)
    return fake_clock


def test_remaining_time_counts_all_items_of_a_batch(clock, caplog):
    def advance_clock(_item):
        clock.seconds += 0.5

    with DaskRunner(ComputeOptions("cpu"), workers=1) as runner:
        list(runner.map(Job("test", WorkloadType.NETWORK, advance_clock), range(160)))
    assert caplog.messages[0] == "test: 8 of 160 videos, 2.0/s, 0:01:16 left"


def test_slow_rate_is_shown_as_seconds_per_item(clock, caplog):
    with console.show_progress("train", 4, "heads") as advance_progress:
        clock.seconds += 400
        advance_progress(1)
    assert caplog.messages == [
        "train: 1 of 4 heads, 400.0 s each, 0:20:00 left",
        "train: 1 head in 400.0 s (400.0 s each)",
    ]


def test_summary_without_progress_has_no_rate(clock, caplog):
    with console.show_progress("predict", None, "s"):
        clock.seconds += 1
    assert caplog.messages == ["predict: 0 s in 1.0 s"]


def test_control_characters_in_a_message_are_escaped(capsys):
    console.ConsoleHandler().emit(logging.makeLogRecord({"msg": "a\x1b[2J[bold].mp4"}))
    assert capsys.readouterr().err == "a\\x1b[2J[bold].mp4\n"
