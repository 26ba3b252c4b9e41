import pytest

pytest.register_assert_rewrite("tests.data_manifest.support")

from tests.data_manifest.support import Dataset  # noqa: E402


@pytest.fixture
def dataset(tmp_path):
    return Dataset(tmp_path)


@pytest.fixture
def scan_clips(dataset):
    return dataset.scan_clips
