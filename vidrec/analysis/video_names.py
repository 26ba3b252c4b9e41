"""Matching the names that different files give one recording, when there is no video to ask."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from data_manifest.videos.discovery import VIDEO_SUFFIXES
from data_manifest.videos.path_matching import normalize_path


class NameMatch(NamedTuple):
    name: str
    has_other_directory: bool = False  # neither path is the end of the other


def _split_name(name: str) -> list[str]:
    """Return the components from the last to the first, without letter case or video suffix."""
    path = normalize_path(name)
    if path.endswith(VIDEO_SUFFIXES):
        path = path.rpartition(".")[0]
    return path.split("/")[::-1]


def match_names(names: Collection[str], known_names: Collection[str]) -> dict[str, NameMatch]:
    """Match names one to one, by the number of final path components that they have in common.

    A name is omitted unless it and a known name are each other's only best match.
    """
    matches = {name: NameMatch(name) for name in names if name in known_names}
    known_by_suffix = defaultdict(list)
    for name in known_names:
        if name not in matches:
            for suffix in _list_suffixes(name):
                known_by_suffix[suffix].append(name)
    suffixes_by_name = {name: _list_suffixes(name) for name in names if name not in matches}
    suffix_counts = Counter(suffix for suffixes in suffixes_by_name.values() for suffix in suffixes)
    for name, suffixes in suffixes_by_name.items():
        for suffix in reversed(suffixes):
            if candidates := known_by_suffix.get(suffix):
                if len(candidates) == 1 and suffix_counts[suffix] == 1:
                    shorter_length = min(len(suffixes), len(_split_name(candidates[0])))
                    matches[name] = NameMatch(candidates[0], len(suffix) < shorter_length)
                break
    return matches


def _list_suffixes(name: str) -> list[tuple[str, ...]]:
    components = _split_name(name)
    return [tuple(components[: count + 1]) for count in range(len(components))]
