import gzip
import json

import openpyxl
import pytest

from tests.data_manifest.support import (
    create_observation,
    create_project,
    create_state_events,
    get_all_bouts,
    get_bouts,
    get_state,
    get_warnings,
    raises_code,
)
from tests.support import DATA_DIRECTORY

SAMPLES = DATA_DIRECTORY / "annotations/boris"
SHORT_VIDEO = "video_test_25fps_180s.mp4"
LONG_VIDEO = "video_test_25fps_360s.mp4"
GROOM = create_state_events("groom", 10, 20)


def scan_project(dataset, *observations, **settings):
    project = dataset.write_json("study.boris", create_project(*observations))
    return dataset.scan_recordings(project, test_column="video", **settings)


def create_aggregated_rows(start=10, end=20, files="a.mp4", durations="30.000", **columns):
    """Return a header and one row. `columns` precede Subject, as independent variables do."""
    cells = [("Observation id", "o1"), ("Source", f"player #1:{files}")]
    cells += [("Media duration (s)", durations), *columns.items(), ("Subject", "")]
    cells += [("Behavior", "groom"), ("Behavior type", "STATE")]
    cells += [("Start (s)", start), ("Stop (s)", end)]
    return list(zip(*cells, strict=True))


def test_observation_has_one_clock_for_its_files_and_players(dataset):
    dataset.add_videos("a.mp4", "b.mp4", seconds=10)
    dataset.add_videos("side.mp4")
    observation = create_observation(
        "",
        create_state_events("groom", 108, 113) + create_state_events("peck", 115),
        file={"1": ["C:/lab/a.mp4", "C:/lab/b.mp4"], "2": ["C:/lab/side.mp4"]},
        media_info={"length": {"C:/lab/a.mp4": 10}, "offset": {"2": 2}},
        **{"time offset": 100},
    )
    result = scan_project(dataset, observation)
    assert get_all_bouts(result) == {
        "a.mp4": [("groom", 8, 10)],
        "b.mp4": [("groom", 0, 3), ("peck", 4.75, 5.25)],
        "side.mp4": [("groom", 6, 11), ("peck", 12.75, 13.25)],
    }
    assert len({sample.metadata["filmed_with"] for sample in result.manifest.samples}) == 1


def test_files_outside_the_coded_part_of_an_observation_are_excluded(dataset):
    names = [f"{number}.mp4" for number in range(5)]
    dataset.add_videos(*names, seconds=100)
    observation = create_observation(
        "",
        create_state_events("groom", 190, 195, 350, 355),
        file={"1": names},
        media_info={"length": dict.fromkeys(names, 100)},
    )
    result = scan_project(dataset, observation)
    states = [get_state(result, f"{time // 100}.mp4", time % 100) for time in range(40, 500, 100)]
    assert states == ["excluded", "excluded", "background", "background", "excluded"]


def test_states_pair_per_subject_and_subjects_can_be_selected(dataset):
    dataset.add_videos("a.mp4")
    events = create_state_events("groom", 1, 5, subject="ann")
    observation = create_observation(
        "a.mp4", events + create_state_events("groom", 2, 3, subject="bo")
    )
    bouts = scan_project(dataset, observation).manifest.recordings["a.mp4"].bouts
    assert [bout[:4] for bout in bouts] == [(1, 5, "groom", "ann"), (2, 3, "groom", "bo")]
    result = scan_project(dataset, observation, subjects=["bo"])
    assert get_bouts(result, "a.mp4") == [("groom", 2, 3)]
    with raises_code("unknown-selection", "annotations.subjects", "cy", "ann, bo"):
        scan_project(dataset, observation, subjects=["cy"])


@pytest.mark.parametrize(
    "selection", [{"behaviours": ["groom"]}, {"rename": {"rear": None}}, {"subjects": ["ann"]}]
)
def test_unpaired_event_is_an_error_only_if_selected(dataset, selection):
    dataset.add_videos("a.mp4")
    events = create_state_events("groom", 10, 20, subject="ann")
    observation = create_observation("a.mp4", events + create_state_events("rear", 4, subject="bo"))
    with raises_code("unpaired-event", "observation o1", "rear"):
        scan_project(dataset, observation)
    assert get_bouts(scan_project(dataset, observation, **selection), "a.mp4") == [
        ("groom", 10, 20)
    ]


def test_observation_interval_bounds_the_coded_time(dataset):
    dataset.add_videos("a.mp4", seconds=300)
    observation = create_observation("a.mp4", GROOM, **{"observation time interval": [2, 200]})
    assert scan_project(dataset, observation).coverage == (10, 188, 102)


def test_observations_of_different_intervals_add_up(dataset):
    dataset.add_videos("a.mp4", seconds=9)
    observations = [
        create_observation(
            "a.mp4", create_state_events("groom", *times), **{"observation time interval": interval}
        )
        for times, interval in (((1, 2), [0, 4]), ((5, 6), [4, 8]))
    ]
    assert scan_project(dataset, *observations).coverage == (2, 6, 1)
    with raises_code("unknown-selection", "o3", "o1, o2"):
        scan_project(dataset, *observations, observations=["o1", "o3"])


@pytest.mark.parametrize(
    ("offset", "coded_time", "unseen_time"), [(-25, 48, 12), (-5, 30, 2), (0, 25, 35)]
)
def test_time_that_a_second_player_never_shows_is_excluded(
    dataset, offset, coded_time, unseen_time
):
    dataset.add_videos("a.mp4")
    dataset.add_videos("side.mp4", seconds=55)
    media_info = {"length": {"a.mp4": 30, "side.mp4": 55}, "offset": {"2": offset}}
    files = {"1": ["a.mp4"], "2": ["side.mp4"]}
    result = scan_project(dataset, create_observation("", GROOM, file=files, media_info=media_info))
    assert get_bouts(result, "side.mp4") == [("groom", 10 - offset, 20 - offset)]
    assert get_state(result, "side.mp4", coded_time) == "background"
    assert get_state(result, "side.mp4", unseen_time) == "excluded"


@pytest.mark.parametrize(("offset", "start"), [(8.0, 2), (-3, 13), (None, 10)])
def test_format_4_offset_of_the_second_player_is_applied(dataset, offset, start):
    dataset.add_videos("a.mp4", "side.mp4")
    fields = {"file": {"1": ["a.mp4"], "2": ["side.mp4"]}, "time offset second player": offset}
    result = scan_project(dataset, create_observation("", GROOM, **fields))
    assert get_bouts(result, "side.mp4") == [("groom", start, start + 10)]


@pytest.mark.parametrize("key", ["time offset", "observation time interval"])
def test_null_field_has_its_default(dataset, key):
    dataset.add_videos("a.mp4")
    result = scan_project(dataset, create_observation("a.mp4", GROOM, **{key: None}))
    assert get_bouts(result, "a.mp4") == [("groom", 10, 20)]


def test_second_view_is_omitted_from_a_split_by_time(dataset):
    dataset.add_videos("a.mp4", "side.mp4")
    observation = create_observation("", GROOM, file={"1": ["a.mp4"], "2": ["side.mp4"]})
    result = dataset.scan_recordings(dataset.write_json("x.boris", create_project(observation)))
    assert list(result.manifest.recordings) == ["a.mp4"]
    assert get_warnings(result)["simultaneous-recordings"] == ["side.mp4"]


@pytest.mark.parametrize("labels", ["labels/study.BORIS.gz", "labels"])
def test_compressed_project_is_read(dataset, labels):
    dataset.add_videos("a.mp4")
    text = json.dumps(create_project(create_observation("a.mp4", GROOM)))
    dataset.write("labels/study.BORIS.gz", gzip.compress(text.encode()))
    assert get_bouts(dataset.scan_recordings(labels), "a.mp4") == [("groom", 10, 20)]


@pytest.mark.parametrize(
    "rows",
    [
        create_aggregated_rows(31, 34),
        create_aggregated_rows(25, 35),
        create_aggregated_rows(1_714_975_210, 1_714_975_220, **{"Time offset (s)": "0.0"}),
        create_aggregated_rows(-20, -10, **{"Time offset (s)": "0.0"}),
        [
            ["Media file", "Total length", "Behavior", "Behavior type", "Start (s)", "Stop (s)"],
            ["a.mp4", "30.000", "groom", "STATE", "5402.000", "5404.000"],
        ],
    ],
)
def test_table_with_an_event_outside_the_video_is_rejected(dataset, rows):
    dataset.add_videos("a.mp4")
    with raises_code("unknown-time-offset", "events.csv, line 2"):
        dataset.scan_recordings(dataset.write_rows("events.csv", rows))


def test_stated_offset_of_a_table_is_applied(dataset):
    dataset.add_videos("a.mp4")
    rows = create_aggregated_rows(5410, 5420, **{"Time offset (s)": "5400"})
    result = dataset.scan_recordings(dataset.write_rows("events.csv", rows))
    assert get_bouts(result, "a.mp4") == [("groom", 10, 20)]


@pytest.mark.parametrize("names", [["cage1;day2.mp4"], ["x;1.mp4", "x;2.mp4"]])
def test_file_name_may_contain_a_semicolon(dataset, names):
    dataset.add_videos(*names)
    rows = create_aggregated_rows(files=";".join(names), durations=";".join("30" for _ in names))
    result = dataset.scan_recordings(dataset.write_rows("events.csv", rows))
    assert get_bouts(result, names[0]) == [("groom", 10, 20)]


@pytest.mark.parametrize("name", ["Status", "time", "source", "behavior", "video", "subject"])
@pytest.mark.parametrize("is_tabular", [False, True])
def test_independent_variable_may_have_any_name(dataset, name, is_tabular):
    dataset.add_videos("a.mp4")
    rows = create_aggregated_rows(**{name: "wild"})
    if is_tabular:
        header, row = rows
        rows = [[*header[:-2], "Time"], [*row[:-3], "START", 10], [*row[:-3], "STOP", 20]]
    result = dataset.scan_recordings(dataset.write_rows("events.csv", rows))
    assert get_bouts(result, "a.mp4") == [("groom", 10, 20)]


def test_directory_of_workbooks_is_read_whatever_their_names(dataset):
    dataset.add_videos("a.mp4", "b.mp4")
    for name, video in (("day1.xlsx", "a.mp4"), ("day2_test.xlsx", "b.mp4")):
        workbook = openpyxl.Workbook()
        workbook.active.append(["Media file", "Behavior", "Behavior type", "Start (s)", "Stop (s)"])
        workbook.active.append([video, "groom", "STATE", 1, 2.5])
        workbook.save(dataset.write(f"labels/{name}", ""))
    expected = {video: [("groom", 1, 2.5)] for video in ("a.mp4", "b.mp4")}
    assert get_all_bouts(dataset.scan_recordings("labels")) == expected


def test_written_project_has_frame_indices_keys_and_relative_paths(dataset):
    dataset.add_videos("a.mp4")
    labels = ["nod", "nap", "点头", *map(str, range(20))]
    path = dataset.write_prediction("boris", "out", {"a.mp4": [("nod", 1, 2.5)]}, labels)
    project = json.loads(path.read_text())
    observation = project["observations"]["a.mp4"]
    assert observation["events"] == [
        [1, "", "nod", "", "score 0.90", 10],
        [2.5, "", "nod", "", "", 25],
    ]
    assert observation["file"]["1"] == ["../videos/a.mp4"]
    keys = {behaviour["key"] for behaviour in project["behaviors_conf"].values()}
    assert len(keys - {""}) == len(labels)


@pytest.mark.realdata
def test_project_and_its_exports_give_the_same_bouts(dataset):
    dataset.add_videos(SHORT_VIDEO, seconds=179.96)
    dataset.add_videos(LONG_VIDEO, seconds=359.96)

    def read_bouts(name, **settings):
        return get_all_bouts(dataset.scan_recordings(SAMPLES / name, **settings))

    first = read_bouts("test.boris", observations=["observation #1"])
    assert first[LONG_VIDEO][::3] == [("s", 3.3, 7.75), ("s", 38.425, 46.1)]
    assert read_bouts("test_export_events_tabular.csv") == first
    second = read_bouts("test.boris", observations=["observation #2"])
    assert second[LONG_VIDEO][0] == ("s", 47.805, 73.53)
    assert read_bouts("test_export_aggregated_events_test_full_1.tsv") == second
    assert "empty-observations" in get_warnings(dataset.scan_recordings(SAMPLES / "test.boris"))


@pytest.mark.realdata
def test_boris_7_table_needs_all_its_videos(dataset):
    dataset.add_videos(LONG_VIDEO, seconds=359.96)
    with raises_code("duration-mismatch", SHORT_VIDEO):
        dataset.scan_recordings(SAMPLES / "test_export_aggregated_events_test_full_1.tsv")
