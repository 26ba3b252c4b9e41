import pickle

import pytest
from torch.utils.data import DataLoader

from tests.support import read_csv_rows
from vidrec import Features
from vidrec.errors import DataError


def test_pickled_dataset_yields_features_times_and_labels(trained_clip_workspace):
    predictions = read_csv_rows(trained_clip_workspace / "artifacts/predictions.csv")
    dataset = pickle.loads(pickle.dumps(Features.open(trained_clip_workspace, "rgb", "test")))
    batch = next(iter(DataLoader(dataset, 100)))
    labels = [dataset.classes[index] for index in batch["label"]]
    assert batch["video"] == [row["video"] for row in predictions]
    assert labels == [row["label"] for row in predictions]
    assert batch["features"].shape == (9, 4, 1024)
    assert batch["features"].std(0).mean() > 0
    assert batch["seconds"][0].tolist() == pytest.approx([0.12, 0.36, 0.6, 0.84])


def test_dataset_has_all_videos_by_default(trained_clip_workspace):
    assert len(Features.open(trained_clip_workspace, "flow")) == 36


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"stream": "depth"}, "unknown-stream"),
        ({"stream": "rgb", "split": "9"}, "unknown-split"),
        ({"stream": "rgb", "side": "training"}, "unknown-subset"),
    ],
)
def test_invalid_argument_is_rejected(trained_clip_workspace, arguments, code):
    with pytest.raises(DataError) as error_info:
        Features.open(trained_clip_workspace, **arguments)
    assert error_info.value.code == code
