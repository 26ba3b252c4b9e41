import pytest


@pytest.fixture
def write_table(tmp_path):
    """Return a function that writes lines to a file, and returns its path."""

    def write(name, *lines):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(lines) + "\n", "utf-8")
        return path

    return write
