"""Reading the user's text and JSON files, within size limits."""

import gzip
import io
import json
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import webencodings

from data_manifest.errors import DataError
from data_manifest.schema import SourceLocation

MAX_TEXT_BYTES = 512 << 20
MAX_DOCUMENT_BYTES = 128 << 20  # applies to JSON and XML
SPREADSHEET_SUFFIXES = (".xls", ".xlsx", ".xlsm", ".xlsb", ".ods", ".numbers")


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Return the content of a file, decompressed if its suffix is `.gz`."""
    if not path.is_file():
        raise DataError(f"{path}: no such file", code="file-not-found")
    size_error = DataError(
        f"{path}: larger than the limit of {max_bytes >> 20} MB", code="limit-exceeded"
    )
    if path.stat().st_size > max_bytes:
        raise size_error
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            content = file.read(max_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{path}: invalid gzip file: {error}", code="malformed-file") from error
    if len(content) > max_bytes:
        raise size_error
    return content


def read_text(path: Path, encoding: str | None = None, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Decode a file by its byte-order mark or, without one, by `encoding`.

    `encoding` is the value of `annotations.encoding`. None stands for a file to which that setting
    does not apply, and which must be UTF-8.
    """
    if path.suffix.lower() in SPREADSHEET_SUFFIXES:
        raise DataError(f"{path}: save this spreadsheet as CSV", code="unknown-format")
    try:
        text, _ = webencodings.decode(read_bytes(path, max_bytes), encoding or "utf-8", "strict")
    except UnicodeDecodeError as error:
        advice = "save it as UTF-8"
        if encoding:
            advice += ", or set annotations.encoding to its encoding, such as windows-1252 or gbk"
        raise DataError(
            f"{path}: byte {error.start:,} is not valid {error.encoding}; {advice}",
            code="invalid-encoding",
        ) from error
    if "\0" in text:
        raise DataError(f"{path}: not text; save it as UTF-8", code="invalid-encoding")
    return str(text)


def read_lines(path: Path, encoding: str | None = None) -> Iterator[tuple[SourceLocation, str]]:
    """Yield the location and the stripped text of each line that is not blank."""
    for number, line in enumerate(io.StringIO(read_text(path, encoding), newline=None), 1):
        if text := line.strip():
            yield SourceLocation(path, line=number), text


def read_json_document(path: Path) -> Any:
    text = read_text(path, max_bytes=MAX_DOCUMENT_BYTES)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise DataError(
            f"{path}, line {error.lineno}: invalid JSON: {error.msg}", code="malformed-file"
        ) from error
    except ValueError as error:
        raise DataError(f"{path}: a number has too many digits", code="limit-exceeded") from error
    except RecursionError as error:
        raise DataError(f"{path}: nested too deeply", code="limit-exceeded") from error


def normalize_text(text: str) -> str:
    """Return `text` in Unicode form NFC, without leading and trailing spaces of any width."""
    return unicodedata.normalize("NFC", text.strip().strip("\ufeff\u200b").strip())
