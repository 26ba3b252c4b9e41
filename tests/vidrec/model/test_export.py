import json
import shutil

from tests.support import assert_refused, run_command


def parse_json_output(output):
    return json.loads(output[output.index("[\n") :])


def test_exported_model_predicts_offline_with_empty_hub_cache(workspace, run_cli, tmp_path):
    video_path = next(workspace.glob("videos/wave/*"))
    run_cli("export", "exported", cwd=workspace)
    output = run_cli("export", "exported", cwd=workspace, status=1)
    assert_refused(output, "exported", "output-exists")
    model_directory = shutil.move(workspace / "exported", tmp_path / "moved")
    assert "licence apache-2.0" in (model_directory / "LICENCES.md").read_text()
    assert "Apache License" in next(model_directory.glob("backbones/*/*/LICENSE")).read_text()

    empty_directory = str(tmp_path / "empty")
    environment = {
        "HF_HOME": empty_directory,
        "HF_HUB_CACHE": empty_directory,
        "HF_HUB_OFFLINE": "1",
    }
    arguments = ["predict", video_path, "--json"]
    output = run_command(
        "vidrec", *arguments, "--model", model_directory, cwd=tmp_path, env=environment
    )
    assert parse_json_output(output) == parse_json_output(run_cli(*arguments, cwd=workspace))
