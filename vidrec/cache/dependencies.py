"""The order of the cached stages, and the results that each passes to the next."""

from collections.abc import Callable, Mapping

from vidrec.backbones.weights import BackboneSpec, WeightsReference
from vidrec.cache.finetune_stage import FinetuneStage
from vidrec.cache.namespaces import DECODE, EXTRACT_FEATURES, EXTRACT_FLOW, FINETUNE
from vidrec.cache.stage_base import CachedStage, ScannedVideos, StageResult
from vidrec.cache.video_stages import DecodeStage, FeatureStage, FlowStage
from vidrec.settings.schema import Stream

type WeightsGetter = Callable[[str], WeightsReference | None]  # takes a stream's name


def filter_streams(streams: Mapping[str, Stream], stage_name: str) -> dict[str, Stream]:
    """Return the streams that use a stage."""
    if stage_name == EXTRACT_FLOW:
        return {name: stream for name, stream in streams.items() if stream.input == "flow"}
    if stage_name == FINETUNE:
        return {name: stream for name, stream in streams.items() if stream.finetune}
    return dict(streams)


def execute_stages(
    videos: ScannedVideos,
    last_stage_name: str,
    streams: Mapping[str, Stream],
    get_weights: WeightsGetter,
    execute: Callable[[CachedStage], StageResult],
) -> list[StageResult]:
    """Call `execute` on each stage that `streams` need, up to `last_stage_name`.

    `execute` computes the entries, or only inspects them. Return the results in call order.
    """
    decode_result = execute(DecodeStage(videos))
    results = [decode_result]
    if last_stage_name == DECODE:
        return results
    flow = None
    if filter_streams(streams, EXTRACT_FLOW):
        flow = execute(FlowStage(videos, decode_result))
        results.append(flow)
    if last_stage_name == EXTRACT_FLOW:
        return results

    for name, stream in streams.items():
        upstream = flow if flow and stream.input == "flow" else decode_result
        weights = get_weights(name)
        pretrained = None
        if weights:
            pretrained = BackboneSpec(stream.features, weights.content, weights.file)
        networks = {"": pretrained}  # keyed by split
        if stream.finetune:
            stage = FinetuneStage(videos, name, pretrained, upstream)
            finetune_result = execute(stage)
            results.append(finetune_result)
            networks = stage.list_tuned_networks(finetune_result)
        if last_stage_name == EXTRACT_FEATURES:
            for split_name, network in networks.items():
                # A video that fails with one split's network is skipped for the next.
                upstream = execute(
                    FeatureStage(videos, name, split_name, network, decode_result, upstream)
                )
                results.append(upstream)
    return results
