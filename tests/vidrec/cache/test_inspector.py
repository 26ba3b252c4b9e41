from tests.support import InProcessRunner, get_modification_times
from vidrec.cache.builder import build_stage
from vidrec.cache.inspector import get_workspace_status
from vidrec.settings.params_file import load_settings
from vidrec.workspace.workspace import Workspace


def open_workspace(root):
    return Workspace(root, load_settings(root / "params.yaml"))


def test_status_estimates_the_size_of_decoded_frames_and_counts_entries(
    unprocessed_workspace, run_cli
):
    workspace = open_workspace(unprocessed_workspace)
    assert get_workspace_status(workspace) is None
    run_cli("scan", cwd=unprocessed_workspace)
    initial_status = get_workspace_status(workspace).stages[0]
    assert initial_status.title == "decode"
    assert initial_status.done_count == 0
    assert initial_status.pending_count == 36

    [result] = build_stage(workspace, InProcessRunner(), "decode")

    assert set(result.summaries.values()) == {24}
    final_status = get_workspace_status(workspace).stages[0]
    assert final_status.done_count == 36
    assert final_status.pending_count == 0
    assert final_status.pending_bytes == 0
    entry_paths = get_modification_times(unprocessed_workspace / "cache/decode")
    assert final_status.size_bytes == sum(path.stat().st_size for path in entry_paths)
    assert 0.5 < initial_status.pending_bytes / final_status.size_bytes < 2
