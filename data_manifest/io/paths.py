"""Names for a set of paths, which on Windows may be on several drives."""

from collections.abc import Sequence
from pathlib import Path


def find_common_directory(directories: Sequence[Path]) -> Path:
    """Return the deepest directory that contains all `directories` on the first one's drive."""
    first = directories[0]
    same_drive = [path for path in set(directories) if path.is_relative_to(first.anchor)]
    return next(
        candidate
        for candidate in (first, *first.parents)
        if all(path.is_relative_to(candidate) for path in same_drive)
    )


def get_name_below(path: Path, root: Path) -> str:
    """Return `path` relative to `root`, with forward slashes; absolute if it is not in `root`."""
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
