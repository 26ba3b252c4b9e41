"""Content ids of videos and other files, and a cache of them."""

import errno
import hashlib
import itertools
import os
import stat
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from data_manifest.io.json_files import read_json_cache, write_json
from data_manifest.videos.image_sequences import list_frame_files

THREAD_COUNT = 8
BATCH_SIZE = 512  # bounds the work that is still queued when the user interrupts


def compute_content_id(path: Path) -> str:
    """Return the first 32 hex digits of the SHA-256 of a file, or of a directory's frames."""
    if path.is_dir():
        frame_ids = "".join(map(compute_content_id, list_frame_files(path)))
        return hashlib.sha256(frame_ids.encode()).hexdigest()[:32]
    if not stat.S_ISREG(path.stat().st_mode):  # opening a named pipe would block
        raise OSError(errno.EINVAL, "not a regular file", str(path))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def read_file_status(path: str | Path) -> os.stat_result:
    """Return `os.stat(path)`, in which a file's ctime is the time of its last change.

    On Windows, `os.stat` gives the creation time instead, and only `os.fstat` the change time.
    """
    status = os.stat(path)  # noqa: PTH116 (Path objects double the cost of an unchanged scan)
    if sys.platform != "win32" or not stat.S_ISREG(status.st_mode):
        return status
    with Path(path).open("rb", buffering=0) as file:
        return os.fstat(file.fileno())


def get_stat_signature(path: str) -> str:
    """Return a string that changes whenever the content may have changed.

    It includes the ctime, which detects a copy that preserved the size and the mtime.
    """
    results = [read_file_status(path)]
    if stat.S_ISDIR(results[0].st_mode):
        results += map(read_file_status, list_frame_files(Path(path)))
    fields = [(result.st_size, result.st_mtime_ns, result.st_ctime_ns) for result in results]
    return ",".join(str(sum(column)) for column in zip(*fields, strict=True))


def _try_compute_content_id(path: str) -> str | OSError:
    try:
        return compute_content_id(Path(path))
    except OSError as error:
        return error


def read_cached_paths(cache_file: Path) -> dict[str, str]:
    """Return a path for each content id in the cache of `compute_content_ids`."""
    return {entry.partition(" ")[2]: path for path, entry in read_json_cache(cache_file).items()}


def compute_content_ids(
    paths: Sequence[str], cache_file: Path, report_count: Callable[[int], None] | None = None
) -> dict[str, str | OSError]:
    """Return each path's content id, or the error from reading it.

    Only files that changed since they were entered in `cache_file` are read. `report_count`
    receives their number first, if there are any.
    """
    cache = read_json_cache(cache_file)
    results: dict[str, str | OSError] = {}
    changed_signatures = {}
    for path in paths:
        try:
            signature = get_stat_signature(path)
        except OSError as error:
            results[path] = error
            continue
        cached_signature, _, content_id = cache.get(path, "").partition(" ")
        if cached_signature == signature:
            results[path] = content_id
        else:
            changed_signatures[path] = signature
    if not changed_signatures:
        return results
    if report_count:
        report_count(len(changed_signatures))
    try:
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            for batch in itertools.batched(changed_signatures, BATCH_SIZE):
                batch_results = pool.map(_try_compute_content_id, batch)
                for path, result in zip(batch, batch_results, strict=True):
                    results[path] = result
                    if isinstance(result, str):
                        cache[path] = f"{changed_signatures[path]} {result}"
    finally:
        write_json(cache_file, cache, indent=None)
    return results
