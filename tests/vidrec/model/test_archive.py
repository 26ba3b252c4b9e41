import json
import shutil

from tests.released.archives import FORMAT2_DIRECTORY, extract_archive
from tests.support import assert_refused, build_set_options, read_csv_rows, read_metrics

VIDEO = "videos/wave/actor0_front_near.mp4"


def predict_video(run_cli, workspace, *options):
    output = run_cli("predict", VIDEO, "--json", *options, cwd=workspace)
    [result] = json.loads(output[output.index("[\n") :])
    return result


def test_earlier_model_is_available_by_id(workspace, run_cli):
    expected = predict_video(run_cli, workspace)
    run_cli("run", *build_set_options("streams.rgb.head.epochs=1"), cwd=workspace)
    assert read_metrics(workspace)["model"] != expected["model"]
    assert expected["model"] in run_cli("runs", cwd=workspace)
    assert predict_video(run_cli, workspace, "--model", expected["model"]) == expected


def test_model_of_earlier_release_is_archived_under_the_id_in_its_results(tmp_path, run_cli):
    workspace = extract_archive(FORMAT2_DIRECTORY / "workspaces.tar.xz", tmp_path) / "recordings"
    model_id = read_csv_rows(workspace / "predictions/durations.csv")[0]["model"]
    expected = {path.name: path.read_bytes() for path in workspace.glob("artifacts/model/*")}
    run_cli("scan", cwd=workspace)
    shutil.rmtree(workspace / "artifacts")
    archived_paths = (workspace / ".vidrec/models" / model_id).iterdir()
    assert {path.name: path.read_bytes() for path in archived_paths} == expected


def test_corrupt_run_record_is_named_and_skipped(workspace, run_cli):
    (workspace / ".vidrec/runs/0.json").write_text('{"time": "2027')
    output = run_cli("runs", cwd=workspace)
    assert read_metrics(workspace)["model"] in output
    assert "0.json" in output


def test_huge_number_in_model_metadata_is_reported(workspace, run_cli):
    path = workspace / "artifacts/model/model.json"
    path.write_text(path.read_text().replace('"splits": 1', f'"splits": {"9" * 100_000}'))
    assert_refused(run_cli("predict", VIDEO, cwd=workspace, status=1), "model.json", "corrupt-file")
