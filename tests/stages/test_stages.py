import itertools
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from data_manifest.manifest import ClipManifest
from tests.support import (
    ONE_EPOCH_OPTIONS,
    SMALL_CLIP_SETTINGS,
    VJEPA,
    assert_refused,
    build_set_options,
    create_scene,
    encode_video,
    flip_bytes,
    get_modification_times,
    read_csv_rows,
    read_metrics,
)
from vidrec import Recognizer
from vidrec.cache.cached_frames import CachedFrameProvider
from vidrec.features.sampling import Sampler
from vidrec.features.store import FeatureStore
from vidrec.tasks import head_jobs
from vidrec.tasks.head_jobs import read_scores


def get_data_offset(path):
    """Return the byte offset of array data in the cache entry or feature shard at `path`."""
    with h5py.File(path) as file:
        name = next(name for name in ("jpeg", "flow", "features") if name in file)
        dataset_id = file[name].id
        if offset := dataset_id.get_offset():
            return offset
        chunk_index = min(2, dataset_id.get_num_chunks() - 1)
        return dataset_id.get_chunk_info(chunk_index).byte_offset


def read_predictions_text(workspace):
    return (workspace / "artifacts/predictions.csv").read_text()


def list_changed_stages(directory, previous_times):
    """Return the stage of each file that is new or modified since `previous_times`."""
    return sorted(
        path.parts[-4]
        for path, time in get_modification_times(directory).items()
        if previous_times.get(path) != time
    )


def test_run_learns_motion_and_writes_documented_files(trained_clip_workspace):
    metrics = read_metrics(trained_clip_workspace)
    predictions = read_csv_rows(trained_clip_workspace / "artifacts/predictions.csv")
    assert list(metrics["fused"]) == ["top1", "top5", "mean_class"]
    assert list(metrics["streams"]) == ["rgb", "flow"]
    assert metrics["streams"]["flow"]["top1"] > 0.85
    assert metrics["fused"]["top1"] > 0.85
    assert list(predictions[0])[:5] == ["video", "split", "label", "predicted", "score"]
    accuracy = np.mean([row["label"] == row["predicted"] for row in predictions])
    assert metrics["fused"]["top1"] == accuracy
    assert metrics["how_split"] == "by group"
    assert set(metrics["by"]["view"]) == {"front", "angled", "side"}


def test_run_computes_only_entries_of_new_video(workspace, run_cli):
    cache_times = get_modification_times(workspace / "cache")
    feature_times = get_modification_times(workspace / "artifacts/features")
    encode_video(workspace / "videos/wave/actor1_new_.mp4")
    run_cli("run", cwd=workspace)
    assert list_changed_stages(workspace / "cache", cache_times) == [
        "decode",
        "extract-features",
        "extract-features",
        "extract-flow",
    ]
    assert len(list_changed_stages(workspace / "artifacts/features", feature_times)) == 2


def test_run_reuses_cache_after_rename_and_reverted_setting(workspace, run_cli):
    original_times = get_modification_times(workspace / "cache")
    run_cli("run", "--set", "streams.rgb.sampling.snippets=2", *ONE_EPOCH_OPTIONS, cwd=workspace)
    previous_times = get_modification_times(workspace / "cache")
    assert previous_times.keys() - original_times.keys()
    (workspace / "videos/wave").rename(workspace / "videos/waving")
    run_cli("run", "--set", "streams.rgb.sampling.snippets=4", cwd=workspace)
    assert get_modification_times(workspace / "cache") == previous_times
    assert "waving" in read_predictions_text(workspace)


def test_unreadable_videos_are_skipped_up_to_max_failed(workspace, run_cli):
    (workspace / "videos/wave/actor0_bad_.mp4").write_text("0")
    assert "wave/actor0_bad_.mp4: not a video" in run_cli("run", cwd=workspace)
    assert read_metrics(workspace)["counts"]["set_aside"] == 1
    status = run_cli("status", cwd=workspace)
    assert "failed: wave/actor0_bad_.mp4: not a video" in status
    [flow_line] = [line for line in status.splitlines() if "extract-flow" in line]
    assert flow_line.split()[1:4] == ["36", "1", "0"]
    for index in range(1, 5):
        (workspace / f"videos/wave/actor{index}_bad_.mp4").write_text(str(index))
    assert_refused(run_cli("run", cwd=workspace, status=1), "_bad_.mp4", "too-many-failures")


def test_run_fails_if_class_has_no_readable_video(workspace, run_cli):
    (workspace / "videos/jump").mkdir()
    (workspace / "videos/jump/actor9_bad_.mp4").write_text("0")
    assert "no video to train on for class jump" in run_cli("run", cwd=workspace, status=1)


def test_video_changed_after_scan_is_not_cached_under_old_id(unprocessed_workspace, run_cli):
    run_cli("scan", cwd=unprocessed_workspace)
    encode_video(unprocessed_workspace / "videos/wave/actor0_front_near.mp4")
    assert "has changed since the scan" in run_cli("decode", cwd=unprocessed_workspace)


@pytest.mark.parametrize("corruption", ["truncated", "flipped", "flipped, same mtime", "deleted"])
def test_corrupt_entries_are_recomputed(workspace, trained_clip_workspace, run_cli, corruption):
    video_id = ClipManifest.read(workspace / "artifacts/manifest.csv").samples[0].get_id()
    for path in [
        *workspace.glob(f"cache/*/*/*/{video_id}.h5"),
        *workspace.glob(f"artifacts/features/*/{video_id[0]}.h5"),
    ]:
        if corruption == "truncated":
            path.write_bytes(path.read_bytes()[:-100])
        elif corruption == "deleted":
            path.unlink()
        else:
            offset_fraction = (get_data_offset(path) + 40) / path.stat().st_size
            flip_bytes(path, offset_fraction, keep_mtime=corruption != "flipped")
    shutil.rmtree(workspace / "artifacts/heads")
    run_cli("run", cwd=workspace)
    assert read_predictions_text(workspace) == read_predictions_text(trained_clip_workspace)
    for path in workspace.glob(f"cache/*/*/*/{video_id}.h5"):
        original_path = trained_clip_workspace / path.relative_to(workspace)
        assert path.read_bytes() == original_path.read_bytes()


def test_model_does_not_depend_on_test_videos(workspace, trained_clip_workspace, run_cli):
    manifest = ClipManifest.read(workspace / "artifacts/manifest.csv")
    for index, video in enumerate(manifest.get_subset("1", "test")):
        encode_video(workspace / "videos" / video.path, create_scene(start=index))
    run_cli("run", cwd=workspace)
    assert read_predictions_text(workspace) != read_predictions_text(trained_clip_workspace)
    model_records = [
        json.loads((root / "artifacts/model/model.json").read_text()) | {"test": None}
        for root in (workspace, trained_clip_workspace)
    ]
    for record in model_records:
        del record["id"]  # it covers the test score
    # This compares the heads' ids, the fusion weights and the similarity threshold.
    assert model_records[0] == model_records[1]


def test_evaluate_refuses_stale_features_and_heads(workspace, run_cli):
    text = (workspace / "splits.csv").read_text()
    swapped_text = text.replace(",train", ",x").replace(",test", ",train").replace(",x", ",test")
    (workspace / "splits.csv").write_text(swapped_text)
    run_cli("scan", cwd=workspace)
    output = run_cli("evaluate", cwd=workspace, status=1)
    assert "run `vidrec extract-features --stream rgb`" in output
    run_cli("extract-features", cwd=workspace)
    assert "run `vidrec train-head --stream rgb`" in run_cli("evaluate", cwd=workspace, status=1)


def test_sparse_flow_in_parts_gives_same_predictions(
    unprocessed_workspace, trained_clip_workspace, run_cli, monkeypatch
):
    monkeypatch.setattr("vidrec.cache.namespaces.PAIRS_PER_PART", 10)
    run_cli("run", "--set", "flow.pairs=used", cwd=unprocessed_workspace)
    expected = read_predictions_text(trained_clip_workspace)
    assert read_predictions_text(unprocessed_workspace) == expected
    assert len(get_modification_times(unprocessed_workspace / "cache/extract-flow")) == 3 * 36
    rows = read_csv_rows(unprocessed_workspace / "artifacts/flow.csv")
    assert {row["pairs"] for row in rows} == {"19"}


def test_keep_frames_false_stores_no_frames(unprocessed_workspace, run_cli):
    run_cli("run", "--set", "keep_frames=false", cwd=unprocessed_workspace)
    entry_paths = unprocessed_workspace.glob("cache/decode/**/*.h5")
    assert max(path.stat().st_size for path in entry_paths) < 5000
    assert read_metrics(unprocessed_workspace)["fused"]["top1"] > 0.85


def test_augmentation_adds_distinct_cached_views(workspace, run_cli):
    run_cli(
        "run",
        *build_set_options("streams.flow.sampling.augment=2", "streams.flow.sampling.crops=2"),
        cwd=workspace,
    )
    video = ClipManifest.read(workspace / "artifacts/manifest.csv").samples[0]
    features = FeatureStore(workspace / "artifacts/features/flow")[video.get_id()]
    assert features.shape == (4, 4, 1024)
    assert len(np.unique(features[0], axis=0)) >= 3


def test_compare_trains_each_variant_on_cached_features(workspace, run_cli, monkeypatch):
    flow_logits = {}
    run_head_jobs = head_jobs.run_head_jobs

    def record_flow_logits(runner, title, jobs):
        results = run_head_jobs(runner, title, jobs)
        for job, result in zip(jobs, results, strict=True):
            if job.stream.input == "flow":
                flow_logits.setdefault(job.stream.head.name, []).append(result.scores.logits)
        return results

    monkeypatch.setattr(head_jobs, "run_head_jobs", record_flow_logits)
    previous_times = get_modification_times(workspace / "cache")
    run_cli("compare", "--seeds", "2", "--set", "streams.rgb.head.epochs=3", cwd=workspace)
    table = {
        (row["stream"], row["variant"]): row
        for row in read_csv_rows(workspace / "artifacts/compare.csv")
    }
    variants = ("average", "adaptive", "catnet", "catnet-printed")
    assert set(table) == set(itertools.product(("rgb", "flow", "fused"), variants))
    # The variant that equals the stream's head repeats its training, under the first seed only.
    expected = read_scores(workspace / "artifacts/heads/flow/split1.scores.h5").logits
    matches = [
        (variant, seed)
        for variant, logits_by_seed in flow_logits.items()
        for seed, logits in enumerate(logits_by_seed)
        if np.allclose(logits, expected, atol=1e-4)
    ]
    assert matches == [("adaptive", 0)]
    margins = [float(row["gain_margin"]) for row in table.values() if row["variant"] != "average"]
    assert min(margins) > 0.1
    assert len({row["top1"] for row in table.values()}) > 1
    assert get_modification_times(workspace / "cache") == previous_times
    assert (workspace / "artifacts/compare.png").exists()


def test_run_refuses_arguments_that_contradict_settings(workspace, run_cli, tmp_path):
    assert "has `videos: videos`" in run_cli("run", tmp_path, cwd=workspace, status=1)
    options = ["--recipe", "fast", *build_set_options(*SMALL_CLIP_SETTINGS)]
    output = run_cli("run", "workspace/videos/wave", *options, cwd=tmp_path, status=1)
    assert "two classes" in output
    assert not (tmp_path / "params.yaml").exists()


def test_accurate_recipe_saves_model_that_reproduces_scores(
    synthetic_videos, tmp_path, run_cli, random_weights
):
    assignments = [
        f"streams.video.backbone={{name: {VJEPA}, weights: {random_weights[VJEPA]}, size: 32}}",
        "streams.video.head.folds=1",
        "test_share=0.25",
        "streams.rgb=null",
        "streams.flow=null",
    ]
    run_cli(
        "run",
        synthetic_videos,
        "--recipe",
        "accurate",
        *build_set_options(*assignments),
        cwd=tmp_path,
    )
    recognizer = Recognizer.load(tmp_path / "artifacts/model")
    for row in read_csv_rows(tmp_path / "artifacts/predictions.csv"):
        scores = recognizer.predict(synthetic_videos / row["video"]).scores
        assert scores[row["predicted"]] == pytest.approx(float(row["score"]), abs=1e-3)


@pytest.mark.parametrize("change", ["renamed class", "edited split", "other setting"])
def test_stale_scan_blocks_training_and_evaluation(workspace, run_cli, change):
    options = build_set_options("test_column=view") if change == "other setting" else []
    if change == "renamed class":
        (workspace / "videos/wave").rename(workspace / "videos/waving")
    elif change == "edited split":
        path = workspace / "splits.csv"
        path.write_text(path.read_text().replace(",train", ",unused", 1))
    expected_splits = (workspace / "splits.csv").read_text()
    for stage in ("train-head", "evaluate", "compare"):
        assert "differ from the last scan" in run_cli(stage, *options, cwd=workspace, status=1)
    assert "differ from the last scan" in run_cli("decode", *options, cwd=workspace)
    assert (workspace / "splits.csv").read_text() == expected_splits


def test_scan_converts_frame_numbers_and_counts_other_files(unprocessed_workspace, run_cli):
    names = [
        path.relative_to(unprocessed_workspace / "videos")
        for path in sorted(unprocessed_workspace.glob("videos/*/*"))
    ]
    lines = [f"{name},{name.parent},5,14" for name in names]
    (unprocessed_workspace / "labels.csv").write_text(
        "\n".join(["video,label,start_frame,end_frame", *lines])
    )
    (unprocessed_workspace / "videos/notes.docx").write_text("not a video")
    output = run_cli("scan", "--set", "labels=labels.csv", cwd=unprocessed_workspace)
    assert "1 .docx [non-video-files]" in output
    rows = read_csv_rows(unprocessed_workspace / "artifacts/manifest.csv")
    [(start, end)] = {(row["start"], row["end"]) for row in rows}
    assert float(start) == pytest.approx(0.2, abs=0.01)
    assert float(end) == pytest.approx(0.6, abs=0.01)


def test_validation_subset_is_scored_and_not_trained_on(unprocessed_workspace, run_cli):
    subset_by_actor = {"actor0": "test", "actor1": "val"}
    names = [
        path.relative_to(unprocessed_workspace / "videos")
        for path in unprocessed_workspace.glob("videos/*/*")
    ]
    lines = [
        f"{name},{name.parent},{subset_by_actor.get(name.name[:6], 'train')}" for name in names
    ]
    (unprocessed_workspace / "labels.csv").write_text("\n".join(["video,label,split", *lines]))
    run_cli(
        "run",
        *build_set_options("labels=labels.csv", "streams.flow=null"),
        cwd=unprocessed_workspace,
    )
    assert read_metrics(unprocessed_workspace)["splits"]["1"]["counts"] == {
        "train": 18,
        "held_out": 9,
        "test": 9,
    }
    scored_names = read_scores(unprocessed_workspace / "artifacts/heads/rgb/split1.scores.h5").names
    assert {Path(name).name[:6] for name in scored_names} == set(subset_by_actor)


def test_changed_snippets_solve_only_new_pairs(workspace, run_cli, monkeypatch):
    solved_pairs = []
    solve_flow = CachedFrameProvider.solve_flow

    def record_pairs(provider, pairs):
        solved_pairs.extend(pairs)
        return solve_flow(provider, pairs)

    def sample_pairs(snippet_count):
        return set(itertools.chain(*Sampler(snippet_count, 5).sample_uniform(23)))

    monkeypatch.setattr(CachedFrameProvider, "solve_flow", record_pairs)
    previous_times = get_modification_times(workspace / "cache/extract-features")
    run_cli("run", *build_set_options("streams.flow.sampling.snippets=12"), cwd=workspace)
    new_pairs = sample_pairs(12) - sample_pairs(4)
    assert set(solved_pairs) == new_pairs
    assert len(solved_pairs) == 36 * len(new_pairs)
    times = get_modification_times(workspace / "cache/extract-features")
    assert len(times.items() - previous_times.items()) == 36
