"""The docs list each error and warning code in the source, and no other."""

import re

from data_manifest.recordings import WARNINGS
from tests.support import ROOT

SCAN_SOURCES = [*(ROOT / "data_manifest").rglob("*.py"), ROOT / "vidrec/tasks/scan.py"]
OTHER_SOURCES = [
    path for package in ("pipeline", "stages", "vidrec") for path in (ROOT / package).rglob("*.py")
]
FILE_IN_USE = "file-in-use"  # raised in data_manifest, but not about the scan's input


def find_source_codes(paths):
    """Return the codes in arguments, variables and parameter defaults called `code`."""
    text = "\n".join(path.read_text("utf-8") for path in paths)
    expressions = re.findall(r'\bcode(?:=|: str = | = )("[^\n]+)', text)
    return {code for item in expressions for code in re.findall(r'"([a-z]+(?:-[a-z]+)*)"', item)}


def list_documented_codes(page_name):
    text = (ROOT / "docs" / page_name).read_text("utf-8")
    first_cells = re.findall(r"^\| (`.+?) \|", text, re.MULTILINE)
    return re.findall(r"`(.+?)`", " ".join(first_cells))


def test_scan_codes_page_lists_every_scan_code_once():
    codes = find_source_codes(SCAN_SOURCES) - {FILE_IN_USE, "invalid-input"}
    expected = {*codes, *WARNINGS, "too-many-failures"}
    assert sorted(list_documented_codes("scan-codes.md")) == sorted(expected)


def test_error_codes_page_lists_every_other_code_once():
    codes = find_source_codes(OTHER_SOURCES) | {FILE_IN_USE}
    documented_codes = list_documented_codes("error-codes.md")
    assert len(documented_codes) == len(set(documented_codes))
    assert set(documented_codes) - codes == set()
    assert codes - {*documented_codes, *list_documented_codes("scan-codes.md")} == set()
