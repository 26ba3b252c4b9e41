import json

import openpyxl
import pytest

from data_manifest.labels.formats import WRITABLE_FORMATS
from data_manifest.schema import Bout, PredictedRecording
from tests.data_manifest.support import (
    create_observation,
    create_project,
    create_state_events,
    raises_code,
)
from tests.support import create_scene, encode_video, read_csv_rows
from vidrec.analysis.summary import summarize_bouts

HEADER = "video,label,start,end"


def select_columns(table, *names):
    indices = [table.columns.index(name) for name in names]
    return [tuple(row[index] for index in indices) for row in table.rows]


def list_codes(summary):
    return [warning.code for warning in summary.warnings]


@pytest.fixture
def bouts_path(write_table):
    lines = ["day1/m1.mp4,walk,0,10", "day1/m2.mp4,walk,0,20", "day1/m3.mp4,walk,0,15"]
    return write_table("bouts.csv", HEADER, *lines)


def test_bout_is_counted_where_it_starts_and_its_time_is_divided(write_table):
    path = write_table("a.csv", HEADER, "x,walk,5,25", "x,walk,25,26", "x,walk,30,35")
    table = summarize_bouts(path, bin_seconds=10).get_time_budget()
    assert select_columns(table, "bin_start", "bin_end", "seconds", "count", "fraction") == [
        (0, 10, 5, 1, 0.5),
        (10, 20, 10, 0, 1),
        (20, 30, 6, 1, 0.6),
        (30, 35, 5, 1, 1),
    ]


@pytest.mark.parametrize("other_name", ["ann b", "Ann_B", "Ann B."])
def test_subjects_that_differ_only_in_spelling_are_refused(write_table, other_name):
    rows = ["x,walk,0,4,Ann B", f"y,walk,0,4,{other_name}"]
    path = write_table("a.csv", f"{HEADER},subject", *rows)
    with raises_code("similar-subjects", "line 2", "line 3"):
        summarize_bouts(path)


def test_uncertain_time_is_reported_and_is_not_absence(write_table):
    path = write_table("a.csv", HEADER, "x,walk,0,4", "x,uncertain,8,20", "x,walk,29,30")
    table = summarize_bouts(path, bin_seconds=10).get_time_budget()
    columns = ("seconds", "fraction", "bouts_per_minute", "uncertain_seconds")
    assert select_columns(table, *columns)[:2] == [(4, 0.5, 7.5, 2), (None, None, None, 10)]


def test_unlabelled_time_can_be_ignored(write_table):
    path = write_table("a.csv", HEADER, "x,sit,0,4", "x,walk,8,20")
    table = summarize_bouts(path, settings={"unlabelled": "ignore"}).get_totals()
    assert select_columns(table, "fraction", "uncertain_seconds") == [(0.25, 4), (0.75, 4)]


def test_one_subjects_uncertain_time_leaves_the_others(write_table):
    lines = ["x,walk,0,10,ann", "x,walk,0,20,bo", "x,uncertain,10,20,ann", "x,uncertain,0,5,"]
    table = summarize_bouts(write_table("a.csv", f"{HEADER},subject", *lines)).get_totals()
    rows = select_columns(table, "subject", "seconds", "uncertain_seconds")
    assert rows == [("ann", 5, 15), ("bo", 15, 5)]


def test_boris_project_gives_point_events_no_duration_and_states_its_length(tmp_path):
    events = [*create_state_events("groom", 60, 70, subject="m1"), [65, "m1", "peck", "", ""]]
    media_info = {"length": {"x.mp4": 200}}
    project = create_project(create_observation("x.mp4", events, media_info=media_info))
    path = tmp_path / "study.boris"
    path.write_text(json.dumps(project))
    table = summarize_bouts(path).get_totals()
    assert select_columns(table, "behaviour", "seconds", "count", "latency", "censored_at") == [
        ("groom", 10, 1, 60, None),
        ("peck", 0, 1, 65, None),
        ("rear", 0, 0, None, 200),
    ]


def test_several_coders_decide_by_majority(write_table):
    lines = ["x,walk,0,4,ann", "x,walk,0,6,bo", "x,walk,0,10,cy"]
    summary = summarize_bouts(write_table("a.csv", f"{HEADER},coder", *lines))
    assert select_columns(summary.get_totals(), "seconds", "count") == [(6, 1)]
    assert list_codes(summary) == ["combined-codings"]


def test_equal_file_names_in_other_directories_stay_separate(write_table):
    paths = [write_table(f"{day}.csv", HEADER, f"{day}/x.mp4,walk,0,5") for day in ("a", "b")]
    table = summarize_bouts(paths).get_totals()
    assert select_columns(table, "video") == [("a/x.mp4",), ("b/x.mp4",)]


@pytest.mark.slow
def test_videos_give_lengths_and_frame_times(write_table, tmp_path):
    (tmp_path / "videos").mkdir()
    encode_video(tmp_path / "videos/x.mp4", create_scene(seconds=2))
    path = write_table("a.csv", "video,label,start_frame,end_frame", "x,walk,0,24", "y,walk,0,1")
    summary = summarize_bouts(path, videos=tmp_path / "videos")
    assert select_columns(summary.get_totals(), "video", "fraction") == [("x.mp4", 0.5)]
    assert list_codes(summary) == ["absent-videos"]


def test_conditions_are_joined_by_file_name_and_averaged(bouts_path, write_table):
    path = write_table("groups.csv", "Video;Dose (mg)", "m1;10", "M2.mp4;10", "m3;5", "m4;5")
    summary = summarize_bouts(bouts_path, conditions=path)
    assert select_columns(summary.get_totals(), "Dose (mg)") == [("10",), ("10",), ("5",)]
    means = select_columns(summary.get_condition_means(), "measure", "value", "n", "mean")
    second_means = [row[1:] for row in means if row[0] == "seconds"]
    assert second_means == [("", 3, 15), ("5", 1, 15), ("10", 2, 15)]
    assert list_codes(summary) == ["unused-conditions"]


def test_conditions_of_subjects_are_read_from_a_workbook(write_table, tmp_path):
    path = write_table("a.csv", f"{HEADER},subject", "x,walk,0,1,ann", "x,walk,0,2,bo")
    workbook = openpyxl.Workbook()
    for row in (["Pupils"], ["subject", "age"], ["bo", 7]):
        workbook.active.append(row)
    workbook.save(tmp_path / "pupils.xlsx")
    summary = summarize_bouts(path, conditions=tmp_path / "pupils.xlsx")
    assert select_columns(summary.get_totals(), "subject", "age") == [("ann", ""), ("bo", "7")]
    assert list_codes(summary) == ["missing-conditions"]


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        (["animal,dose", "m1,5"], "unknown-format"),
        (["video,dose", "m1,5", "m1,10"], "conflicting-rows"),
        (["video,dose", "m1,5", ",10"], "missing-video-name"),
        (["video,dose", "rat,5"], "no-matching-conditions"),
        (["video,Seconds", "m1,5"], "ambiguous-column"),
    ],
)
def test_invalid_conditions_are_refused(bouts_path, write_table, lines, code):
    with raises_code(code):
        summarize_bouts(bouts_path, conditions=write_table("groups.csv", *lines))


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"bin_seconds": 0}, "invalid-bin"),
        ({"bin_seconds": 1e-9}, "limit-exceeded"),
        ({"settings": {"seed": 1}}, "invalid-settings"),
    ],
)
def test_invalid_options_are_refused(bouts_path, options, code):
    with raises_code(code):
        summarize_bouts(bouts_path, **options)


def test_nothing_is_written_beside_a_users_file_of_the_same_name(bouts_path, write_table, tmp_path):
    path = write_table("out/transitions.csv", "the user's")
    with raises_code("unmanaged-file"):
        summarize_bouts(bouts_path).write(tmp_path / "out")
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
def test_command_writes_the_documented_columns_and_can_be_repeated(write_table, run_cli, tmp_path):
    write_table("a.csv", HEADER, "x,sit,0,4", "x,walk,4,20")
    write_table("groups.csv", "video,group", "x,control")
    arguments = ["summarize", "a.csv", "--out", "out", "--conditions", "groups.csv"]
    run_cli(*arguments, cwd=tmp_path)
    run_cli(*arguments, "--bin", 10, "--set", "annotations.rename={sit: rest}", cwd=tmp_path)

    header = (tmp_path / "out/time_budget.csv").read_text().splitlines()[0]
    assert header.startswith("video,subject,behaviour,bin_start,bin_end,seconds,count,fraction,gr")
    [transition] = read_csv_rows(tmp_path / "out/transitions.csv")
    assert list(transition.values()) == ["x", "", "rest", "walk", "1", "1.0", "control"]


def test_conditions_of_a_video_and_of_a_subject_are_combined(write_table):
    path = write_table("a.csv", f"{HEADER},subject", "x,walk,0,1,ann", "x,walk,0,2,bo")
    lines = ["video,subject,dose,sex", "x,,5,", ",ann,,F", ",bo,,M", "x,bo,10,"]
    summary = summarize_bouts(path, conditions=write_table("groups.csv", *lines))
    assert select_columns(summary.get_totals(), "dose", "sex") == [("5", "F"), ("10", "M")]
    assert list_codes(summary) == []


def test_subject_of_most_recordings_is_reported_where_it_is_missing(write_table):
    lines = ["x,walk,0,1,ann", "y,walk,0,1,ann", "z,walk,0,1,bo"]
    [warning] = summarize_bouts(write_table("a.csv", f"{HEADER},subject", *lines)).warnings
    assert warning.code == "missing-subjects"
    assert list(warning.items) == ["z (ann)"]


@pytest.fixture
def predicted_project_path(tmp_path):
    """A BORIS project of predictions, in which the subject bo has no bout."""
    bouts = (Bout(1, 3, "walk", "ann")._replace(score=0.9),)
    recording = PredictedRecording("x", tmp_path / "x.mp4", "", 10, 25, bouts, "", ("ann", "bo"))
    [(path, text)] = WRITABLE_FORMATS["boris"].serialize(tmp_path, [recording], ["walk"], 1).items()
    path.write_text(text)
    return path


def test_predicted_project_includes_subject_without_bouts(predicted_project_path):
    table = summarize_bouts(predicted_project_path).get_totals()
    rows = select_columns(table, "subject", "seconds", "coded_seconds")
    assert rows == [("ann", 2, 10), ("bo", 0, 10)]


def test_subject_without_bouts_can_be_filtered_out(predicted_project_path):
    settings = {"annotations": {"subjects": ["ann"]}}
    table = summarize_bouts(predicted_project_path, settings=settings).get_totals()
    assert select_columns(table, "subject") == [("ann",)]


def test_subject_renamed_in_predicted_project_is_not_duplicated(predicted_project_path):
    text = predicted_project_path.read_text()
    predicted_project_path.write_text(text.replace('"ann"', '"anne"'))
    table = summarize_bouts(predicted_project_path).get_totals()
    assert select_columns(table, "subject") == [("anne",), ("bo",)]


@pytest.mark.parametrize("format_name", ["eaf", "label-studio"])
@pytest.mark.parametrize(("subjects", "expected"), [(None, ["ann", "bo"]), (["ann"], ["ann"])])
def test_tool_files_include_selected_subject_without_bouts(
    tmp_path, format_name, subjects, expected
):
    bouts = (Bout(1, 3, "walk", "ann")._replace(score=0.9),)
    recording = PredictedRecording("x", tmp_path / "x.mp4", "", 10, 25, bouts, "", ("ann", "bo"))
    texts = WRITABLE_FORMATS[format_name].serialize(tmp_path, [recording], ["walk"], 1)
    path, text = next(iter(texts.items()))
    path.write_text(text)
    summary = summarize_bouts(path, settings={"annotations": {"subjects": subjects}})
    assert [key.subject for key in summary.keys] == expected
