import csv

import pytest

from tests.data_manifest.support import get_warnings, raises_code
from tests.support import read_csv_rows

FILES = [f"{c}/g{g}_{i}.mp4" for c in "ab" for g in range(4) for i in range(2)]
GROUPS = {"group": r"g\d"}
CHANGES = [{"test_fraction": 0.5}, {"seed": 1}, {"patterns": GROUPS}]


def list_test_names(result):
    return [sample.name for sample in result.manifest.get_subset("1", "test")]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "splits.csv"


def write_rows(file, table, columns=None, delimiter=","):
    with file.open("w", newline="", encoding="utf-8") as output_file:
        columns = columns or list(table[0])
        writer = csv.DictWriter(output_file, columns, extrasaction="ignore", delimiter=delimiter)
        writer.writeheader()
        writer.writerows(table)


def test_user_file_is_applied_and_keeps_its_columns(scan_clips, file):
    test_names = FILES[::8]
    lines = [f"videos/{n},{'test' if n in test_names else 'train'},checked" for n in FILES]
    file.write_text("\n".join(["video,split,comment", *lines]))
    assert list_test_names(scan_clips(FILES)) == test_names == list_test_names(scan_clips())
    assert [(r["video"], r["comment"]) for r in read_csv_rows(file)] == [
        (f"videos/{name}", "checked") for name in FILES
    ]


def test_preamble_extra_columns_and_unmatched_rows_are_kept(scan_clips, file):
    file.write_text(
        "Our split\nID;Split;Video;;Seen by\n7;Test;T:\\raw\\b\\g3_1.mp4;x;Ann\n"
        "8;test;c/g0_0.mp4;;\n;;;;ask Bob\n"
    )
    result = scan_clips(FILES)
    assert "b/g3_1.mp4" in list_test_names(result)
    assert get_warnings(result)["unmatched-split-rows"] == ["c/g0_0.mp4"]
    lines = file.read_text().splitlines()
    assert lines[:2] == ["Our split", "video,split,id,drawn_with,your ID,,Seen by"]
    assert lines[2].endswith(",7,x,Ann")
    assert lines[3:5] == [
        "c/g0_0.mp4,test,,,8,,",
        ",,,,,,ask Bob",
    ]
    assert list_test_names(scan_clips()) == list_test_names(result)
    assert file.read_text().splitlines() == lines


@pytest.mark.parametrize("change", CHANGES)
def test_changed_setting_regenerates_the_split(scan_clips, file, change):
    expected = list_test_names(scan_clips(FILES, **change))
    file.unlink()
    assert list_test_names(scan_clips()) != expected
    write_rows(
        file, [row | {"note": row["video"]} for row in reversed(read_csv_rows(file))], delimiter=";"
    )
    result = scan_clips(**change)
    assert list_test_names(result) == expected
    assert "split-regenerated" in get_warnings(result)
    assert all(row["note"] == row["video"] for row in read_csv_rows(file))
    assert not scan_clips(**change).warnings


def test_changed_groups_regenerate_but_renamed_groups_do_not(scan_clips):
    def format_table(group):
        return "video,label,group\n" + "".join(f"{n},{n[0]},{group(n)}\n" for n in FILES)

    scan_clips(FILES, format_table(lambda name: name[:4]))
    assert "split-regenerated" in get_warnings(
        scan_clips(FILES, format_table(lambda name: name[2:4]))
    )
    assert not scan_clips(FILES, format_table(lambda name: f"Person {name[3]}")).warnings


@pytest.mark.parametrize("change", CHANGES)
def test_changed_setting_keeps_an_edited_split(scan_clips, file, change):
    scan_clips(FILES)
    write_rows(
        file,
        [
            row | {"split": "test" if "g0" in row["video"] else "train"}
            for row in read_csv_rows(file)
        ],
    )
    for _ in range(2):
        result = scan_clips(**change)
        assert list_test_names(result) == [name for name in FILES if "g0" in name]
        assert "split-edited" in get_warnings(result)


def test_edited_split_that_leaks_with_new_groups_is_rejected(scan_clips, file):
    scan_clips(FILES)
    write_rows(
        file,
        [
            row | {"split": "test" if "_0" in row["video"] else "train"}
            for row in read_csv_rows(file)
        ],
    )
    before = file.read_bytes()
    with raises_code("split-file-leak", "g0"):
        scan_clips(patterns=GROUPS)
    assert file.read_bytes() == before


@pytest.mark.parametrize("edited", [False, True])
def test_file_without_parameters_is_generated_if_reproducible(scan_clips, file, edited):
    scan_clips(FILES)
    table = read_csv_rows(file)
    if edited:
        next(row for row in table if row["split"] == "train")["split"] = "test"
    write_rows(file, table, ["video", "split", "id"])
    before = [r["video"] for r in table if r["split"] == "test"]
    assert list_test_names(scan_clips()) == (before)
    assert (list_test_names(scan_clips(test_fraction=0.5)) == before) == edited


def test_video_absent_during_regeneration_causes_no_other(scan_clips, tmp_path):
    scan_clips(FILES)
    (tmp_path / "videos" / FILES[0]).unlink()
    before = list_test_names(scan_clips(seed=1))
    assert [
        name for name in list_test_names(scan_clips(FILES, seed=1)) if name != FILES[0]
    ] == before


def test_row_names_a_video_or_one_of_its_ranges(scan_clips, file):
    table = "video,label,start,end\n" + "".join(f"{n},x,0,1\n{n},y,1,2\n" for n in FILES[:4])
    file.write_text('video,split\nA/G0_0,test\n"g0_1.mp4#t=1.0,2",unused\n')
    for _ in range(2):
        result = scan_clips(FILES[:4], table)
        assert list_test_names(result) == ["a/g0_0.mp4#t=0,1", "a/g0_0.mp4#t=1,2"]
        assert "a/g0_1.mp4#t=1,2" not in [sample.name for sample in result.manifest.samples]


def test_unused_split_file_is_reported(scan_clips):
    scan_clips(FILES)
    assert "split-file-unused" in get_warnings(scan_clips(patterns=GROUPS, test_column="group"))
