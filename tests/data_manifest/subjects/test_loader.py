import numpy as np
import openpyxl
import pytest

from data_manifest.subjects.loader import load_tracks
from data_manifest.subjects.tracker_files import remove_landmarks
from data_manifest.videos.collection import discover_videos
from tests.data_manifest.support import FRAME_SIZE, raises_code

HEADER = "video,subject,time,left,top,right,bottom\n"


@pytest.fixture
def load(dataset):
    """Return a function from a file, or the text of one, to the tracks by video and subject."""
    dataset.add_videos("a.mp4", "b.mp4")

    def load_file(source, name="boxes.csv"):
        path = dataset.write(name, source) if isinstance(source, str) else source
        videos, _ = discover_videos(dataset.root / "videos", dataset)
        tracks_by_path, _ = load_tracks([path], videos, videos.paths, dataset.read_frame_size)
        return {video: video_tracks.tracks for video, video_tracks in tracks_by_path.items()}

    return load_file


def get_pixel_box(track, time=0):
    return (track.interpolate_boxes(np.array([time]))[0] * (FRAME_SIZE * 2)).round(3).tolist()


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ",ann,,40,20,120.5,100",
        "\ufeffDesks\r\n\r\nSubject;Left (px);Top (px);Right;Bottom\r\nann;40;20;120,5;100",
        "individual\tx1\ty1\tx2\ty2\nann\t40\t20\t120.5\t100",
        "subject,left,top,width,height\nann,40,20,80.5,80",
        "subject,left,top,right,bottom\nann,0.1,0.1,0.30125,0.5",
    ],
)
def test_fixed_box_applies_to_every_recording(load, text):
    tracks = load(text)
    assert get_pixel_box(tracks["a.mp4"]["ann"]) == [40, 20, 120.5, 100]
    assert get_pixel_box(tracks["b.mp4"]["ann"], 29) == [40, 20, 120.5, 100]


def test_workbook_is_read(load, dataset):
    workbook = openpyxl.Workbook()
    workbook.active.append(["subject", "left", "top", "right", "bottom"])
    workbook.active.append([7, 40, 20, 120, 100])
    workbook.save(dataset.root / "boxes.xlsx")
    assert get_pixel_box(load(dataset.root / "boxes.xlsx")["a.mp4"]["7"]) == [40, 20, 120, 100]


def test_rows_of_a_video_replace_shared_rows(load):
    tracks = load(HEADER + ",ann,,0,0,50,50\n,ben,,60,0,90,50\nb,ann,,10,10,60,60\nb,ben,,,,,")
    assert get_pixel_box(tracks["a.mp4"]["ann"]) == [0, 0, 50, 50]
    assert get_pixel_box(tracks["b.mp4"]["ann"]) == [10, 10, 60, 60]
    assert list(tracks["b.mp4"]) == ["ann"]


def test_boxes_are_interpolated_between_unsorted_times(load):
    track = load(HEADER + "a,ann,20,100,0,150,50\na,ann,10,0,0,50,50")["a.mp4"]["ann"]
    assert get_pixel_box(track, 12.5) == [25, 0, 75, 50]
    assert track.gaps == ((0, 10), (20, 30))
    assert track.find_missing_boxes(np.array([5, 15, 25])).tolist() == [True, False, True]


def test_blank_box_and_long_run_of_missing_rows_are_gaps(load):
    times = [time for time in np.arange(0.5, 29.6, 0.5) if not 15 < time < 25]
    rows = [f"a,ann,{time}," + (",,," if time == 5 else "0,0,50,50") for time in times]
    assert load(HEADER + "\n".join(rows))["a.mp4"]["ann"].gaps == ((4.5, 5.5), (15, 25))


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("subject,x,y,width,height\nann,1,1,50,50", "no-boxes"),
        (HEADER + ",ann,,90,0,50,50", "invalid-box"),
        (HEADER + ',ann,,0,0,"1,200",50', "invalid-box"),
        (HEADER + "a,ann,0,0,0,50,50", "invalid-box"),
        (HEADER + ",,,0,0,50,50", "missing-subject"),
        (HEADER + ",ann,,0,0,50,50\n,ann,,0,0,60,50", "conflicting-boxes"),
        (HEADER + ",ann,,0,0,50,50\n,ann,3,0,0,50,50", "conflicting-boxes"),
        (HEADER + "a,ann,0,0,0,50,50\n,ann,3,0,0,50,50", "missing-video-name"),
        (HEADER + ",ann,,300,0,800,50", "box-outside-frame"),
        (HEADER + "a,ann,0,0,0,50,50\na,ann,9000,0,0,50,50", "time-outside-video"),
        ("subject,start,left,top,right,bottom\nann,3,0,0,50,50", "unused-time-column"),
        ("1,-1,10,10,20,20,0.9,-1,-1,-1", "missing-subject"),
        ("1,1,10,10,20,20\n2,1,10", "malformed-file"),
    ],
)
def test_invalid_file_is_rejected(load, text, code):
    with raises_code(code, "boxes.csv"):
        load(text)


def test_shared_pixel_boxes_need_one_frame_size(load, dataset):
    dataset.frame_sizes["b.mp4"] = (800, 400)
    with raises_code("box-size-mismatch", "a.mp4", "b.mp4"):
        load(HEADER + ",ann,,0,0,50,50")


def test_mot_counts_frames_and_pixels_from_one(load):
    rows = [f"{frame},3,{frame},21,40,30,1,1,1" for frame in range(51, 102)]
    tracks = load("\n".join([*rows, "1,4,1,1,9,9,0,7,1"]), "b/gt/gt.txt")
    assert list(tracks["b.mp4"]) == ["3"]
    assert get_pixel_box(tracks["b.mp4"]["3"], 6) == [60, 20, 100, 50]
    assert tracks["b.mp4"]["3"].gaps == ((0, 5), (10, 30))


def test_deeplabcut_box_surrounds_the_likely_points_of_each_individual(load):
    header = [
        ["scorer"] + ["DLC_resnet50"] * 12,
        ["individuals"] + ["m1"] * 9 + ["single"] * 3,
        ["bodyparts"] + ["nose"] * 3 + ["tail"] * 3 + ["ear"] * 3 + ["corner"] * 3,
        ["coords"] + ["x", "y", "likelihood"] * 4,
    ]
    rows = [[frame, 100, 50, 0.9, 140, 70, 0.9, 390, 5, 0.1, 0, 0, 1] for frame in range(300)]
    text = "\n".join(",".join(map(str, row)) for row in header + rows)
    tracks = load(text, "bDLC_resnet50_mazeJan1shuffle1_1000_el.csv")
    assert list(tracks["b.mp4"]) == ["m1"]
    assert get_pixel_box(tracks["b.mp4"]["m1"]) == [100, 40, 140, 80]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["poses.slp", "poses.analysis.h5"])
def test_sleap_tracks_become_subjects_of_the_video_that_the_file_names(load, dataset, name):
    sleap_io = pytest.importorskip("sleap_io")
    skeleton = sleap_io.Skeleton(["head", "tail"])
    video = sleap_io.Video("D:/study/b.mp4", open_backend=False)
    video.backend_metadata["shape"] = (300, 200, 400, 3)
    poses = {
        sleap_io.Track("female"): np.array([[100.0, 50], [140, 70]]),
        sleap_io.Track("male"): np.array([[300.0, 100], [300, 160]]),
    }
    frames = []
    for index in range(100):
        instances = [
            sleap_io.PredictedInstance.from_numpy(points, skeleton, score=1, track=track)
            for track, points in poses.items()
        ]
        frames.append(sleap_io.LabeledFrame(video, index, instances))
    save = sleap_io.save_slp if name.endswith(".slp") else sleap_io.save_analysis_h5
    save(sleap_io.Labels(frames), str(dataset.root / name))
    tracks = load(dataset.root / name)["b.mp4"]
    assert get_pixel_box(tracks["female"]) == [100, 40, 140, 80]
    assert get_pixel_box(tracks["male"]) == [270, 100, 330, 160]
    assert tracks["male"].gaps == ((9.9, 30),)


@pytest.mark.parametrize(("travel", "expected_node_count"), [(500, 2), (30, 4)])
def test_fixed_points_are_landmarks_only_if_the_body_roams(travel, expected_node_count):
    points = np.tile([[0.0, 0], [600, 600], [50, 300], [90, 300]], (100, 1, 1))
    points[:, 2:, 0] += np.linspace(0, travel, 100)[:, None]
    np.testing.assert_array_equal(remove_landmarks(points), points[:, -expected_node_count:])
