"""Cross-validation, and groups that are inferred."""

import numpy as np

from data_manifest.splits import automatic
from data_manifest.splits.appearance_groups import AppearanceDescriptors
from data_manifest.splits.group_inference import infer_clip_groups
from tests.data_manifest.support import get_warnings


def get_test_folds(manifest):
    return {
        sample.path: [s for s in manifest.splits if sample.subsets[s] == "test"]
        for sample in manifest.samples
    }


def infer_groups_by_name(videos):
    zero_descriptors = np.zeros((len(videos), 1))
    return infer_clip_groups(videos, AppearanceDescriptors(zero_descriptors, zero_descriptors))


def list_videos(*names, takes=2):
    return [f"{c}/{name}_{take}.mp4" for c in "ab" for name in names for take in range(takes)]


def test_cross_validation_tests_each_video_once_and_is_stable(scan_clips):
    manifest = scan_clips(
        list_videos("ana", "ben", "cy"), test_fraction=None, infer_groups=infer_groups_by_name
    ).manifest
    old_folds = get_test_folds(manifest)
    assert len(manifest.splits) == 3
    assert {len(folds) for folds in old_folds.values()} == {1}
    result = scan_clips(
        list_videos("ana", "di", "ed", "flo", takes=3),
        test_fraction=None,
        infer_groups=infer_groups_by_name,
    )
    manifest = result.manifest
    new_folds = get_test_folds(manifest)
    assert old_folds.items() <= new_folds.items()
    assert manifest.splits == list("12345")
    assert len({(path[2:4], *folds) for path, folds in new_folds.items()}) == 6
    assert result.split_method == "by source, as found by names"


def test_large_set_holds_out_a_fifth(scan_clips, monkeypatch):
    monkeypatch.setattr(automatic, "MAX_CROSS_VALIDATED_SAMPLES", 19)
    manifest = scan_clips(
        [f"{c}/{i}.mp4" for c in "ab" for i in range(10)], test_fraction=None
    ).manifest
    assert manifest.splits == ["1"]
    assert len(manifest.get_subset("1", "test")) == 4


def test_class_with_one_source_is_always_trained_on(scan_clips):
    result = scan_clips(
        [*list_videos("ana", "ben", "cy"), "c/di_0.mp4"],
        test_fraction=None,
        infer_groups=infer_groups_by_name,
    )
    manifest = result.manifest
    assert get_test_folds(manifest)["c/di_0.mp4"] == []
    assert get_warnings(result)["untested-videos"] == ["c/di_0.mp4"]


def test_fraction_replaces_folds_and_pattern_replaces_inferred_groups(scan_clips):
    scan_clips(
        list_videos("ana", "ben", "cy", "di"), test_fraction=None, infer_groups=infer_groups_by_name
    )
    assert scan_clips(test_fraction=0.25, infer_groups=infer_groups_by_name).manifest.splits == [
        "1"
    ]
    result = scan_clips(patterns={"group": r"_\d"}, infer_groups=infer_groups_by_name)
    manifest = result.manifest
    assert len({sample.path[-5] for sample in manifest.get_subset("1", "test")}) == 1
    assert result.split_method == "by group"


def test_ungrouped_split_is_kept_and_its_leak_is_reported(scan_clips):
    old_manifest = scan_clips(list_videos("ana", "ben", "cy", takes=4)).manifest
    result = scan_clips(infer_groups=infer_groups_by_name)
    manifest = result.manifest
    assert manifest == old_manifest
    assert result.split_method == "by video"
    assert "inferred-group-leak" in get_warnings(result)


def test_method_is_by_group_only_if_all_videos_have_one(scan_clips):
    files = list_videos("ana", "ben", "cy")
    lines = [f"{f},{f[0]},{f[2:4] * ('cy' not in f)}" for f in files]
    assert scan_clips(files, "\n".join(["video,label,group", *lines])).split_method.startswith(
        "by video"
    )
