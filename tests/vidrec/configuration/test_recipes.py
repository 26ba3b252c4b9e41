"""The settings that a recipe gives a new params.yaml: pinned revisions, and no mirroring."""

import re

import numpy as np
import pytest

from tests.released.archives import FORMAT2_DIRECTORY, compute_cache_ids, read_json
from tests.support import create_scene, encode_video
from vidrec.compute import ComputeOptions
from vidrec.configuration import recipes
from vidrec.features.extractor import extract_batches
from vidrec.features.snippets import list_scoring_views
from vidrec.settings import params_file
from vidrec.settings.assignments import apply_assignments
from vidrec.settings.documents import dump_document, flatten_document
from vidrec.training.finetuning import sample_training_snippets
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.frame_providers import open_frame_provider
from vidrec.video.source import VideoSource

RECIPES = [(name, "clips") for name in recipes.RECIPE_NAMES]
RECIPES += [(name, "recordings") for name in ("default", "fast", "accurate")]
AUGMENTATION_ASSIGNMENTS = [
    "streams.rgb.sampling={snippets: 1, augment: 12}",
    "streams.rgb.finetune={}",
]


def load_recipe(name, *assignments, task="clips"):
    document = recipes.load_recipe(name, task)
    apply_assignments(document, assignments)
    return params_file.validate_settings(document, name)


@pytest.mark.parametrize(("name", "task"), RECIPES)
def test_recipe_pins_each_hub_backbone(name, task):
    for stream in load_recipe(name, task=task).streams.values():
        assert stream.backbone.weights or re.fullmatch("[0-9a-f]{40}", stream.backbone.revision)


@pytest.mark.parametrize("name", ["default", "fast", "accurate", "multiview"])
def test_clip_recipe_shares_the_cache_of_format2(name, tmp_path):
    released_path = FORMAT2_DIRECTORY / f"clips-{name}.yaml"
    document = recipes.load_recipe(name, "clips")
    apply_assignments(document, ["streams.depth=null"])
    (tmp_path / "params.yaml").write_text(dump_document(document))
    expected = read_json(FORMAT2_DIRECTORY / "cache_ids.json")[released_path.stem]
    assert compute_cache_ids(tmp_path / "params.yaml") == expected


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        (["name=resnet50"], None),
        (["revision=abc", "name=resnet50"], "abc"),
        (["name=resnet50", "revision=abc"], "abc"),
        (["name=resnet18.a1_in1k"], "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    ],
)
def test_new_backbone_name_removes_the_revision(assignments, expected):
    settings = load_recipe(
        "fast", *(f"streams.rgb.backbone.{assignment}" for assignment in assignments)
    )
    assert settings.streams["rgb"].backbone.revision == expected


@pytest.mark.parametrize(("name", "task"), RECIPES)
def test_recipe_mirrors_nothing(name, task):
    for stream in load_recipe(name, task=task).streams.values():
        assert not any(view.flip for view in list_scoring_views(stream))
        assert not (stream.finetune and stream.finetune.flip)


def test_default_clip_recipe_states_the_schema_defaults():
    expected = load_recipe("default")
    streams = recipes.load_recipe("default")["streams"]
    for stream in streams.values():
        del stream["backbone"]["precision"]
    document = {"version": 2, "streams": streams}
    assert params_file.validate_settings(document, "params.yaml") == expected


@pytest.mark.parametrize("task", ["clips", "recordings"])
def test_accurate_has_the_streams_of_default(task):
    accurate_streams = recipes.load_recipe("accurate", task)["streams"]
    for name, stream in recipes.load_recipe("default", task)["streams"].items():
        assert accurate_streams[name] == stream


class MirrorDetector:
    """An encoder whose only feature is whether a snippet is brighter on the left."""

    size = 32
    batch_size = 8
    merges_batches = False

    def __call__(self, snippets):
        return snippets[:, :, :1].mean((1, 3)) > snippets[:, :, -1:].mean((1, 3))


@pytest.fixture(scope="module")
def gradient_video(tmp_path_factory):
    """A video that gets brighter from left to right."""
    frames = create_scene((64, 48), seconds=0.2)
    frames[:] = np.linspace(0, 255, 64)[:, None]
    return encode_video(tmp_path_factory.mktemp("gradient") / "gradient.mp4", frames)


def detect_mirroring(settings, video_path):
    """Return whether any cached view is mirrored, and whether any fine-tuning sample is."""
    stream = settings.streams["rgb"]
    options = DecodeOptions(settings.frames, settings.flow, ComputeOptions("cpu"))
    provider = open_frame_provider(VideoSource(video_path), options)
    detector = MirrorDetector()
    [batch] = extract_batches(provider, stream, detector, "id")
    samples = [
        sample_training_snippets(provider, stream, stream.finetune, detector.size, seed)
        for seed in range(12)
    ]
    return batch.features.any(), detector(np.concatenate(samples)).any()


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        ([], (False, False)),
        (["flip=true"], (True, True)),
        (["streams.rgb.sampling.flip=true"], (True, False)),
        (["flip=true", "streams.rgb.finetune.flip=false"], (True, False)),
    ],
)
def test_new_workspace_mirrors_only_on_request(assignments, expected, gradient_video):
    settings = load_recipe("fast", *AUGMENTATION_ASSIGNMENTS, *assignments)
    assert detect_mirroring(settings, gradient_video) == expected


def test_released_params_file_still_mirrors(gradient_video):
    settings = params_file.load_settings(
        FORMAT2_DIRECTORY / "clips-fast.yaml", AUGMENTATION_ASSIGNMENTS
    )
    assert detect_mirroring(settings, gradient_video) == (True, True)


def test_flip_changes_only_the_cache_ids_of_augmented_and_finetuned_streams():
    path = FORMAT2_DIRECTORY / "clips-fast.yaml"
    mirrored_ids = compute_cache_ids(path, *AUGMENTATION_ASSIGNMENTS)
    unmirrored_ids = compute_cache_ids(path, *AUGMENTATION_ASSIGNMENTS, "flip=false")
    assert mirrored_ids["extract-features rgb"] == "18b3a7255acc16aa"  # as computed by the release
    assert mirrored_ids["finetune rgb"] == "9c0302d80455a7ba"
    changed_names = [name for name in mirrored_ids if mirrored_ids[name] != unmirrored_ids[name]]
    assert changed_names == ["extract-features rgb", "finetune rgb"]


def test_recording_recipe_has_smaller_inputs_for_boxes():
    whole_frame = recipes.load_recipe("default", "recordings")["streams"]
    with_boxes = recipes.load_recipe("default", "recordings", has_boxes=True)["streams"]
    for name, stream in with_boxes.items():
        assert stream["backbone"]["size"] < whole_frame[name]["backbone"]["size"]


@pytest.mark.parametrize("has_boxes", [False, True])
def test_accurate_recipe_can_reuse_the_features_of_default(has_boxes):
    default, accurate = (
        dict(flatten_document(recipes.load_recipe(name, "recordings", has_boxes=has_boxes)))
        for name in ("default", "accurate")
    )
    assert default.items() <= accurate.items()


@pytest.mark.parametrize(("name", "task"), RECIPES)
def test_removal_of_a_recipe_stream_can_be_repeated(name, task):
    document = recipes.load_recipe(name, task)
    assignments = [f"streams.{stream_name}=null" for stream_name in document["streams"]]
    apply_assignments(document, assignments * 2)
    assert not document["streams"]


@pytest.mark.parametrize("name", ["default", "fast", "accurate"])
def test_recording_recipe_solves_flow_at_one_size(name):
    assert not load_recipe(name, task="recordings").flow.adaptive_size
