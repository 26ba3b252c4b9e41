import ast

import pytest

from tests.support import ROOT
from vidrec import DataError
from vidrec.storage import files
from vidrec.storage.ownership import UnmanagedFileError, get_record_path

DESTRUCTIVE_METHODS = {"unlink", "rmdir", "rename", "move", "move_into"}
DESTRUCTIVE_FUNCTIONS = {
    "os": {"remove", "removedirs", "unlink", "rmdir", "rename", "renames", "replace"},
    "shutil": {"rmtree", "move"},
    "atomic": {"delete_path"},
}


def is_destructive(node):
    """Return whether an AST node imports or calls a function that deletes or renames a path."""
    match node:
        case ast.ImportFrom(module=str(module), names=names):
            functions = DESTRUCTIVE_FUNCTIONS.get(module.rpartition(".")[2], ())
            return any(alias.name in functions for alias in names)
        case ast.Attribute(value=ast.Name(id=module), attr=name) if module in DESTRUCTIVE_FUNCTIONS:
            return name in DESTRUCTIVE_FUNCTIONS[module]
        case ast.Attribute(value=ast.Name(id="Path"), attr=name):
            return name in DESTRUCTIVE_METHODS | {"replace"}
        case ast.Call(func=ast.Attribute(attr="replace"), args=[_], keywords=[]):
            return True  # str.replace takes two arguments, and dataclasses.replace takes keywords
        case ast.Call(func=ast.Attribute(attr=name)):
            return name in DESTRUCTIVE_METHODS
    return False


def has_destructive_call(source):
    return any(map(is_destructive, ast.walk(ast.parse(source))))


def test_written_file_is_replaced_until_it_is_modified(tmp_path):
    path = tmp_path / "table.csv"
    files.write_text(path, "one")
    files.write_text(path, "two")
    path.write_text("two, corrected")
    with pytest.raises(UnmanagedFileError):
        files.write_text(path, "three")
    with pytest.raises(UnmanagedFileError):
        files.delete_managed_paths(path)
    assert path.read_text() == "two, corrected"
    assert sorted(child.name for child in tmp_path.iterdir()) == [".vidrec", "table.csv"]


def test_truncated_checksum_record_is_named(tmp_path):
    path = tmp_path / "table.csv"
    files.write_text(path, "one")
    record_path = get_record_path(path)
    record_path.write_bytes(record_path.read_bytes()[:20])
    with pytest.raises(DataError) as error:
        files.write_text(path, "two")
    assert error.value.code == "corrupt-file"
    assert str(record_path) in str(error.value)
    assert path.read_text() == "one"


def test_directory_with_unmanaged_file_is_not_deleted(tmp_path):
    model_file = tmp_path / "artifacts/model/model.json"
    files.write_json(model_file, {"format_version": 1, "classes": []})
    (tmp_path / "artifacts/model/.DS_Store").write_text("x")
    user_file = tmp_path / "artifacts/model/backup.json"
    user_file.write_bytes(model_file.read_bytes())
    with pytest.raises(UnmanagedFileError) as error:
        files.delete_managed_paths(model_file.parent)
    assert error.value.path == user_file
    assert model_file.exists()
    user_file.unlink()
    files.delete_managed_paths(model_file.parent)
    assert not model_file.parent.exists()


def test_partial_download_is_not_deleted_as_temporary_file(tmp_path):
    (tmp_path / ".movie.partial").write_text("download")
    (tmp_path / f".{'a' * 32}.partial").write_text("interrupted write")
    files.delete_temporary_files(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [".movie.partial"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("path.replace(target)", True),
        ("path.move(target)", True),
        ("map(Path.unlink, paths)", True),
        ("os.replace(source, target)", True),
        ("from shutil import rmtree", True),
        ("from data_manifest.io.atomic import delete_path", True),
        ("text.replace('a', 'b')", False),
        ("names.remove(name)", False),
    ],
)
def test_destructive_calls_are_detected(source, expected):
    assert has_destructive_call(source) == expected


def test_only_atomic_and_guarded_writes_delete_or_rename():
    actual = {
        path.relative_to(ROOT).as_posix()
        for package in ("pipeline", "stages", "vidrec", "cuda_flow", "data_manifest")
        for path in (ROOT / package).rglob("*.py")
        if has_destructive_call(path.read_text("utf-8"))
    }
    assert actual == {"data_manifest/io/atomic.py", "vidrec/storage/files.py"}
