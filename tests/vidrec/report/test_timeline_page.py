"""The timeline page, written from given bouts and opened in browsers."""

from types import SimpleNamespace

import numpy as np
import pytest

from data_manifest.subjects.track import SubjectTrack
from tests.support import create_scene, encode_video
from tests.vidrec.report.support import MARKUP_LABEL, RECORDING_SECONDS, create_segments
from vidrec.bouts.segments import Segment
from vidrec.report.timeline_page import TimelineSection, write_timeline_page
from vidrec.statistics.durations import tabulate_durations
from vidrec.statistics.validation import BehaviourValidation

pytestmark = pytest.mark.slow

VALIDATION = {
    label: BehaviourValidation(
        status=status, prevalence=0.1, detected_margin=0.25, undetected_margin=0
    )
    for label, status in (("walk", "passed"), (MARKUP_LABEL, "failed"))
}
MOVING_TRACK = SubjectTrack(
    np.array([0, RECORDING_SECONDS]), np.array([[0, 0.25, 0.25, 0.75], [0.5, 0.25, 0.75, 0.75]])
)
# The fraction of the flagged row's pixels that are painted, which is orange.
FLAGGED_FRACTION_SCRIPT = """(() => {
  const canvas = document.querySelector("canvas");
  const pixels = canvas.getContext("2d").getImageData(0, 56, canvas.width, 18).data;
  const isPainted = (value, index) => index % 4 === 1 && value === 0xa3;
  return pixels.filter(isPainted).length / (pixels.length / 4);
})()"""


@pytest.fixture(scope="session")
def page_path(tmp_path_factory):
    """The page of an AVI file, with a tenth of its time flagged in 2,000 intervals."""
    root = tmp_path_factory.mktemp("lab #1 50%")
    frames = create_scene((64, 48), 5, RECORDING_SECONDS)
    encode_video(root / "old.avi", frames, "-c:v mpeg4", fps=5)
    segments = create_segments([(2, 8, "walk"), (12, 14, MARKUP_LABEL), (16, 17, "walk")])
    section = TimelineSection(
        "",
        predicted_segments=segments,
        true_segments=[Segment(11, 15, "walk")],
        low_confidence_segments=[
            Segment(index / 100, (index + 0.1) / 100, "") for index in range(2000)
        ],
        reported_classes=list(VALIDATION),
        track=MOVING_TRACK,
        durations=tabulate_durations(segments, list(VALIDATION), VALIDATION),
    )
    metadata = SimpleNamespace(
        classes=list(VALIDATION),
        frames=SimpleNamespace(fps=25),
        describe_validation=lambda: "",
        compute_id=lambda: "model-0123abcd",
    )
    write_timeline_page(root / "out/old.avi", root / "old.avi", metadata, [section])
    return root / "out/old.avi.timeline.html"


def test_preview_seeks_steps_and_zooms_and_shows_each_bouts_times(page, page_path):
    page.open(page_path)
    page.wait_for_video()
    page.click("canvas")
    assert page.get_video_property("currentTime") == pytest.approx(10, abs=0.2)
    for key, expected_seconds in (("n", 12), ("n", 16), ("p", 12)):
        page.press_key(key)
        assert page.get_video_property("currentTime") == expected_seconds
    assert f"{MARKUP_LABEL}, 0:12.0 to 0:14.0" in page.get_text("output")
    assert "walk, 0:11.0 to 0:15.0" in page.get_text("output")
    page.click("button[data-key='+']")
    assert page.find("canvas").get_attribute("data-view") == "6,16"


def test_box_follows_the_subject_over_the_video(page, page_path):
    page.open(page_path)
    page.wait_for_video()
    page.click("canvas")  # seeks to the middle of the recording
    video = page.find("video").rect
    box = page.find(".box").rect
    assert box["x"] + box["width"] == pytest.approx(video["x"] + video["width"] / 2, abs=5)
    assert box["y"] + box["height"] / 2 == pytest.approx(video["y"] + video["height"] / 2, abs=2)
    assert box["height"] / box["width"] == pytest.approx(1.5, abs=0.1)


def test_page_shows_intervals_failed_validation_and_doubts_in_proportion(page, page_path):
    page.open(page_path)
    page.wait_for_video()
    _, walk_row, failed_row = page.find_all("#durations tr")
    assert "4.8 to 9.2" in walk_row.text
    assert "failed validation" not in walk_row.text
    assert "failed validation" in failed_row.text
    assert 0 < page.evaluate(FLAGGED_FRACTION_SCRIPT) < 0.15
