from vidrec.bouts.segments import Segment
from vidrec.statistics.durations import tabulate_durations


def test_rates_leave_out_uncertain_time():
    segments = [Segment(0, 15, "walk"), Segment(15, 45, "uncertain"), Segment(45, 60, "background")]
    cells = tabulate_durations(segments, ["walk"], None)["walk"]
    assert cells["recording_seconds"] == 60
    assert cells["uncertain_seconds"] == 30
    assert cells["fraction"] == 0.5
    assert cells["bouts_per_minute"] == 2
    assert cells["seconds_low"] is None


def test_entirely_uncertain_recording_has_no_rates():
    cells = tabulate_durations([Segment(0, 9, "uncertain")], ["walk"], None)["walk"]
    assert cells["fraction"] is None
