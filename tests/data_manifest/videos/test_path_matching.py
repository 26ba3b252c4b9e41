import pytest

from data_manifest.videos.path_matching import PathMatcher
from tests.data_manifest.support import get_warnings, raises_code


def match_names(files, listed_names):
    paths = (
        PathMatcher(files, "videos").match_names(dict.fromkeys(listed_names, "here")).path_by_name
    )
    return [paths.get(name) for name in listed_names]


def test_paths_from_another_machine_match_by_file_name(scan_clips):
    files = [f"{c}/{c}{i}.avi" for c in ("kick", "walk") for i in range(3)]
    rows = "".join(f"T:/Project/Raw/{name[5:]},{name[:4]}\n" for name in files)
    result = scan_clips(files, "video,label\n" + rows)
    manifest = result.manifest
    assert [(sample.path, sample.label) for sample in manifest.samples] == [
        (name, name[:4]) for name in files
    ]
    assert len(get_warnings(result)["relocated-videos"]) == 6


@pytest.mark.parametrize("prefix", ["/Users/ann/Movies/", "\\\\nas\\lab\\", "../raw/", "raw/"])
def test_path_matches_by_longest_suffix(prefix):
    files = ["a/1.mp4", "b/1.mp4", "2.mp4"]
    assert match_names(files, [prefix + name for name in files]) == files


@pytest.mark.parametrize(
    ("files", "listed"),
    [
        (["b/1.mp4"], ["a/1.mp4"]),
        (["b/1.mp4", "a/2.mp4"], ["T:/raw/a/1.mp4"]),
        (["1.mp4", "a/2.mp4"], ["T:/raw/a/1.mp4"]),
        (["b/1.mp4", "b/2.mp4"], ["T:/raw/a/1.mp4", "T:/raw/b/2.mp4"]),
        (["b/1.mp4"], ["T:/a/1.mp4", "D:/b/1.mp4"]),
        (["1.mp4", "2.mp4"], ["a/1.mp4", "2.mp4"]),
        (["1.mp4"], ["T:/old/1.mp4", "1.mp4"]),
    ],
)
def test_absent_video_does_not_match_another(files, listed):
    first, *other_matches = match_names(files, listed)
    assert first is None
    assert all(other_matches)


def test_ambiguous_suffix_is_rejected():
    with raises_code("ambiguous-video", "a/1.mp4", "b/1.mp4"):
        match_names(["a/1.mp4", "b/1.mp4"], ["T:/raw/1.mp4"])
    with raises_code("ambiguous-video", "monday", "tuesday"):
        match_names(["1.mp4"], ["T:/monday/1.mp4", "T:/tuesday/1.mp4"])
