def test_repeated_single_value_option_is_rejected(run_cli, tmp_path):
    arguments = ["a.mp4", "--out", "flow", "--format", "video", "--format", "denseflow"]
    output = run_cli("extract-flow", *arguments, cwd=tmp_path, status=2)
    assert "--format" in output
    assert "takes one value, got 2" in output
