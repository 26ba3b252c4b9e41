"""Reading the JSON records in a state directory, which cannot be recomputed."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from data_manifest.io.json_files import read_json
from vidrec.errors import DataError


def read_record[T](path: Path, record_type: type[T], advice: str) -> T:
    """Parse and validate `path`. If it is corrupt, the error names it and ends with `advice`."""
    try:
        record = read_json(path)
        return TypeAdapter(record_type).validate_python(record)
    except (DataError, ValidationError) as error:
        raise DataError(f"{path}: corrupt record; {advice}", code="corrupt-file") from error
