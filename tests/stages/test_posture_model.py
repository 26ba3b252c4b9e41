"""A model of one posture, trained on synthetic recordings of an ellipse."""

import json

import cv2
import numpy as np
import pytest

from tests.support import build_set_options, encode_video, read_csv_rows, run_ffmpeg
from vidrec.tasks.recordings.step_scores import load_scores

pytestmark = [pytest.mark.slow, pytest.mark.network]

FRAME_RATE = 5
STREAM_OPTIONS = {
    "fast": ["--recipe", "fast"],
    "default": build_set_options("streams.rgb.backbone.size=112"),
}


def write_recording(path, seed, bouts, seconds):
    """Write an ellipse that is vertical during `bouts`, in the scene of `seed`."""
    noise = np.random.default_rng(seed).random((64, 64), np.float32)
    scene = cv2.normalize(cv2.GaussianBlur(noise, (0, 0), 6), None, 150, 214, cv2.NORM_MINMAX)
    frames = []
    for index in range(seconds * FRAME_RATE):
        is_rearing = any(start <= index / FRAME_RATE < end for start, end in bouts)
        axes = (10, 22) if is_rearing else (22, 10)
        center = (31 + index % 3, 32)
        frames.append(cv2.ellipse(scene.astype(np.uint8), center, axes, 0, 0, 360, 40, -1))
    encode_video(path, np.stack(frames)[..., None].repeat(3, -1), "-c:v libx264 -qp 0", FRAME_RATE)


@pytest.fixture(scope="module", params=STREAM_OPTIONS)
def predict_seconds(request, tmp_path_factory, run_cli):
    """Return a function that predicts a recording, and returns the seconds of each label."""
    workspace = tmp_path_factory.mktemp("posture")
    lines = ["video,label,start,end"]
    for seed in range(4):
        bouts = [(start + seed % 2, start + seed % 2 + 3) for start in (3, 13)]
        write_recording(workspace / f"videos/r{seed}.mp4", seed, bouts, 20)
        lines += [f"r{seed}.mp4,rear,{start},{end}" for start, end in bouts]
    (workspace / "bouts.csv").write_text("\n".join(lines))
    settings = build_set_options("short_side=64", "streams.flow=null", "test_share=0.25")
    options = [*STREAM_OPTIONS[request.param], *settings]
    run_cli("run", "videos", "--labels", "bouts.csv", *options, cwd=workspace)

    def predict(path):
        output = run_cli("predict", path, "--out", path.parent / "results", "--json", cwd=workspace)
        return json.loads(output[output.index("[\n") :])[0]["seconds"]

    return predict


@pytest.mark.parametrize("scene_seed", [0, 9], ids=["training scene", "new scene"])
def test_posture_that_fills_recording_is_detected(scene_seed, predict_seconds, tmp_path):
    write_recording(tmp_path / "new.mp4", scene_seed, [(1, 30)], 30)
    assert predict_seconds(tmp_path / "new.mp4")["rear"] == pytest.approx(29, abs=1)


def test_scores_do_not_change_when_distant_video_is_added(predict_seconds, tmp_path):
    scores = []
    for seconds in (14, 30):
        write_recording(tmp_path / f"{seconds}.mkv", 0, [(2, 30)], seconds)
        predict_seconds(tmp_path / f"{seconds}.mkv")
        scores.append(load_scores(tmp_path / f"results/{seconds}.mkv.scores.h5").scores)
    np.testing.assert_allclose(*np.exp([values[: 4 * 4] for values in scores]), atol=2e-3)


@pytest.mark.parametrize("source", ["testsrc", "mandelbrot"])
def test_out_of_distribution_recording_is_uncertain_and_ranked_first(
    source, predict_seconds, tmp_path
):
    write_recording(tmp_path / "ellipse.mp4", 1, [(2, 5)], 10)
    options = ["-f", "lavfi", "-i", f"{source}=s=64x64:r=5", "-t", "10", "-pix_fmt", "yuv420p"]
    run_ffmpeg(*options, tmp_path / "pattern.mp4")
    assert predict_seconds(tmp_path / "pattern.mp4") == {"uncertain": 10}
    assert "uncertain" not in predict_seconds(tmp_path / "ellipse.mp4")
    ranking = [list(row.values()) for row in read_csv_rows(tmp_path / "results/label_next.csv")]
    assert ranking == [
        [str(tmp_path / "pattern.mp4"), "0.0", "10.0", "1", "unlike the training recordings"],
        [str(tmp_path / "ellipse.mp4"), "0.0", "10.0", "2", "background or rear"],
    ]
