import sys

import pytest

from tests.support import run_command

# Writes 160 MB of features, reads them all, and prints the peak growth of resident memory in MB.
PROGRAM = """
from pathlib import Path
import numpy as np, psutil
from vidrec.features import store
from vidrec.storage import hdf5
from vidrec.storage.cache_namespace import CacheNamespace

def get_resident_megabytes():
    return psutil.Process().memory_info().rss >> 20

namespace = CacheNamespace(Path("cache"), "stage", {})
snippet_counts = {f"a{index:031}": 16 for index in range(40)}
for video_id in snippet_counts:
    with hdf5.create_file(namespace.get_path(video_id), {}) as file:
        store.write_features(file, [(np.zeros(16), np.ones((16, 1, 2**17), np.float16))])
store.write_feature_shard(Path("features/a.h5"), namespace, snippet_counts)

store.RESIDENT_BYTES = 16 << 20
baseline = get_resident_megabytes()
feature_store = store.FeatureStore(Path("features"), verify=True)
peak = 0
for features in feature_store.get_lazy_sequence(list(snippet_counts)):
    assert features.view(np.int16).all()
    peak = max(peak, get_resident_megabytes())
print(peak - baseline)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="requires madvise")
def test_reading_a_large_store_does_not_keep_it_in_memory(tmp_path):
    assert int(run_command(sys.executable, "-c", PROGRAM, cwd=tmp_path)) < 60
