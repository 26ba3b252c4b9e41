import h5py
import numpy as np
import pytest

from vidrec.storage import hdf5


@pytest.fixture
def entry_path(tmp_path):
    path = tmp_path / "decode" / ("0" * 16) / "ab" / f"ab{'0' * 30}.h5"
    with hdf5.create_file(path, {}) as file:
        hdf5.write_dataset(file, "seconds", np.arange(3))
        hdf5.set_json(file, "summary", 3)
    return path


def read_seconds(path):
    with hdf5.open_file(path) as file:
        return file["seconds"][:].tolist()


@pytest.mark.parametrize("options", [{}, {"mode": "r+"}, {"locking": True}])
def test_entry_that_is_open_in_h5py_is_read(entry_path, options):
    with h5py.File(entry_path, **options) as file:
        assert hdf5.verify_file(entry_path) == 3
        assert hdf5.retry_on_corruption(lambda: read_seconds(entry_path)) == [0, 1, 2]
        assert file["seconds"][1] == 1
    assert entry_path.exists()


def test_truncated_entry_is_reported_as_corrupt(entry_path):
    entry_path.write_bytes(entry_path.read_bytes()[:500])
    with pytest.raises(hdf5.CorruptFileError) as error:
        read_seconds(entry_path)
    assert error.value.code == "corrupt-file"
