"""The agreement between the coders of a training set, as a reference for the model's scores."""

import itertools
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from data_manifest.labels.bouts import complete_annotations
from data_manifest.labels.coverage import infer_tier_ethograms
from data_manifest.manifest import RecordingManifest
from data_manifest.schema import Annotation
from vidrec.statistics.timelines import (
    TimelineBuilder,
    group_by_coder,
    list_behaviours,
    pool_subjects,
)

CEILING_STATISTICS = ("kappa", "icc", "time_f1", "bout_f1_50")


def measure_coder_agreement(
    annotations: Sequence[Annotation],
    manifest: RecordingManifest,
    *,
    ignores_unlabelled: bool,
) -> dict[str, Any] | None:
    """Return {"coders", "recordings", "behaviours"}, or None if no two named coders overlap.

    Each behaviour has the CEILING_STATISTICS, averaged over the pairs of coders that define them.
    """
    if len({annotation.coder for annotation in annotations} - {""}) < 2:
        return None
    from vidrec.statistics.agreement import compare_codings, compute_agreement  # loads SciPy

    durations = {item.video.path: item.duration for item in manifest.recordings.values()}
    builder = TimelineBuilder(durations, ignores_unlabelled, trims_long_edges=True)
    groups = group_by_coder(infer_tier_ethograms(list(complete_annotations(annotations))))
    codings = {coder: builder.build_timelines(group) for coder, group in groups.items() if coder}
    if not manifest.subjects:
        codings = {coder: pool_subjects(timelines) for coder, timelines in codings.items()}
    coders = set()
    videos: set[str] = set()
    results_by_behaviour: dict[str, list[dict[str, Any]]] = {}
    for (a_name, a), (b_name, b) in itertools.combinations(codings.items(), 2):
        # Coders who divide the behaviours between them do not disagree.
        behaviours = sorted({*list_behaviours(a.values())} & {*list_behaviours(b.values())})
        if behaviours and (comparisons := compare_codings(a, b, behaviours)):
            coders |= {a_name, b_name}
            videos.update(item.key.video for item in comparisons)
            for behaviour, result in compute_agreement(comparisons, behaviours).items():
                results_by_behaviour.setdefault(behaviour, []).append(result)
    if not coders:
        return None
    means = {
        behaviour: {name: _average_statistic(results, name) for name in CEILING_STATISTICS}
        for behaviour, results in sorted(results_by_behaviour.items())
    }
    return {"coders": sorted(coders), "recordings": len(videos), "behaviours": means}


def _average_statistic(results: Sequence[Mapping[str, Any]], name: str) -> float | None:
    values = [result[name] for result in results if result[name] is not None]
    return round(fmean(values), 4) if values else None
