"""The computed chunks of an unfinished recording, from which an interrupted batch resumes."""

from contextlib import suppress
from pathlib import Path

from vidrec.storage import hdf5
from vidrec.storage.files import delete_managed_paths
from vidrec.storage.ownership import STATE_DIRECTORY
from vidrec.tasks.timeline import ChunkArrays, TimelinePlan
from vidrec.versions import __version__
from vidrec.video.chunks import Chunk


class ChunkCheckpoints:
    """One file for each chunk of the recording `name`, in the output directory's state."""

    def __init__(self, output_directory: Path, name: str, plan: TimelinePlan) -> None:
        self._directory = output_directory / STATE_DIRECTORY / "chunks" / name
        self._signatures = [__version__, *plan.signatures]

    def _get_path(self, chunk: Chunk) -> Path:
        return self._directory / f"chunk{chunk.first}.h5"

    def save_chunk(self, chunk: Chunk, arrays: ChunkArrays) -> None:
        with hdf5.create_file(self._get_path(chunk), {}) as file:
            for name, array in arrays.items():
                hdf5.write_dataset(file, name, array)
            hdf5.set_json(file, "summary", [self._signatures, list(arrays)])

    def load_chunk(self, chunk: Chunk) -> ChunkArrays | None:
        """Return a chunk's arrays; None if the file is absent, corrupt or of other inputs."""
        with suppress(hdf5.CorruptFileError), hdf5.open_file(self._get_path(chunk)) as file:
            signatures, names = hdf5.get_json(file, "summary")
            if signatures == self._signatures:
                return {name: file[name][:] for name in names}
        return None

    def delete_files(self) -> None:
        delete_managed_paths(*self._directory.glob("chunk*.h5"))
