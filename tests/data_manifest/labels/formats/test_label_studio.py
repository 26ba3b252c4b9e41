import pytest

from data_manifest.labels.prediction_marker import MODEL_MARKER
from tests.data_manifest.support import (
    create_task,
    create_timeline_result,
    get_all_bouts,
    get_bouts,
    get_warnings,
    raises_code,
)

GROOM = [create_timeline_result("groom", 10, 20)]
EXPECTED = {"a.mp4": [("groom", 10, 20)]}


@pytest.fixture
def scan_tasks(dataset):
    dataset.add_videos("a.mp4", "b.mp4")

    def write_and_scan(*tasks, frame_rate=24):
        export = dataset.write_json("export.json", tasks)
        return dataset.scan_recordings(export, frame_rate=frame_rate)

    return write_and_scan


def create_json_min_row(task_id, video, **results):
    return {"video": f"/data/upload/1/{video}", "id": task_id, **results, "annotation_id": task_id}


def test_frame_rate_is_required_and_cancelled_work_is_skipped(scan_tasks):
    task = create_task("/data/upload/3/0a1b2c3d-a.mp4", GROOM, [create_timeline_result("x", 1, 2)])
    task["annotations"][1]["was_cancelled"] = True
    with raises_code("unknown-frame-rate", "task 1", "annotations.frame_rate"):
        scan_tasks(task, frame_rate=None)
    assert get_all_bouts(scan_tasks(task)) == EXPECTED


def test_ground_truth_outranks_other_coders(scan_tasks):
    task = create_task("/x/a.mp4", GROOM, [create_timeline_result("groom", 12, 25)])
    task["annotations"][0]["ground_truth"] = True
    assert get_all_bouts(scan_tasks(task)) == EXPECTED


def test_last_json_min_row_of_a_coder_counts_and_open_task_is_excluded(scan_tasks):
    earlier = create_json_min_row(1, "a.mp4", bouts=[create_timeline_result("x", 1, 2)["value"]])
    later = create_json_min_row(1, "a.mp4", bouts=[GROOM[0]["value"]])
    open_task = create_json_min_row(2, "b.mp4", bouts=[]) | {"annotation_id": None}
    assert get_all_bouts(scan_tasks(earlier, later, open_task)) == EXPECTED


@pytest.mark.parametrize("result", ["too dark", {"choices": ["dark", "blurred"]}, ["a remark"]])
def test_json_min_task_without_a_timeline_is_excluded(scan_tasks, result):
    coded_row = create_json_min_row(1, "a.mp4", bouts=[GROOM[0]["value"]])
    assert (
        get_all_bouts(scan_tasks(coded_row, create_json_min_row(2, "b.mp4", quality=result)))
        == EXPECTED
    )


@pytest.mark.parametrize("field", ["fps", "frameRate"])
def test_frame_rate_in_task_data_needs_the_setting(scan_tasks, field):
    tasks = [
        create_task(f"/x/{name}", [create_timeline_result("groom", 10, 20, rate)], **{field: rate})
        for name, rate in (("a.mp4", 30), ("b.mp4", 25))
    ]
    with raises_code("unknown-frame-rate", field):
        scan_tasks(*tasks, frame_rate=25)
    result = scan_tasks(*tasks, frame_rate=f"${field}")
    assert get_bouts(result, "a.mp4") == get_bouts(result, "b.mp4") == [("groom", 10, 20)]


@pytest.mark.parametrize("frame_rate", [24, 30])
def test_stated_frame_rate_overrides_the_setting(scan_tasks, frame_rate):
    task = create_task("/x/a.mp4", GROOM) | {"project": {"label_config": '<Video name="v"/>'}}
    result = scan_tasks(task, frame_rate=frame_rate)
    assert get_all_bouts(result) == EXPECTED
    assert ("overridden-frame-rate" in get_warnings(result)) == (frame_rate == 30)


@pytest.mark.parametrize(
    ("name", "upload"),
    [("day 1 (cage A).mp4", "day_1_cage_A.mp4"), ("may/Ann & Bo, é.mp4", "Ann__Bo_%C3%A9.mp4")],
)
def test_sanitized_upload_name_matches_its_video(dataset, scan_tasks, name, upload):
    dataset.add_videos(name)
    result = scan_tasks(create_task(f"/data/upload/1/3f2a9c1e-{upload}", GROOM))
    assert get_all_bouts(result) == {name: [("groom", 10, 20)]}


@pytest.mark.parametrize("data", [{"video_id": "V001"}, {"video_thumbnail": "/images/b.jpg"}])
def test_other_fields_are_not_the_video(scan_tasks, data):
    task = create_task("/data/local-files/?d=videos/a.mp4", GROOM, **data)
    assert get_all_bouts(scan_tasks(task)) == EXPECTED


@pytest.mark.parametrize("predictions", [[7], [7, 8], []])
def test_task_with_only_prediction_ids_is_excluded(dataset, scan_tasks, predictions):
    task = create_task("/x/b.mp4", source=MODEL_MARKER, frame_rate=24) | {
        "predictions": predictions
    }
    files = (dataset.write_json("x.json", [task]), dataset.write_bouts("a.mp4,groom,10,20"))
    assert get_all_bouts(dataset.scan_recordings(*files)) == EXPECTED
