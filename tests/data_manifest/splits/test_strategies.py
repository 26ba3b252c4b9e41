import os
import random

import pytest

from data_manifest.io.content_hash import compute_content_ids
from data_manifest.splits.partition import list_held_out_folds
from tests.data_manifest.support import get_warnings, raises_code

GROUPS = {"group": r"g\d+"}


def get_subsets(manifest):
    return {sample.path: sample.subsets["1"] for sample in manifest.samples}


@pytest.mark.parametrize("seed", range(12))
def test_automatic_splits_and_folds_never_leak(scan_clips, seed):
    rng = random.Random(seed)
    has_shared_groups = seed % 2  # actors perform every class, or each group has one
    files = {
        f"c{c}/g{g + 100 * c * (not has_shared_groups)}_{i}.mp4": str(rng.random())
        for c in range(rng.randint(2, 5))
        for g in range(rng.randint(6, 12))
        for i in range(rng.randint(1, 4))
    }
    duplicates = rng.sample(sorted(files), 2)
    result = scan_clips(files | dict.fromkeys(duplicates, "same"), patterns=GROUPS, seed=seed)
    manifest = result.manifest
    folds = list_held_out_folds(manifest, "1", seed)
    part = get_subsets(manifest) | {
        sample.path: i for i, fold in enumerate(folds) for sample in fold
    }
    assert len({(sample.group, part[sample.path]) for sample in manifest.samples}) == len(
        {sample.group for sample in manifest.samples}
    )
    assert part[duplicates[0]] == part[duplicates[1]]
    assert all(sample.subsets["1"] == "train" for fold in folds for sample in fold)
    assert len(folds) >= 3
    assert 0.08 < len(manifest.get_subset("1", "test")) / len(files) < 0.45
    assert "split-leak" not in get_warnings(result)


def test_each_class_gets_its_fraction_and_keeps_a_training_video(scan_clips):
    counts = {"big": 40, "small": 8, "two": 2, "one": 1}
    manifest = scan_clips(
        [f"{label}/{i}.mp4" for label, n in counts.items() for i in range(n)]
    ).manifest
    test_labels = [sample.label for sample in manifest.get_subset("1", "test")]
    assert [test_labels.count(label) for label in counts] == [10, 2, 1, 0]


def test_new_and_renamed_videos_keep_existing_assignments(scan_clips, tmp_path):
    before = get_subsets(scan_clips([f"{c}/{i}.mp4" for c in "ab" for i in range(12)]).manifest)
    (tmp_path / "videos/b").rename(tmp_path / "videos/z")
    after = get_subsets(scan_clips([f"a/new{i}.mp4" for i in range(9)]).manifest)
    assert {name: after[name.replace("b/", "z/")] for name in before} == before


def test_split_file_edits_apply_unless_they_leak(scan_clips, tmp_path):
    files = [f"{c}/g{g}.mp4" for c in "ab" for g in range(4)]
    (tmp_path / "splits.csv").write_text("Video;Split\r\na\\g0.mp4;Test\r\na/g1.mp4;unused\r\n")
    subsets = get_subsets(scan_clips(files, patterns=GROUPS).manifest)
    assert subsets["a/g0.mp4"] == subsets["b/g0.mp4"] == "test"
    assert "a/g1.mp4" not in subsets
    text = (tmp_path / "splits.csv").read_text()
    (tmp_path / "splits.csv").write_text(text.replace("b/g0.mp4,test", "b/g0.mp4,train"))
    with raises_code("split-file-leak", "splits.csv", "g0"):
        scan_clips(patterns=GROUPS)


def test_listed_split_is_kept_and_leaks_are_reported(scan_clips):
    files = {
        "train/a/g1.mp4": "1",
        "test/a/g1.mp4": "2",
        "train/b/g2.mp4": "3",
        "test/b/g3.mp4": "3",
    }
    result = scan_clips(files, patterns=GROUPS)
    manifest = result.manifest
    assert len(manifest.get_subset("1", "test")) == 2
    group_leak, content_leak = get_warnings(result)["split-leak"]
    assert "g1" in group_leak
    assert "test/b/g3.mp4" in content_leak
    assert "train/b/g2.mp4" in content_leak


def test_duplicate_in_two_classes_is_reported(scan_clips):
    files = {f"{c}/{i}.mp4": f"{c}{i}" for c in "ab" for i in range(4)} | {"b/copy.mp4": "a0"}
    [conflict] = get_warnings(scan_clips(files))["conflicting-duplicates"]
    assert "a/0.mp4" in conflict
    assert "b/copy.mp4" in conflict


def test_column_holds_out_chosen_values_or_each_in_turn(scan_clips):
    files = {f"{c}/cam{n}_{i}.mp4": f"{c}{n}{i}" for c in "ab" for n in range(3) for i in range(2)}
    files["a/cam2_copy.mp4"] = "a00"
    views = {"view": r"cam\d"}
    manifest = scan_clips(files, patterns=views, test_column="view").manifest
    assert manifest.splits == ["cam0", "cam1", "cam2"]
    assert {sample.get_value("view") for sample in manifest.get_subset("cam1", "test")} == {"cam1"}
    assert "a/cam2_copy.mp4" not in [sample.path for sample in manifest.get_subset("cam0", "train")]
    manifest = scan_clips(patterns=views, test_column="view", test_values=["cam0", "cam1"]).manifest
    assert len(manifest.get_subset("cam0+cam1", "test")) == 8
    with raises_code("unknown-test-value", "cam9"):
        scan_clips(patterns=views, test_column="view", test_values=["cam9"])


def test_pattern_must_match_every_video(scan_clips):
    with raises_code("pattern-mismatch", "b/x.mp4"):
        scan_clips(["a/g1.mp4", "b/x.mp4"], patterns=GROUPS)


def test_content_ids_are_recomputed_only_for_changed_files(tmp_path):
    paths, counts = [tmp_path / "a", tmp_path / "b"], []
    for path in paths:
        path.write_text("old")

    def compute_ids():
        return compute_content_ids([*map(str, paths)], tmp_path / "memo", counts.append)

    assert compute_ids() == compute_ids()
    assert counts == [2]
    state = paths[0].stat()
    while paths[0].stat().st_ctime_ns == state.st_ctime_ns:  # same size and date, as `cp -p` leaves
        paths[0].write_text("new")
        os.utime(paths[0], ns=(state.st_atime_ns, state.st_mtime_ns))
    assert len(set(compute_ids().values())) == 2
    assert counts == [2, 1]


def test_unusable_split_is_not_saved(scan_clips):
    files = [f"{c}/g{g}.mp4" for c in "ab" for g in range(4)]
    with raises_code("no-test-data"):
        scan_clips(files, patterns={"group": "g"})
    assert len(scan_clips(patterns=GROUPS).manifest.get_subset("1", "test")) == 2


def test_unused_videos_stay_out_of_a_split_by_column(scan_clips):
    files = [f"{c}/g{g}.mp4" for c in "ab" for g in range(3)]
    table = "".join(f"{f},{f[0]},{'unused' if 'g2' in f else 'train'}\n" for f in files)
    manifest = scan_clips(
        files, "video,label,split\n" + table, patterns=GROUPS, test_column="group"
    ).manifest
    assert manifest.splits == ["g0", "g1"]
    assert len(manifest.samples) == 4


@pytest.mark.parametrize("column", ["group", "video"])
def test_videos_with_ranges_are_held_out_in_turn(scan_clips, column):
    files = ["x/1.mp4", "x/2.mp4", "x/3.mp4"]
    table = "video,label,start,end\n" + "".join(f"{f},a,0,1\n{f},b,1,2\n" for f in files)
    manifest = scan_clips(files, table, test_column=column).manifest
    assert [
        [sample.path for sample in manifest.get_subset(s, "test")] for s in manifest.splits
    ] == [[name] * 2 for name in files]
    assert scan_clips(
        files, table, test_column=column, test_values=["x/2.mp4"]
    ).manifest.splits == ["x/2.mp4"]


def create_grouped_table(groups):
    rows = [f"g{i // 2}_{i}.mp4,{'ab'[i % 2]},{group}" for i, group in enumerate(groups)]
    return [row.split(",")[0] for row in rows], "\n".join(["video,label,group", *rows])


@pytest.mark.parametrize("column", [None, "group"])
def test_groups_from_merged_cells_are_rejected(scan_clips, column):
    files, table = create_grouped_table(["ann", "", "bob", "", "cat", ""])
    with raises_code("merged-group-cells", "line 3", "g0_1.mp4", "ann"):
        scan_clips(files, table, test_column=column)
    assert not scan_clips(files, table, patterns=GROUPS, test_column=column).warnings


def test_videos_without_a_group_are_reported(scan_clips):
    result = scan_clips(*create_grouped_table(["ann", "ann", "", "", "cat", "cat"]))
    assert get_warnings(result)["missing-groups"] == ["g1_2.mp4", "g1_3.mp4"]
