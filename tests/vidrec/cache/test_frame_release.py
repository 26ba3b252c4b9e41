import shutil

import numpy as np
import pytest

from tests.support import build_set_options, create_scene, encode_video, get_modification_times
from vidrec.backbones.runtime import Encoder
from vidrec.backbones.weights import BackboneSpec
from vidrec.cache.frame_release import MIN_ENTRY_BYTES
from vidrec.compute import ComputeOptions
from vidrec.features.extractor import extract_features, open_chunks
from vidrec.features.sampling import FrameRequirements
from vidrec.features.store import FeatureStore
from vidrec.settings.params_file import PARAMS_FILE_NAME, load_settings
from vidrec.video.chunks import divide_into_chunks, list_chunk_ids
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.source import VideoSource
from vidrec.workspace.workspace import Workspace

pytestmark = [pytest.mark.slow, pytest.mark.network]
SETTINGS = ["keep_frames=used", "still_tolerance=8", "step=0.25", "find_groups=false"]
SETTINGS += [f"streams.{name}.backbone.size=32" for name in ("rgb", "flow")]


def get_frame_entry_sizes(root):
    return [path.stat().st_size for path in root.glob("cache/decode/*/*/*.h5")]


def assert_features_equal_those_of_prediction(root):
    workspace = Workspace(root, load_settings(root / PARAMS_FILE_NAME))
    settings = workspace.settings
    interval = workspace.read_manifest().samples[0]
    [chunk_id] = list_chunk_ids(interval, 0.25, depth=False)
    compute = ComputeOptions("cpu")
    [provider] = open_chunks(
        VideoSource(root / "videos" / interval.path),
        DecodeOptions(settings.frames, settings.flow, compute),
        divide_into_chunks(interval.recording_seconds),
        FrameRequirements.from_streams(settings.streams.values()),
    )
    for name, stream in settings.streams.items():
        weights = workspace.fetch_weights(name)
        encoder = Encoder.load(BackboneSpec(stream.features, "", weights.file), compute)
        actual = FeatureStore(root / "artifacts/features" / name)[chunk_id]
        np.testing.assert_array_equal(actual, extract_features(provider, stream, encoder))


def test_frames_are_removed_after_the_last_stream_and_decoded_again_on_demand(tmp_path, run_cli):
    rows = ["video,label,start,end"]
    for index in range(2):
        frames = create_scene(seconds=4 + index)
        frames[50:] = frames[50]
        encode_video(tmp_path / f"videos/{index}.mp4", frames)
        rows += [f"{index}.mp4,walk,0,1", f"{index}.mp4,run,2,3"]
    (tmp_path / "bouts.csv").write_text("\n".join(rows))
    options = ["--labels=bouts.csv", "--recipe=fast", *build_set_options(*SETTINGS)]
    run_cli("init", "videos", *options, cwd=tmp_path)
    run_cli("scan", cwd=tmp_path)

    run_cli("extract-features", "--stream=flow", cwd=tmp_path)
    assert min(get_frame_entry_sizes(tmp_path)) > MIN_ENTRY_BYTES
    run_cli("extract-features", "--stream=rgb", "--set=discard_frames=false", cwd=tmp_path)
    assert min(get_frame_entry_sizes(tmp_path)) > MIN_ENTRY_BYTES
    run_cli("extract-features", "--stream=rgb", cwd=tmp_path)
    assert max(get_frame_entry_sizes(tmp_path)) < MIN_ENTRY_BYTES / 4
    assert_features_equal_those_of_prediction(tmp_path)

    times = get_modification_times(tmp_path / "cache")
    run_cli("extract-features", cwd=tmp_path)
    assert get_modification_times(tmp_path / "cache") == times

    for directory in ("cache/extract-flow", "cache/extract-features", "artifacts/features"):
        shutil.rmtree(tmp_path / directory)
    run_cli("extract-features", cwd=tmp_path)
    assert_features_equal_those_of_prediction(tmp_path)
