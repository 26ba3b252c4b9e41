"""The finetune stage, through the command line."""

import json
import shutil
from unittest.mock import Mock

import pytest
import torch

from data_manifest.manifest import ClipManifest
from pipeline.execution.runner import DaskRunner
from tests.support import (
    build_set_options,
    create_scene,
    encode_video,
    get_modification_times,
    read_csv_rows,
    read_metrics,
)
from vidrec import Recognizer
from vidrec.backbones.weights import fetch_hub_weights
from vidrec.storage.tensors import read_tensors, select_by_prefix
from vidrec.tasks.head_jobs import read_scores
from vidrec.training import finetuning
from vidrec.training.trainer import Trainer

pytestmark = pytest.mark.slow

# `layers` drops the last two stages, which hold 94% of the parameters.
FINETUNE_OPTIONS = build_set_options(
    "streams.rgb=null",
    "streams.flow.backbone={name: resnet18.a1_in1k, flow: stack, size: 32, layers: [2]}",
    "streams.flow.finetune={epochs: 2, batch: 8, segments: 2, rate: 1e-4, pair_loss: 0.1}",
)
THREE_SPLIT_OPTIONS = [*FINETUNE_OPTIONS, *build_set_options("test_column=view")]


def build_stream_settings(stream_names, settings):
    return [f"streams.{name}.{setting}" for name in stream_names for setting in settings]


def test_splits_are_finetuned_separately_without_test_videos(workspace, run_cli, monkeypatch):
    finetune_spy = Mock(wraps=finetuning.finetune_backbone)
    monkeypatch.setattr(finetuning, "finetune_backbone", finetune_spy)
    run_cli("run", *THREE_SPLIT_OPTIONS, cwd=workspace)
    artifacts = workspace / "artifacts"
    manifest = ClipManifest.read(artifacts / "manifest.csv")
    id_by_name = {video.name: video.get_id() for video in manifest.samples}
    assert finetune_spy.call_count == 3
    for split_number, call in enumerate(finetune_spy.call_args_list, 1):
        scored_names, _, _ = read_scores(artifacts / f"heads/flow/split{split_number}.scores.h5")
        training_ids = {open_clip.args[0].id for open_clip in call.args[0].open_clips}
        assert len(scored_names) > 12
        assert len(training_ids) > 12
        assert training_ids.isdisjoint(id_by_name[name] for name in scored_names)
    feature_index = json.loads((artifacts / "features/flow/features.json").read_text())
    assert len(set(feature_index["shelves"])) == 3

    state = read_tensors(artifacts / "weights/flow/split1.safetensors")
    finetuned_state = select_by_prefix(state, "backbone.network")
    pretrained_state = read_tensors(fetch_hub_weights("timm/resnet18.a1_in1k", None))
    changed_names = {
        name
        for name in finetuned_state
        if not torch.equal(finetuned_state[name], pretrained_state[name])
    }
    assert {"layer2.1.conv2.weight", "bn1.weight", "bn1.running_mean"} <= changed_names
    assert not any(".bn" in name for name in changed_names)  # partial_bn

    row = read_csv_rows(artifacts / "predictions.csv")[0]
    prediction = Recognizer.load(artifacts / "model").predict(workspace / "videos" / row["video"])
    assert prediction.score == pytest.approx(float(row["score"]), abs=1e-3)

    # Later commands neither recompute nor delete the weights.
    finetune_times = get_modification_times(workspace / "cache/finetune")
    export_times = get_modification_times(artifacts / "weights", "flow/*")
    assert len(finetune_times) == 3
    assert export_times
    run_cli("extract-features", *THREE_SPLIT_OPTIONS, cwd=workspace)
    assert get_modification_times(artifacts / "weights", "flow/*") == export_times
    times_before_gc = get_modification_times(workspace / "cache")
    run_cli("gc", "--yes", *THREE_SPLIT_OPTIONS, cwd=workspace)
    run_cli("extract-features", *FINETUNE_OPTIONS, cwd=workspace)
    assert get_modification_times(workspace / "cache").items() <= times_before_gc.items()
    assert get_modification_times(workspace / "cache/finetune") == finetune_times


def test_interrupted_finetuning_resumes_with_identical_weights(workspace, run_cli, monkeypatch):
    weights_path = workspace / "artifacts/weights/flow/split1.safetensors"
    run_cli("finetune", *FINETUNE_OPTIONS, cwd=workspace)
    expected_weights = weights_path.read_bytes()
    shutil.rmtree(workspace / "cache/finetune")
    started_epochs = []
    checkpoint_paths = []
    train_epoch = Trainer.train_epoch
    map_job = DaskRunner.map

    def interrupt_second_epoch(self, epoch):
        started_epochs.append(epoch)
        if started_epochs == [0, 1]:
            raise KeyboardInterrupt
        return train_epoch(self, epoch)

    def record_checkpoint_paths(self, job, items):
        if job.get_checkpoint_path:
            checkpoint_paths.extend(map(job.get_checkpoint_path, items))
        return map_job(self, job, items)

    monkeypatch.setattr(Trainer, "train_epoch", interrupt_second_epoch)
    monkeypatch.setattr(DaskRunner, "map", record_checkpoint_paths)
    run_cli("finetune", *FINETUNE_OPTIONS, cwd=workspace, status=130)
    assert [path.exists() for path in checkpoint_paths] == [True]  # a cluster runner polls this
    run_cli("finetune", *FINETUNE_OPTIONS, cwd=workspace)
    assert started_epochs == [0, 1, 1]
    assert weights_path.read_bytes() == expected_weights


def test_catnet_recipe_exports_consistent_model(
    synthetic_videos, tmp_path, run_cli, random_weights
):
    stream_settings = [
        f"backbone.weights={random_weights['bninception']}",
        "backbone.size=32",
        "finetune.epochs=1",
        "sampling.snippets=2",
        "sampling.crops=2",
        "head.epochs=2",
        "head.folds=1",
    ]
    options = build_set_options(
        "short_side=32", *build_stream_settings(("rgb", "flow"), stream_settings)
    )
    run_cli("run", synthetic_videos, "--recipe", "catnet", *options, cwd=tmp_path)
    recognizer = Recognizer.load(tmp_path / "artifacts/model")
    row = read_csv_rows(tmp_path / "artifacts/predictions.csv")[0]
    scores = recognizer.predict(synthetic_videos / row["video"]).scores
    assert scores[row["predicted"]] == pytest.approx(float(row["score"]), abs=1e-3)


def write_isogd_dataset(directory):
    """Write 12 synthetic RGB and depth video pairs to videos/, and train_list.txt."""
    lines = []
    for index in range(12):
        frames = create_scene((40, 32), fps=10, start=index)
        if index % 2 == 0:
            frames = frames[::-1]
        encode_video(directory / f"videos/train/001/M_{index}.avi", frames, fps=10)
        encode_video(directory / f"videos/train/001/K_{index}.avi", 255 - frames, fps=10)
        lines.append(f"train/001/M_{index}.avi train/001/K_{index}.avi {index % 2 + 1}\n")
    (directory / "train_list.txt").write_text("".join(lines))


def test_multiview_recipe_trains_rgbd_model_from_isogd_list(tmp_path, run_cli, random_weights):
    write_isogd_dataset(tmp_path)
    shutil.copy(random_weights["i3d"], tmp_path / "i3d.pt")
    stream_settings = [
        "backbone={name: i3d, weights: i3d.pt, size: 48, grid: 2}",
        "sampling.length=12",
        "head.epochs=1",
    ]
    options = build_set_options(
        *build_stream_settings(("rgb", "depth"), stream_settings),
        "short_side=32",
        "streams.rgb.finetune=null",
        "streams.depth.finetune.epochs=1",
        "fusion=fixed",
    )
    arguments = ["videos", "--labels", "train_list.txt", "--recipe", "multiview", *options]
    run_cli("run", *arguments, cwd=tmp_path)
    assert list(read_metrics(tmp_path)["streams"]) == ["rgb", "depth"]
    assert "Spatial attention" in (tmp_path / "artifacts/report.html").read_text()

    (tmp_path / "i3d.pt").unlink()  # the model directory has a copy
    expected_row = read_csv_rows(tmp_path / "artifacts/predictions.csv")[0]
    rgb_path = f"videos/{expected_row['video']}"
    depth_path = rgb_path.replace("M_", "K_")
    assert "depth video" in run_cli("predict", rgb_path, cwd=tmp_path, status=1)
    run_cli("predict", rgb_path, "--depth", depth_path, "--csv", "out.csv", cwd=tmp_path)
    actual_row = read_csv_rows(tmp_path / "out.csv")[0]
    assert float(actual_row["score"]) == pytest.approx(float(expected_row["score"]), abs=1e-3)


@pytest.mark.gpu
def test_gpu_trained_model_gives_same_scores_on_cpu(unprocessed_workspace, run_cli):
    run_cli("run", *FINETUNE_OPTIONS, "--device", "cuda", cwd=unprocessed_workspace)
    recognizer = Recognizer.load(unprocessed_workspace / "artifacts/model", "cpu")
    for row in read_csv_rows(unprocessed_workspace / "artifacts/predictions.csv"):
        scores = recognizer.predict(unprocessed_workspace / "videos" / row["video"]).scores
        assert scores[row["predicted"]] == pytest.approx(float(row["score"]), abs=0.05)


def test_evaluate_rejects_heads_of_other_finetuned_weights(workspace, run_cli):
    run_cli("run", *FINETUNE_OPTIONS, cwd=workspace)
    run_cli("finetune", *FINETUNE_OPTIONS, "--set", "streams.flow.finetune.epochs=1", cwd=workspace)
    assert "does not match" in run_cli("evaluate", *FINETUNE_OPTIONS, cwd=workspace, status=1)


def test_shard_finetunes_one_split_and_loss_decreases(workspace, run_cli, monkeypatch):
    losses = []
    train_epoch = Trainer.train_epoch

    def record_loss(self, epoch):
        losses.append(train_epoch(self, epoch))
        return losses[-1]

    monkeypatch.setattr(Trainer, "train_epoch", record_loss)
    options = [*THREE_SPLIT_OPTIONS, "--set", "streams.flow.finetune={epochs: 6, rate: 1e-3}"]
    run_cli("scan", *options, cwd=workspace)
    run_cli("finetune", *options, "--shard", "1/3", cwd=workspace)
    assert len(get_modification_times(workspace / "cache/finetune")) == 1
    assert losses[-1] < 0.9 * losses[0]
    output = run_cli("extract-features", *options, "--shard", "0/2", cwd=workspace, status=1)
    assert "`vidrec finetune`" in output
