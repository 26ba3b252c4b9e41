"""Prediction on a runner: workers, shards and resumption give the results of one process."""

import json
import shutil

import pytest

from tests.support import InProcessRunner, flip_bytes, read_csv_rows
from vidrec import DataError, VideoError
from vidrec.prediction.batch import classify_clips, predict_timelines
from vidrec.prediction.saved_model import SavedModel
from vidrec.tasks.recordings.step_scores import load_scores
from vidrec.tasks.timeline import TimelineOptions

VIDEO_NAME = "actor0.mp4"  # 47 s, which is two chunks


class ChunkRunner(InProcessRunner):
    """Takes single chunks in reverse order, records their start times, and may inject a fault."""

    def __init__(self, *, interrupt_after=None, failing_start=None):
        super().__init__()
        self.chunk_starts = []
        self.interrupt_after = interrupt_after
        self.failing_start = failing_start

    def is_sequential(self, job, item_count):
        return False

    def map(self, job, items):
        for item in reversed(items):
            if len(self.chunk_starts) == self.interrupt_after:
                raise KeyboardInterrupt
            [chunk] = item.chunks
            self.chunk_starts.append(chunk.first)
            if chunk.first == self.failing_start:
                yield item, VideoError("", "it killed every worker")
            else:
                yield from super().map(job, [item])


def predict_videos(runner, workspace, video_paths, output_directory, **options):
    model = SavedModel.open(workspace / "artifacts/model")
    named_paths = [(path.name, path) for path in video_paths]
    return predict_timelines(
        runner, model, named_paths, output_directory, TimelineOptions(), **options
    )


def assert_same_results(actual_directory, expected_directory):
    for name in (f"{VIDEO_NAME}.timeline.csv", "durations.csv", "label_next.csv"):
        assert (actual_directory / name).read_bytes() == (expected_directory / name).read_bytes()
    actual = load_scores(actual_directory / f"{VIDEO_NAME}.scores.h5")
    expected = load_scores(expected_directory / f"{VIDEO_NAME}.scores.h5")
    assert actual.scores.tobytes() == expected.scores.tobytes()


def list_checkpoints(output_directory):
    return list(output_directory.glob(".vidrec/chunks/*/*.h5"))


@pytest.fixture(scope="module")
def video_path(trained_recording_workspace):
    return trained_recording_workspace / "recordings" / VIDEO_NAME


@pytest.fixture(scope="module")
def expected_directory(trained_recording_workspace, video_path, tmp_path_factory):
    """The results of one sequential process."""
    directory = tmp_path_factory.mktemp("sequential")
    predict_videos(InProcessRunner(), trained_recording_workspace, [video_path], directory)
    return directory


def test_two_workers_give_results_of_one_process(
    trained_recording_workspace, video_path, expected_directory, run_cli, tmp_path
):
    model_directory = trained_recording_workspace / "artifacts/model"
    run_cli("predict", video_path, "--model", model_directory, cwd=tmp_path, workers=2)
    assert_same_results(tmp_path, expected_directory)


def test_interrupted_recording_resumes_at_missing_chunks(
    trained_recording_workspace, video_path, expected_directory, tmp_path
):
    arguments = (trained_recording_workspace, [video_path], tmp_path)
    with pytest.raises(KeyboardInterrupt):
        predict_videos(ChunkRunner(interrupt_after=1), *arguments)
    runner = ChunkRunner()
    predict_videos(runner, *arguments)
    assert runner.chunk_starts == [0]
    assert_same_results(tmp_path, expected_directory)
    assert list_checkpoints(tmp_path) == []


@pytest.mark.parametrize("change", ["truncate-checkpoint", "modify-video"])
def test_invalid_checkpoint_is_recomputed(
    trained_recording_workspace, video_path, tmp_path, change
):
    copy_path = shutil.copyfile(video_path, tmp_path / VIDEO_NAME)
    arguments = (trained_recording_workspace, [copy_path], tmp_path / "out")
    with pytest.raises(KeyboardInterrupt):
        predict_videos(ChunkRunner(interrupt_after=1), *arguments)
    [checkpoint_path] = list_checkpoints(tmp_path / "out")
    if change == "modify-video":
        flip_bytes(copy_path)
    else:
        checkpoint_path.write_bytes(checkpoint_path.read_bytes()[:500])
    runner = ChunkRunner(interrupt_after=1)
    with pytest.raises(KeyboardInterrupt):
        predict_videos(runner, *arguments)
    assert runner.chunk_starts == [40]


def test_failed_chunk_fails_only_its_recording(trained_recording_workspace, video_path, tmp_path):
    paths = [video_path, trained_recording_workspace / "new.mp4"]
    runner = ChunkRunner(failing_start=40)
    result = predict_videos(runner, trained_recording_workspace, paths, tmp_path)
    assert [error.path for error in result.errors] == [video_path]
    assert [record["video"] for record in result.records] == [str(paths[1])]
    assert list(tmp_path.glob(f"{VIDEO_NAME}.*")) == []


def test_shards_divide_recordings_and_share_durations(
    trained_recording_workspace, expected_directory, video_path, run_cli, tmp_path
):
    output_directory = shutil.copytree(expected_directory, tmp_path / "out")  # has the scores
    (output_directory / "durations.csv").unlink()
    paths = [str(video_path), str(trained_recording_workspace / "new.mp4")]
    options = ["--model", trained_recording_workspace / "artifacts/model", "--out", "out"]
    for index in range(3):  # the last shard is empty
        run_cli("predict", *paths, *options, "--csv=a.csv", f"--shard={index}/3", cwd=tmp_path)
    for index, path in enumerate(paths):
        rows = read_csv_rows(tmp_path / f"a.{index}-of-3.csv")
        assert {row["video"] for row in rows} == {path}
    assert {row["video"] for row in read_csv_rows(output_directory / "durations.csv")} == set(paths)


def test_clip_timelines_resume_after_finished_recordings(trained_clip_workspace, tmp_path):
    paths = sorted(trained_clip_workspace.glob("videos/wave/*"))[:2]
    arguments = (trained_clip_workspace, paths, tmp_path)
    with pytest.raises(KeyboardInterrupt):
        predict_videos(ChunkRunner(interrupt_after=1), *arguments)
    timeline_path = tmp_path / f"{paths[1].name}.timeline.csv"
    expected_content = timeline_path.read_bytes()
    runner = ChunkRunner()
    result = predict_videos(runner, *arguments)
    assert len(runner.chunk_starts) == 1
    assert [record["video"] for record in result.records] == list(map(str, paths))
    assert timeline_path.read_bytes() == expected_content
    assert list_checkpoints(tmp_path) == []


def test_shards_divide_clips(trained_clip_workspace, run_cli):
    paths = [str(path) for path in sorted(trained_clip_workspace.glob("videos/wave/*"))[:3]]
    output = run_cli("predict", *paths, "--json", "--shard=0/2", cwd=trained_clip_workspace)
    records = json.loads(output[output.index("[\n") :])
    assert [record["video"] for record in records] == paths[::2]


def test_model_replaced_during_batch_is_refused(workspace):
    model = SavedModel.open(workspace / "artifacts/model")
    metadata_path = model.directory / "model.json"
    metadata_path.write_text(metadata_path.read_text().replace('"wave"', '"greet"'))
    path = next(workspace.glob("videos/wave/*"))
    with pytest.raises(DataError) as error_info:
        classify_clips(InProcessRunner(), model, [(path.name, path)])
    assert error_info.value.code == "model-changed"
