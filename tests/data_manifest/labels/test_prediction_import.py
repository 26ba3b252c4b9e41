"""A model's output as labels, unchanged or corrected."""

import os
import re
import shutil

import pytest

from data_manifest.labels.formats.prediction_table import format_clip_marker
from data_manifest.labels.prediction_marker import OutputStatus, format_marker
from data_manifest.schema import Bout
from tests.data_manifest.support import (
    format_aligned_annotation,
    format_eaf,
    format_tier,
    get_all_bouts,
    get_bouts,
    get_state,
    get_warnings,
    raises_code,
)

FORMATS = ["boris", "eaf", "label-studio", "csv"]
CLASSES = {f"{label}/{label}{index}.mp4": label for label in "ab" for index in range(4)}
CLIP_HEADER = "video,label,score,reason,label_next"


def write_prediction(dataset, format_name, directory, bouts):
    """Predict `bouts`, each (start, end) of a nod, for new.mp4."""
    if format_name != "csv":
        labelled_bouts = [("nod", *times) for times in bouts]
        return dataset.write_prediction(format_name, directory, {"new.mp4": labelled_bouts})
    marker = format_marker(Bout(*times, "nod") for times in bouts)
    lines = [f"new.mp4,nod,{start},{end},{end - start},0.9,{marker}" for start, end in bouts]
    header = "video,label,start,end,duration,score,labelled_by"
    return dataset.write_bouts(*lines, name=f"{directory}/found.csv", header=header)


def write_correction(dataset, format_name, original_path, bouts):
    """Write a file beside `original_path` that has its marker, but other bouts."""
    template_path = write_prediction(dataset, format_name, "draft", bouts)
    [checksum] = set(re.findall(r"checksum=\w+", original_path.read_text()))
    text = re.sub(r"checksum=\w+", checksum, template_path.read_text())
    if format_name == "label-studio":
        text = text.replace('"predictions"', '"annotations"')
    return dataset.write(original_path.with_stem("checked"), text)


@pytest.fixture
def coded_table(dataset):
    """A person's labels for three recordings. A fourth, new.mp4, has none."""
    dataset.add_videos("a.mp4", "b.mp4", "c.mp4", "new.mp4")
    return dataset.write_bouts(*(f"{name}.mp4,nod,10,12" for name in "abc"))


def get_subsets(result, path):
    intervals = result.manifest.recordings[path].annotated_intervals
    return {subset for interval in intervals for subset in interval.subsets.values()}


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("order", [1, -1])
def test_unchanged_prediction_never_replaces_a_persons_labels(
    dataset, coded_table, format_name, order
):
    prediction = write_prediction(dataset, format_name, "results", [(1, 2)])
    table = dataset.write_bouts("new.mp4,dig,10,12", name="more.csv")
    result = dataset.scan_recordings(*[coded_table, table, prediction][::order])
    assert get_bouts(result, "new.mp4") == [("dig", 10, 12)]
    assert get_warnings(result)["superseded-predictions"] == ["new.mp4"]


@pytest.mark.parametrize("format_name", FORMATS)
def test_unchanged_prediction_is_only_trained_on(dataset, coded_table, format_name):
    prediction = write_prediction(dataset, format_name, "results", [(1, 2), (5.25, 6.5)])
    result = dataset.scan_recordings(coded_table, prediction)
    assert get_bouts(result, "new.mp4") == [("nod", 1, 2), ("nod", 5.25, 6.5)]
    assert get_subsets(result, "new.mp4") == {"train"}
    assert get_warnings(result)["unchanged-predictions"] == ["new.mp4"]
    with raises_code("only-predictions"):
        dataset.scan_recordings(prediction)


@pytest.mark.parametrize(
    ("settings", "subsets"),
    [
        ({"test_column": "video"}, {"train"}),
        ({"patterns": {"group": r"^(a)?(b)?"}}, {"train", "unused"}),
    ],
)
def test_unchanged_prediction_is_unused_where_its_group_is_tested(
    dataset, coded_table, settings, subsets
):
    prediction = write_prediction(dataset, "eaf", "results", [(1, 2)])
    result = dataset.scan_recordings(coded_table, prediction, **settings)
    assert get_subsets(result, "new.mp4") == subsets


def test_unchanged_prediction_is_not_tested_in_a_split_by_time(dataset, coded_table):
    prediction = write_prediction(dataset, "boris", "results", [(1, 2)])
    result = dataset.scan_recordings(dataset.write_bouts("a.mp4,nod,10,12"), prediction)
    assert result.split_method == "by time"
    assert get_subsets(result, "new.mp4") == {"train"}


@pytest.mark.parametrize("format_name", FORMATS)
def test_correction_replaces_earlier_labels_and_is_tested(dataset, coded_table, format_name):
    prediction = write_prediction(dataset, format_name, "results", [(1, 2), (5, 6)])
    correction = write_correction(dataset, format_name, prediction, [(5, 6)])
    earlier_table = dataset.write_bouts(
        "new.mp4,dig,10,12", "new.mp4,uncertain,20,25", name="more.csv"
    )
    result = dataset.scan_recordings(coded_table, earlier_table, correction)
    assert get_bouts(result, "new.mp4") == [("nod", 5, 6)]
    assert get_state(result, "new.mp4", 22) == "excluded"
    assert "test" in get_subsets(result, "new.mp4")
    assert get_warnings(result)["replaced-labels"] == ["new.mp4"]


@pytest.mark.parametrize("format_name", FORMATS[:3])
def test_deleted_bout_stays_deleted_in_a_copied_directory(dataset, coded_table, format_name):
    prediction = write_prediction(dataset, format_name, "results", [(1, 2), (5, 6)])
    write_correction(dataset, format_name, prediction, [(5, 6)])
    copied_directory = shutil.copytree(prediction.parent, dataset.root / "copies/of/results")
    assert get_bouts(dataset.scan_recordings(copied_directory), "new.mp4") == [("nod", 5, 6)]


@pytest.mark.parametrize("format_name", ["boris", "eaf", "csv"])
@pytest.mark.parametrize("status", [OutputStatus.UNMODIFIED, OutputStatus.MODIFIED])
def test_write_record_decides_for_a_format_2_prediction(dataset, coded_table, format_name, status):
    prediction = write_prediction(dataset, format_name, "results", [(1, 2)])
    text = re.sub(r" (content|checksum)=\w+", "", prediction.read_text())
    if format_name == "csv":
        text = re.sub(r",[^,\n]*$", "", text, flags=re.MULTILINE)
    prediction.write_text(text)
    dataset.output_statuses[prediction] = status
    result = dataset.scan_recordings(coded_table, prediction)
    assert ("test" in get_subsets(result, "new.mp4")) == (status is OutputStatus.MODIFIED)


@pytest.mark.parametrize(("older", "expected"), [("boris", (3, 4)), ("eaf", (1, 2))])
def test_newer_of_two_unchanged_predictions_counts(dataset, coded_table, older, expected):
    files = {
        "boris": write_prediction(dataset, "boris", "results", [(1, 2)]),
        "eaf": write_prediction(dataset, "eaf", "results", [(3, 4)]),
    }
    os.utime(files[older], (1e9, 1e9))
    result = dataset.scan_recordings(coded_table, "results")
    assert get_bouts(result, "new.mp4") == [("nod", *expected)]


@pytest.mark.parametrize("score", ["0.875", "3"])
def test_table_with_a_score_column_is_not_a_prediction(dataset, coded_table, score):
    header = "video,label,start,end,duration,score"
    table = dataset.write_bouts(f"a.mp4,dig,14,16,2,{score}", name="more.csv", header=header)
    result = dataset.scan_recordings(coded_table, table)
    assert get_bouts(result, "a.mp4") == [("nod", 10, 12), ("dig", 14, 16)]


@pytest.mark.parametrize("format_name", FORMATS[:3])
def test_selections_for_a_persons_files_keep_the_models_labels(dataset, format_name):
    dataset.add_videos("a.mp4", "b.mp4")
    tier = format_tier("head", format_aligned_annotation("nod", 1, 2), participant="ann")
    document = dataset.write("a.eaf", format_eaf(tier))
    prediction = dataset.write_prediction(
        format_name, "out", {"b.mp4": [("agree", 3, 4)]}, ["agree"]
    )
    result = dataset.scan_recordings(
        document,
        prediction,
        subjects=["ann"],
        tiers=["head"],
        behaviours=["nod"],
        rename={"nod": "agree"},
    )
    assert get_all_bouts(result) == {"a.mp4": [("agree", 1, 2)], "b.mp4": [("agree", 3, 4)]}


def test_tiers_apply_if_all_files_are_the_models(dataset):
    dataset.add_videos("b.mp4")
    bouts = [("nod", 1, 2), ("shake", 3, 4), ("uncertain", 5, 6)]
    path = dataset.write_prediction("eaf", "out", {"b.mp4": bouts}, ["nod", "shake", "uncertain"])
    path.write_text(re.sub(r" checksum=\w+", "", path.read_text()))  # marks it as checked
    result = dataset.scan_recordings(path, tiers=["nod"])
    assert [get_state(result, "b.mp4", t) for t in (1, 3, 5)] == ["nod", "background", "excluded"]


@pytest.fixture
def scan_predicted_clips(dataset):
    """Scan `files` with a table of corrected predictions, and return each video's label."""

    def write_and_scan(files, predictions):
        dataset.write("new.mp4", "new")
        lines = [f"{video},{label},0.9,,1" for video, label in predictions.items()]
        samples = dataset.scan_clips(list(files), "\n".join([CLIP_HEADER, *lines])).manifest.samples
        return {sample.path.removeprefix(f"{dataset.root}/"): sample.label for sample in samples}

    return write_and_scan


@pytest.mark.parametrize(
    ("predictions", "changes"),
    [
        ({"new.mp4": "a"}, {"new.mp4": "a"}),
        ({"videos/a/a0.mp4": "b"}, {"a/a0.mp4": "b"}),
        ({"videos/a/a0.mp4": "b", "new.mp4": "a"}, {"a/a0.mp4": "b", "new.mp4": "a"}),
        ({"D:\\lab\\videos\\a\\a0.mp4": "b"}, {"a/a0.mp4": "b"}),
        ({"a0.mp4": "b", "new.mp4": "b"}, {"new.mp4": "b"}),  # another a0.mp4, since deleted
        ({"inbox/b1.mp4": "b"}, {}),  # since moved to its class directory
    ],
)
def test_corrected_clips_extend_and_correct_class_directories(
    scan_predicted_clips, predictions, changes
):
    assert scan_predicted_clips(CLASSES, predictions) == CLASSES | changes


def test_directories_that_are_not_classes_give_no_labels(scan_predicted_clips):
    labels = {f"day{index % 2}/{index}.mp4": "ab"[index // 4] for index in range(8)}
    predictions = {f"videos/{path}": label for path, label in labels.items()}
    assert scan_predicted_clips([*labels, "day0/unchecked.mp4"], predictions) == labels


def test_unchanged_clip_prediction_is_not_tested_and_replaces_no_label(dataset):
    for name in ("unchanged.mp4", "corrected.mp4"):
        dataset.write(name, name)
    labels = {"videos/a/a0.mp4": "b", "unchanged.mp4": "b", "corrected.mp4": "a"}
    lines = [f"{name},{labels[name]},0.9,,1,{format_clip_marker('b')}" for name in labels]
    table = "\n".join([f"{CLIP_HEADER},labelled_by", *lines])
    manifest = dataset.scan_clips(list(CLASSES), table, test_fraction=None).manifest
    samples = {sample.path.rpartition("/")[2]: sample for sample in manifest.samples}
    assert samples["a0.mp4"].label == "a"
    assert set(samples["unchanged.mp4"].subsets.values()) == {"train"}
    assert "test" in samples["corrected.mp4"].subsets.values()
