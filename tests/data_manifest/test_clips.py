import os
from collections import Counter

import pytest

from data_manifest.clips import build_clips
from data_manifest.io.text import MAX_TEXT_BYTES
from data_manifest.labels.formats.base import LabelOptions, ParseContext
from data_manifest.labels.reader import read_annotations
from data_manifest.labels.time_columns import parse_seconds
from data_manifest.manifest import ClipManifest
from data_manifest.videos.discovery import find_videos
from tests.data_manifest.support import get_warnings, raises_code
from tests.support import DATA_DIRECTORY, read_csv_rows

FILES = ["a/1.mp4", "a/2.MOV", "b/1.mp4", "b/é 2.mp4"]
CLEAN = (
    "video,label,split,view\n"
    "a/1.mp4,01,train,front\na/2.MOV,01,test,side\nb/1.mp4,NA,train,côté\nb/é 2.mp4,NA,test,front\n"
)
VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "capitals": CLEAN.replace("video,label,split,view", "Video,LABEL,Split,View").replace(
        "train", "Train"
    ),
    "other names": CLEAN.replace("video,label", "File Name,Class"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "title": "Our videos, autumn\n,,,\n" + CLEAN,
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "backslashes": CLEAN.replace("/", "\\"),
    "another machine": CLEAN.replace("a/", "C:\\lab\\Videos\\a\\").replace("b/", "./b/"),
    "no extensions": CLEAN.replace(".mp4", "").replace(".MOV", ""),
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "quoted": "\n".join(",".join(f'"{c}"' for c in line.split(",")) for line in CLEAN.splitlines()),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "twice": CLEAN + CLEAN,
    "footer": CLEAN + "\nChecked in May\n",
}


@pytest.mark.parametrize("variant_name", VARIANTS)
def test_table_variants_give_the_same_manifest(scan_clips, variant_name):
    clean = scan_clips(FILES, CLEAN).manifest
    assert clean.classes == ["01", "NA"]
    assert [sample.path for sample in clean.samples] == FILES
    assert scan_clips(FILES, VARIANTS[variant_name]).manifest == clean


@pytest.mark.parametrize(
    ("table", "code"),
    [
        (CLEAN + "a/1.mp4,NA,train,front\n", "conflicting-rows"),
        (CLEAN + "A\\1.MP4,NA,train,front\n", "conflicting-rows"),
        (CLEAN + "a/1.mp4,01,test,front\n", "conflicting-rows"),
        (CLEAN.replace("NA,train", "NA,test"), "no-training-data"),
        (CLEAN.replace("NA,train", "na,train"), "similar-labels"),
        (CLEAN.replace("01,test", "01,tst"), "invalid-subset"),
        (CLEAN.replace("a/1.mp4", "1.mp4"), "ambiguous-video"),
        (CLEAN.replace("side", '"side'), "malformed-table"),
        (CLEAN.replace("side", "side,left"), "malformed-table"),
        (CLEAN.replace("view", "label"), "ambiguous-column"),
        (CLEAN.replace("label,split,view", "class,split,action"), "ambiguous-column"),
        (CLEAN.replace("label", "what"), "unknown-format"),
        ("video,label\nc/1.mp4,x\n", "no-labelled-videos"),
        ("video,label,start,end\na/1.mp4,x,5,2\n", "invalid-interval"),
        ('video,label,start\na/1.mp4,x,"1,234"\n', "ambiguous-time"),
        ("video,label,start\na/1.mp4,x,nan\n", "invalid-time"),
        ("a/1.mp4 0 3\n", "unknown-format"),
        (b"PK\3\4\0\0\0", "invalid-encoding"),
    ],
)
def test_invalid_table_raises_with_its_code(scan_clips, table, code):
    with raises_code(code):
        scan_clips(FILES, table)


@pytest.mark.parametrize(
    ("table", "code", "locations"),
    [
        (CLEAN + "a/1.mp4,NA,train,front\n", "conflicting-rows", ["line 2", "line 6"]),
        (CLEAN.replace("01,test", "01,tst"), "invalid-subset", ["line 3"]),
        (CLEAN.replace("side", '"side'), "malformed-table", ["line 3"]),
    ],
)
def test_error_names_the_file_and_line(scan_clips, table, code, locations):
    with raises_code(code, "labels.csv", *locations):
        scan_clips(FILES, table)


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("gbk", ["坐下", "走路"]),
        ("windows-1250", ["chůze", "čištění"]),
        ("cp1252", ["côté", "été"]),
    ],
)
def test_legacy_encoding_needs_the_setting(scan_clips, encoding, labels):
    lines = [f"{name},{labels[index // 2]}" for index, name in enumerate("0123")]
    table = "\n".join(["video,label", *lines]).encode(encoding)
    files = [f"{name}.mp4" for name in "0123"]
    with raises_code("invalid-encoding", "labels.csv", "annotations.encoding"):
        scan_clips(files, table)
    assert scan_clips(files, table, encoding=encoding).manifest.classes == labels


def test_majority_of_coders_labels_a_clip(scan_clips):
    votes = {"0": "aab", "1": "aaa", "2": "abb", "3": "b", "4": "ab"}
    lines = [
        f"{name}.mp4,{label},{coder}" for name in votes for coder, label in enumerate(votes[name])
    ]
    result = scan_clips([f"{name}.mp4" for name in votes], "\n".join(["video,label,rater", *lines]))
    assert [sample.label for sample in result.manifest.samples] == ["a", "a", "b", "b"]
    assert get_warnings(result)["no-majority"] == ["4.mp4"]


def test_oversized_file_is_rejected(scan_clips, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    with raises_code("limit-exceeded"):
        scan_clips(FILES, tmp_path / "huge.csv")


def test_absent_and_unlisted_videos_are_reported(scan_clips, tmp_path):
    (tmp_path / "outside.mp4").write_text("x")
    extra = f"../outside.mp4,01,train,\n{tmp_path}/outside.mp4,01,train,\nc/1.mp4,01,train,\n"
    result = scan_clips([*FILES, "a/3.mp4"], CLEAN + extra)
    manifest = result.manifest
    assert [sample.path for sample in manifest.samples] == FILES
    assert len(get_warnings(result)["absent-videos"]) == 3
    assert get_warnings(result)["unlabelled-videos"] == ["a/3.mp4"]


def test_time_ranges_are_separate_samples(scan_clips):
    table = "video;label;start;end\n" + "".join(
        f"{name};a;0;1,5\n{name};b;0:01.5;1:02:03\n" for name in FILES
    )
    result = scan_clips(FILES, table)
    manifest = result.manifest
    assert [sample.name for sample in manifest.samples[:2]] == [
        "a/1.mp4#t=0,1.5",
        "a/1.mp4#t=1.5,3723",
    ]
    assert len({sample.get_id() for sample in manifest.samples}) == 8
    assert len({(sample.path, sample.subsets["1"]) for sample in manifest.samples}) == 4
    assert result.split_method == "by group"


def test_formula_cells_are_escaped_and_read_back(scan_clips, tmp_path):
    manifest = scan_clips(["=cmd()/-1.mp4", "=cmd()/2.mp4", "'@b/1.mp4", "'@b/2.mp4"]).manifest
    manifest.write(tmp_path / "manifest.csv")
    for name in ("manifest.csv", "splits.csv"):
        assert not any(
            c.startswith(("=", "@")) for row in read_csv_rows(tmp_path / name) for c in row.values()
        )
    assert ClipManifest.read(tmp_path / "manifest.csv") == manifest
    assert scan_clips().manifest == manifest


def test_side_directorys_above_the_classes_give_the_split(scan_clips):
    manifest = scan_clips(
        [f"{side}/{c}/deep/1.mp4" for side in ("Train", "valid", "test") for c in "ab"]
    ).manifest
    assert Counter((sample.label, sample.subsets["1"]) for sample in manifest.samples) == {
        (c, side): 1 for c in "ab" for side in ("train", "val", "test")
    }


def write_lists(directory, **files):
    (directory / "lists").mkdir()
    for name, text in files.items():
        (directory / "lists" / f"{name}.txt").write_text(text)
    return directory / "lists"


def test_mmaction2_lists_of_videos_and_of_frame_directorys(scan_clips, tmp_path):
    files = ["a/1.mp4", "b/1.mp4", "x y.mp4", "raw/img_1.jpg", "raw/img_2.jpg"]
    directory = write_lists(
        tmp_path, my_train_list="a/1.mp4 0\nb/1.mp4 1\n", my_val_list="x y.mp4 0\nraw 2 1\n"
    )
    result = scan_clips(files, directory)
    manifest = result.manifest
    assert [(sample.path, sample.label) for sample in manifest.get_subset("1", "test")] == [
        ("raw", "1"),
        ("x y.mp4", "0"),
    ]
    assert "validation-as-test" in get_warnings(result)


def test_ucf101_lists_forgive_the_case_of_a_directory(scan_clips, tmp_path):
    train = "HandStand/v_H_g02_c01.avi 1\r\nJump/v_J_g02_c01.avi 2\r\n"
    directory = write_lists(
        tmp_path, trainlist01=train, testlist01="Jump/v_J_g01_c01.avi\r\n", classInd="1 HandStand"
    )
    manifest = scan_clips(
        ["Handstand/v_H_g02_c01.avi", "Jump/v_J_g01_c01.avi", "Jump/v_J_g02_c01.avi"], directory
    ).manifest
    assert [(sample.group, sample.subsets["1"]) for sample in manifest.samples] == [
        ("HandStand/g02", "train"),
        ("Jump/g01", "test"),
        ("Jump/g02", "train"),
    ]


def test_kinetics_rows_find_their_files_in_any_directory(scan_clips):
    ids = {
        "-a": ("run", "train"),
        "b": ("run", "val"),
        "c": ("sit", "train"),
        "gone": ("sit", "val"),
    }
    table = "label,youtube_id,time_start,time_end,split\n"
    table += "".join(f"{label},{id},10,20,{side}\n" for id, (label, side) in ids.items())
    manifest = scan_clips(
        ["x/-a_000010_000020.mp4", "b_000010_000020.mkv", "y/c_000010_000020.mp4"], table
    ).manifest
    assert [(sample.group, sample.label, sample.time_fragment) for sample in manifest.samples] == [
        ("b", "run", ""),
        ("-a", "run", ""),
        ("c", "sit", ""),
    ]


@pytest.mark.realdata
def test_official_lists_have_published_sizes():
    def count_subsets(name):
        videos = build_clips(
            read_annotations(DATA_DIRECTORY / "lists" / name, ParseContext(LabelOptions()))
        )[0]
        return Counter(side for sample in videos for side in sample.subsets.items()), videos

    ucf, videos = count_subsets("ucf101")
    assert (ucf["1", "train"], ucf["1", "test"], len({sample.label for sample in videos})) == (
        9537,
        3783,
        101,
    )
    hmdb, videos = count_subsets("hmdb51")
    assert [(hmdb[s, "train"], hmdb[s, "test"]) for s in "123"] == [(3570, 1530)] * 3
    assert len(videos) == 6766
    isogd, videos = count_subsets("isogd")
    assert isogd == {("1", "train"): 35878}
    assert all(sample.video.depth_path for sample in videos)


def test_discovery_ignores_case_and_skips_hidden_files(tmp_path):
    expected = ["a/IMG_1.MOV", "a/clip.Mp4", "b/frames"]
    ignored_names = [
        "a/._IMG_1.MOV",
        ".trash/x.mp4",
        "a/notes.txt",
        "a/IMG_1.jpg",
        "a/IMG_2.jpg",
        "__MACOSX/a/x.mp4",
    ]
    for name in [*expected[:2], "b/frames/9.png", "b/frames/10.png", *ignored_names]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/loop").symlink_to(tmp_path)
    assert find_videos(tmp_path) == expected


def test_broken_link_and_named_pipe_are_failures(scan_clips, tmp_path):
    scan_clips(FILES)
    (tmp_path / "videos/a/link.mp4").symlink_to("nowhere")
    os.mkfifo(tmp_path / "videos/a/pipe.mp4")
    assert set(scan_clips().failures) == {"a/link.mp4", "a/pipe.mp4"}


@pytest.mark.parametrize(
    "text",
    ["1200.5", "1200,5", "1,200.5", "1.200,5", "1 200,5", "1.2005E+03", "20:00.5", "1200.5 s"],
)
def test_seconds_parse_in_spreadsheet_notations(text):
    assert parse_seconds(text, "here", ",") == 1200.5


@pytest.mark.parametrize(
    "files",
    [
        ["train/a/1.mp4", "train/b/1.mp4", "test/a/1.mp4", "unsorted/x.mp4"],
        ["Training/a/1.mp4", "Training/b/1.mp4", "new/x.mp4"],
        ["train/a/1.mp4", "test/x.mp4", "new/x.mp4"],
    ],
)
def test_a_stray_directory_makes_no_class_of_a_side(scan_clips, files):
    with raises_code("mixed-directories"):
        scan_clips(files)


def test_class_may_be_named_train(scan_clips):
    files = ["train/1.mp4", "train/old/2.mp4", "car/1.mp4", "car/2.mp4"]
    assert scan_clips(files).manifest.classes == ["car", "train"]
