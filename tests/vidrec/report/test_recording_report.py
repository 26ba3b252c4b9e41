"""The report of recordings, written from given bouts and opened in browsers."""

import json

import pytest
from selenium.webdriver import Keys

from data_manifest.schema import create_bout_sample
from tests.support import create_scene, encode_video, run_ffmpeg
from tests.vidrec.report.support import MARKUP_LABEL, RECORDING_SECONDS, evaluate_bouts
from vidrec.settings.params_file import validate_settings
from vidrec.tasks.evaluation import LabelErrorCandidate
from vidrec.tasks.recordings.report import describe_main_errors, write_recording_report
from vidrec.versions import __version__, get_provenance
from vidrec.workspace.workspace import Workspace

pytestmark = pytest.mark.slow

LONG_PATH = "day 1/cage_12_left_camera #2.mp4"
# True and predicted bouts, the least accurate first, as the report lists them. The errors of `walk`
# cancel, and `sit` is predicted too often, in place of MARKUP_LABEL.
BOUTS_BY_PATH = {
    "first.mp4": (
        [(0, 8, "walk"), (10, 12, "sit"), (12, 18, MARKUP_LABEL)],
        [(4, 8, "walk"), (10, 18, "sit")],
    ),
    LONG_PATH: ([(2, 4, "walk"), (15, 16, "sit")], [(2, 8, "walk"), (15, 16, "sit")]),
    "old.avi": ([(2, 4, "sit")], [(2, 5, "sit")]),
    "missing.mp4": ([(2, 4, "sit")], [(2, 4, "sit")]),
}
CODER_AGREEMENT = {
    "coders": ["ann", "bo"],
    "recordings": 2,
    "behaviours": {"walk": {"kappa": 0.87, "icc": None, "time_f1": 0.9, "bout_f1_50": 1}},
}


@pytest.fixture(scope="session")
def report_path(tmp_path_factory):
    root = tmp_path_factory.mktemp("lab #1 50%")
    (root / "videos/day 1").mkdir(parents=True)
    first_path = root / "videos/first.mp4"
    encode_video(first_path, create_scene((64, 48), 5, RECORDING_SECONDS), fps=5)
    (root / "videos" / LONG_PATH).hardlink_to(first_path)
    run_ffmpeg("-i", first_path, "-c:v", "mpeg4", root / "videos/old.avi")
    stream = {"input": "flow", "backbone": {"name": "resnet18"}, "head": {"name": "temporal"}}
    settings = validate_settings({"task": "recordings", "streams": {"flow": stream}}, "test")
    scan_record = {
        "how_split": "by group",
        "cross_validated": False,
        "notes": [],
        "coder_agreement": CODER_AGREEMENT,
    }
    (root / "artifacts").mkdir()
    (root / "artifacts/scan.json").write_text(json.dumps(scan_record))
    evaluation = evaluate_bouts(settings, BOUTS_BY_PATH)
    metrics = evaluation.compute_metrics(scan_record, 0) | get_provenance("model-0123abcd")
    metrics["learning_curve"] = []
    sample = create_bout_sample(evaluation.intervals[LONG_PATH], "sit", 15, 15.4)
    label_errors = [LabelErrorCandidate(sample, "walk", 0.9)]
    write_recording_report(Workspace(root, settings), evaluation, metrics, label_errors, {})
    return root / "artifacts/report.html"


@pytest.fixture
def report(page, report_path):
    page.open(report_path)
    page.wait_for_video()
    return page


def select_recording(index):
    return f"details.recording:nth-child({index + 1} of .recording)"


def get_row_text(page, table_selector, label):
    [text] = [row.text for row in page.find_all(f"{table_selector} tr") if label in row.text]
    return text


def test_text_states_errors_intervals_and_methods(report):
    assert "80.0" in get_row_text(report, "#behaviours", "walk")  # its totals are equal
    assert "failed validation" in get_row_text(report, "#behaviours", MARKUP_LABEL)
    assert "failed validation" not in get_row_text(report, "#behaviours", "walk")
    assert "0.87" in get_row_text(report, "#ceiling", "walk")
    assert "50.0 to 100.0%" in report.get_text("#recording-range")
    assert "expect" not in report.get_text().lower()
    assert f"predicted too often, in place of {MARKUP_LABEL}" in report.get_text("#advice")
    for fact in (__version__, "model-0123abcd", "4 coded recordings", "by group", "He et al."):
        assert fact in report.get_text("#methods")
    assert len(report.find_all(".references li")) == 4


def test_keys_and_buttons_visit_mistakes_from_time_zero(report):
    report.scroll_to("canvas")
    report.press_key("d")
    assert report.get_video_property("currentTime") == 0
    assert "0:00.0 to 0:08.0" in report.get_text("output")
    report.press_key("d")
    assert report.get_video_property("currentTime") == 12
    report.press_key("d", Keys.SHIFT)
    assert report.get_video_property("currentTime") == 0
    report.press_key("d")
    report.click("button[data-key=D]")
    assert report.get_video_property("currentTime") == 0

    report.click("button[data-key=n]")
    report.press_key(Keys.SPACE)
    assert not report.get_video_property("paused")
    assert report.get_video_property("currentTime") < 10  # where a second click would lead


def test_keys_control_only_a_visible_recording(report):
    report.click(f"{select_recording(1)} summary")
    report.wait_for_video(1)
    report.scroll_to(f"{select_recording(1)} canvas")
    report.press_key("n")
    report.click(f"{select_recording(1)} summary")
    report.scroll_to("canvas")
    report.press_key("n")
    assert report.get_video_property("currentTime", 0) == 4
    assert report.get_video_property("currentTime", 1) == 2


def test_label_to_check_plays_its_bout_and_keeps_its_file_name_on_one_line(report):
    name = report.find(".label-errors .name")
    assert name.text == LONG_PATH
    assert name.rect["height"] < 25
    report.click(".label-errors button")
    report.wait_until(lambda: report.get_video_property("currentTime", 1) >= 15.4)
    report.wait_until(lambda: report.get_video_property("paused", 1))
    assert report.get_video_property("currentTime", 1) < RECORDING_SECONDS


@pytest.mark.parametrize(
    ("index", "code", "name"),
    [(2, "unplayable-video", "old.avi"), (3, "missing-video", "/videos/missing.mp4")],
)
def test_absent_video_is_explained_and_can_be_chosen(report, report_path, index, code, name):
    recording = select_recording(index)
    report.click(f"{recording} summary")
    report.wait_until(lambda: name in report.get_text(f"{recording} [data-code={code}]"))
    video_path = report_path.parent.parent / "videos/first.mp4"
    report.find(f"{recording} input[type=file]").send_keys(str(video_path))
    report.wait_until(report.find(f"{recording} video").is_displayed)
    report.click(f"{recording} button[data-key=n]")
    assert report.get_video_property("currentTime", index) == 2
    assert not report.find(f"{recording} .video-note").is_displayed()


def test_main_error_is_the_larger_direction_and_needs_a_quarter_of_the_time():
    seconds = [[2, 6, 1, 1], [0, 10, 0, 0], [0, 0, 20, 2], [0, 1, 0, 50]]
    confusion = {"labels": ["lie", "sit", "walk", "background"], "seconds": seconds}
    assert describe_main_errors(confusion) == {
        "lie": "often predicted as sit",
        "sit": "predicted too often, in place of lie",
    }
