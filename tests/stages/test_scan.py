"""The scan stage on real, tiny video files."""

import json

import numpy as np
import pytest

from tests.support import encode_video, read_csv_rows


def write_recordings(directory, seconds, fps=1.0, names="abc"):
    for index, name in enumerate(names):
        frames = np.full((round(seconds * fps), 16, 16, 3), 40 * index, np.uint8)
        encode_video(directory / f"videos/{name}.mp4", frames, fps=fps)


def write_bouts(directory, *bouts, names="abc"):
    lines = [f"{name}.mp4,{bout}" for name in names for bout in bouts]
    (directory / "bouts.csv").write_text("\n".join(["video,label,start,end", *lines]), "utf-8")


@pytest.fixture
def run_init(run_cli, tmp_path):
    def initialize(status=0):
        return run_cli("init", "videos", "--labels", "bouts.csv", cwd=tmp_path, status=status)

    return initialize


@pytest.mark.slow
def test_scan_reports_coverage_and_rejects_a_replaced_recording(run_cli, run_init, tmp_path):
    write_recordings(tmp_path, 180)
    write_bouts(tmp_path, "groom,0,10", "groom,30,40", "rear,50,60", "rear,70,80")
    run_init()
    output = run_cli("scan", cwd=tmp_path)
    [line] = [line for line in output.splitlines() if "minutes" in line]
    assert [token for token in line.split() if token[0].isdigit()] == ["2.0", "2.0", "5.0"]
    metadata = json.loads((tmp_path / "artifacts/scan.json").read_text())
    assert metadata["coverage"]["excluded_seconds"] == 300
    assert "uncoded-edges" in metadata["warning_codes"]

    write_recordings(tmp_path, 179, names="a")
    assert "[content-mismatch]" in run_cli("scan", cwd=tmp_path, status=1)
    run_cli("scan", "--set", "annotations.accept_changed=a.mp4", cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [24 * 3600 + 20, 25 * 3600 + 20])
def test_daily_file_may_exceed_24_hours(run_cli, run_init, tmp_path, seconds):
    write_recordings(tmp_path, seconds, fps=0.05, names="a")
    write_bouts(tmp_path, "feed,1:00:00,2:00:00", "rest,22:00:00,23:59:00", names="a")
    run_init()
    run_cli("scan", cwd=tmp_path)
    durations = {
        row["recording_seconds"] for row in read_csv_rows(tmp_path / "artifacts/manifest.csv")
    }
    assert durations == {"", f"{seconds}.000000"}


@pytest.mark.slow
def test_misspelt_row_does_not_shorten_the_step(run_init, tmp_path):
    write_recordings(tmp_path, 20, names="a")
    bouts = ["wave,1,4", "wave,5,8", "wave,9,12", "wave,13,16"]
    write_bouts(tmp_path, *bouts, "wave.,17,17.4", names="a")
    assert "[similar-labels]" in run_init(status=1)
    assert not (tmp_path / "params.yaml").exists()
    write_bouts(tmp_path, *bouts, "ｗａｖｅ,17,17.4", names="a")
    run_init()
    assert "step: 0.25" in (tmp_path / "params.yaml").read_text()
