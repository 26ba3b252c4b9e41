"""Evaluating given bouts, which needs no training."""

from types import SimpleNamespace

from data_manifest.manifest import RecordingManifest
from data_manifest.schema import TEST, AnnotatedInterval, Bout, Recording, VideoFile
from vidrec.bouts.segments import Segment
from vidrec.tasks.recordings.scoring import IntervalPrediction, ScoredInterval, Scorer
from vidrec.tasks.recordings.summary import RecordingEvaluation, SplitResult
from vidrec.training.fusion import FUSED

RECORDING_SECONDS = 20
MARKUP_LABEL = "</script><img src=x onerror=alert(1)>&$\\frac$振る"


def create_segments(bouts):
    """Return the (start, end, label) of `bouts`, in order, with background in the gaps."""
    segments = []
    time = 0
    for start, end, label in bouts:
        segments += [Segment(time, start, "background"), Segment(start, end, label)]
        time = end
    segments.append(Segment(time, RECORDING_SECONDS, "background"))
    return [segment for segment in segments if segment.start < segment.end]


def evaluate_bouts(settings, bouts_by_path):
    """`bouts_by_path` has the true and the predicted bouts of each held-out recording."""
    decoder = SimpleNamespace(weights={})
    recordings = {}
    predictions = []
    for path, (true_bouts, predicted_bouts) in bouts_by_path.items():
        interval = AnnotatedInterval(
            video=VideoFile(path), subsets={"1": TEST}, recording_seconds=RECORDING_SECONDS
        )
        recordings[path] = Recording((interval,), tuple(Bout(*bout) for bout in true_bouts))
        scored_interval = ScoredInterval(
            interval, {}, None, [Segment(*bout) for bout in true_bouts], {}
        )
        segments = {FUSED: create_segments(predicted_bouts)}
        predictions.append(IntervalPrediction("1", scored_interval, decoder, segments))
    scorer = Scorer(RecordingManifest(recordings, ["1"]), settings)
    return RecordingEvaluation(scorer, {"1": SplitResult(decoder, predictions)})
