import gzip
import json

import pytest

from data_manifest.io import text
from tests.data_manifest.support import (
    format_aligned_annotation,
    format_eaf,
    format_tier,
    get_all_bouts,
    get_bouts,
    get_state,
    get_warnings,
    raises_code,
)
from tests.support import DATA_DIRECTORY


def format_database(*segments):
    annotations = [{"label": label, "segment": times} for label, *times in segments]
    return json.dumps({"database": {"a": {"annotations": annotations}}})


def test_directory_is_read_with_its_subdirectories(dataset):
    dataset.add_videos("a.mp4")
    dataset.add_videos("b.mp4", seconds=0.4)
    dataset.write(
        "labels/a.eaf", format_eaf(format_tier("wave", format_aligned_annotation("", 1, 2)))
    )
    for name in ("b_labels.csv", "b_predictions.csv"):
        dataset.write(f"labels/b/{name}", ",background,wave\n0,1,0\n1,0,1\n2,0,1\n3,-1,-1\n")
    result = dataset.scan_recordings("labels")
    assert get_all_bouts(result) == {"a.mp4": [("wave", 1, 2)], "b.mp4": [("wave", 0.1, 0.3)]}
    assert get_state(result, "b.mp4", 0.35) == "excluded"
    assert get_warnings(result)["skipped-files"] == ["b/b_predictions.csv"]


@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("x.json", "[" * 100_000, "limit-exceeded"),
        ("x.json", f'{{"database": {"9" * 100_000}}}', "limit-exceeded"),
        ("x.boris", f"[{'1' * 100_000}]", "limit-exceeded"),
        ("x.json", format_database(("walk", 1, 10**400)), "malformed-file"),
        ("x.json", '{"some": 1}', "unknown-format"),
        ("x.json", '{"database": {"a": {"annotations": [{"label": 1}]}}}', "malformed-file"),
        ("x.json", format_database(("walk", float("nan"), 1)), "invalid-interval"),
        ("x.json", format_database((None, 1, 2)), "invalid-label"),
        ("x.json", format_database((["walk"], 1, 2)), "invalid-label"),
        ("x.boris", "{", "malformed-file"),
        ("x.boris.gz", "{}", "malformed-file"),
        ("x.eaf", "<a>" * 99, "limit-exceeded"),
        ("x.eaf", '<!DOCTYPE a [<!ENTITY e "text">]><a>&e;</a>', "malformed-file"),
        ("x.eaf", "<a/>", "malformed-file"),
        ("x.eaf", format_eaf(format_tier("a", parent_ref="a")), "malformed-file"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_file_raises_an_error_that_names_it(dataset, name, content, code):
    dataset.add_videos("a.mp4")
    with raises_code(code, name):
        dataset.scan_recordings(dataset.write(name, content))


def test_size_limit_applies_after_decompression(dataset, monkeypatch):
    monkeypatch.setattr(text, "MAX_DOCUMENT_BYTES", 1000)
    with raises_code("limit-exceeded"):
        text.read_json_document(dataset.write("x.boris.gz", gzip.compress(b" " * 1001)))


@pytest.mark.parametrize(("label", "end"), [("Ambiguous", 10), ("ambiguous", 300)])
def test_thumos_ambiguous_segment_is_excluded(dataset, label, end):
    dataset.add_videos("v_a.mp4", seconds=300)
    path = dataset.write("x.json", format_database(("Diving", 2, 5), (label, 8, end)))
    result = dataset.scan_recordings(path)
    assert result.manifest.behaviours == ["Diving"]
    assert result.coverage == (3, 305 - end, end - 8)


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("name", "video", "seconds", "count", "bout"),
    [
        (
            "boris/simba_boris_new_example_first10.csv",
            "Video11",
            315.7,
            5,
            ("behavior2", 11.178, 11.728),
        ),
        ("elan/example-5s-interaction.eaf", "example-5s-interaction", 10, 15, ("MA1", 0.45, 1.08)),
        ("label_studio/test_timeline_labels_1.json", "opossum_snow_short", 5, 2, ("Car", 0, 0.4)),
        (
            "deepethogram/deep_ethogram_labels_first64.csv",
            "deep_ethogram",
            6.4,
            5,
            ("Turn", 0, 1.5),
        ),
    ],
)
def test_files_from_the_tools_are_read(dataset, name, video, seconds, count, bout):
    dataset.add_videos(f"{video}.mp4", seconds=seconds)
    bouts = get_bouts(
        dataset.scan_recordings(DATA_DIRECTORY / "annotations" / name), f"{video}.mp4"
    )
    assert len(bouts) == count
    assert bout in bouts


@pytest.mark.realdata
def test_thumos_list_is_read(dataset):
    path = DATA_DIRECTORY / "annotations/activitynet/thumos14_four_videos.json"
    names = json.loads(path.read_text())["database"]
    dataset.add_videos(*(f"{name}.mp4" for name in names), seconds=2000)
    bouts = get_bouts(dataset.scan_recordings(path), "video_test_0000004.mp4")
    assert len(bouts) == 7
    assert ("CricketShot", 1, 1.5) in bouts
