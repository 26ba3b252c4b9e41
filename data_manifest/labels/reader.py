"""Reading one entry of the `labels` setting: a label file, or a directory of them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from data_manifest.errors import DataError
from data_manifest.io.tables import find_sheet_table, find_text_table
from data_manifest.io.text import read_json_document
from data_manifest.io.workbook import WORKBOOK_SUFFIXES, read_sheets
from data_manifest.labels.formats import elan, find_format
from data_manifest.labels.formats.base import (
    DEFAULT_SPLIT,
    SUBSET_BY_NAME,
    LabelSource,
    ParseContext,
)
from data_manifest.labels.formats.benchmark_lists import HMDB_LIST_NAME, UCF_LIST_NAME
from data_manifest.labels.formats.boris_project import PROJECT_SUFFIXES
from data_manifest.schema import Annotation, SourceLocation

LIST_SUFFIXES = (".txt", ".csv", ".tsv", *WORKBOOK_SUFFIXES)
JSON_SUFFIXES = (".json", *PROJECT_SUFFIXES)
TOOL_SUFFIXES = (elan.SUFFIX, *PROJECT_SUFFIXES)


def read_annotations(path: Path, context: ParseContext) -> list[Annotation]:
    """Return the annotations of a file or directory, with the video names as they are listed."""
    if path.is_dir():
        return _read_directory(path, context)
    return _read_file(path, context)


def _has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    """Return whether a file has one of `suffixes`. Hidden files and Excel's locks never do."""
    return path.name.lower().endswith(suffixes) and not path.name.startswith((".", "~$"))


def _open_sources(path: Path, context: ParseContext) -> dict[str, LabelSource | None]:
    """Return a workbook's sheets by title, None for one without labels; or a file under ""."""

    def is_header(names: list[str]) -> bool:
        return bool(names) and find_format(LabelSource(path, names)) is not None

    name = path.name.lower()
    if name.endswith(JSON_SUFFIXES):
        return {"": LabelSource(path, document=read_json_document(path) or {})}
    if name.endswith(elan.SUFFIX):
        return {"": LabelSource(path)}
    if not name.endswith(WORKBOOK_SUFFIXES):
        table = find_text_table(path, is_header, context.options.encoding)
        return {"": LabelSource(path, table.header if table else (), table)}
    sources: dict[str, LabelSource | None] = {}
    for title, sheet in read_sheets(path).items():
        table = find_sheet_table(SourceLocation(path, f"sheet {title}"), sheet, is_header)
        sources[title] = LabelSource(path, table.header, table) if table else None
    return sources


def _read_source(source: LabelSource, context: ParseContext) -> list[Annotation]:
    label_format = find_format(source)
    if not label_format:
        raise DataError(
            f"{source.path}: is not from BORIS, Label Studio, ActivityNet or THUMOS",
            code="unknown-format",
        )
    context.has_recording_format |= label_format.codes_recordings
    try:
        return list(label_format.read(source, context))
    except DataError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        # A field of the document is missing, or has the wrong type.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise DataError(
            f"{source.path}: not a valid {label_format.name} file: {cause[:200]}",
            code="malformed-file",
        ) from error


def _read_file(path: Path, context: ParseContext) -> list[Annotation]:
    return _read_sources(path, _open_sources(path, context), context)


def _read_sources(
    path: Path, sources: dict[str, LabelSource | None], context: ParseContext
) -> list[Annotation]:
    """Return the annotations of a file's sheets. A source of None is skipped with a warning."""
    titles = [title for title, source in sources.items() if source]
    if not titles:
        raise DataError(
            f"{path}: no visible sheet has a header with the columns video and label",
            code="unknown-format",
        )
    titles_name_subsets = len(titles) > 1 and all(map(_find_subset_in_name, titles))
    annotations: list[Annotation] = []
    for title, source in sources.items():
        if not source:
            context.add_warning(
                title,
                "skipped sheets, which are hidden or lack the columns video and label",
                code="skipped-sheets",
            )
        elif titles_name_subsets:
            annotations += _set_default_subset(_read_source(source, context), title)
        else:
            annotations += _read_source(source, context)
    return annotations


def _find_subset_in_name(name: str) -> str | None:
    words = (word.removesuffix("list") for word in re.findall("[a-z]+", name.casefold()))
    return next((SUBSET_BY_NAME[word] for word in words if word in SUBSET_BY_NAME), None)


def _set_default_subset(annotations: Iterable[Annotation], name: str) -> Iterator[Annotation]:
    """Assign the subset in the file or sheet `name` to annotations that have none."""
    subset = _find_subset_in_name(name)
    split_match = re.search(r"split_?0*(\d+)", name.casefold())
    split = split_match[1] if split_match else DEFAULT_SPLIT
    for annotation in annotations:
        if subset and not annotation.subsets:
            annotation = replace(annotation, subsets={split: subset})
        yield annotation


def _is_from_annotation_tool(sources: dict[str, LabelSource | None]) -> bool:
    formats = (find_format(source) for source in sources.values() if source)
    return any(label_format and label_format.codes_recordings for label_format in formats)


def _find_split_lists(directory: Path, context: ParseContext) -> Sequence[Path]:
    """Return the lists of a benchmark, or those named for subsets; none beside a tool's files."""
    entries = sorted(directory.iterdir())
    files = [file for file in entries if _has_suffix(file, LIST_SUFFIXES)]
    for pattern in (UCF_LIST_NAME, HMDB_LIST_NAME):
        if list_paths := [file for file in files if pattern.fullmatch(file.name)]:
            return list_paths
    if any(_has_suffix(file, TOOL_SUFFIXES) for file in entries):
        return []
    list_paths = [file for file in files if _find_subset_in_name(file.name)]
    if any(_is_from_annotation_tool(_open_sources(file, context)) for file in list_paths):
        return []
    return _remove_exported_workbooks(list_paths, context)


def _remove_exported_workbooks(files: Sequence[Path], context: ParseContext) -> list[Path]:
    """Return `files` without the workbooks that have a text export of the same name."""
    text_stems = {
        file.with_suffix("") for file in files if not _has_suffix(file, WORKBOOK_SUFFIXES)
    }
    remaining_files = []
    for file in files:
        if _has_suffix(file, WORKBOOK_SUFFIXES) and file.with_suffix("") in text_stems:
            context.add_warning(
                file.name,
                "skipped workbooks, beside a list of the same name",
                code="skipped-workbooks",
            )
        else:
            remaining_files.append(file)
    return remaining_files


def _read_directory(directory: Path, context: ParseContext) -> list[Annotation]:
    """Return the annotations of the split lists or, without any, of annotation tools' files."""
    annotations: list[Annotation] = []
    list_paths = _find_split_lists(directory, context)
    for file in list_paths:
        annotations += _set_default_subset(_read_file(file, context), file.name)
    if list_paths:
        return annotations
    for file in sorted(directory.rglob("*")):
        name = file.relative_to(directory).as_posix()
        if "/." in f"/{name}" or not _has_suffix(
            file, LIST_SUFFIXES + JSON_SUFFIXES + TOOL_SUFFIXES
        ):
            continue
        # DeepEthogram stores its own model's output beside the labels.
        is_candidate = not file.stem.endswith("_predictions") and not _has_suffix(file, (".txt",))
        sources = _open_sources(file, context) if is_candidate else {}
        if _is_from_annotation_tool(sources):
            annotations += _read_sources(file, sources, context)
        else:
            context.add_warning(name, "skipped files in a label directory", code="skipped-files")
    if not annotations:
        raise DataError(
            f"{directory}: contains no list with train, val or test in its name, and no labels "
            "from an annotation tool; name one file",
            code="no-labels",
        )
    return annotations
