"""The report of clips, opened in browsers."""

import shutil

import pytest

CLASS_NAME = "<img src=x onerror=alert(1)>&$\\frac$"


@pytest.fixture(scope="session")
def report_path(trained_clip_workspace, tmp_path_factory, run_cli):
    """A report with markup in its names, a corrupt video and a mislabelled one."""
    root = shutil.copytree(trained_clip_workspace, tmp_path_factory.mktemp("pages") / "clips")
    class_directory = (root / "videos/wave").rename(root / "videos" / CLASS_NAME)
    (root / "videos/sit-down/actor0_bad_<b>.mp4").write_text("no")
    (class_directory / "actor0_front_near.mp4").rename(root / "videos/sit-down/actor0_front_x.mp4")
    run_cli("run", cwd=root)
    return root / "artifacts/report.html"


def test_clip_report_plays_a_preview_and_shows_names_as_text(page, report_path):
    page.open(report_path)
    text = page.get_text()
    for part in (CLASS_NAME, "actor0_bad_<b>.mp4", "not a video", "By view", "by attention"):
        assert part in text
    assert "top-5" not in text
    assert "expect" not in text
    assert "Liu et al." in page.get_text("#methods")
    assert len(page.find_all("img")) > 20
    assert sum(int(cell.get_property("textContent")) for cell in page.find_all(".matrix text")) >= 9

    page.evaluate("arguments[0].muted = true, arguments[0].play()", page.find("video"))
    page.wait_until(lambda: page.get_video_property("currentTime"))
    assert page.get_video_property("videoWidth")
