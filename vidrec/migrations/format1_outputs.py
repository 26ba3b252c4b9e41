"""Reusing the stand-alone outputs of format 1 where they are correct."""

from vidrec.migrations.format1_files import is_format1_path
from vidrec.migrations.format1_video import has_incorrect_flow, has_incorrect_frames
from vidrec.standalone.output_directory import InputFile, OutputMetadata, OutputNamespace
from vidrec.storage import hdf5
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.frame_providers import open_frame_provider
from vidrec.video.source import VideoSource


def is_format1_summary(metadata: OutputMetadata) -> bool:
    return metadata.format_version == 1


def has_correct_format1_output(
    namespace: OutputNamespace,
    video: InputFile,
    options: DecodeOptions,
    *,
    uses_flow: bool,
    stores_flow: bool,
) -> bool:
    """Return whether the video has an intact output of format 1 that needs no recomputation."""
    path = namespace.get_path(video.name)
    if not is_format1_path(path) or hdf5.verify_file(path) != [video.content_id, namespace.id]:
        return False
    source = VideoSource(video.path)
    if has_incorrect_frames(source, options.frames.fps):
        return False
    if not uses_flow:
        return True
    flow_paths = [path] if stores_flow else []
    return not has_incorrect_flow(open_frame_provider(source, options), flow_paths)
