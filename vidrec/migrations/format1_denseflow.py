"""Recognizing the denseflow output of format 1, whose images and lists have no signature."""

from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from vidrec.errors import VideoError
from vidrec.migrations.format1_files import is_format1_file
from vidrec.migrations.format1_video import has_incorrect_frames
from vidrec.standalone.denseflow_layout import (
    LIST_FILE_NAME,
    DenseflowMetadata,
    DenseflowOptions,
    format_lists,
)
from vidrec.standalone.output_directory import OutputNamespace
from vidrec.storage import hdf5, ownership
from vidrec.storage.files import write_text
from vidrec.video.source import VideoSource


def _list_record_directories(output_directory: Path) -> list[Path]:
    return list((output_directory / ownership.STATE_DIRECTORY).glob("denseflow*/"))


def list_format1_images(output_directory: Path, video_name: str) -> set[Path]:
    """Return the images that format 1 wrote for a video, according to its records."""
    names = set()
    for directory in _list_record_directories(output_directory):
        record_path = directory / f"{video_name}.h5"
        with suppress(hdf5.CorruptFileError), hdf5.open_file(record_path) as file:
            if is_format1_file(file):
                settings = hdf5.get_json(file, "settings")
                values = {field.name: settings[field.name] for field in fields(DenseflowOptions)}
                metadata = DenseflowMetadata(*hdf5.get_json(file, "summary"))
                names |= DenseflowOptions(**values).list_image_names(metadata.frame_count)
    return {output_directory / video_name / name for name in names}


def has_incorrect_format1_images(metadata: DenseflowMetadata, video_path: Path) -> bool:
    """Return whether format 1 wrote incorrect images. False if the video is now unreadable."""
    with suppress(VideoError):
        return metadata.format_version == 1 and has_incorrect_frames(VideoSource(video_path), None)
    return False


def adopt_format1_lists(output_directory: Path) -> None:
    """Register list.txt and classes.txt as managed files if they match the records."""
    for directory in _list_record_directories(output_directory):
        if ownership.is_managed(output_directory / LIST_FILE_NAME):
            return
        record_path = next(directory.rglob("*.h5"), None)
        if record_path is None:
            continue
        with suppress(hdf5.CorruptFileError, ownership.UnmanagedFileError):
            with hdf5.open_file(record_path) as file:
                settings = hdf5.get_json(file, "settings")
                options = DenseflowOptions(step=settings["step"])
            namespace = OutputNamespace.from_directory(
                output_directory, directory.name, settings, uses_records=True
            )
            for path, text in format_lists(namespace, options, {}, []).items():
                if path.exists():
                    write_text(path, text)  # raises UnmanagedFileError if the text differs
