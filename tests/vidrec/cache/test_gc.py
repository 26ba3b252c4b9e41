import shutil

from tests.support import get_modification_times

OTHER_FLOW_OPTIONS = ["--set", "flow.warps=2"]


def test_gc_deletes_only_unused_entries_and_dry_run_deletes_nothing(workspace, run_cli):
    required_times = get_modification_times(workspace / "cache")
    run_cli("extract-flow", *OTHER_FLOW_OPTIONS, cwd=workspace)
    (workspace / "cache/decode/unmanaged.h5").touch()
    previous_times = get_modification_times(workspace / "cache")
    assert " 36 " in run_cli("gc", "--dry-run", cwd=workspace)
    assert get_modification_times(workspace / "cache") == previous_times
    run_cli("gc", "--yes", cwd=workspace)
    remaining_times = get_modification_times(workspace / "cache")
    unused_paths = remaining_times.keys() - required_times.keys()
    assert unused_paths == {workspace / "cache/decode/unmanaged.h5"}
    assert required_times.items() <= remaining_times.items()
    (workspace / "videos/wave/actor0_front_near.mp4").unlink()
    run_cli("scan", cwd=workspace)
    run_cli("gc", "--yes", cwd=workspace)
    assert len(required_times.keys() - get_modification_times(workspace / "cache").keys()) == 4


def test_gc_keeps_entries_of_another_workspace(
    unprocessed_workspace, run_cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("VIDREC_CACHE", str(tmp_path / "shared"))
    other_workspace = shutil.copytree(unprocessed_workspace, tmp_path / "other")
    for root in (unprocessed_workspace, other_workspace):
        run_cli("scan", cwd=root)
        output = run_cli("extract-flow", *OTHER_FLOW_OPTIONS, cwd=root)
    assert "0 to do, 36 done" in output
    previous_times = get_modification_times(tmp_path / "shared")
    run_cli("gc", "--yes", cwd=unprocessed_workspace)
    assert get_modification_times(tmp_path / "shared") == previous_times
    run_cli("gc", "--yes", cwd=other_workspace)  # now neither uses that flow
    assert not get_modification_times(tmp_path / "shared/extract-flow")
    assert len(get_modification_times(tmp_path / "shared")) == 36
