"""Still images as a video: a directory of numbered frames, or the pages of a TIFF file."""

import re
import sys
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av
import numpy as np

from data_manifest.videos.image_sequences import find_image_sequence
from data_manifest.videos.signatures import TIFF_SUFFIXES, is_tiff_stack
from vidrec.video.decoding.containers import IMAGE_FORMATS, HeartbeatCallback, open_container
from vidrec.video.decoding.frame_source import SAMPLE_FRAME_COUNT, FrameSource, TimedFrame
from vidrec.video.decoding.protocol import DecodeRequest, UnreadableError, check_frame_size

BITS_PER_SAMPLE_TAG = 258
IMAGE_DESCRIPTION_TAG = 270
START_TOLERANCE_SECONDS = 1e-3


@contextmanager
def _wrap_read_errors(description: str) -> Iterator[None]:
    """Convert any exception to an `UnreadableError`, since Pillow raises many types."""
    try:
        yield
    except Exception as error:
        raise UnreadableError(f"{description} cannot be read: {error}") from None


class ImageSequenceSource(FrameSource):
    """A source with random access by frame index, and without a frame rate."""

    _frame_count: int

    @abstractmethod
    def _read_frame(self, index: int) -> av.VideoFrame: ...

    def read_times(self) -> list[float]:
        return [index / self._fallback_fps for index in range(self._frame_count)]

    def read_frames(self, start: float) -> Iterator[TimedFrame]:
        for index, seconds in enumerate(self.read_times()):
            if seconds > start - START_TOLERANCE_SECONDS:
                yield seconds, self._read_frame(index)

    def sample_frames(self) -> Iterator[av.VideoFrame]:
        indices = np.linspace(0, self._frame_count - 1, SAMPLE_FRAME_COUNT, dtype=int)
        for index in np.unique(indices):
            self._send_heartbeat()
            yield self._read_frame(int(index))


class ImageDirectorySource(ImageSequenceSource):
    def __init__(self, request: DecodeRequest, send_heartbeat: HeartbeatCallback) -> None:
        super().__init__(request, send_heartbeat)
        self._file_names, error = find_image_sequence(path.name for path in self.path.iterdir())
        if error or not self._file_names:
            raise UnreadableError(error or "the directory contains no numbered frames")
        self._frame_count = len(self._file_names)

    def _read_frame(self, index: int) -> av.VideoFrame:
        name = self._file_names[index]
        path = self.path / name
        if name.lower().endswith(TIFF_SUFFIXES) and is_tiff_stack(path):
            raise UnreadableError(f"{name} has several pages, so it is a video and not a frame")
        with (
            _wrap_read_errors(f"the frame {name}"),
            open_container(path, IMAGE_FORMATS) as (container, stream),
        ):
            return next(container.decode(stream))


class TiffStackSource(ImageSequenceSource):
    """A multi-page TIFF file. It is read with Pillow, as FFmpeg reads only the first page."""

    def __init__(self, request: DecodeRequest, send_heartbeat: HeartbeatCallback) -> None:
        from PIL.TiffImagePlugin import TiffImageFile

        super().__init__(request, send_heartbeat)
        with _wrap_read_errors("its list of pages"):
            self._tiff: Any = self._exit_stack.enter_context(TiffImageFile(self.path))
            self._frame_count = self._tiff.n_frames
        # ImageJ stores the axes of a hyperstack in the description.
        description = str(self._tiff.tag_v2.get(IMAGE_DESCRIPTION_TAG, ""))
        axes = dict(re.findall(r"^(channels|slices|frames)=(\d+)$", description, re.MULTILINE))
        if sum(int(size) > 1 for size in axes.values()) > 1:
            raise UnreadableError(
                f"its pages interleave {' and '.join(axes)}; save one channel and slice to a file"
            )

    def _read_frame(self, index: int) -> av.VideoFrame:
        with _wrap_read_errors(f"page {index + 1}"):
            self._tiff.seek(index)
            check_frame_size(*self._tiff.size)
            bit_depth = self._tiff.tag_v2.get(BITS_PER_SAMPLE_TAG, (1,))[0]
            if bit_depth <= 8:
                return av.VideoFrame.from_ndarray(np.array(self._tiff.convert("RGB")), "rgb24")
            if bit_depth > 16:
                raise UnreadableError(f"it has {bit_depth}-bit values; save it with 8 or 16 bits")
            if self._tiff.mode.startswith("I"):
                gray_pixels = np.array(self._tiff).clip(0).astype(np.uint16)
                return av.VideoFrame.from_ndarray(gray_pixels, "gray16le")
            import cv2  # Pillow keeps only the high byte of 16-bit color

            flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
            if sys.platform == "win32" and not str(self.path).isascii():
                # OpenCV cannot open this path there. It reads a buffer only up to 2 GB.
                content = np.memmap(self.path, mode="r")
                _, (page,) = cv2.imdecodemulti(content, flags, range=(index, index + 1))
            else:
                _, (page,) = cv2.imreadmulti(str(self.path), index, 1, flags=flags)
            return av.VideoFrame.from_ndarray(cv2.cvtColor(page, cv2.COLOR_BGR2RGB), "rgb48le")
