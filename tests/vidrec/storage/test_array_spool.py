import tracemalloc
from contextlib import closing

import numpy as np

from vidrec.storage import array_spool
from vidrec.storage.array_spool import ArraySpool

MEGABYTE = 1 << 20


def create_arrays(value):
    return {"vectors": np.full((512, 1024), value, np.float16), "blank": np.arange(3) == value}


def test_arrays_leave_memory_and_read_back_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr(array_spool, "MAX_MEMORY_BYTES", 2 * MEGABYTE)
    tracemalloc.start()
    with closing(ArraySpool(tmp_path)) as spool:
        mappings = []
        for value in range(16):
            mappings.append(spool.add_arrays(create_arrays(value)))
            np.testing.assert_equal(dict(mappings[value // 2]), create_arrays(value // 2))
        retained_bytes, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert retained_bytes < 4 * MEGABYTE  # of 16 that were added
        assert "novelty" not in mappings[0]
    assert list(tmp_path.iterdir()) == []
