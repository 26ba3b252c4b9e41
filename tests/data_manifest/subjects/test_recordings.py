import json

import pytest

from data_manifest.manifest import RecordingManifest
from tests.data_manifest.support import get_all_bouts, get_state, get_warnings, raises_code

LABEL_HEADER = "video,subject,label,start,end"
BOX_HEADER = "video,subject,time,left,top,right,bottom"
ANN_BOX = ",ann,,0,0,100,100"
BEN_BOX = ",ben,,200,0,300,100"
BOUTS = ("a.mp4,ann,walk,2,8", "a.mp4,ben,walk,5,12")


@pytest.fixture
def scan(dataset):
    dataset.add_videos("a.mp4", "b.mp4", "c.mp4")

    def scan_rows(*rows, boxes=(ANN_BOX, BEN_BOX), header=LABEL_HEADER, **settings):
        labels = dataset.write_bouts(*rows, header=header)
        box_path = boxes and dataset.write_bouts(*boxes, name="boxes.csv", header=BOX_HEADER)
        return dataset.scan_recordings(labels, boxes=box_path, **settings)

    return scan_rows


def test_overlapping_bouts_stay_with_their_subjects(scan):
    assert get_all_bouts(scan(*BOUTS)) == {
        "a.mp4#subject=ann": [("walk", 2, 8)],
        "a.mp4#subject=ben": [("walk", 5, 12)],
    }


def test_manifest_with_subjects_and_gaps_reads_back(scan, tmp_path):
    result = scan(*BOUTS, boxes=["a,ann,0,0,0,50,50", "a,ann,10,9,9,70,70", BEN_BOX])
    result.manifest.write(tmp_path / "manifest.csv")
    manifest = RecordingManifest.read(tmp_path / "manifest.csv")
    assert manifest == result.manifest
    assert manifest.recordings["a.mp4#subject=ann"].box_gaps == ((10, 30),)
    assert get_state(result, "a.mp4#subject=ann", 15) == "excluded"
    assert get_state(result, "a.mp4#subject=ben", 15) == "background"


@pytest.mark.parametrize("videos", ["a", "abc"])
def test_subjects_of_a_recording_share_their_subsets(scan, videos):
    result = scan(*(row.replace("a.mp4", video) for video in videos for row in BOUTS))
    for video in videos:
        ann_parts, ben_parts = (
            [(item.bounds, item.subsets) for item in recording.annotated_intervals]
            for recording in result.manifest.recordings.values()
            if recording.video.path == f"{video}.mp4"
        )
        assert ann_parts == ben_parts


def test_several_subjects_need_boxes_or_pooling(scan):
    with raises_code("ambiguous-subjects", "--boxes", "pool_subjects"):
        scan(*BOUTS, boxes=None, pools_subjects=False)
    assert list(scan(*BOUTS, boxes=None).manifest.recordings) == ["a.mp4"]


def test_one_subject_per_recording_needs_no_boxes(scan):
    result = scan("a,ann,walk,2,8", "b,ben,walk,5,12", boxes=None, pools_subjects=False)
    assert list(result.manifest.recordings) == ["a.mp4", "b.mp4"]


@pytest.mark.parametrize("boxes", [[ANN_BOX], [ANN_BOX, BEN_BOX]])
def test_mismatch_lists_the_subjects_of_labels_and_boxes(scan, boxes):
    with raises_code("subject-mismatch", "ben", "cat"):
        scan(*BOUTS, boxes=[*boxes, ",cat,,300,0,400,100"])


def test_subject_with_two_spellings_is_refused_unless_subjects_are_pooled(scan):
    rows = "a,ann,walk,2,8", "b,Ann,walk,5,12"
    with raises_code("similar-subjects", "'ann'", "'Ann'"):
        scan(*rows, boxes=[f"a{ANN_BOX}", "b,Ann,,0,0,100,100"])
    assert list(scan(*rows, boxes=None).manifest.recordings) == ["a.mp4", "b.mp4"]


def test_selected_subjects_apply_to_boxes(scan):
    assert list(scan(*BOUTS, subjects=["ben"]).manifest.recordings) == ["a.mp4#subject=ben"]


def test_bout_without_subject_needs_a_single_box(scan):
    with raises_code("missing-subject", "line 4"):
        scan(*BOUTS, "a.mp4,,walk,20,22")
    result = scan("a.mp4,,walk,20,22", boxes=[ANN_BOX])
    assert get_all_bouts(result) == {"a.mp4#subject=ann": [("walk", 20, 22)]}


def test_subject_without_labels_is_background_only_if_coded(scan):
    result = scan(*BOUTS, "b,ann,walk,2,8", "c,ann,walk,2,8", "c,,coded_interval,0,30")
    assert get_warnings(result)["uncoded-subjects"] == ["ben in b.mp4"]
    assert get_state(result, "b.mp4#subject=ben", 5) == "excluded"
    assert get_state(result, "c.mp4#subject=ben", 5) == "background"


def test_uncertain_time_applies_to_its_subject_or_to_all(scan):
    result = scan(*BOUTS, "a.mp4,ann,uncertain,14,16", "a.mp4,,uncertain,18,20")
    assert get_state(result, "a.mp4#subject=ann", 15) == "excluded"
    assert get_state(result, "a.mp4#subject=ben", 15) == "background"
    assert get_state(result, "a.mp4#subject=ben", 19) == "excluded"


def test_bouts_of_other_subjects_show_that_time_was_coded(scan, dataset):
    dataset.add_videos("long.mp4", seconds=200)
    result = scan("long,ann,walk,2,8", "long,ben,walk,5,12", "long,ben,walk,190,195")
    assert get_state(result, "long.mp4#subject=ann", 150) == "background"


def test_coders_of_different_subjects_do_not_vote_against_each_other(scan):
    result = scan(f"{BOUTS[0]},x", f"{BOUTS[1]},y", header=f"{LABEL_HEADER},coder")
    assert get_state(result, "a.mp4#subject=ann", 3) == "walk"
    assert get_state(result, "a.mp4#subject=ben", 10) == "walk"


@pytest.fixture
def predict(dataset):
    """Return a function that writes a prediction for b.mp4, and one that scans it with a.mp4."""
    dataset.add_videos("a.mp4", "b.mp4")
    labels = dataset.write_bouts(*BOUTS, header=LABEL_HEADER)
    boxes = dataset.write_bouts(ANN_BOX, BEN_BOX, name="boxes.csv", header=BOX_HEADER)

    def write_prediction(format_name, bouts):
        return dataset.write_prediction(
            format_name, "out", {"b.mp4": bouts}, ("walk", "uncertain"), ("ann", "ben")
        )

    return write_prediction, lambda path: dataset.scan_recordings(labels, path, boxes=boxes)


@pytest.mark.parametrize("format_name", ["boris", "eaf", "label-studio"])
def test_predictions_read_back_by_subject(predict, format_name):
    write_prediction, scan_prediction = predict
    bouts = [("walk", 1, 4, "ann"), ("walk", 3, 6, "ben"), ("uncertain", 10, 12, "ben")]
    result = scan_prediction(write_prediction(format_name, bouts))
    assert get_all_bouts(result)["b.mp4#subject=ann"] == [("walk", 1, 4)]
    assert get_all_bouts(result)["b.mp4#subject=ben"] == [("walk", 3, 6)]
    assert get_state(result, "b.mp4#subject=ann", 11) == "background"
    assert get_state(result, "b.mp4#subject=ben", 11) == "excluded"
    assert get_warnings(result)["unchanged-predictions"] == ["b.mp4"]


@pytest.mark.parametrize("format_name", ["boris", "eaf", "label-studio"])
def test_predicted_subject_without_bouts_reads_back_as_background(predict, format_name):
    write_prediction, scan_prediction = predict
    result = scan_prediction(write_prediction(format_name, [("walk", 1, 4, "ann")]))
    assert get_state(result, "b.mp4#subject=ben", 2) == "background"


def test_changing_only_the_subject_of_a_prediction_is_a_correction(predict):
    write_prediction, scan_prediction = predict
    path = write_prediction("boris", [("walk", 1, 4, "ann")])
    project = json.loads(path.read_text())
    for event in project["observations"]["b.mp4"]["events"]:
        event[1] = "ben"
    path.write_text(json.dumps(project))
    result = scan_prediction(path)
    assert get_all_bouts(result)["b.mp4#subject=ben"] == [("walk", 1, 4)]
    assert "unchanged-predictions" not in get_warnings(result)
