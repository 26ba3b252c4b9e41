"""Encoders of transformers: tiny random networks in a private, offline hub cache."""

import shutil
import tarfile
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import constants

from tests.released.archives import FORMAT2_DIRECTORY, read_json
from tests.support import build_set_options
from vidrec import DataError, Recognizer, hub
from vidrec.backbones.auto_model import AutoEncoder
from vidrec.backbones.base import build_backbone
from vidrec.backbones.weights import fetch_weights
from vidrec.settings.schema import FeatureSettings

pytestmark = pytest.mark.slow

REPOSITORY = "lab/tiny"
OLD_COMMIT = "a" * 40
NEW_COMMIT = "b" * 40
INPUT_SIZE = 32
TRANSFORMER_CONFIG = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
SQUARE_SIZE = {"height": INPUT_SIZE, "width": INPUT_SIZE}


@pytest.fixture
def publish_model(tmp_path, monkeypatch):
    """Return a function that stores a model as a commit of REPOSITORY, and points `main` at it."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository_directory = tmp_path / "hub/models--lab--tiny"
    (repository_directory / "refs").mkdir(parents=True)

    def store_commit(model, processor, commit=OLD_COMMIT):
        directory = repository_directory / "snapshots" / commit
        model.save_pretrained(directory)
        processor.save_pretrained(directory)
        (repository_directory / "refs/main").write_text(commit)
        hub.fetch_model_config.cache_clear()
        return directory

    torch.manual_seed(0)
    yield store_commit
    hub.fetch_model_config.cache_clear()


def load_backbone(**backbone_settings):
    stream = FeatureSettings(backbone={"name": REPOSITORY, **backbone_settings})
    return stream, build_backbone(stream, fetch_weights(stream.backbone, Path()).file)


def create_vit(**processor_options):
    config = transformers.ViTConfig(**TRANSFORMER_CONFIG, image_size=INPUT_SIZE, patch_size=8)
    processor = transformers.ViTImageProcessor(size=SQUARE_SIZE, **processor_options)
    return transformers.ViTModel(config), processor


def create_vit_mae():
    config = transformers.ViTMAEConfig(**TRANSFORMER_CONFIG, image_size=INPUT_SIZE, patch_size=8)
    return transformers.ViTMAEModel(config), transformers.ViTImageProcessor(size=SQUARE_SIZE)


def create_mobilevit(**processor_options):
    config = transformers.MobileViTConfig(
        hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 7, initializer_range=0.2
    )
    processor = transformers.MobileViTImageProcessor(
        size={"shortest_edge": 72}, crop_size={"height": 64, "width": 64}, **processor_options
    )
    return transformers.MobileViTModel(config), processor


def create_efficientnet(**processor_options):
    config = transformers.EfficientNetConfig(
        width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128
    )
    processor = transformers.EfficientNetImageProcessor(size=SQUARE_SIZE, **processor_options)
    return transformers.EfficientNetModel(config), processor


def create_siglip2_naflex():
    config = transformers.Siglip2Config(
        vision_config=TRANSFORMER_CONFIG, text_config=TRANSFORMER_CONFIG | {"vocab_size": 8}
    )
    return transformers.Siglip2Model(config), transformers.Siglip2ImageProcessor()


def create_videomae(frame_count):
    config = transformers.VideoMAEConfig(
        **TRANSFORMER_CONFIG, image_size=INPUT_SIZE, num_frames=frame_count
    )
    return transformers.VideoMAEModel(config), transformers.VideoMAEImageProcessor(
        crop_size=INPUT_SIZE
    )


@pytest.mark.parametrize(
    "create_model", [create_vit_mae, create_mobilevit, create_efficientnet, create_siglip2_naflex]
)
def test_model_that_would_give_wrong_features_is_unsupported(create_model, publish_model):
    publish_model(*create_model())
    with pytest.raises(DataError) as error_info:
        load_backbone()
    assert error_info.value.code == "unsupported-backbone"


@torch.no_grad()
@pytest.mark.parametrize(
    ("create_model", "processor_options"),
    [
        (create_mobilevit, {"do_flip_channel_order": False}),
        (create_efficientnet, {"include_top": False}),
        (create_vit, {"rescale_factor": 0.01, "image_mean": [0.1, 0.2, 0.3]}),
    ],
)
def test_model_with_matching_preprocessing_is_accepted(
    create_model, processor_options, publish_model
):
    model, processor = create_model(**processor_options)
    publish_model(model, processor)
    _, backbone = load_backbone()
    image = torch.randint(256, (backbone.size, backbone.size, 3), dtype=torch.uint8)
    inputs = processor(image.numpy(), do_resize=False, return_tensors="pt")
    expected = model.eval()(**inputs).pooler_output
    tolerance = 1e-3 * expected.abs().max().item()
    torch.testing.assert_close(backbone(image[None, None])[0], expected, atol=tolerance, rtol=0)


def test_size_that_the_network_rejects_is_unsupported(publish_model):
    publish_model(*create_videomae(2))
    with pytest.raises(DataError) as error_info:
        load_backbone(size=2 * INPUT_SIZE)
    assert error_info.value.code == "unsupported-backbone"


@pytest.mark.parametrize("has_weights_file", [False, True])
def test_configuration_is_read_at_the_pinned_revision(has_weights_file, publish_model, tmp_path):
    directory = publish_model(*create_videomae(2), OLD_COMMIT)
    publish_model(*create_videomae(4), NEW_COMMIT)
    weights = None
    if has_weights_file:
        weights = str(shutil.copy(directory / "model.safetensors", tmp_path))

    stream, backbone = load_backbone(revision=OLD_COMMIT, weights=weights)

    assert stream.length == 2
    assert backbone.network.config.num_frames == 2
    assert load_backbone()[0].length == 4


@pytest.fixture
def run_workspace(tmp_path, run_cli):
    """Return a function that runs a workspace of 12 tiny clips with REPOSITORY as its backbone."""
    with tarfile.open(FORMAT2_DIRECTORY / "workspaces.tar.xz") as archive:
        members = [member for member in archive if member.name.startswith("clips/videos")]
        archive.extractall(tmp_path, members, filter="data")
    assignments = build_set_options(
        "test_share=0.25",
        "find_groups=false",
        "streams.flow=null",
        f"streams.rgb.backbone.name={REPOSITORY}",
        "streams.rgb.sampling={snippets: 2}",
        "streams.rgb.head={epochs: 1, folds: 1}",
    )

    def run_stages(status=0):
        return run_cli("run", "videos", *assignments, cwd=tmp_path / "clips", status=status)

    return run_stages


def test_saved_model_keeps_its_configuration_when_main_moves(
    publish_model, run_workspace, tmp_path
):
    publish_model(*create_videomae(2), OLD_COMMIT)
    run_workspace()
    model_directory = tmp_path / "clips/artifacts/model"
    video_path = tmp_path / "clips/videos/sit-down/actor0.mp4"
    expected = Recognizer.load(model_directory).predict(video_path)

    publish_model(*create_videomae(4), NEW_COMMIT)

    assert Recognizer.load(model_directory).predict(video_path) == expected


def test_unsupported_backbone_stops_a_run_before_decoding_but_loads_in_saved_models(
    publish_model, run_workspace, tmp_path, monkeypatch
):
    publish_model(*create_mobilevit())
    assert "[unsupported-backbone]" in run_workspace(status=1)
    assert not (tmp_path / "clips/cache/decode").exists()

    with monkeypatch.context() as patch:  # as in the releases that accepted this backbone
        patch.setattr(AutoEncoder, "verify_support", lambda *_: None)
        run_workspace()
    model_directory = tmp_path / "clips/artifacts/model"
    video_path = tmp_path / "clips/videos/sit-down/actor0.mp4"
    prediction = Recognizer.load(model_directory).predict(video_path)
    assert sorted(prediction.scores) == read_json(model_directory / "model.json")["classes"]
