"""The errors that invalid input raises. Each has a stable `code`."""

from pathlib import Path

from data_manifest import DataError

__all__ = ["DataError", "VideoError"]


class VideoError(DataError):
    """A video is unusable. A stage records it as failed and continues with the others."""

    def __init__(self, path: Path | str, reason: str, code: str = "unusable-video") -> None:
        super().__init__(path, reason, code=code)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"
