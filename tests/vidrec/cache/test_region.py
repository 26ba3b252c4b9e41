"""A `region` in pixels selects the same part of the view at any resolution."""

import json
import shutil

import numpy as np
import pytest

from tests.support import ONE_EPOCH_OPTIONS, assert_refused, build_set_options, run_ffmpeg
from vidrec import Recognizer, VideoError
from vidrec.video.reader import probe_video

VIDEO = "videos/wave/actor0_front_near.mp4"


@pytest.fixture(scope="module")
def region_workspace(trained_clip_workspace, tmp_path_factory, run_cli):
    """A finished workspace of one stream, whose region is the centre of the frame."""
    workspace = tmp_path_factory.mktemp("region") / "workspace"
    shutil.copytree(
        trained_clip_workspace, workspace, ignore=shutil.ignore_patterns("artifacts", "cache")
    )
    properties = probe_video(workspace / VIDEO)
    region = [properties.width / 4, 2, properties.width * 3 / 4, properties.height]
    run_cli(
        "run",
        *build_set_options(f"region={region}", "streams.flow=null"),
        *ONE_EPOCH_OPTIONS[:2],
        cwd=workspace,
    )
    return workspace


def scale_video(workspace, size_expression, output_path):
    run_ffmpeg(
        "-i",
        workspace / VIDEO,
        "-vf",
        f"scale={size_expression},setsar=1",
        "-crf",
        "10",
        output_path,
    )
    return output_path


def get_log_scores(recognizer, path):
    scores = recognizer.predict(path).scores
    return np.log([scores[name] for name in recognizer.classes])


def test_pixel_region_is_not_misapplied_at_another_resolution(region_workspace, tmp_path):
    model_directory = region_workspace / "artifacts/model"
    large_path = scale_video(region_workspace, "2*iw:2*ih", tmp_path / "large.mp4")
    metadata_path = shutil.copytree(model_directory, tmp_path / "released") / "model.json"
    metadata = json.loads(metadata_path.read_text())
    del metadata["region_frame_size"]
    metadata_path.write_text(json.dumps(metadata))
    recognizer = Recognizer.load(model_directory)
    released_recognizer = Recognizer.load(metadata_path.parent)

    expected = get_log_scores(released_recognizer, region_workspace / VIDEO)
    np.testing.assert_array_equal(get_log_scores(recognizer, region_workspace / VIDEO), expected)
    error = np.abs(get_log_scores(recognizer, large_path) - expected).max()
    unscaled_error = np.abs(get_log_scores(released_recognizer, large_path) - expected).max()
    assert error < unscaled_error / 4


def test_pixel_region_is_refused_at_another_aspect_ratio(region_workspace, tmp_path):
    wide_path = scale_video(region_workspace, "2*iw:ih", tmp_path / "wide.mp4")
    with pytest.raises(VideoError) as error:
        Recognizer.load(region_workspace / "artifacts/model").timeline(wide_path)
    assert error.value.code == "region-size-mismatch"


def test_pixel_region_is_refused_for_training_videos_of_two_sizes(
    region_workspace, tmp_path, run_cli
):
    workspace = shutil.copytree(region_workspace, tmp_path / "workspace")
    scale_video(workspace, "2*iw:2*ih", workspace / "videos/wave/actor0_large_.mp4")
    output = run_cli("run", cwd=workspace, status=1)
    assert_refused(output, "actor0_large_.mp4", "region-size-mismatch")
