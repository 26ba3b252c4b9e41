import zipfile
from datetime import time, timedelta

import pytest
from openpyxl import Workbook

from data_manifest.io.workbook import read_sheets
from tests.data_manifest.support import get_warnings, raises_code

FILES = ["1.mp4", "2.mp4", "3.mp4", "4.mp4"]
HEADER = ["Video", "Label", "Group", "Start", "End"]


def create_workbook(**sheets):
    workbook = Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return workbook


@pytest.fixture
def scan_workbook(scan_clips, tmp_path):
    def save_and_scan(workbook):
        workbook.save(tmp_path / "labels.xlsx")
        return scan_clips(FILES, tmp_path / "labels.xlsx")

    return save_and_scan


def test_time_cells_merged_cells_and_several_sheets_are_read(scan_workbook):
    workbook = create_workbook(
        Monday=[
            ["Coded in May"],
            HEADER,
            ["1.mp4", 1, "ann", time(0, 1, 5, 500_000), timedelta(hours=1, seconds=2)],
            ["2.mp4", 2.0, None, 0.1 + 0.2, "1:10"],
        ],
        Tuesday=[HEADER, ["3.mp4", 1, "bob"], ["4.mp4", 2, "bob"]],
        Codes=[["1 is walking"]],
        Draft=[HEADER, ["3.mp4", 2]],
    )
    workbook["Monday"].merge_cells("C3:C4")
    workbook["Draft"].sheet_state = "hidden"
    result = scan_workbook(workbook)
    manifest = result.manifest
    assert [(sample.name, sample.label, sample.group) for sample in manifest.samples] == [
        ("1.mp4#t=65.5,3602", "1", "ann"),
        ("2.mp4#t=0.3,70", "2", "ann"),
        ("3.mp4", "1", "bob"),
        ("4.mp4", "2", "bob"),
    ]
    assert get_warnings(result)["skipped-sheets"] == ["Codes", "Draft"]


def test_sheet_titles_give_the_subsets(scan_workbook):
    train, test = ([HEADER, *zip(names, "ab", strict=False)] for names in (FILES[:2], FILES[2:]))
    manifest = scan_workbook(create_workbook(Train=train, Test=test)).manifest
    assert [sample.path for sample in manifest.get_subset("1", "test")] == FILES[2:]


@pytest.mark.parametrize(
    ("value", "code", "location"),
    [(time(1, 5), "ambiguous-time", "sheet A, row 2"), ("=1+1", "formula-without-result", "D2")],
)
def test_ambiguous_cell_is_rejected(scan_workbook, value, code, location):
    workbook = create_workbook(A=[HEADER, ["1.mp4", "a", None, value]])
    workbook["A"]["D2"].number_format = "h:mm"
    with raises_code(code, location):
        scan_workbook(workbook)


def test_corrupt_or_oversized_workbook_is_rejected(
    scan_clips, scan_workbook, tmp_path, monkeypatch
):
    (tmp_path / "text.xlsx").write_text("video,label")
    with raises_code("malformed-file"):
        scan_clips(FILES, tmp_path / "text.xlsx")
    monkeypatch.setattr("data_manifest.io.workbook.MAX_UNPACKED_BYTES", 100)
    with raises_code("limit-exceeded"):
        scan_workbook(create_workbook(A=[HEADER]))


@pytest.mark.parametrize(
    ("reference", "second_row"),
    [("D1:XFD1048576", ["2.mp4", "b"]), ("C1:C1048576", ["2.mp4", "b", "ann"])],
)
def test_merged_whole_columns_add_no_rows(tmp_path, reference, second_row):
    create_workbook(A=[["1.mp4", "a", "ann"], ["2.mp4", "b"]]).save(tmp_path / "plain.xlsx")
    merged_cells_xml = (
        f'</sheetData><mergeCells><mergeCell ref="{reference}"/></mergeCells>'.encode()
    )
    with (
        zipfile.ZipFile(tmp_path / "plain.xlsx") as source,
        zipfile.ZipFile(tmp_path / "merged.xlsx", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"</sheetData>", merged_cells_xml))
    expected = [(1, ["1.mp4", "a", "ann"]), (2, second_row)]
    assert read_sheets(tmp_path / "merged.xlsx") == {"A": expected}
