"""Matching a listed name to the path of a video, by text alone."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from data_manifest.errors import DataError, format_truncated_list
from data_manifest.videos.discovery import VIDEO_SUFFIXES

ABSOLUTE_PREFIX = re.compile(r"/|~|[a-z]+:/")


class SuffixMatch(NamedTuple):
    """The videos whose paths end with the same components as a listed name."""

    paths: list[str]
    component_count: int
    is_whole_path: bool  # the videos have no further components


class PathMatches(NamedTuple):
    path_by_name: dict[str, str]
    relocated_names: list[str]  # matched although their directories differ


def normalize_path(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/").casefold())


def _remove_video_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(VIDEO_SUFFIXES) else name


class PathMatcher:
    """Matches names to `paths`, which are relative to a directory called `root_name`.

    Letter case, separators, the extension and leading directories may differ, provided that one
    video is the best match.
    """

    def __init__(self, paths: Sequence[str], root_name: str) -> None:
        self._paths = dict.fromkeys(paths)
        self._root_component = f"/{normalize_path(root_name)}/"

    def __contains__(self, path: str) -> bool:
        return path in self._paths

    @cached_property
    def _paths_by_suffix(self) -> dict[str, list[str]]:
        """A key with a leading slash is a whole path; the others are proper suffixes."""
        index: dict[str, list[str]] = {}
        for path in self._paths:
            normalized_path = normalize_path(path)
            for name in {normalized_path, _remove_video_suffix(normalized_path)}:
                parts = name.split("/")
                suffixes = ("/".join(parts[start:]) for start in range(1, len(parts)))
                for key in (f"/{name}", *suffixes):
                    index.setdefault(key, []).append(path)
        return index

    @cached_property
    def _directory_names(self) -> set[str]:
        return {name for path in self._paths for name in normalize_path(path).split("/")[:-1]}

    def _look_up_paths(self, keys: Sequence[str]) -> list[str]:
        for key in (*keys, *map(_remove_video_suffix, keys)):
            if key in self._paths_by_suffix:
                return self._paths_by_suffix[key]
        return []

    def find_equivalent_path(self, path: str) -> str | None:
        """Return the one video whose whole path is `path`, but for case, slashes and extension."""
        if path in self._paths:
            return path
        paths = self._look_up_paths([f"/{normalize_path(path)}"])
        return paths[0] if len(paths) == 1 else None

    def find_candidates(self, name: str) -> list[str]:
        """Return the best matches for `name`, without regard to other listed names."""
        if paths := self._find_direct_matches(name):
            return paths
        match = self._match_longest_suffix(normalize_path(name))
        return match.paths if match else []

    def match_names(
        self, location_by_name: Mapping[str, object], known_paths: Mapping[str, str] = {}
    ) -> PathMatches:
        """Match the names of one list, of which those in `known_paths` are already resolved.

        An ambiguous name raises an error that starts with its location.
        """
        path_by_name = {}
        remaining_names = {}
        for name, location in location_by_name.items():
            if paths := self._find_direct_matches(name):
                path_by_name[name] = _get_only_path(paths, name, location)
            else:
                remaining_names[name] = location
        if not remaining_names:
            return PathMatches(path_by_name, [])
        matches = self._match_foreign_names(remaining_names, {**known_paths, **path_by_name})
        return PathMatches(path_by_name | matches.path_by_name, matches.relocated_names)

    def _find_direct_matches(self, name: str) -> list[str]:
        """Return the videos whose path ends with `name`, or follows the root's name in `name`."""
        if name in self._paths:
            return [name]
        normalized_path = normalize_path(name)
        whole_path = f"/{normalized_path}"
        root_matches = re.finditer(re.escape(self._root_component), whole_path)
        paths_below_root = [whole_path[match.end() - 1 :] for match in root_matches]
        return self._look_up_paths([whole_path, *paths_below_root, normalized_path])

    def _match_foreign_names(
        self, location_by_name: Mapping[str, object], known_paths: Mapping[str, str]
    ) -> PathMatches:
        """Match names from another machine, whose leading directories do not exist here.

        The other names show which directory there corresponds to the root. A name in a
        subdirectory of that one refers to exactly that subdirectory, and matches no other video.
        """
        matches = {}
        for name in location_by_name:
            if match := self._match_longest_suffix(normalize_path(name)):
                matches[name] = match
        known_roots = {_get_foreign_root(name, path) for name, path in known_paths.items()}
        likely_roots = known_roots | {
            _get_foreign_root(name, match.paths[0])
            for name, match in matches.items()
            if match.is_whole_path
        }
        taken_paths = set(known_paths.values())
        name_by_path: dict[str, str] = {}
        result = PathMatches({}, [])
        for name, match in sorted(matches.items(), key=lambda item: -item[1].component_count):
            roots = known_roots if match.is_whole_path else likely_roots
            if not roots.isdisjoint(_list_distant_ancestors(normalize_path(name))):
                continue
            if taken_paths.issuperset(match.paths):
                continue
            path = _get_only_path(match.paths, name, location_by_name[name])
            first_name = name_by_path.setdefault(path, name)
            if normalize_path(first_name) == normalize_path(name):
                result.path_by_name[name] = path
                if not match.is_whole_path:
                    result.relocated_names.append(name)
            elif matches[first_name].component_count == match.component_count:
                raise DataError(
                    f"{location_by_name[name]}: {name} and {first_name} "
                    f"({location_by_name[first_name]}) could each be {path}; "
                    f"write {path} in the rows that refer to it",
                    code="ambiguous-video",
                )
        return result

    def _match_longest_suffix(self, name: str) -> SuffixMatch | None:
        parts = name.split("/")
        for start in range(1, len(parts)):
            suffix = "/".join(parts[start:])
            if paths := self._look_up_paths([f"/{suffix}"]):
                if parts[start - 1] in self._directory_names:
                    return None
                return SuffixMatch(paths, len(parts) - start, is_whole_path=True)
            if paths := self._look_up_paths([suffix]):
                if ABSOLUTE_PREFIX.match(name) and self._directory_names.isdisjoint(parts[:start]):
                    return SuffixMatch(paths, len(parts) - start, is_whole_path=False)
                return None
        return None


def _get_only_path(paths: Sequence[str], name: str, location: object) -> str:
    if len(paths) > 1:
        raise DataError(
            f"{location}: {name} could be {format_truncated_list(paths)}; write its whole path",
            code="ambiguous-video",
        )
    return paths[0]


def _get_foreign_root(name: str, path: str) -> tuple[str, ...]:
    """Return the components of `name` that precede the matched `path`."""
    return tuple(normalize_path(name).split("/")[: -len(path.split("/"))])


def _list_distant_ancestors(name: str) -> Iterator[tuple[str, ...]]:
    """Yield the ancestors of `name` other than its parent. Those of a relative name include ()."""
    parts = tuple(name.split("/"))
    min_count = 1 if ABSOLUTE_PREFIX.match(name) else 0
    return (parts[:count] for count in range(min_count, len(parts) - 1))
