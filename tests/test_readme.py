"""The README's commands, run from a built wheel beside a user's own pipeline.py, and its links."""

import os
import re
import shutil
import sys

import pytest

from pipeline import demo
from tests.support import ONE_EPOCH_OPTIONS, ROOT, build_set_options, read_csv_rows, run_command

README = (ROOT / "README.md").read_text(encoding="utf-8")
SHELL_BLOCKS = re.findall(r"```sh\n(vidrec .*?)```", README, re.DOTALL)


def copy_compiled_kernels(site_directory):
    """Copy Numba's cache, which is valid for sources of the same size and modification time."""
    for package in ("cuda_flow", "vidrec"):
        for path in (ROOT / package).rglob("*.py"):
            shutil.copystat(path, site_directory / path.relative_to(ROOT))
        for path in (ROOT / package).rglob("__pycache__/*.nb?"):
            shutil.copy(path, site_directory / path.relative_to(ROOT))


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """A directory into which the project's wheel is installed."""
    directory = tmp_path_factory.mktemp("wheel") / "site"
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", directory]
    run_command(sys.executable, "-m", "pip", "install", *options, ROOT, cwd=directory.parent)
    copy_compiled_kernels(directory)
    return directory


@pytest.fixture
def run_installed_command(site_directory, tmp_path):
    """A function that runs a command with the wheel, in a directory with two unlabelled videos."""
    for name in ("new.mp4", "lesson.mp4"):
        demo.write_video(tmp_path / name, demo.render_clip("wave", 7, "front", "near"))
    environment = {
        "PYTHONPATH": str(site_directory),
        "PATH": f"{site_directory / 'bin'}{os.pathsep}{os.environ['PATH']}",
    }

    def run_with_wheel(*arguments, **variables):
        return run_command(*arguments, cwd=tmp_path, env=environment | variables)

    return run_with_wheel


@pytest.mark.slow
@pytest.mark.network
def test_recording_commands_work_from_a_wheel(run_installed_command, tmp_path):
    demo.write_recordings(tmp_path / "recordings", actors=3, seconds=12)
    splits = "video,split\nactor0.mp4,train\nactor1.mp4,train\nactor2.mp4,test"
    (tmp_path / "splits.csv").write_text(splits)
    # No metric is checked, so one epoch is enough.
    script = SHELL_BLOCKS[0].replace("bouts.csv", " ".join(["bouts.csv", *ONE_EPOCH_OPTIONS]))

    run_installed_command("bash", "-e", "-c", script)

    assert read_csv_rows(tmp_path / "results/durations.csv")
    assert (tmp_path / "results/lesson.mp4.timeline.html").exists()


@pytest.mark.network
def test_clip_commands_and_python_example_work_from_a_wheel(
    run_installed_command, site_directory, synthetic_videos, tmp_path
):
    ignore_patterns = shutil.ignore_patterns("*_side_*", "*_angled_*", "actor3*")
    shutil.copytree(synthetic_videos, tmp_path / "videos", ignore=ignore_patterns)
    for name in ("pipeline.py", "stages.py"):
        (tmp_path / name).write_text("raise SystemExit('a file of the user was imported')")

    options = build_set_options("test_share=0.3", "streams.rgb.sampling.near=false")
    script = "".join(SHELL_BLOCKS[1:])
    script = script.replace("run videos", " ".join(["run videos", *options]))
    # Only this command gets workers, as each would load the backbones for the others.
    script = script.replace("extract-flow videos", "extract-flow videos/wave --workers 2")

    output = run_installed_command("bash", "-e", "-c", script, VIDREC_WORKERS="1")
    assert re.search(r"new\.mp4 +wave", output)

    [program] = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    output = run_installed_command(sys.executable, "-c", f"{program}print(vidrec.__file__)")
    assert "wave" in output
    assert str(site_directory) in output


def list_anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    text = re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))
    headings = re.findall(r"(?m)^#+ (.+)", text)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_relative_links_in_the_docs_resolve():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http)([^)]+)", page.read_text(encoding="utf-8")):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {link}"
            if anchor:
                assert anchor in list_anchors(target), f"{page.name}: {link}"
