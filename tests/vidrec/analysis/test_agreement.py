import json

import numpy as np
import pytest

from tests.data_manifest.support import raises_code
from tests.support import read_csv_rows
from vidrec.analysis.agreement import measure_agreement

HEADER = "video,label,start,end"


def get_behaviours(agreement):
    [pair] = agreement.pairs
    return pair["behaviours"]


def list_codes(agreement):
    return [warning.code for warning in agreement.warnings]


@pytest.mark.slow
def test_kappa_and_f1_equal_scikit_learn_on_overlapping_bouts(write_table):
    from sklearn.metrics import cohen_kappa_score, f1_score

    rng = np.random.default_rng(0)
    masks = np.zeros((2, 2, 6, 100), bool)  # coders, behaviours, recordings, seconds
    lines = [f"{index}.mp4,coded_interval,0,100," for index in range(6)]
    for behaviour, recording in np.ndindex(masks.shape[1:3]):
        for onset in rng.integers(0, 85, 5):
            for coder in range(2):
                start = onset + rng.integers(0, 4)
                end = start + rng.integers(1, 10)
                masks[coder, behaviour, recording, start:end] = True
                lines.append(f"{recording}.mp4,b{behaviour},{start},{end},coder{coder}")

    behaviours = get_behaviours(measure_agreement(write_table("a.csv", f"{HEADER},coder", *lines)))

    for index, values in enumerate(behaviours.values()):
        a, b = masks[:, index].reshape(2, -1)
        low, high = values["intervals"]["kappa"]
        assert values["kappa"] == pytest.approx(cohen_kappa_score(a, b), abs=1e-4)
        assert values["time_f1"] == pytest.approx(f1_score(a, b), abs=1e-4)
        assert values["bias_seconds"] == pytest.approx((b.sum() - a.sum()) / 6, abs=1e-4)
        assert low < values["kappa"] < high


def test_time_that_one_coder_did_not_code_is_not_compared(write_table):
    a = write_table("a.csv", HEADER, "x,walk,0,10", "x,walk,40,50", "x,walk,80,100")
    b = write_table("b.csv", HEADER, "x,coded_interval,0,60", "x,walk,0,10", "x,uncertain,35,55")
    [pair] = measure_agreement([a, b]).pairs
    assert pair["seconds"] == 40
    assert pair["behaviours"]["walk"]["kappa"] == 1


def test_bout_after_the_other_coders_last_is_a_disagreement(write_table):
    a = write_table("a.csv", HEADER, "x,walk,0,10", "x,walk,90,100")
    b = write_table("b.csv", HEADER, "x,walk,0,10")
    agreement = measure_agreement([a, b])
    assert get_behaviours(agreement)["walk"]["bias_seconds"] == -10
    assert list_codes(agreement) == ["long-edges"]


def test_swapped_subjects_disagree(write_table):
    a = write_table("a.csv", f"{HEADER},subject", "x,walk,0,10,ann", "x,walk,10,20,bo")
    b = write_table("b.csv", f"{HEADER},subject", "x,walk,0,10,bo", "x,walk,10,20,ann")
    [pair] = measure_agreement([a, b]).pairs
    assert pair["behaviours"]["walk"]["kappa"] == -1
    assert pair["subjects"]["ann"]["behaviours"]["walk"]["time_f1"] == 0


def test_subjects_are_pooled_against_a_coding_without_any(write_table):
    a = write_table("a.csv", f"{HEADER},subject", "x,walk,5,10,ann", "x,walk,8,20,bo")
    b = write_table("b.csv", HEADER, "x,walk,5,20")
    agreement = measure_agreement([a, b])
    assert get_behaviours(agreement)["walk"]["kappa"] == 1
    assert list_codes(agreement) == ["unmatched-subjects"]


def test_confusion_divides_overlapping_behaviours(write_table):
    a = write_table("a.csv", HEADER, "x,sit,0,10", "x,talk,0,4")
    b = write_table("b.csv", HEADER, "x,lie,0,6", "x,read,0,6", "x,talk,0,4", "x,talk,11,12")
    [pair] = measure_agreement([a, b]).pairs
    assert pair["confusion"]["labels"] == ["lie", "read", "sit", "talk", "background"]
    assert pair["confusion"]["seconds"][2:] == [[3, 3, 0, 0, 4], [0, 0, 0, 4, 0], [0, 0, 0, 1, 1]]


def test_recordings_are_matched_across_machines(write_table):
    a = write_table("a.csv", HEADER, r"C:\lab\day1\x.mp4,walk,1,2", r"C:\lab\day2\x.mp4,walk,1,9")
    b = write_table("b.csv", HEADER, "new/day2/X.avi,walk,1,9", "day1/x,walk,1,2", "y,walk,0,1")
    agreement = measure_agreement([a, b])
    assert get_behaviours(agreement)["walk"]["icc"] == 1
    assert list_codes(agreement) == ["similar-video-names", "unmatched-recordings"]


def test_each_two_of_three_coders_are_compared(write_table):
    lines = ["x,walk,1,5,Ann", "x,walk,6,7,ann", "x,walk,1,6,Bo", "x,walk,2,7,Cy"]
    agreement = measure_agreement(write_table("a.csv", f"{HEADER},rater", *lines))
    names = [(pair["a"], pair["b"]) for pair in agreement.pairs]
    assert names == [("Ann", "Bo"), ("Ann", "Cy"), ("Bo", "Cy")]


@pytest.mark.parametrize(
    ("other_lines", "code"),
    [
        (None, "single-coding"),
        ([HEADER, "y,walk,0,1"], "no-common-recordings"),
        ([HEADER, "x,Walk,0,1"], "similar-labels"),
        (["video,label", "x,walk"], "no-labels"),
        (["video,label,start_frame,end_frame", "x,walk,0,25"], "videos-required"),
    ],
)
def test_incomparable_files_are_refused(write_table, other_lines, code):
    paths = [write_table("a.csv", HEADER, "x,walk,0,1")]
    if other_lines:
        paths.append(write_table("b.csv", *other_lines))
    with raises_code(code):
        measure_agreement(paths)


@pytest.mark.slow
def test_command_prints_strict_json_and_writes_tables(write_table, run_cli, tmp_path):
    write_table("a.csv", HEADER, "x,=walk,0,10", "x,sit,10,12")
    write_table("b.csv", HEADER, "x,=walk,0,8", "x,sit,10,12")

    output = run_cli("agreement", "a.csv", "b.csv", "--json", cwd=tmp_path)
    run_cli("agreement", "a.csv", "b.csv", "--out", "out", cwd=tmp_path)

    [pair] = json.loads(output, parse_constant=pytest.fail)["pairs"]
    assert pair["behaviours"]["=walk"]["icc"] is None
    [row, _] = read_csv_rows(tmp_path / "out/agreement.csv")
    assert (row["a"], row["behaviour"], row["bias_seconds"]) == ("a.csv", "'=walk", "-2.0")


def test_unmatched_subject_is_not_reported_as_an_omitted_recording(write_table):
    a = write_table("a.csv", f"{HEADER},subject", "x,walk,0,10,ann", "x,walk,0,10,bo")
    b = write_table("b.csv", f"{HEADER},subject", "x,walk,0,10,anne", "x,walk,0,10,bo")
    assert list_codes(measure_agreement([a, b])) == ["unmatched-subjects"]
