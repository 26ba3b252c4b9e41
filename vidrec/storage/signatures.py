"""Recognising the formats that vidrec writes, by a file's path and first bytes.

A signature holds after DVC or a user has copied the file. It does not show whether the file was
edited since.
"""

import codecs
import re
from pathlib import Path
from typing import NamedTuple

from vidrec.storage.artifacts import ARTIFACTS, FAILURE_COLUMNS, PLOT_DPI, ArtifactSpec

JPEG_COMMENT = b"Written by vidrec"
HEADER_BYTES = 4096
METRES_PER_INCH = 0.0254


class Signature(NamedTuple):
    path_pattern: str  # matches the last components of the path
    header_pattern: bytes
    is_editable: bool = False  # users open this format in a spreadsheet or an editor


_HTML_HEADER = rb'.*<meta name="generator" content="vidrec">'
_PNG_HEADER = rb"\x89PNG.*Matplotlib.*pHYs" + re.escape(
    round(PLOT_DPI / METRES_PER_INCH).to_bytes(4)
)


def _build_csv_header(columns: tuple[str, ...]) -> bytes:
    """Match these first columns, with the optional column `subject` after `video`."""
    pattern = re.escape(",".join(columns).encode()) + rb"[,\r]"
    return re.sub(rb"^video,", rb"video,(subject,)?", pattern)


def _build_json_header(keys: tuple[str, ...]) -> bytes:
    """Match an object with these top-level keys, in any order, as `write_json` indents it."""
    return rb"\{" + b"".join(rb'(?=.*\n  "%b": )' % key.encode() for key in keys)


def _build_signature(spec: ArtifactSpec) -> Signature:
    header_patterns = {
        ".csv": _build_csv_header(spec.fields),
        ".json": _build_json_header(spec.fields),
        ".html": _HTML_HEADER,
        ".png": _PNG_HEADER,
    }
    path_pattern = "[^/]+".join(map(re.escape, f"artifacts/{spec.name}".split("*")))
    return Signature(path_pattern, header_patterns[Path(spec.name).suffix], is_editable=True)


CURRENT_SIGNATURES = (
    *map(_build_signature, ARTIFACTS),
    Signature(
        r"failures(\.\d+-of-\d+)?\.csv", _build_csv_header(FAILURE_COLUMNS), is_editable=True
    ),
    Signature(r"[^/]+\.timeline\.html", _HTML_HEADER, is_editable=True),
    Signature(r"[^/]+\.timeline\.png", _PNG_HEADER, is_editable=True),
    Signature(
        r"(weights|features|heads)\.json", _build_json_header(("format_version", "settings"))
    ),
    Signature(r"[^/]+\.h5", rb"\x89HDF.*format_version.*settings"),
    Signature(
        r"(split\d+|backbone|[\w-]+\.(head|tuned|backbone|familiar))\.safetensors",
        rb'.{8}\{"__metadata__":\{"vidrec"',
    ),
    Signature(r"(img|flow_[xy](_[pm]\d+)?)_\d{5,}\.jpg", rb"\xff\xd8.*" + JPEG_COMMENT),
)
# What vidrec 0.1.0 and 0.2.0 wrote. These patterns do not follow later changes of a format.
_RELEASED_HEADERS = {
    r"artifacts/(scan|model/model)\.json": rb'\{\s+"format_version": \d+,\s+"(settings|classes)"',
    r"artifacts/(metrics|summary)\.json": rb'\{\s+"fused": \{[^{}]+\},\s+"streams"',
    r"artifacts/manifest\.csv": rb"video,label,group,start,end,depth,content,depth_content,split:",
    r"artifacts/(decode|flow|features/[^/]+/index)\.csv": rb"video,id,\w+,reason\r\n",
    r"artifacts/predictions\.csv": rb"video,split,label,predicted,score,[\w-]+_predicted,",
    r"artifacts/suspects\.csv": rb"video,label,suggested,score\r\n",
    r"artifacts/bouts\.csv": rb"video,label,start,end,duration,score\r\n",
    r"artifacts/durations\.csv": rb"video,label,seconds,count,mean_seconds,first_start,true_",
    r"artifacts/plots/confusion\.csv": rb"label,predicted\r\n",
    r"artifacts/plots/training\.csv": rb"head,epoch,loss,held_out_\w+\r\n",
    r"artifacts/compare\.csv": rb"stream,variant,top1,low,high,spread,gain,gain_margin\r\n",
    r"artifacts/report\.html": rb".*<title>vidrec report</title>",
    r"failures(\.\d+-of-\d+)?\.csv": rb"video,reason\r\n",
    r"(artifacts/compare|[^/]+\.timeline)\.png": rb"\x89PNG.*Matplotlib.*pHYs\0\0\x10\xeb",
}
RELEASED_SIGNATURES = tuple(
    Signature(*item, is_editable=True) for item in _RELEASED_HEADERS.items()
)
# In a stream's directory, vidrec writes only X.h5, where X is one hex digit, and *.scores.h5.
_USERS_HDF5_PATH = re.compile(
    r"/artifacts/(features|heads|weights|model)/.*(?<!/[0-9a-f])(?<!\.scores)\.h5$"
)


def find_signature(path: Path, content_path: Path | None = None) -> Signature | None:
    """Return the signature of the file at `path`, or of `content_path` once it is moved there."""
    posix_path = path.absolute().as_posix()
    if _USERS_HDF5_PATH.search(posix_path):
        return None
    for signature in (*CURRENT_SIGNATURES, *RELEASED_SIGNATURES):
        if re.search(f"/{signature.path_pattern}$", posix_path):
            with (content_path or path).open("rb") as file:
                header = file.read(HEADER_BYTES).removeprefix(codecs.BOM_UTF8)
            if re.match(signature.header_pattern, header, re.DOTALL):
                return signature
    return None
