"""Intervals, validation and a person's labels in the outputs of `predict`."""

import json
import re
import shutil

import pytest

from tests.support import assert_refused, read_csv_rows
from vidrec.model.model_metadata import read_metadata


@pytest.fixture(scope="module")
def workspace(trained_recording_workspace, tmp_path_factory, run_cli):
    """A workspace whose model failed for `wave`, with the results of new.mp4 in out/."""
    root = shutil.copytree(trained_recording_workspace, tmp_path_factory.mktemp("labels") / "lab")
    metadata_path = root / "artifacts/model/model.json"
    metadata = json.loads(metadata_path.read_text())
    metadata["validation"]["wave"] |= {"status": "failed", "detected_margin": 0.1}
    metadata_path.write_text(json.dumps(metadata))
    run_cli("predict", "new.mp4", "--out", "out", "--csv", "out/bouts.csv", cwd=root)
    return root


def read_coded_bouts(page_path):
    page_data = json.loads(re.search(r'application/json">(.*?)</script>', page_path.read_text())[1])
    return {row["name"]: row["true"] for row in page_data["rows"] if row["true"]}


def test_validation_does_not_change_the_model_id(workspace):
    model_directory = workspace / "artifacts/model"
    assert read_metadata(model_directory).compute_id() == read_metadata(model_directory).id


def test_durations_have_intervals_only_at_the_validated_threshold(workspace, run_cli):
    rows = {row["label"]: row for row in read_csv_rows(workspace / "out/durations.csv")}
    for row in rows.values():
        assert float(row["seconds_low"]) <= float(row["seconds"]) <= float(row["seconds_high"])
        assert float(row["recording_seconds"]) == pytest.approx(20, abs=0.1)
    assert rows["wave"]["validation"] == "failed"

    shutil.copytree(workspace / "out", workspace / "strict")
    output = run_cli("predict", "new.mp4", "--out", "strict", "--threshold", 0.9, cwd=workspace)
    strict_rows = read_csv_rows(workspace / "strict/durations.csv")
    assert {row["seconds_low"] for row in strict_rows} == {""}
    assert "wave (failed validation)" in output


@pytest.mark.parametrize("source", ["out", "out/bouts.csv"])
def test_summary_of_predictions_equals_their_durations(workspace, run_cli, tmp_path, source):
    run_cli("summarize", source, "--out", tmp_path, cwd=workspace)
    expected = {row["label"]: row for row in read_csv_rows(workspace / "out/durations.csv")}
    rows = read_csv_rows(tmp_path / "totals.csv")
    assert rows
    for row in rows:
        expected_row = expected[row["behaviour"]]
        assert row["validation"] == expected_row["validation"]
        for column in ("seconds", "count", "fraction", "uncertain_seconds"):
            assert float(row[column]) == pytest.approx(float(expected_row[column]), abs=1e-3)


def test_labels_option_scores_like_the_agreement_command(workspace, run_cli):
    (workspace / "new.csv").write_text("video,label,start,end\nnew,wave,3,9\nnew,kick,12,20\n")
    run_cli("predict", "new.mp4", "--out", "out", "--labels", "new.csv", cwd=workspace)
    run_cli("agreement", "new.csv", "out", "--out", "compared", cwd=workspace)

    scores = []
    for name in ("out", "compared"):
        rows = read_csv_rows(workspace / name / "agreement.csv")
        scores += [(row["kappa"], row["a_seconds"]) for row in rows if row["behaviour"] == "wave"]
    assert scores[0] == scores[1]
    assert float(scores[0][1]) > 0
    assert read_coded_bouts(workspace / "out/new.mp4.timeline.html")["wave"] == [[3, 9, 1]]


def test_labels_of_other_videos_are_refused_before_predicting(workspace, run_cli):
    arguments = ("predict", "new.mp4", "--out", "unused", "--labels", "bouts.csv")
    assert_refused(run_cli(*arguments, cwd=workspace, status=1), "bouts.csv", "no-labelled-videos")
    assert not (workspace / "unused/durations.csv").exists()


def test_page_shows_workspace_labels_of_a_recording_outside_videos(recording_workspace, run_cli):
    root = recording_workspace
    rows = read_csv_rows(root / "bouts.csv")
    new_row = rows[0] | {"video": "new.mp4", "label": "wave", "start": "1", "end": "4"}
    with (root / "bouts.csv").open("a") as file:
        file.write(",".join(new_row.values()) + "\n")
    run_cli("scan", cwd=root)
    run_cli("predict", "new.mp4", "--out", "out", cwd=root)
    assert read_coded_bouts(root / "out/new.mp4.timeline.html") == {"wave": [[1, 4, 1]]}
