import numpy as np
import pytest

from vidrec.bouts.decoder import BoutDecoder, BoutModel
from vidrec.bouts.label_groups import LabelGroups

LOW_CONFIDENCE_SCORES = np.log([[0.39, 0.6, 0.01]] * 20)  # 10 seconds of `long`
ALTERNATING_STATES = ([0] * 10 + [1] * 10) * 3


def create_decoder(training_states):
    return BoutDecoder(
        step=0.5,
        tracks=LabelGroups(names=[["long", "brief"]]),
        weights={"rgb": 1},
        shares=[1 / 3] * 3,
        models=[BoutModel.fit([np.array(training_states)], 3)],
    )


def get_labels(bouts):
    return [bout.label for bout in bouts]


def test_decoding_removes_single_step_errors_but_keeps_brief_behaviour():
    states = ([0] * 20 + [1] * 20 + [0] * 10 + [2]) * 5
    noisy_states = np.array(states[:52])
    noisy_states[[8, 30]] = [1, 0]
    bouts = create_decoder(states).decode_bouts(
        np.log(np.eye(3)[noisy_states] * 0.97 + 0.01), 0, 25.9
    )
    assert [(bout.start, bout.end, bout.label) for bout in bouts] == [
        (0, 10, "background"),
        (10, 20, "long"),
        (20, 25, "background"),
        (25, 25.5, "brief"),
        (25.5, 25.9, "background"),
    ]


def test_bout_below_threshold_becomes_background():
    decoder = create_decoder(ALTERNATING_STATES)
    assert get_labels(decoder.decode_bouts(LOW_CONFIDENCE_SCORES, 0, 10)) == ["long"]
    assert get_labels(decoder.decode_bouts(LOW_CONFIDENCE_SCORES, 0, 10, 0.8)) == ["background"]


def test_bout_below_threshold_is_uncertain_if_training_had_no_background():
    decoder = create_decoder([1] * 10 + [2] * 10)
    assert get_labels(decoder.decode_bouts(LOW_CONFIDENCE_SCORES, 0, 10, 0.8)) == ["uncertain"]


def test_masked_steps_are_uncertain():
    decoder = create_decoder(ALTERNATING_STATES)
    bouts = decoder.decode_bouts(LOW_CONFIDENCE_SCORES, 0, 10, is_uncertain=np.arange(20) >= 16)
    assert get_labels(bouts) == ["long", "uncertain"]


@pytest.mark.parametrize("threshold", [0.6, 0.7, 0.8])
def test_threshold_keeps_exactly_the_bouts_that_reach_it(threshold):
    decoder = create_decoder(([0] * 10 + [1] * 10 + [2] * 5) * 3)
    scores = np.log(np.random.default_rng(0).dirichlet([0.7] * 3, 60).repeat(5, 0))
    bouts = [bout for bout in decoder.decode_bouts(scores, 0, 150) if bout.label != "background"]
    expected = [bout for bout in bouts if bout.score >= threshold]
    segments = decoder.decode_bouts(scores, 0, 150, threshold)
    assert 0 < len(expected) < len(bouts)
    assert [bout for bout in segments if bout.label != "background"] == expected
    assert sum(segment.end - segment.start for segment in segments) == 150
