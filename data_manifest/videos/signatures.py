"""File types by their first bytes. No decoder runs here, so no file can block the caller."""

import re
import warnings
from pathlib import Path

TIFF_SUFFIXES = (".tif", ".tiff")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Formats that store their frame rate where FFmpeg does not read it.
UNKNOWN_RATE_SIGNATURES = {b"\xed\xfe\0\0N": "Norpix .seq", b"LUCAM-RECORDER": "SER"}
VIDEO_SIGNATURE = re.compile(
    b"|".join(
        [
            rb"....(ftyp(?!M4[ABP] |hei[cx]|mif1|avif|crx )|moov|mdat|wide)",  # not audio or images
            rb"\x1a\x45\xdf\xa3",  # Matroska
            rb"RIFF....(AVI |CDXA)",
            rb"\x30\x26\xb2\x75\x8e\x66",  # ASF
            rb"\xb7\xd8\x00\x20\x37\x49",  # WTV
            rb"\x06\x0e\x2b\x34\x02\x05",  # MXF
            rb"\x1f\x07\x00[\x3f\xbf]",  # DV
            rb"OggS.*(theora|fishead|OVP80)",
            rb"(G.{187}){4}|(....G.{187}){4}",  # transport streams
            rb"\0\0\x01[\xba\xb3\xb0]",  # MPEG-1, 2 and 4
            rb"\0\0\0\x01([\x09\x27\x47\x67]|[\x40\x46]\x01)",  # H.264 and H.265
            rb"CI\x2c\0",  # Phantom
            rb"FLV\x01|\.RMF|DHAV|DAHUA|IMKH|DKIF|NSV[fs]|YUV4MPEG2|GIF8[79]a|nut/multimedia",
            *map(re.escape, UNKNOWN_RATE_SIGNATURES),
        ]
    ),
    re.DOTALL,
)


def read_file_header(path: Path) -> bytes:
    """Return the first 1,024 bytes, or b"" if `path` is unreadable or not a regular file."""
    try:
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                return file.read(1024)
    except OSError:
        pass
    return b""


def is_tiff_stack(path: Path) -> bool:
    """Return whether `path` is a TIFF file whose first two pages have the same size."""
    if not read_file_header(path).startswith(TIFF_SIGNATURES):
        return False
    from PIL.TiffImagePlugin import TiffImageFile

    try:
        with warnings.catch_warnings(action="ignore"), TiffImageFile(path) as tiff:
            if not tiff.is_animated:
                return False
            size = tiff.size
            tiff.seek(1)
            return tiff.size == size
    except Exception:  # Pillow raises many types; the decoder reports the cause later
        return False
