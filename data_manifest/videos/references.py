"""Resolving a label file's references to videos: an existing path first, and a name last."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Container, Mapping
from pathlib import Path
from typing import NamedTuple

from data_manifest.errors import DataError, ScanWarning, warn_about
from data_manifest.schema import SourceLocation, VideoReference
from data_manifest.videos.collection import VideoCollection
from data_manifest.videos.path_matching import normalize_path

type ReferenceKey = tuple[Path, VideoReference]  # a label file, and a reference in it


class _ExistingPath(NamedTuple):
    path: str  # relative to the video root, or absolute if `is_external`
    is_external: bool


def _make_absolute(link: str, label_file: Path) -> str:
    link = link.replace("\\", "/")
    # The functions of os.path are several times faster than pathlib, for lists of 250,000 rows.
    directory = os.path.dirname(label_file)  # noqa: PTH120
    return os.path.abspath(os.path.join(directory, link)).replace(os.sep, "/")  # noqa: PTH100, PTH118


def _follow_link(link: str, label_file: Path, videos: VideoCollection) -> _ExistingPath | None:
    absolute_path = _make_absolute(link, label_file)
    relative_path = videos.get_relative_path(absolute_path)
    if relative_path and (path := videos.matcher.find_equivalent_path(relative_path)):
        return _ExistingPath(path, is_external=False)
    is_network_path = re.match(r"[\\/]{2}", link)  # testing it would connect to that host
    if not is_network_path and os.path.exists(absolute_path):  # noqa: PTH110
        return _ExistingPath(absolute_path, is_external=True)
    return None


def _find_existing_path(key: ReferenceKey, videos: VideoCollection) -> _ExistingPath | None:
    label_file, reference = key
    for link in reference.links:
        if target := _follow_link(link, label_file, videos):
            return target
    if reference.name in videos.matcher:
        return _ExistingPath(reference.name, is_external=False)
    if path := videos.matcher.find_equivalent_path(reference.name):
        return _ExistingPath(path, is_external=False)
    return _follow_link(reference.name, label_file, videos)


def _get_file_name(reference: VideoReference) -> str:
    return posixpath.basename(normalize_path(reference.name))


def _find_candidate_beside_file(key: ReferenceKey, videos: VideoCollection) -> str | None:
    """Return the video in the label file's directory, if the name matches it among others."""
    label_file, reference = key
    candidates = videos.matcher.find_candidates(reference.name)
    if len(candidates) < 2:
        return None
    target = _follow_link(_get_file_name(reference), label_file, videos)
    return target.path if target and target.path in candidates else None


def find_video(reference: VideoReference, label_file: Path, videos: VideoCollection) -> str | None:
    """Return the likely path of one reference, without regard to the other references."""
    target = _find_existing_path((label_file, reference), videos)
    if target and not target.is_external:
        return target.path
    candidates = videos.matcher.find_candidates(reference.name)
    if len(candidates) == 1:
        return candidates[0]
    return _find_candidate_beside_file((label_file, reference), videos)


class ResolvedReferences(NamedTuple):
    paths: dict[ReferenceKey, str]
    external_keys: set[ReferenceKey]  # unresolved, because they name a file outside the collection
    warnings: list[ScanWarning]


def resolve_references(
    locations: Mapping[ReferenceKey, SourceLocation],
    videos: VideoCollection,
    accepted_paths: Container[str],
) -> ResolvedReferences:
    """Resolve the references of one label source. Those to absent videos get no path.

    A video in `accepted_paths` may stand in for an external file with different content.
    """
    paths = {}
    external_paths = {}
    for key in locations:
        target = _find_existing_path(key, videos)
        if target and target.is_external and not key[1].allows_external_path:
            external_paths[key] = target.path
        elif target:
            paths[key] = target.path

    unresolved_keys = [key for key in locations if key not in paths]
    if unresolved_keys:
        name_counts = Counter((file, _get_file_name(reference)) for file, reference in locations)
        for key in unresolved_keys:
            is_unique_in_file = name_counts[key[0], _get_file_name(key[1])] == 1
            if is_unique_in_file and (path := _find_candidate_beside_file(key, videos)):
                paths[key] = path

    known_paths = {reference.name: path for (_, reference), path in paths.items()}
    unresolved_keys = [key for key in unresolved_keys if key not in paths]
    location_by_name = {key[1].name: locations[key] for key in reversed(unresolved_keys)}
    matches = videos.matcher.match_names(location_by_name, known_paths)
    for key in unresolved_keys:
        if key[1].name in matches.path_by_name:
            paths[key] = matches.path_by_name[key[1].name]

    stand_ins = {
        key: paths[key]
        for key in external_paths
        if key in paths and paths[key] not in accepted_paths
    }
    _check_stand_ins(stand_ins, external_paths, locations, videos)
    warnings = warn_about(
        (f"{name} is {matches.path_by_name[name]}" for name in sorted(matches.relocated_names)),
        "videos found in another directory than the listed one",
        code="relocated-videos",
    )
    return ResolvedReferences(paths, external_paths.keys() - paths.keys(), warnings)


def _check_stand_ins(
    stand_ins: Mapping[ReferenceKey, str],
    external_paths: Mapping[ReferenceKey, str],
    locations: Mapping[ReferenceKey, SourceLocation],
    videos: VideoCollection,
) -> None:
    """Raise unless each video that matched by name is a copy of the external file."""
    if not stand_ins:
        return
    compared_paths = [*stand_ins.values(), *(external_paths[key] for key in stand_ins)]
    content_ids = videos.compute_content_ids(compared_paths)
    for key, path in stand_ins.items():
        if content_ids[path] != content_ids[external_paths[key]]:
            raise DataError(
                f"{locations[key]}: the labels are for {external_paths[key]}, which is outside the "
                f"video directories and differs from {path}. Add its directory to `videos` or, if "
                f"{path} is a re-encoding of it, add {path} to annotations.accept_changed",
                code="content-mismatch",
            )
