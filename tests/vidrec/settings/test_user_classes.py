"""A user's head and backbone, exactly as docs/extending.md shows them."""

import re

import pytest

from tests.support import ROOT, build_set_options, read_csv_rows, run_command

USER_CLASS_OPTIONS = build_set_options(
    "streams.flow=null",
    "streams.rgb.head.name=mine:Maximum",
    "streams.rgb.backbone={name: 'mine:Tiny'}",
)


def test_user_classes_train_and_a_model_imports_them_only_if_allowed(workspace, run_cli):
    page = (ROOT / "docs/extending.md").read_text()
    [code] = re.findall(r"```python\n(# mine.py.*?)```", page, re.DOTALL)
    (workspace / "mine.py").write_text(code + "open('imported', 'w').close()\n")
    run_command("vidrec", "run", *USER_CLASS_OPTIONS, "--workers", "2", cwd=workspace)
    row = read_csv_rows(workspace / "artifacts/predictions.csv")[0]
    (workspace / "imported").unlink()
    arguments = ["predict", f"videos/{row['video']}", "--csv", "out.csv"]
    assert "--allow-import mine" in run_cli(*arguments, cwd=workspace, status=1)
    output = run_cli(*arguments, "--allow-import", "other", cwd=workspace, status=1)
    assert "--allow-import mine" in output
    assert not (workspace / "imported").exists()
    run_cli(*arguments, "--allow-import", "mine", cwd=workspace)
    score = float(read_csv_rows(workspace / "out.csv")[0]["score"])
    assert score == pytest.approx(float(row["score"]), abs=1e-3)

    (workspace / "mine.py").write_text(code + "# changed\n")
    assert "`vidrec extract-features" in run_cli("evaluate", cwd=workspace, status=1)
