"""A person's labels of predicted recordings: for their pages, and for `predict --labels`."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from data_manifest.errors import ScanWarning, format_truncated_list, warn_about
from data_manifest.intervals import Interval, subtract_intervals
from data_manifest.manifest import SUBJECT_COLUMN, ClipManifest
from data_manifest.schema import UNCERTAIN, Bout, ClipSample
from vidrec.analysis.label_files import list_timeline_warnings, read_label_files
from vidrec.bouts.segments import Segment
from vidrec.errors import DataError
from vidrec.prediction.results import JsonRecord, RecordingResult
from vidrec.prediction.saved_model import SavedModel
from vidrec.settings.params_file import PARAMS_FILE_NAME, load_settings
from vidrec.statistics.timelines import Timeline, TimelineBuilder, TimelineKey, Timelines
from vidrec.video.collections import collect_videos
from vidrec.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

# These keys of `annotations` choose among the training labels, and do not apply to new ones.
TRAINING_SELECTIONS = {"observations", "coders"}


def _find_workspace(model_directory: Path) -> Workspace | None:
    """Return the workspace that holds the model, or else that of the working directory."""
    for root in (model_directory.absolute().parent.parent, Path.cwd()):
        with suppress(DataError):
            return Workspace(root, load_settings(root / PARAMS_FILE_NAME))
    return None


def _read_manifest_samples(model_directory: Path) -> Sequence[ClipSample]:
    """Return the rows of the manifest beside the model, or none if there is no valid one."""
    try:
        return ClipManifest.read(model_directory.parent / "manifest.csv").samples
    except (OSError, KeyError, ValueError):
        return []


class ReferenceLabels:
    """The bouts in `label_paths` for `video_paths`; without any, those of the model's workspace."""

    def __init__(
        self, model: SavedModel, video_paths: Sequence[Path], label_paths: Sequence[Path] = ()
    ) -> None:
        self._metadata = model.metadata
        self._label_paths = label_paths
        self._workspace = _find_workspace(model.directory)
        self._timelines: Timelines = {}
        self._names: dict[Path, str] = {}  # each video's name in `_timelines`
        self._warnings: list[ScanWarning] = []
        samples = _read_manifest_samples(model.directory)
        self._scanned_segments: dict[str, list[Segment]] = defaultdict(list)  # keyed by content id
        for sample in samples:
            if sample.label and sample.end:
                subject = sample.get_value(SUBJECT_COLUMN)
                segment = Segment(sample.start or 0, sample.end, sample.label, subject=subject)
                self._scanned_segments[sample.content_id].append(segment)
        if label_paths:
            self._read_labels(label_paths, video_paths)
        elif samples:
            self._read_unscanned_labels(video_paths, samples)

    def _read_labels(self, label_paths: Sequence[Path], video_paths: Sequence[Path]) -> None:
        """Read the labels as the workspace does, so that they have the model's behaviours."""
        settings = {}
        if self._workspace:
            annotations = self._workspace.settings.annotations
            settings = {
                "annotations": annotations.model_dump(exclude=TRAINING_SELECTIONS),
                "unlabelled": self._workspace.settings.unlabelled,
            }
        videos, self._names = collect_videos(video_paths, self._metadata.frames.fps)
        labels = read_label_files(label_paths, videos, settings, checks_filter=False)
        builder = TimelineBuilder(labels.durations, labels.ignores_unlabelled)
        self._timelines = builder.build_timelines(itertools.chain(*labels.sources))
        self._warnings = labels.warnings + list_timeline_warnings(self._timelines.items())

    def _read_unscanned_labels(
        self, video_paths: Sequence[Path], samples: Sequence[ClipSample]
    ) -> None:
        """Read the workspace's labels of videos that its scan did not find in `videos`."""
        # The labels under a scanned video's name are that video's, and not a namesake's.
        scanned_stems = {Path(sample.path).stem.casefold() for sample in samples}
        other_paths = [path for path in video_paths if path.stem.casefold() not in scanned_stems]
        if not (self._workspace and other_paths):
            return
        with suppress(DataError):  # they are only displayed
            if "absent-videos" in self._workspace.read_scan_record().get("warning_codes", ()):
                label_paths = self._workspace.resolve_paths(self._workspace.settings.labels)
                self._read_labels(label_paths, other_paths)

    def get_segments(self, video_path: Path, content_id: str) -> list[Segment]:
        """Return the coded bouts of one video, each with its subject."""
        segments = [
            Segment(bout.start, bout.end, bout.label, subject=key.subject)
            for key, timeline in self._timelines.items()
            if key.video == self._names.get(video_path)
            for bout in timeline.bouts
        ]
        return segments or self._scanned_segments.get(content_id, [])

    def _convert_result(self, result: RecordingResult) -> Iterator[tuple[TimelineKey, Timeline]]:
        behaviours = frozenset(self._metadata.classes)
        for subject, prediction in result.timeline.split_by_subject().items():
            bouts = [Bout(item.start, item.end, item.label) for item in prediction.segments]
            observed_interval = Interval(0.0, max(bout.end for bout in bouts))
            uncertain_intervals = (bout.interval for bout in bouts if bout.label == UNCERTAIN)
            timeline = Timeline(
                [bout for bout in bouts if bout.label in behaviours],
                observed_interval,
                subtract_intervals([observed_interval], uncertain_intervals),
                behaviours,
            )
            yield TimelineKey(self._names[result.path], subject), timeline

    def score_results(
        self, results: Sequence[RecordingResult], output_directory: Path
    ) -> JsonRecord:
        """Write the files of `vidrec agreement`, and return its one pair. The labels are `a`."""
        from vidrec.analysis.agreement import compare_all_pairs  # loads SciPy and Matplotlib

        predictions = dict(item for result in results for item in self._convert_result(result))
        warnings = self._warnings + warn_about(
            (str(item.path) for item in results if item.origin.content in self._scanned_segments),
            "recordings that the model may have been trained on, which raises its scores",
            code="training-recordings",
        )
        warnings += warn_about(
            (str(key) for key, item in predictions.items() if item.coded != [item.observed]),
            "recordings with time that the model calls uncertain, which is not scored",
            code="uncertain-predictions",
        )
        label_name = format_truncated_list(map(str, self._label_paths))
        codings = {label_name: self._timelines, self._metadata.compute_id(): predictions}
        agreement = compare_all_pairs(codings, warnings)
        for warning in agreement.warnings:
            logger.warning("labels: %s [%s]", warning, warning.code)
        logger.info("wrote %s", agreement.write(output_directory)[0])
        return agreement.pairs[0]
