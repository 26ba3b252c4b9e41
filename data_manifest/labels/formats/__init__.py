"""The registry of label formats. Each has a module, and an entry in LABEL_FORMATS."""

from data_manifest.labels.formats.activitynet import ActivityNetFormat
from data_manifest.labels.formats.base import LabelFormat, LabelSource, WritableLabelFormat
from data_manifest.labels.formats.benchmark_lists import (
    Hmdb51Format,
    KineticsFormat,
    PlainListFormat,
    Ucf101Format,
)
from data_manifest.labels.formats.boris_project import BorisProjectFormat
from data_manifest.labels.formats.boris_table import BorisTableFormat
from data_manifest.labels.formats.deepethogram import DeepEthogramFormat
from data_manifest.labels.formats.elan import ElanFormat
from data_manifest.labels.formats.label_studio import LabelStudioFormat
from data_manifest.labels.formats.table import TableFormat

# The first format that matches a source reads it.
LABEL_FORMATS: tuple[LabelFormat, ...] = (
    Ucf101Format(),
    Hmdb51Format(),
    BorisProjectFormat(),
    ElanFormat(),
    ActivityNetFormat(),
    LabelStudioFormat(),
    BorisTableFormat(),
    TableFormat(),
    KineticsFormat(),
    DeepEthogramFormat(),
    PlainListFormat(),
)
WRITABLE_FORMATS = {
    label_format.option_name: label_format
    for label_format in LABEL_FORMATS
    if isinstance(label_format, WritableLabelFormat)
}


def find_format(source: LabelSource) -> LabelFormat | None:
    for label_format in LABEL_FORMATS:
        if label_format.matches(source):
            return label_format
    return None
