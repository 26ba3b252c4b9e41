"""The cached stage that fine-tunes a stream's backbone, once for each split."""

import functools
from collections.abc import Container
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from data_manifest.manifest import ClipManifest
from data_manifest.schema import TRAIN, ClipSample
from data_manifest.splits.partition import list_held_out_folds
from vidrec.backbones.weights import BackboneSpec
from vidrec.cache import namespaces
from vidrec.cache.namespaces import WorkUnit
from vidrec.cache.stage_base import CachedStage, Entry, ScannedVideos, StageResult
from vidrec.runtime.jobs import CHECKPOINT_SUFFIX, Job, WorkloadType
from vidrec.settings.schema import Finetune
from vidrec.storage.cache_namespace import CacheNamespace, compute_digest

if TYPE_CHECKING:
    from vidrec.cache.cached_frames import VideoCache

DEFAULT_WEIGHTS_BYTES = 100_000_000


class FinetuneSplit(NamedTuple):
    """The training data of one split."""

    name: str
    entry_name: str  # a digest of the data
    samples: list[ClipSample]
    units: list[WorkUnit]
    labels: list[int]
    class_count: int


def _finetune_split(
    split: FinetuneSplit,
    *,
    title: str,
    cache: "VideoCache",
    namespace: CacheNamespace,
    network: BackboneSpec,
    settings: Finetune,
    seed: int,
) -> str:
    """Train in a worker, and return the content id of the tuned weights."""
    from vidrec.training.finetuning import FinetuneJob, finetune_backbone
    from vidrec.training.trainer import list_viewpoints

    job = FinetuneJob(
        title=f"{title}, split {split.name}",
        namespace=namespace,
        name=split.entry_name,
        network=network,
        settings=settings,
        open_clips=[functools.partial(cache.open, unit) for unit in split.units],
        labels=split.labels,
        viewpoints=list_viewpoints(split.samples, settings),
        class_count=split.class_count,
        seed=seed,
        compute=cache.options.compute,
    )
    return finetune_backbone(job)


class FinetuneStage(CachedStage):
    name = namespaces.FINETUNE
    copy_count = 2
    is_per_video = False

    def __init__(
        self,
        videos: ScannedVideos,
        stream_name: str,
        network: BackboneSpec | None,
        upstream: StageResult,
    ) -> None:
        stream = videos.workspace.settings.streams[stream_name]
        assert stream.finetune
        namespace = None
        if network:
            namespace = namespaces.get_finetune_namespace(
                videos.workspace, stream, network.content_id
            )
        super().__init__(videos, f"{self.name} {stream_name}", namespace, None, {})
        self._network = network
        self._settings = stream.finetune
        self._is_depth = stream.is_depth
        manifest = ClipManifest(videos.clips, videos.splits)
        self._splits = [
            self._build_split(manifest, split_name, upstream.usable_owners)
            for split_name in manifest.splits
        ]

    def _build_split(
        self, manifest: ClipManifest, split_name: str, usable_ids: Container[str]
    ) -> FinetuneSplit:
        """Return the fine-tuning data of one split.

        Omit the first held-out fold, so that fusion is fitted on unseen clips.
        """
        depth = self._is_depth
        folds = list_held_out_folds(manifest, split_name, self.workspace.settings.seed)
        held_out_names = {sample.name for fold in folds[:1] for sample in fold}
        samples = [
            sample
            for sample in manifest.get_subset(split_name, TRAIN)
            if sample.name not in held_out_names and sample.get_id(depth=depth) in usable_ids
        ]
        samples.sort(key=lambda sample: sample.get_id(depth=depth))
        column = self._settings.partner_differs_in or ""
        rows = [
            (sample.get_id(depth=depth), sample.label, sample.get_value(column))
            for sample in samples
        ]
        return FinetuneSplit(
            split_name,
            compute_digest([manifest.classes, rows]),
            samples,
            [namespaces.create_work_unit(self.workspace, clip, depth=depth) for clip in samples],
            manifest.get_class_indices(samples),
            len(manifest.classes),
        )

    def list_entries(self) -> dict[str, Entry]:
        return {split.entry_name: Entry(split.entry_name, split) for split in self._splits}

    def create_job(self, cache: "VideoCache") -> Job:
        namespace = self.namespace
        assert namespace
        assert self._network
        finetune_split = functools.partial(
            _finetune_split,
            title=self.title,
            cache=cache,
            namespace=namespace,
            network=self._network,
            settings=self._settings,
            seed=self.workspace.settings.seed,
        )
        return Job(
            self.title,
            WorkloadType.TRAINING,
            finetune_split,
            "splits",
            required_paths=self.workspace.worker_input_paths + self._network.files,
            get_checkpoint_path=lambda split: namespace.get_path(
                split.entry_name + CHECKPOINT_SUFFIX
            ),
        )

    def estimate_bytes(self, frame_count: float) -> float:
        paths = self._network.files if self._network else []
        return sum(path.stat().st_size for path in paths) or DEFAULT_WEIGHTS_BYTES

    def list_tuned_networks(self, result: StageResult) -> dict[str, BackboneSpec | None]:
        """Return each split's network by split name, or None where it is not yet tuned."""
        networks: dict[str, BackboneSpec | None] = {}
        for split in self._splits:
            networks[split.name] = None
            content_id = result.summaries.get(split.entry_name)
            if self._network and self.namespace and content_id:
                path = self.namespace.get_path(split.entry_name)
                networks[split.name] = replace(
                    self._network, content_id=content_id, tuned_path=path
                )
        return networks
