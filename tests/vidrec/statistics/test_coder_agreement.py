import pytest

from tests.data_manifest.support import BOUT_HEADER, Dataset
from vidrec.statistics.coder_agreement import measure_coder_agreement


@pytest.fixture
def measure_lines(tmp_path):
    """Return a function that scans bouts in a.mp4, and measures their coders' agreement."""

    def scan_and_measure(*lines):
        dataset = Dataset(tmp_path)
        dataset.add_videos("a.mp4", "b.mp4", "c.mp4", seconds=20)
        other_lines = ["b.mp4,walk,0,20,ann", "c.mp4,walk,0,20,ann"]
        path = dataset.write_bouts(*lines, *other_lines, header=f"{BOUT_HEADER},coder")
        result = dataset.scan_recordings(path)
        return measure_coder_agreement(
            result.annotations, result.manifest, ignores_unlabelled=False
        )

    return scan_and_measure


def test_ceiling_is_the_mean_over_pairs_of_coders(measure_lines):
    lines = ["a.mp4,walk,0,10,ann", "a.mp4,walk,0,10,bo", "a.mp4,walk,0,5,cy"]
    agreement = measure_lines(*lines)
    assert agreement["coders"] == ["ann", "bo", "cy"]
    assert agreement["recordings"] == 1
    assert agreement["behaviours"]["walk"]["kappa"] == pytest.approx((1 + 0.5 + 0.5) / 3, abs=1e-4)


def test_coders_who_divide_the_behaviours_have_no_ceiling(measure_lines):
    assert measure_lines("a.mp4,walk,0,10,ann", "a.mp4,talk,5,15,bo") is None
