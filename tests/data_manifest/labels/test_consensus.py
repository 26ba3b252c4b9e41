import pytest

from data_manifest import intervals
from tests.data_manifest.support import (
    create_observation,
    create_project,
    create_state_events,
    create_task,
    create_timeline_result,
    format_aligned_annotation,
    format_eaf,
    format_tier,
    get_bouts,
    get_state,
    get_warnings,
    raises_code,
)

HEADER = "video,label,start,end,coder"
GROOM_BY_CODER = {"A": (2, 6), "B": (4, 8)}


def write_table(dataset, column="coder"):
    lines = [f"a.mp4,groom,{start},{end},{coder}" for coder, (start, end) in GROOM_BY_CODER.items()]
    return [dataset.write_bouts(*lines, header=HEADER.replace("coder", column))]


def write_table_with_raters(dataset):
    return write_table(dataset, "Rater")


def write_unnamed_tables(dataset):
    return [
        dataset.write_bouts(f"a.mp4,groom,{start},{end}", name=f"{coder}.csv")
        for coder, (start, end) in GROOM_BY_CODER.items()
    ]


def write_boris_observers(dataset):
    observations = [
        create_observation(
            "a.mp4", create_state_events("groom", *times), independent_variables={"Observer": coder}
        )
        for coder, times in GROOM_BY_CODER.items()
    ]
    return [dataset.write_json("x.boris", create_project(*observations))]


def write_elan_annotators(dataset):
    tiers = [
        format_tier(f"care-{coder}", format_aligned_annotation("groom", *times), annotator=coder)
        for coder, times in GROOM_BY_CODER.items()
    ]
    return [dataset.write("a.eaf", format_eaf(*tiers))]


def write_label_studio_submissions(dataset):
    submissions = [[create_timeline_result("groom", *times)] for times in GROOM_BY_CODER.values()]
    return [dataset.write_json("export.json", [create_task("/x/a.mp4", *submissions)])]


@pytest.mark.parametrize(
    "write_labels",
    [
        write_table,
        write_table_with_raters,
        write_unnamed_tables,
        write_boris_observers,
        write_elan_annotators,
        write_label_studio_submissions,
    ],
)
def test_two_coders_give_their_intersection_and_disputed_time_is_excluded(dataset, write_labels):
    dataset.add_videos("a.mp4", seconds=20)
    result = dataset.scan_recordings(*write_labels(dataset), frame_rate=24)
    assert get_bouts(result, "a.mp4") == [("groom", 4, 6)]
    assert result.coverage == (2, 14, 4)
    assert get_warnings(result)["consensus"] == ["a.mp4"]


@pytest.mark.parametrize(
    "write_labels", [write_table, write_boris_observers, write_elan_annotators]
)
def test_coders_setting_selects_one_coder(dataset, write_labels):
    dataset.add_videos("a.mp4", seconds=20)
    files = write_labels(dataset)
    result = dataset.scan_recordings(*files, coders=["b"])
    assert get_bouts(result, "a.mp4") == [("groom", 4, 8)]
    assert result.coverage == (4, 16, 0)
    with raises_code("unknown-selection", "annotations.coders"):
        dataset.scan_recordings(*files, coders=["C"])


def test_majority_of_three_decides_and_uncertain_abstains(dataset):
    dataset.add_videos("a.mp4", seconds=20)
    bouts = ["groom,2,6,A", "groom,3,7,B", "groom,5,9,C", "dig,10,12,C"]
    bouts += ["rear,14,16,A", "uncertain,14,19,B"]
    table = dataset.write_bouts(*(f"a.mp4,{bout}" for bout in bouts), header=HEADER)
    result = dataset.scan_recordings(table)
    assert get_bouts(result, "a.mp4") == [("groom", 3, 7)]
    states = [get_state(result, "a.mp4", time) for time in (2, 11, 15, 18)]
    assert states == ["background", "background", "excluded", "background"]


def test_coder_votes_only_on_the_time_that_they_coded(dataset):
    dataset.add_videos("a.mp4", seconds=300)
    lines = [f"a.mp4,groom,{time},{time + 5},A" for time in range(0, 300, 20)]
    lines += [f"a.mp4,groom,{time},{time + 5},B" for time in (0, 20, 60)]
    result = dataset.scan_recordings(dataset.write_bouts(*lines, header=HEADER))
    states = [get_state(result, "a.mp4", time) for time in (22, 42, 202)]
    assert states == ["groom", "excluded", "groom"]


@pytest.mark.parametrize(
    ("first", "second"), [("groom,2,6,A,ann", "groom,4,8,B,bo"), ("sit,2,6,A,", "call,4,8,B,")]
)
def test_coders_of_different_subjects_or_behaviours_add_up(dataset, first, second):
    dataset.add_videos("a.mp4", seconds=20)
    table = dataset.write_bouts(f"a.mp4,{first}", f"a.mp4,{second}", header=f"{HEADER},subject")
    assert dataset.scan_recordings(table).coverage == (6, 14, 0)


def test_supplementary_table_adds_its_bouts(dataset):
    dataset.add_videos("a.mp4", seconds=20)
    table = dataset.write_bouts("a.mp4,groom,2,4", "a.mp4,groom,14,16")
    result = dataset.scan_recordings(table, dataset.write_bouts("a.mp4,groom,8,9", name="more.csv"))
    assert result.coverage == (5, 15, 0)
    assert get_warnings(result)["combined-codings"] == ["a.mp4"]


@pytest.mark.parametrize("empty_index", [0, 1])
def test_empty_submission_beside_another_coders_is_no_coding(dataset, empty_index):
    dataset.add_videos("a.mp4", "b.mp4")
    submissions = [[create_timeline_result("groom", 10, 20)]]
    submissions.insert(empty_index, [])
    tasks = [create_task("/x/a.mp4", *submissions), create_task("/x/b.mp4", [])]
    result = dataset.scan_recordings(dataset.write_json("export.json", tasks), frame_rate=24)
    assert get_bouts(result, "a.mp4") == [("groom", 10, 20)]
    assert result.coverage == (10, 50, 0)


def test_work_on_uncertain_rows_of_two_files_is_linear(dataset, monkeypatch):
    dataset.add_videos("a.mp4", seconds=1000)
    created_intervals = []
    create_interval = intervals.Interval.__new__

    def record_interval(cls, *bounds):
        created_intervals.append(bounds)
        return create_interval(cls, *bounds)

    monkeypatch.setattr(intervals.Interval, "__new__", record_interval)
    counts = []
    for row_count in (100, 400):
        lines = [
            "a.mp4,groom,0,1",
            *(f"a.mp4,uncertain,{2 * n},{2 * n + 1}" for n in range(1, row_count)),
        ]
        created_intervals.clear()
        files = [dataset.write_bouts(*lines, name=name) for name in ("x.csv", "y.csv")]
        bouts = dataset.scan_recordings(*files).manifest.recordings["a.mp4"].bouts
        assert len(bouts) == row_count
        counts.append(len(created_intervals))
    assert counts[1] < 5 * counts[0]


def test_blank_coder_among_several_is_rejected(dataset):
    dataset.add_videos("a.mp4")
    lines = ["a.mp4,groom,2,4,A", "a.mp4,groom,6,8,", "a.mp4,groom,2,4,B", "a.mp4,groom,7,9,"]
    with raises_code("missing-coder", "line 3"):
        dataset.scan_recordings(dataset.write_bouts(*lines, header=HEADER))


@pytest.mark.parametrize("spelling", ["ann", "Ann.", "Ａｎｎ"])
def test_spellings_of_a_name_are_one_coder(dataset, spelling):
    dataset.add_videos("a.mp4", seconds=20)
    table = dataset.write_bouts("a.mp4,groom,2,4,Ann", f"a.mp4,groom,6,8,{spelling}", header=HEADER)
    assert dataset.scan_recordings(table).coverage == (4, 16, 0)
