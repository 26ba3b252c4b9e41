"""The pages of `agreement` and `summarize`, opened in browsers."""

import pytest

import vidrec
from data_manifest.io.csv_files import write_csv
from tests.vidrec.report.support import MARKUP_LABEL

pytestmark = pytest.mark.slow


@pytest.fixture(scope="session")
def output_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("analysis")
    rows = [
        [f"{index}.mp4", MARKUP_LABEL, index, 10 + length * index, coder]
        for index in range(4)
        for coder, length in (("ann", 2), (MARKUP_LABEL, 3))
    ]
    write_csv(root / "bouts.csv", ["video", "label", "start", "end", "coder"], rows)
    conditions = [[f"{index}.mp4", MARKUP_LABEL[index % 2 :]] for index in range(4)]
    write_csv(root / "groups.csv", ["video", MARKUP_LABEL], conditions)
    vidrec.measure_agreement(root / "bouts.csv").write(root)
    summary = vidrec.summarize_bouts(
        root / "bouts.csv", bin_seconds=5, conditions=root / "groups.csv"
    )
    summary.write(root)
    return root


@pytest.mark.parametrize("name", ["agreement.html", "summary.html"])
def test_page_shows_its_plots_and_names_as_text(page, output_directory, name):
    page.open(output_directory / name)
    assert len(page.find_all(".plot img")) == 2
    assert MARKUP_LABEL in page.get_text("table")
    assert MARKUP_LABEL in page.get_text("h2")
