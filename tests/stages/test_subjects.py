"""All stages and prediction with boxes, on a drawn classroom."""

import json
import shutil

import pytest

from data_manifest.labels.formats import WRITABLE_FORMATS
from data_manifest.manifest import RecordingManifest
from pipeline import demo
from tests.support import (
    build_set_options,
    get_modification_times,
    read_csv_rows,
    read_metrics,
    run_ffmpeg,
)
from vidrec import Recognizer
from vidrec.bouts.segments import BoutStatistics, Segment

pytestmark = [pytest.mark.slow, pytest.mark.network]

DURATION_SECONDS = 12
NEW_LESSON = 7
SETTINGS = [
    "short_side=48",
    "test_share=0.25",
    "streams.rgb=null",
    "flow.short_side=48",
    "streams.flow.backbone.size=64",
    "streams.flow.sampling.length=1",
    "streams.flow.head.folds=2",
]
BEHAVIOURS = ["kick", "squat", "wave"]
BOX_HEADER = "video,subject,time,left,top,right,bottom\n"
LEFT_BOX = "16,0,144,128"
RIGHT_BOX = "336,0,464,128"


@pytest.fixture(scope="session")
def trained_classroom(build_shared_directory, run_cli):
    """A read-only workspace. new.mp4 is a further lesson, without labels."""

    def train_workspace(directory):
        demo.write_classroom(directory, lessons=4, seconds=DURATION_SECONDS)
        demo.write_video(directory / "new.mp4", demo.render_lesson(NEW_LESSON, DURATION_SECONDS)[0])
        arguments = ["recordings", "--labels", "bouts.csv", "--boxes", "desks.csv"]
        run_cli("run", *arguments, *build_set_options(*SETTINGS), cwd=directory)

    return build_shared_directory("trained-classroom", train_workspace)


@pytest.fixture
def classroom(trained_classroom, tmp_path):
    return shutil.copytree(trained_classroom, tmp_path / "classroom")


def read_segments(path, subject, video=None):
    return [
        Segment(float(row["start"]), float(row["end"]), row["label"])
        for row in read_csv_rows(path)
        if row["subject"] == subject and video in (None, row["video"])
    ]


def compute_time_f1(true_bouts, predicted_bouts):
    return BoutStatistics.from_bouts(true_bouts, predicted_bouts, BEHAVIOURS).compute_metrics()[
        "time_f1"
    ]


def find_best_matching_pupil(predicted_bouts):
    """Return the pupil of new.mp4 whose true bouts are most like `predicted_bouts`."""
    scores = {}
    for index, pupil in enumerate(demo.PUPILS):
        _, bouts = demo.generate_session(NEW_LESSON * len(demo.PUPILS) + index, DURATION_SECONDS)
        true_bouts = [Segment(start, end, label) for label, start, end in bouts]
        scores[pupil] = compute_time_f1(true_bouts, predicted_bouts)
    return max(scores, key=scores.get)


def test_each_subject_is_scored_against_its_own_labels(trained_classroom):
    bouts_path = trained_classroom / "artifacts/bouts.csv"
    [video] = {row["video"] for row in read_csv_rows(bouts_path)}
    metrics = read_metrics(trained_classroom)
    assert metrics["counts"]["videos"] == 4
    for pupil in demo.PUPILS:
        predicted_bouts = read_segments(bouts_path, pupil)
        scores = {
            other: compute_time_f1(
                read_segments(trained_classroom / "bouts.csv", other, video), predicted_bouts
            )
            for other in demo.PUPILS
        }
        assert scores[pupil] == pytest.approx(metrics["by"]["subject"][pupil]["time_f1"])
        assert max(scores, key=scores.get) == pupil


def test_subjects_share_frames_and_flow(trained_classroom):
    cache = trained_classroom / "cache"
    assert len(list(cache.glob("decode/*/*/*.h5"))) == 4
    assert len(list(cache.glob("extract-flow/*/*/*.h5"))) == 4
    assert len(list(cache.glob("extract-features/*/*/*.h5"))) == 4 * 3
    assert (trained_classroom / "artifacts/boxes.png").exists()


def test_correcting_one_box_replaces_only_its_features(classroom, run_cli):
    before = get_modification_times(classroom / "cache")
    with (classroom / "desks.csv").open("a") as file:
        file.write("lesson1.mp4,ben,,178,0,306,128\n")
    run_cli("scan", cwd=classroom)
    run_cli("extract-features", "--stream", "flow", cwd=classroom)
    changes = get_modification_times(classroom / "cache").items() - before.items()
    assert [path.relative_to(classroom).parts[1] for path, _ in changes] == ["extract-features"]

    run_cli("gc", "--yes", cwd=classroom)
    deleted_paths = before.keys() - get_modification_times(classroom / "cache").keys()
    assert [path.relative_to(classroom).parts[1] for path in deleted_paths] == ["extract-features"]


def test_saved_boxes_apply_at_another_resolution(classroom, run_cli):
    run_ffmpeg("-i", classroom / "new.mp4", "-vf", "scale=720:192", classroom / "large.mp4")
    output = run_cli("predict", "large.mp4", "--csv", "all.csv", "--out", "out", cwd=classroom)
    for pupil in demo.PUPILS:
        assert find_best_matching_pupil(read_segments(classroom / "all.csv", pupil)) == pupil
        assert f"large.mp4: {pupil}" in output
    rows = read_csv_rows(classroom / "out/durations.csv")
    assert [(row["subject"], row["label"]) for row in rows] == [
        (pupil, label) for pupil in demo.PUPILS for label in BEHAVIOURS
    ]


def test_saved_boxes_refuse_another_aspect_ratio(classroom, run_cli):
    run_ffmpeg("-i", classroom / "new.mp4", "-t", "1", "-vf", "crop=320:128", classroom / "cut.mp4")
    assert "[box-size-mismatch]" in run_cli("predict", "cut.mp4", cwd=classroom, status=1)


def test_given_boxes_replace_saved_boxes_and_cached_scores(trained_classroom, tmp_path):
    recognizer = Recognizer.load(trained_classroom / "artifacts/model")
    boxes = tmp_path / "boxes.csv"
    for box, expected_pupil in ((LEFT_BOX, "ann"), (RIGHT_BOX, "cat")):
        boxes.write_text(f"{BOX_HEADER},ann,,{box}")
        segments = recognizer.timeline(
            trained_classroom / "new.mp4", boxes=boxes, scores=tmp_path / "new.scores.h5"
        )
        assert {segment.subject for segment in segments} == {"ann"}
        assert find_best_matching_pupil(segments) == expected_pupil


def test_subject_is_uncertain_while_it_has_no_box(classroom, run_cli):
    rows = [f"new.mp4,x,0,{LEFT_BOX}", f"new.mp4,x,8,{LEFT_BOX}", f"new.mp4,y,,{RIGHT_BOX}"]
    (classroom / "boxes.csv").write_text(BOX_HEADER + "\n".join(rows))
    output = run_cli("predict", "new.mp4", "--boxes", "boxes.csv", "--json", cwd=classroom)
    first, second = json.loads(output[output.index("[\n") :])
    assert (first["subject"], second["subject"]) == ("x", "y")
    late_segments = [item for item in first["segments"] if item["end"] > 8]
    assert [(item["label"], item["start"]) for item in late_segments] == [("uncertain", 8)]
    assert "uncertain" not in second["seconds"]


def test_predicted_files_read_back_with_their_subjects(classroom, run_cli):
    (classroom / "new.mp4").rename(classroom / "recordings/new.mp4")
    label_paths = ["all.csv"]
    for name, writer in WRITABLE_FORMATS.items():
        arguments = ["--format", name, "--csv", "all.csv", "--out", "out"]
        run_cli("predict", "recordings/new.mp4", *arguments, cwd=classroom)
        label_paths.append(writer.list_output_paths(classroom / "out", ["new.mp4"])[0])
    for path in label_paths:
        output = run_cli("scan", "--set", f"labels=[bouts.csv, {path}]", cwd=classroom)
        assert "[unchanged-predictions]" in output
        manifest = RecordingManifest.read(classroom / "artifacts/manifest.csv")
        for pupil in demo.PUPILS:
            bouts = manifest.recordings[f"new.mp4#subject={pupil}"].bouts
            actual = [Segment.from_bout(bout) for bout in bouts if bout.is_behaviour]
            expected = read_segments(classroom / "all.csv", pupil)
            assert actual == [item for item in expected if item.label in BEHAVIOURS]


def test_several_subjects_without_boxes_stop_only_a_new_workspace(classroom, run_cli):
    output = run_cli("scan", "--set", "boxes=null", cwd=classroom, status=1)
    assert "[ambiguous-subjects]" in output
    params = classroom / "params.yaml"
    lines = params.read_text().replace("version: 2", "version: 1").splitlines()
    params.write_text("\n".join(x for x in lines if not x.startswith(("boxes", "pool_subjects"))))
    run_cli("scan", cwd=classroom)
    assert RecordingManifest.read(classroom / "artifacts/manifest.csv").subjects == []
