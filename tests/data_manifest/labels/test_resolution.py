"""How a label file finds its video, and notices that it is another."""

import re
import shutil

import pytest

from tests.data_manifest.support import (
    create_observation,
    create_project,
    create_state_events,
    format_aligned_annotation,
    format_eaf,
    format_media,
    format_tier,
    get_all_bouts,
    get_bouts,
    get_warnings,
    raises_code,
)

DIRECTORIES = ("s1", "s2", "s3")
EXPECTED_BOUTS = {f"s{number}/video.mp4": [("groom", number, 9)] for number in (1, 2, 3)}


def write_project(dataset, name, video, start=2, **fields):
    observation = create_observation(str(video), create_state_events("groom", start, 9), **fields)
    return dataset.write_json(name, create_project(observation))


@pytest.mark.parametrize(
    ("urls", "attributes"),
    [
        (["file:///C:/coding/video.mp4"] * 3, {"relative_media_url": "./video.mp4"}),
        (
            [f"file:///C:/x/{name}/video.mp4" for name in ("s2", "s1", "s3")],
            {"relative_media_url": "./video.mp4"},
        ),
        ([f"file:///old/{name}/video.mp4" for name in ("s3", "s1", "s2")], {}),
    ],
)
def test_elan_prefers_the_video_beside_it_to_a_stale_url(dataset, urls, attributes):
    for number, url in enumerate(urls, 1):
        dataset.add_videos(f"s{number}/video.mp4")
        tier = format_tier("care", format_aligned_annotation("groom", number, 9))
        dataset.write(
            f"videos/s{number}/x.eaf", format_eaf(tier, header=format_media(url, **attributes))
        )
    assert get_all_bouts(dataset.scan_recordings("videos")) == EXPECTED_BOUTS


def test_elan_prefers_an_existing_url_to_the_video_beside_it(dataset):
    dataset.add_videos("s1/video.mp4", "s2/video.mp4")
    url = (dataset.root / "videos/s2/video.mp4").as_uri()
    header = format_media(url, relative_media_url="./video.mp4")
    tier = format_tier("care", format_aligned_annotation("groom", 2, 9))
    result = dataset.scan_recordings(
        dataset.write("videos/s1/x.eaf", format_eaf(tier, header=header))
    )
    assert list(result.manifest.recordings) == ["s2/video.mp4"]


@pytest.mark.parametrize("video", ["video.mp4", "C:/coding/video.mp4"])
def test_boris_project_selects_the_video_beside_it(dataset, video):
    for number, directory in enumerate(DIRECTORIES, 1):
        dataset.add_videos(f"{directory}/video.mp4")
        write_project(dataset, f"videos/{directory}/x.boris", video, start=number)
    assert get_all_bouts(dataset.scan_recordings("videos")) == EXPECTED_BOUTS


@pytest.mark.parametrize("is_table", [False, True])
def test_existing_external_path_matches_only_a_copy(dataset, is_table):
    dataset.add_videos("a.mp4")
    external = dataset.write("new/a.mp4", "another recording")
    labels = write_project(dataset, "x.boris", external)
    if is_table:
        labels = dataset.write_bouts("new/a.mp4,groom,2,9")
    with raises_code("content-mismatch", "new/a.mp4"):
        dataset.scan_recordings(labels)
    assert get_bouts(dataset.scan_recordings(labels, accept_changed=["a.mp4"]), "a.mp4")
    shutil.copy(dataset.root / "videos/a.mp4", external)
    assert get_bouts(dataset.scan_recordings(labels), "a.mp4") == [("groom", 2, 9)]


@pytest.mark.parametrize("seconds", [20, 45])
def test_video_with_another_duration_than_the_project_states_is_rejected(dataset, seconds):
    dataset.add_videos("a.mp4", seconds=seconds)
    project = write_project(dataset, "x.boris", "a.mp4", media_info={"length": {"a.mp4": 30}})
    with raises_code("duration-mismatch", "observation o1", "30"):
        dataset.scan_recordings(project)
    assert get_bouts(dataset.scan_recordings(project, accept_changed=["a.mp4"]), "a.mp4")
    dataset.add_videos("a.mp4", seconds=30.6)
    assert get_bouts(dataset.scan_recordings(project), "a.mp4")


def test_accept_changed_must_name_a_video(dataset):
    dataset.add_videos("a.mp4")
    with raises_code("unknown-selection", "b.mp4"):
        dataset.scan_recordings(dataset.write_bouts("a.mp4,groom,2,9"), accept_changed=["b.mp4"])


def test_video_replaced_at_its_path_is_rejected_until_it_is_coded_again(dataset):
    dataset.add_videos("a.mp4", "next day.mp4")
    table = dataset.write_bouts("a.mp4,groom,2,9")
    dataset.scan_recordings(table)
    (dataset.root / "videos/next day.mp4").replace(dataset.root / "videos/a.mp4")
    with raises_code("content-mismatch", "a.mp4"):
        dataset.scan_recordings(table)
    result = dataset.scan_recordings(dataset.write_bouts("a.mp4,groom,4,5"))
    assert get_bouts(result, "a.mp4") == [("groom", 4, 5)]


def test_labels_follow_a_video_that_is_renamed_after_a_scan(dataset):
    dataset.add_videos("a.mp4")
    table = dataset.write_bouts("a.mp4,groom,2,9")
    dataset.scan_recordings(table)
    (dataset.root / "videos/a.mp4").rename(dataset.root / "videos/cage 1.mp4")
    for _ in range(2):
        result = dataset.scan_recordings(table)
        assert get_all_bouts(result) == {"cage 1.mp4": [("groom", 2, 9)]}
        assert "renamed-videos" in get_warnings(result)


@pytest.mark.parametrize("format_name", ["boris", "eaf", "label-studio"])
def test_correction_follows_its_content_and_outranks_a_new_prediction(dataset, format_name):
    dataset.add_videos("a.mp4", "other.mp4")
    correction = dataset.write_prediction(format_name, "old", {"a.mp4": [("nod", 1, 2)]})
    text = re.sub(r"checksum=\w+", "checksum=0", correction.read_text())
    correction.write_text(text.replace('"predictions"', '"annotations"'))
    videos = dataset.root / "videos"
    (videos / "a.mp4").rename(videos / "b.mp4")
    (videos / "other.mp4").rename(videos / "a.mp4")
    prediction = dataset.write_prediction(format_name, "new", {"b.mp4": [("nod", 5, 6)]})
    assert get_all_bouts(dataset.scan_recordings(correction, prediction)) == {
        "b.mp4": [("nod", 1, 2)]
    }
    (videos / "b.mp4").unlink()
    with raises_code("content-mismatch", "a.mp4"):
        dataset.scan_recordings(correction)


def test_corrupt_video_may_be_replaced_by_an_intact_copy(dataset):
    dataset.add_videos("a.mp4")
    dataset.write("videos/b.mp4", "truncated")
    table = dataset.write_bouts("a.mp4,groom,2,9", "b.mp4,groom,2,9")
    assert list(dataset.scan_recordings(table).failures) == ["b.mp4"]
    dataset.add_videos("b.mp4")
    assert get_bouts(dataset.scan_recordings(table), "b.mp4") == [("groom", 2, 9)]
