"""No command overwrites an output that a user has edited."""

import pytest
from ruamel.yaml import YAML

from tests.released.archives import FORMAT1_DIRECTORY, FORMAT2_DIRECTORY, extract_archive
from tests.support import ROOT, append_text, assert_refused, get_modification_times
from vidrec.migrations.dvc_pipeline import upgrade_pipeline
from vidrec.storage import signatures
from vidrec.storage.artifacts import ARTIFACTS, STREAM_DIRECTORIES

ADDED_ROW = "r1.mp4,jump,10.0,12.0,2.0,0.9999\r\n"


def list_text_outputs(workspace):
    """Return the tables, pages and JSON files under artifacts/, except the streams' records."""
    paths = (workspace / "artifacts").rglob("*")
    return [
        path
        for path in paths
        if path.suffix in (".csv", ".html", ".json")
        and ".vidrec" not in path.parts
        and path.stem not in STREAM_DIRECTORIES
    ]


def read_backups(directory, name):
    return [path.read_bytes() for path in directory.glob(f".vidrec/backups/*/{name}")]


def test_corrected_table_in_artifacts_is_not_overwritten(recording_workspace, run_cli):
    path = recording_workspace / "artifacts/bouts.csv"
    expected = append_text(path, ADDED_ROW)
    output = run_cli("run", cwd=recording_workspace, status=1)
    assert_refused(output, "bouts.csv", "modified-output")
    assert path.read_bytes() == expected
    path.rename(recording_workspace / "corrected.csv")
    run_cli("evaluate", cwd=recording_workspace)
    assert path.read_bytes() == expected.removesuffix(ADDED_ROW.encode())
    assert not (recording_workspace / "artifacts/.vidrec/backups").exists()


def test_single_stage_keeps_every_kind_of_edited_output(workspace, run_cli):
    paths = list_text_outputs(workspace)
    assert len(paths) == 14
    for path in paths:
        original_bytes = path.read_bytes()
        expected = append_text(path, " ")
        assert_refused(run_cli("evaluate", cwd=workspace, status=1), path.name, "modified-output")
        assert path.read_bytes() == expected
        path.write_bytes(original_bytes)


def test_output_is_refused_as_label_file(recording_workspace, run_cli):
    output = run_cli(
        "scan", "--set", "labels=artifacts/bouts.csv", cwd=recording_workspace, status=1
    )
    assert_refused(output, "bouts.csv", "output-is-label-file")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("archive_path", "subdirectory", "name"),
    [
        (FORMAT1_DIRECTORY / "workspace.tar.xz", ".", "predictions.csv"),
        (FORMAT2_DIRECTORY / "workspaces.tar.xz", "recordings", "bouts.csv"),
    ],
)
def test_output_of_earlier_release_is_backed_up_once(
    archive_path, subdirectory, name, tmp_path, run_cli
):
    artifacts_directory = extract_archive(archive_path, tmp_path) / subdirectory / "artifacts"
    expected = append_text(artifacts_directory / name, ADDED_ROW)
    run_cli("scan", cwd=artifacts_directory.parent)
    backup_times = get_modification_times(artifacts_directory, ".vidrec/backups/**/*")
    run_cli("scan", cwd=artifacts_directory.parent)
    assert read_backups(artifacts_directory, name) == [expected]
    assert get_modification_times(artifacts_directory, ".vidrec/backups/**/*") == backup_times


def test_edited_timeline_page_is_kept(recording_workspace, run_cli):
    arguments = ["predict", "new.mp4", "--out", "out"]
    run_cli(*arguments, cwd=recording_workspace)
    path = recording_workspace / "out/new.mp4.timeline.html"
    expected = append_text(path, "<p>Checked.</p>")
    output = run_cli(*arguments, cwd=recording_workspace, status=1)
    assert_refused(output, path.name, "modified-output")
    record_path = recording_workspace / "out/.vidrec/written" / path.name
    record_path.unlink()  # earlier releases recorded no checksum
    run_cli(*arguments, cwd=recording_workspace)
    assert read_backups(recording_workspace / "out", path.name) == [expected]


def test_current_signatures_match_what_stages_write(
    trained_clip_workspace, trained_recording_workspace, monkeypatch
):
    monkeypatch.setattr(signatures, "RELEASED_SIGNATURES", ())
    for path in (
        *list_text_outputs(trained_clip_workspace),
        *list_text_outputs(trained_recording_workspace),
    ):
        assert signatures.find_signature(path).is_editable, path


def read_stages(path):
    definitions = YAML(typ="safe").load(path)["stages"]
    return {name: definition.get("do", definition) for name, definition in definitions.items()}


def get_output_options(stage):
    outputs = stage["outs"] + stage.get("metrics", [])
    return {path: options for output in outputs for path, options in output.items()}


def test_pipeline_lists_each_artifact_under_its_stage():
    stages = read_stages(ROOT / "dvc.yaml")
    for spec in ARTIFACTS:
        if spec.is_stage_output("clips"):
            top_level_name = spec.name.partition("/")[0]
            assert get_output_options(stages[spec.stage])[f"artifacts/{top_level_name}"]["persist"]


@pytest.mark.parametrize("directory", [FORMAT1_DIRECTORY, FORMAT2_DIRECTORY])
def test_pipeline_of_earlier_release_is_upgraded(directory, tmp_path):
    user_stage = "stages:\n  # My own stage.\n  plot:\n    cmd: python plot.py\n    outs: [a.png]\n"
    path = tmp_path / "dvc.yaml"
    path.write_text((directory / "dvc.template").read_text().replace("stages:\n", user_stage))
    upgrade_pipeline(tmp_path)
    assert user_stage in path.read_text()
    stages = read_stages(path)
    del stages["plot"]
    for stage in stages.values():
        assert all(options["persist"] for options in get_output_options(stage).values())
    assert "artifacts/scan.json" in stages["decode"]["deps"]


def test_current_pipeline_is_not_rewritten(tmp_path):
    (tmp_path / "dvc.yaml").write_bytes((ROOT / "dvc.yaml").read_bytes())
    expected_times = get_modification_times(tmp_path, "dvc.yaml")
    upgrade_pipeline(tmp_path)
    assert get_modification_times(tmp_path, "dvc.yaml") == expected_times
