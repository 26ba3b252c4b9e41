"""The fraction of corrupt frames is measured over the whole file, whichever range is read."""

import av
import pytest

from tests.support import create_scene, encode_video
from vidrec import VideoError, read_frames
from vidrec.settings.schema import Frames
from vidrec.video.chunks import divide_into_chunks
from vidrec.video.source import VideoSource

pytestmark = pytest.mark.slow

FPS = 5
DURATION_SECONDS = 120


@pytest.fixture(scope="module")
def intact_path(tmp_path_factory):
    frames = create_scene((32, 32), FPS, 2).repeat(DURATION_SECONDS // 2, 0)
    path = tmp_path_factory.mktemp("corruption") / "intact.mp4"
    return encode_video(path, frames, "-c:v libx264 -g 1 -pix_fmt yuv420p", FPS)


def corrupt_frames(source_path, indices, target_path):
    content = bytearray(source_path.read_bytes())
    with av.open(source_path) as container:
        for index, packet in enumerate(container.demux(video=0)):
            if index in indices:
                content[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    target_path.write_bytes(content)
    return target_path


def is_readable(frames):
    try:
        return bool(list(frames))
    except VideoError:
        return False


@pytest.mark.parametrize(
    ("indices", "expected"),
    [(range(50, 70), False), (range(20, 400, 19), False), (range(500, 510), True)],
    ids=["20 in the first chunk", "20 spread over chunks", "10 in the last chunk"],
)
def test_chunks_and_whole_file_agree_on_readability(intact_path, tmp_path, indices, expected):
    path = corrupt_frames(intact_path, indices, tmp_path / "corrupt.mp4")
    chunks = [
        VideoSource(path, chunk=chunk).read_frames(Frames(short_side=32))
        for chunk in divide_into_chunks(DURATION_SECONDS)
    ]
    assert is_readable(read_frames(path, short_side=32)) == expected
    assert all(map(is_readable, chunks)) == expected


def test_time_range_is_rejected_only_if_it_has_corrupt_frames(intact_path, tmp_path):
    path = corrupt_frames(intact_path, range(50, 70), tmp_path / "corrupt.mp4")
    assert not is_readable(read_frames(path, short_side=32, start=8, end=16))
    assert is_readable(read_frames(path, short_side=32, start=60, end=70))
