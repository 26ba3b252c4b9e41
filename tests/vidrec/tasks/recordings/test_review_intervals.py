import numpy as np

from vidrec.bouts.decoder import BoutDecoder, BoutModel
from vidrec.bouts.label_groups import LabelGroups
from vidrec.tasks.recordings.review_intervals import (
    find_low_confidence_segments,
    list_candidates,
    rank_candidates,
)
from vidrec.tasks.recordings.step_scores import StepScores
from vidrec.tasks.timeline import ReviewCandidate

DECODER = BoutDecoder(
    step=1,
    tracks=LabelGroups(names=[["groom", "rear"]]),
    weights={"rgb": 1},
    shares=[1 / 3] * 3,
    models=[BoutModel.fit([np.repeat([0, 1, 0, 2], 5)], 3)],
)


def create_scores(probabilities, blank_steps=()):
    steps = np.arange(len(probabilities))
    return StepScores(len(steps), np.log(probabilities), np.isin(steps, blank_steps), steps < 0)


def test_low_confidence_segments_are_the_least_confident_tenth():
    confidence = np.linspace(0.69, 0.5, 200)[:, None]
    scores = create_scores(np.hstack([confidence, (1 - confidence) / 2, (1 - confidence) / 2]))
    segments = find_low_confidence_segments(scores, DECODER)
    assert [(segment.start, segment.end) for segment in segments] == [(180, 200)]


def test_confident_recording_has_no_low_confidence_segment():
    scores = create_scores(np.random.default_rng(0).dirichlet([90, 5, 5], 200))
    assert find_low_confidence_segments(scores, DECODER) == []


def test_candidates_are_ordered_by_error_and_omit_blank_time():
    probabilities = np.repeat([[0.9, 0.08, 0.02], [0.1, 0.5, 0.4], [0.4, 0.3, 0.3]], 10, 0)
    candidates = list_candidates(create_scores(probabilities, range(20, 30)), DECODER)
    assert [(start, end, reason) for start, end, _, reason in candidates] == [
        (10, 20, "groom or rear"),
        (0, 10, "background or groom"),
    ]


def test_ranking_alternates_between_reasons():
    entries = [(0.5, "a or b"), (0.49, "a or b"), (0.47, "a or c"), (0.1, "b or c")]
    assert rank_candidates([ReviewCandidate(0, 1, *entry) for entry in entries]) == [0, 2, 1, 3]
