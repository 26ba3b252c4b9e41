import pytest

from tests.data_manifest.support import get_all_bouts, get_bouts, get_state, raises_code


def write_labels(dataset, name, groom_frames, frames=range(100)):
    lines = [f"{i},{int(i not in groom_frames)},{int(i in groom_frames)}" for i in frames]
    return dataset.write_bouts(*lines, name=name, header=",background,groom")


@pytest.mark.parametrize(
    ("video", "labels"),
    [
        ("movie.mp4", "movie_labels.csv"),
        ("video.avi", "video_labels_v2.csv"),
        ("mouse{}.mp4", "labels.csv"),
        ("cage{}.mp4", "my_labels.csv"),
    ],
)
def test_labels_belong_to_the_video_in_their_directory(dataset, video, labels):
    expected = {}
    for number in (1, 2, 3):
        name = f"m{number}/{video.format(number)}"
        dataset.add_videos(name, seconds=10)
        write_labels(dataset, f"videos/m{number}/{labels}", range(10 * number, 50))
        expected[name] = [("groom", number, 5)]
    assert get_all_bouts(dataset.scan_recordings("videos")) == expected


@pytest.mark.parametrize("seconds", [20, 5])
def test_labels_for_another_frame_count_are_rejected(dataset, seconds):
    dataset.add_videos("a.mp4", seconds=seconds)
    with raises_code("frame-count-mismatch", "100", str(10 * seconds)):
        dataset.scan_recordings(write_labels(dataset, "a_labels.csv", range(10, 20)))


@pytest.mark.parametrize(
    ("frames", "time", "settings"),
    [
        (range(98), 9.9, {}),
        ([*range(40), *range(60, 100)], 5, {}),
        (range(50), 7, {"accept_changed": ["a.mp4"]}),
    ],
)
def test_frames_without_a_row_are_excluded(dataset, frames, time, settings):
    dataset.add_videos("a.mp4", seconds=10)
    labels = write_labels(dataset, "a_labels.csv", range(10, 20), frames)
    result = dataset.scan_recordings(labels, **settings)
    assert get_state(result, "a.mp4", time) == "excluded"
    assert result.coverage == pytest.approx((1, len(frames) / 10 - 1, 10 - len(frames) / 10))


def test_rows_just_past_the_last_frame_are_ignored(dataset):
    dataset.add_videos("a.mp4", seconds=9.8)
    result = dataset.scan_recordings(write_labels(dataset, "a_labels.csv", range(90, 100)))
    assert get_bouts(result, "a.mp4") == [("groom", 9, 9.8)]
