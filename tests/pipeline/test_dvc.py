import json
import re
import shutil

import pytest
from ruamel.yaml import YAML

from tests.support import (
    ROOT,
    append_text,
    assert_refused,
    encode_video,
    get_modification_times,
    read_csv_rows,
    read_metrics,
    run_command,
)
from vidrec.configuration.dvc_setup import render_pipeline

GIT_AUTHOR_OPTIONS = ["-c", "user.name=test", "-c", "user.email=test@example.com"]


def run_repro(directory, *arguments, env=None):
    """Run `dvc repro`, and return the names of the stages that ran."""
    output = run_command("dvc", "repro", *arguments, cwd=directory, env=env)
    return re.findall(r"Running stage '(.+)'", output)


@pytest.fixture(scope="module")
def committed_workspace(trained_clip_workspace, tmp_path_factory, run_cli):
    """A workspace after `vidrec init`, `dvc repro` and a first commit."""
    directory = tmp_path_factory.mktemp("dvc") / "workspace"
    shutil.copytree(trained_clip_workspace, directory, ignore=shutil.ignore_patterns("artifacts"))
    run_cli("init", "videos", cwd=directory)
    assert len(run_repro(directory)) == 10
    run_command("git", "add", ".", cwd=directory)
    run_command("git", *GIT_AUTHOR_OPTIONS, "commit", "-m", "First", cwd=directory)
    return directory


@pytest.fixture
def dvc_workspace(committed_workspace, tmp_path):
    return shutil.copytree(committed_workspace, tmp_path / "copy")


def test_demo_has_the_pipeline_that_init_writes():
    assert (ROOT / "dvc.yaml").read_text() == render_pipeline("clips")


def test_pipeline_for_recordings_keeps_their_tables():
    document = YAML(typ="safe").load(render_pipeline("recordings"))
    outputs = document["stages"]["evaluate"]["outs"]
    assert {"artifacts/bouts.csv": {"persist": True}} in outputs
    assert {"artifacts/durations.csv": {"persist": True}} in outputs
    assert document["plots"][1]["artifacts/plots/training.csv"]["y"] == "loss"


def read_without_dates(path):
    return re.sub(rb"\d{4}-\d\d-\d\d", b"", path.read_bytes())


def test_repro_matches_run_and_git_tracks_no_data(committed_workspace, trained_clip_workspace):
    for path in (trained_clip_workspace / "artifacts").rglob("*.*"):
        if ".vidrec" in path.parts:
            continue
        dvc_path = committed_workspace / path.relative_to(trained_clip_workspace)
        assert read_without_dates(dvc_path) == read_without_dates(path), path
    expected_params = (trained_clip_workspace / "params.yaml").read_text()
    assert (committed_workspace / "params.yaml").read_text() == expected_params
    assert "analytics = false" in (committed_workspace / ".dvc/config").read_text().lower()
    tracked_files = run_command("git", "ls-files", cwd=committed_workspace)
    assert not re.search(r"\.(mp4|h5|safetensors)|^cache", tracked_files, re.MULTILINE)
    metrics_table = run_command("dvc", "metrics", "show", cwd=committed_workspace)
    assert "fused.top1" in metrics_table
    assert max(map(len, metrics_table.splitlines())) <= 80


def test_repro_recomputes_only_a_new_video(dvc_workspace):
    environment = {"VIDREC_SCHEDULER": "tcp://127.0.0.1:1", "VIDREC_WORKERS": "3"}
    assert run_repro(dvc_workspace, env=environment) == ["scan"]
    previous_times = get_modification_times(dvc_workspace / "cache")
    encode_video(dvc_workspace / "videos/wave/actor1_new_.mp4")
    assert run_repro(dvc_workspace, "extract-flow") == ["scan", "decode", "extract-flow"]
    times = get_modification_times(dvc_workspace / "cache")
    assert len(times.items() - previous_times.items()) == 2


def test_head_experiment_reruns_that_head_and_evaluate(dvc_workspace):
    git_identity = {
        f"GIT_{role}_{field}": "test"
        for role in ("AUTHOR", "COMMITTER")
        for field in ("NAME", "EMAIL")
    }
    output = run_command(
        "dvc",
        "exp",
        "run",
        "-S",
        "streams.flow.head.rate=0.01",
        cwd=dvc_workspace,
        env=git_identity,
    )
    assert re.findall(r"Running stage '(.+)'", output) == ["scan", "train-head@flow", "evaluate"]
    run_command("dvc", "plots", "show", cwd=dvc_workspace)
    assert "held_out_top1" in (dvc_workspace / "dvc_plots/index.html").read_text()


def pull_into_clone(workspace, directory):
    """Push the workspace's outputs, and return a clone that has them but has no videos."""
    run_command("dvc", "remote", "add", "-d", "store", directory / "remote", cwd=workspace)
    run_command("git", *GIT_AUTHOR_OPTIONS, "commit", "-am", "Remote", cwd=workspace)
    run_command("dvc", "push", cwd=workspace)
    run_command("git", "clone", workspace, "clone", cwd=directory)
    run_command("dvc", "pull", cwd=directory / "clone")
    return directory / "clone"


def test_pulled_outputs_survive_repro_and_train_heads_without_videos(
    dvc_workspace, tmp_path, run_cli
):
    clone = pull_into_clone(dvc_workspace, tmp_path)
    run_command("dvc", "repro", cwd=clone, status=255)
    expected_rows = read_csv_rows(dvc_workspace / "artifacts/manifest.csv")
    assert read_csv_rows(clone / "artifacts/manifest.csv") == expected_rows
    shutil.rmtree(clone / "artifacts/heads")
    run_cli("train-head", cwd=clone)
    run_cli("evaluate", cwd=clone)
    assert not (clone / "videos").exists()
    assert read_metrics(clone) == read_metrics(dvc_workspace)


def test_init_keeps_videos_out_of_a_repository_with_an_existing_gitignore(
    synthetic_videos, tmp_path, run_cli
):
    shutil.copytree(synthetic_videos, tmp_path / "clips [new]")
    run_command("git", "init", cwd=tmp_path)
    (tmp_path / ".gitignore").write_text("*.log")
    run_cli("init", "clips [new]", cwd=tmp_path)
    assert "mp4" not in run_command("git", "status", "--untracked-files", cwd=tmp_path)
    assert (tmp_path / ".gitignore").read_text() == "*.log"


def test_first_flow_stream_runs_extract_flow(dvc_workspace):
    text = (dvc_workspace / "params.yaml").read_text()
    (dvc_workspace / "params.yaml").write_text(text.replace("input: flow", "input: rgb"))
    run_repro(dvc_workspace, "extract-flow")
    assert not read_csv_rows(dvc_workspace / "artifacts/flow.csv")
    (dvc_workspace / "params.yaml").write_text(text)
    run_repro(dvc_workspace, "extract-flow")
    assert len(read_csv_rows(dvc_workspace / "artifacts/flow.csv")) == 36


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("manifest.csv", []), ("plots/confusion.csv", ["--single-item", "evaluate"])],
)
def test_repro_keeps_edited_output(dvc_workspace, name, arguments):
    path = dvc_workspace / "artifacts" / name
    expected = append_text(path, "edited,row\r\n")
    output = run_command("dvc", "repro", *arguments, cwd=dvc_workspace, status=255)
    assert "[modified-output]" in output
    assert path.read_bytes() == expected


def test_output_restored_by_dvc_is_replaceable_until_edited(dvc_workspace, run_cli):
    for record_path in (dvc_workspace / "artifacts/.vidrec/written").rglob("*.*"):
        record_path.write_text("0" * 64)  # as if another run had preceded `dvc checkout`
    path = dvc_workspace / "artifacts/plots/training.csv"
    versioned_content = path.read_bytes()
    append_text(path, "edited,row\r\n")
    assert_refused(run_cli("scan", cwd=dvc_workspace, status=1), "training.csv", "modified-output")
    path.write_bytes(versioned_content)
    run_cli("scan", cwd=dvc_workspace)


def test_changed_region_invalidates_decode(dvc_workspace, run_cli):
    params_path = dvc_workspace / "params.yaml"
    params_path.write_text(
        params_path.read_text().replace("region: null", "region: [0, 0, 0.5, 1]")
    )
    run_cli("scan", cwd=dvc_workspace)
    output = run_command("dvc", "status", "--json", "decode", cwd=dvc_workspace)
    assert "decode" in json.loads(output)
