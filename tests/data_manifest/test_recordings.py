import pytest

from data_manifest.labels.formats.base import LabelOptions, ParseContext
from data_manifest.labels.reader import read_annotations
from data_manifest.manifest import RecordingManifest
from tests.data_manifest.support import get_bouts, get_warnings, raises_code
from vidrec.bouts.label_groups import LabelGroups
from vidrec.configuration.task_inference import choose_step


@pytest.fixture
def scan_bouts(dataset):
    def write_and_scan(*lines, seconds=100, header="video,label,start,end", **settings):
        names = {line.partition(",")[0] for line in lines}
        dataset.add_videos(*names, "uncoded.mp4", seconds=seconds)
        return dataset.scan_recordings(dataset.write_bouts(*lines, header=header), **settings)

    return write_and_scan


def list_bouts(names):
    return [f"{name}.mp4,{bout}" for name in names for bout in ("a,9,14", "b,90,95")]


def test_each_recording_is_tested_once_and_unlabelled_one_is_omitted(scan_bouts):
    result = scan_bouts(*list_bouts("uvwxyz"))
    manifest = result.manifest
    test_paths = [sample.path for s in manifest.splits for sample in manifest.get_subset(s, "test")]
    assert sorted(test_paths) == [f"{name}.mp4" for name in "uvwxyz"]
    assert get_warnings(result)["unlabelled-videos"] == ["uncoded.mp4"]


def test_two_recordings_are_split_by_time(scan_bouts):
    result = scan_bouts(*list_bouts("xy"))
    names = [sample.name for sample in result.manifest.get_subset("2", "test")]
    assert names == ["x.mp4#t=20,40", "y.mp4#t=20,40"]
    assert result.split_method == "by time"


def test_point_becomes_a_short_bout_and_overlong_bout_is_trimmed(scan_bouts):
    result = scan_bouts("x.mp4,peck,10,10", "x.mp4,peck,20,", "x.mp4,rest,90,100.4")
    expected = [("peck", 9.75, 10.25), ("peck", 19.75, 20.25), ("rest", 90, 100)]
    assert get_bouts(result, "x.mp4") == expected


@pytest.mark.parametrize("row", ["a,,80", "a,,", "b,,8", "a,50,", "b,50,"])
def test_missing_start_or_end_names_the_row(scan_bouts, row):
    with raises_code("missing-time", "bouts.csv, line 3"):
        scan_bouts("x.mp4,a,10,12", f"x.mp4,{row}")


def test_milliseconds_under_a_seconds_column_are_rejected(scan_bouts):
    with raises_code("time-outside-video", "x.mp4", "start_ms"):
        scan_bouts("x.mp4,a,1500,2500", "x.mp4,a,3000,4000")


@pytest.mark.parametrize(
    ("bouts", "expected_codes"),
    [
        (["x.mp4,a,5,9", "x.mp4,a,40,900"], {"trimmed-bouts"}),
        (["x.mp4,a,0.1,0.2", "y.mp4,a,1.5,1.67"], {"possible-minutes"}),
        (["x.mp4,a,0.1,0.2", "y.mp4,a,90,100.4"], set()),
    ],
)
def test_times_that_may_have_another_unit_are_reported(scan_bouts, bouts, expected_codes):
    codes = get_warnings(scan_bouts(*bouts)).keys()
    assert codes & {"trimmed-bouts", "possible-minutes"} == expected_codes


@pytest.mark.parametrize(
    "times",
    [
        ["10:00.5,11:30.5", "55:00.5,56:30.5", "01:40.5,03:10.5"],
        ["10:00,11:30", "55:00,56:30", "1:40,3:10"],
        ["01:40.5,03:10.5", "06:40.5,08:10.5"],
    ],
)
def test_times_that_may_have_lost_their_hour_are_rejected(scan_bouts, times):
    lines = [f"x.mp4,a,{cells}" for cells in times]
    assert len(get_bouts(scan_bouts(*lines, seconds=3590), "x.mp4")) == len(times)
    with raises_code("missing-hours", "bouts.csv"):
        scan_bouts(*lines, seconds=4200)


def test_ordered_times_in_the_first_hour_are_accepted(scan_bouts):
    result = scan_bouts("x.mp4,a,1:40,3:10", "x.mp4,a,55:00,56:30", seconds=4200)
    assert get_bouts(result, "x.mp4") == [("a", 100, 190), ("a", 3300, 3390)]


@pytest.mark.parametrize(
    ("header", "start", "stop", "point"),
    [
        ("video,Behavior,start,Event", "state start", "state stop", "point event"),
        ("video,label,onset,type", "ON", "OFF", "point"),
    ],
)
def test_start_and_stop_rows_are_paired(scan_bouts, header, start, stop, point):
    rows = [f"groom,2,{start}", f"rear,5,{start}", f"groom,7,{stop}", f"peck,8,{point}"]
    lines = [f"x.mp4,{row}" for row in rows]
    result = scan_bouts(*lines, f"x.mp4,rear,9,{stop}", header=header)
    assert get_bouts(result, "x.mp4") == [("groom", 2, 7), ("rear", 5, 9), ("peck", 7.75, 8.25)]
    with raises_code("unpaired-event", "line 3"):
        scan_bouts(*lines, header=header)


@pytest.mark.parametrize("spelling", ["head_dip", "head-dip", "headdip", "head dip.", "Head Dip"])
def test_visibly_different_spellings_are_rejected_until_renamed(scan_bouts, spelling):
    lines = ["x.mp4,head dip,2,4", f"x.mp4,{spelling},6,8"]
    with raises_code("similar-labels", "line 2", "line 3"):
        scan_bouts(*lines)
    assert scan_bouts(*lines, rename={spelling: "head dip"}).manifest.behaviours == ["head dip"]


@pytest.mark.parametrize("spelling", ["ｗａｖｅ", "wa\u200bve", "wave\u200d", "\u2060wave"])
def test_invisibly_different_spellings_are_one_behaviour(scan_bouts, spelling):
    result = scan_bouts(f"x.mp4,{spelling},2,4", "x.mp4,wave,6,8", "x.mp4,wave,9,10")
    assert result.manifest.behaviours == ["wave"]


@pytest.mark.parametrize("labels", [("1.0", "10"), ("-1", "1"), ("A+", "A-"), ("1_2", "12")])
def test_signs_and_digit_separators_distinguish_labels(scan_bouts, labels):
    result = scan_bouts(f"x.mp4,{labels[0]},2,4", f"x.mp4,{labels[1]},6,8")
    assert set(result.manifest.behaviours) == set(labels)


@pytest.mark.parametrize("subjects", [("ann", "bo", "cy"), ("ann", "ann", "ann"), ("ann", "", "")])
def test_subjects_survive_the_manifest_file(scan_bouts, tmp_path, subjects):
    rows = zip(("1,5", "4,9", "11,15"), subjects, strict=True)
    lines = [f"x.mp4,groom,{times},{subject}" for times, subject in rows]
    manifest = scan_bouts(*lines, header="video,label,start,end,subject").manifest
    manifest.write(tmp_path / "manifest.csv")
    assert RecordingManifest.read(tmp_path / "manifest.csv") == manifest
    assert tuple(bout.subject for bout in manifest.recordings["x.mp4"].bouts) == subjects


def test_postures_share_a_track_and_overlapping_call_has_another(scan_bouts):
    lines = [f"x.mp4,{['sit', 'stand'][t % 2]},{4 * t},{4 * t + 4.1}" for t in range(25)]
    lines += [f"x.mp4,call,{t},{t + 1}" for t in range(1, 99, 5)]
    assert LabelGroups.from_manifest(scan_bouts(*lines).manifest, None).names == [
        ["sit", "stand"],
        ["call"],
    ]


@pytest.mark.parametrize(("seconds", "step"), [(0.07, 0.04), (0.5, 0.125), (5, 0.25), (50, 1)])
def test_step_suits_the_shortest_behaviour(dataset, seconds, step):
    table = dataset.write_bouts("x.mp4,rest,0,60", f"x.mp4,act,1,{1 + seconds}")
    assert choose_step(read_annotations(table, ParseContext(LabelOptions())), 25) == step
