"""The marker that identifies a label file as a model's output, and detects later corrections.

The marker has a checksum of the labels that the model gave one video. It is stored in a field
that annotation tools preserve, so that it survives saving, exporting and copying.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from data_manifest.schema import Authorship, Bout, normalize_subject

MODEL_MARKER = "Model-labelled by vidrec"


class OutputStatus(Enum):
    """A file's status according to the `.vidrec` directory beside it."""

    UNRECORDED = auto()
    UNMODIFIED = auto()
    MODIFIED = auto()


class Provenance(NamedTuple):
    authorship: Authorship
    content_id: str = ""  # identifies the predicted video


def _compute_checksum(bouts: Iterable[Bout]) -> str:
    """Hash labels, subjects, and times to the millisecond, the precision of BORIS and ELAN."""
    entries = []
    for bout in bouts:
        entry = [" ".join(bout.label.split()), round(1000 * bout.start), round(1000 * bout.end)]
        if subject := normalize_subject(bout.subject):
            entry.append(subject)
        entries.append(entry)
    return hashlib.sha256(json.dumps(sorted(entries)).encode()).hexdigest()[:12]


def format_marker(bouts: Iterable[Bout], content_id: str = "", generator: str = "") -> str:
    """Return the marker for `bouts`, whose times must be those that the file will contain.

    `generator` names the model and vidrec's version.
    """
    generator_field = f" ({generator})" if generator else ""
    content_field = f" content={content_id}" if content_id else ""
    return f"{MODEL_MARKER}{generator_field}{content_field} checksum={_compute_checksum(bouts)}"


def parse_marker(text: str, bouts: Iterable[Bout], status: OutputStatus) -> Provenance:
    """Return who made `bouts`, from the field `text` that may contain a marker.

    `status` decides for a marker without a checksum, as format 2 wrote them.
    """
    if MODEL_MARKER not in text:
        return Provenance(Authorship.PERSON)
    fields = dict(re.findall(r"\b(content|checksum)=([0-9a-f]+)", text))
    if "checksum" in fields:
        is_unchanged = fields["checksum"] == _compute_checksum(bouts)
    else:
        is_unchanged = status is OutputStatus.UNMODIFIED
    if is_unchanged:
        return Provenance(Authorship.UNCHANGED_PREDICTION, fields.get("content", ""))
    return Provenance(Authorship.CORRECTED_PREDICTION, fields.get("content", ""))
