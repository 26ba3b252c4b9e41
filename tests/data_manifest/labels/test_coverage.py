"""Which time of a recording is coded, background or excluded."""

import pytest

from data_manifest.manifest import RecordingManifest
from tests.data_manifest.support import (
    create_observation,
    create_project,
    create_state_events,
    format_aligned_annotation,
    format_eaf,
    format_tier,
    get_bouts,
    get_state,
    get_warnings,
)
from vidrec.bouts.label_groups import UNKNOWN, LabelGroups


def list_bouts(video, first, last, label="groom"):
    return [f"{video},{label},{time},{time + 5}" for time in range(first, last, 20)]


@pytest.mark.parametrize(
    ("seconds", "first", "last", "expected"),
    [
        (600, 0, 120, (0, 105)),
        (600, 300, 590, (300, 600)),
        (170, 15, 120, (0, 120)),
        (400, 100, 200, (100, 185)),
        (130, 15, 120, (0, 130)),
    ],
)
def test_long_uncoded_edges_are_excluded_per_recording(dataset, seconds, first, last, expected):
    dataset.add_videos("a.mp4", seconds=seconds)
    dataset.add_videos("b.mp4", "c.mp4", seconds=600)
    # The long gap in b.mp4 must not make the edges of a.mp4 look ordinary.
    other_rows = ["b.mp4,groom,0,5", "b.mp4,groom,590,595", *list_bouts("c.mp4", 0, 600)]
    result = dataset.scan_recordings(
        dataset.write_bouts(*list_bouts("a.mp4", first, last), *other_rows)
    )
    [interval] = result.manifest.recordings["a.mp4"].annotated_intervals
    assert interval.bounds == expected
    assert ("uncoded-edges" in get_warnings(result)) == (expected != (0, seconds))
    assert result.coverage.excluded_seconds == seconds - (expected[1] - expected[0])


@pytest.mark.parametrize("label", ["background", "coded_interval", "Coded interval"])
def test_stated_rows_keep_long_edges(dataset, label):
    dataset.add_videos("a.mp4", seconds=600)
    result = dataset.scan_recordings(dataset.write_bouts("a.mp4,groom,90,95", f"a.mp4,{label},0,"))
    assert result.coverage == (5, 595, 0)


@pytest.mark.parametrize("unlabelled", ["background", "ignore"])
@pytest.mark.parametrize("is_separate_file", [False, True])
def test_recording_is_used_only_inside_coded_intervals(dataset, unlabelled, is_separate_file):
    dataset.add_videos("a.mp4", seconds=100)
    bouts = ["a.mp4,groom,2,4", "a.mp4,groom,12,14", "a.mp4,rear,58,64"]
    intervals = ["a.mp4,coded_interval,10,20", "a.mp4,coded_interval,50,60"]
    files = [dataset.write_bouts(*bouts, *intervals)]
    if is_separate_file:
        files = [dataset.write_bouts(*bouts), dataset.write_bouts(*intervals, name="coded.csv")]
    result = dataset.scan_recordings(*files, unlabelled=unlabelled)
    states = [get_state(result, "a.mp4", time) for time in (3, 13, 15, 30, 59, 62)]
    assert states == ["excluded", "groom", "background", "excluded", "rear", "excluded"]
    assert result.coverage == (4, 16, 80)
    assert result.manifest.behaviours == ["groom", "rear"]
    assert get_warnings(result)["outside-coded-interval"] == ["a.mp4"]


def test_coverage_with_ignore_counts_unlabelled_time_as_excluded(dataset):
    dataset.add_videos("a.mp4")
    table = dataset.write_bouts("a.mp4,groom,2,6", "a.mp4,rear,4,8", "a.mp4,background,10,13")
    assert dataset.scan_recordings(table, unlabelled="ignore").coverage == (6, 3, 21)


@pytest.mark.parametrize(("row", "time"), [("uncertain,12,18", 15), ("Uncertain,20,", 29)])
def test_uncertain_row_in_a_second_file_is_kept(dataset, row, time):
    dataset.add_videos("a.mp4", "b.mp4")
    table = dataset.write_bouts("a.mp4,groom,2,4", "a.mp4,rear,8,10")
    exclusions = dataset.write_bouts(f"a.mp4,{row}", f"b.mp4,{row}", name="skip.csv")
    result = dataset.scan_recordings(table, exclusions)
    assert get_state(result, "a.mp4", time) == "excluded"
    assert get_state(result, "a.mp4", 11) == "background"
    assert get_warnings(result)["uncoded-recordings"] == ["b.mp4"]


def test_time_between_boris_scan_samples_is_excluded(dataset):
    dataset.add_videos("a.mp4")
    events = create_state_events("peck", 10, 20)
    observation = create_observation("a.mp4", events, media_scan_sampling_duration=10)
    result = dataset.scan_recordings(dataset.write_json("x.boris", create_project(observation)))
    assert [get_state(result, "a.mp4", time) for time in (10, 15)] == ["peck", "excluded"]
    assert result.coverage == (1, 0, 29)


@pytest.mark.parametrize(
    ("times", "expected"),
    [((5, 10.1, 15, 20, 25), "excluded"), ((5, 6, 15, 18, 25), "background")],
)
def test_time_between_periodic_points_of_a_table_is_excluded(dataset, times, expected):
    dataset.add_videos("a.mp4")
    lines = [f"a.mp4,rest,{time}" for time in times]
    result = dataset.scan_recordings(dataset.write_bouts(*lines, header="video,label,start"))
    assert get_state(result, "a.mp4", 12) == expected


def write_boris_ethograms(dataset):
    early = create_observation("a.mp4", create_state_events("groom", 2, 4))
    late = create_observation(
        "b.mp4", create_state_events("groom", 2, 4) + create_state_events("dig", 6, 8)
    )
    without_dig = create_observation("c.mp4", create_state_events("groom", 2, 4))
    dataset.write_json("labels/early.boris", create_project(early, states=["groom"]))
    dataset.write_json(
        "labels/late.boris", create_project(late, without_dig, states=["groom", "dig"])
    )


def write_elan_ethograms(dataset):
    groom = format_tier("care", format_aligned_annotation("groom", 2, 4))
    dataset.write("labels/a.eaf", format_eaf(groom))
    dataset.write(
        "labels/b.eaf",
        format_eaf(groom, format_tier("work", format_aligned_annotation("dig", 6, 8))),
    )
    dataset.write("labels/c.eaf", format_eaf(groom, format_tier("work")))


@pytest.mark.parametrize("write_labels", [write_boris_ethograms, write_elan_ethograms])
def test_behaviour_missing_from_an_ethogram_is_unknown(dataset, write_labels):
    dataset.add_videos("a.mp4", "b.mp4", "c.mp4")
    write_labels(dataset)
    dataset.scan_recordings("labels").manifest.write(dataset.root / "manifest.csv")
    manifest = RecordingManifest.read(dataset.root / "manifest.csv")
    tracks = LabelGroups.from_manifest(manifest, None)
    assert tracks.names == [["groom"], ["dig"]]
    truth_at_20_seconds = {
        path: tracks.encode_targets(recording, 1)[20].tolist()
        for path, recording in manifest.recordings.items()
    }
    assert truth_at_20_seconds == {"a.mp4": [0, UNKNOWN], "b.mp4": [0, 0], "c.mp4": [0, 0]}


def test_document_without_a_selected_tier_is_not_background(dataset):
    dataset.add_videos("a.mp4", "b.mp4")
    dataset.write(
        "labels/a.eaf", format_eaf(format_tier("head", format_aligned_annotation("nod", 2, 4)))
    )
    dataset.write(
        "labels/b.eaf", format_eaf(format_tier("hand", format_aligned_annotation("wave", 2, 4)))
    )
    result = dataset.scan_recordings("labels", tiers=["head"])
    assert get_bouts(result, "a.mp4") == [("nod", 2, 4)]
    assert get_state(result, "b.mp4", 10) == "excluded"


def test_uncertain_row_without_a_subject_applies_to_the_selected_subject(dataset):
    dataset.add_videos("a.mp4")
    lines = ["a.mp4,groom,2,4,ann", "a.mp4,rear,5,6,bo", "a.mp4,uncertain,10,15,"]
    table = dataset.write_bouts(*lines, header="video,label,start,end,subject")
    result = dataset.scan_recordings(table, subjects=["ann"])
    states = [get_state(result, "a.mp4", time) for time in (3, 5, 12)]
    assert states == ["groom", "background", "excluded"]


@pytest.mark.parametrize("row", ["a.mp4,,10,15", "a.mp4, ,0:11,0:13"])
def test_range_with_a_blank_label_is_excluded(dataset, row):
    dataset.add_videos("a.mp4", seconds=20)
    result = dataset.scan_recordings(
        dataset.write_bouts("a.mp4,groom,2,4", row, "Total,,see,above")
    )
    assert [get_state(result, "a.mp4", time) for time in (12, 17)] == ["excluded", "background"]
    assert len(get_warnings(result)["unlabelled-ranges"]) == 1
