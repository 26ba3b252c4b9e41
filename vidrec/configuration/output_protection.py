"""Protecting what a user has edited under artifacts/, before a stage or DVC replaces it."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from data_manifest.io.atomic import check_not_in_use
from vidrec.errors import DataError
from vidrec.storage import ownership
from vidrec.storage.artifacts import MODEL
from vidrec.storage.files import back_up_unverified_files
from vidrec.storage.ownership import Ownership
from vidrec.workspace.outputs import is_within, list_outputs
from vidrec.workspace.workspace import Workspace


def protect_outputs(workspace: Workspace, is_versioned: Callable[[Path], bool]) -> None:
    """Raise `DataError` if a stage would replace a user's file. Back up unverified outputs.

    `is_versioned` returns whether version control, and not an edit, may have put a file there.
    """
    outputs = list_outputs(workspace)
    for path in workspace.resolve_paths(workspace.settings.labels):
        if is_within(path, map(Path.resolve, outputs)):
            raise DataError(
                f"{path}: labels names an output that a stage replaces; copy it out of artifacts/",
                code="output-is-label-file",
            )
    ownerships = ownership.classify_files(*outputs)
    for path, state in ownerships.items():
        if state is Ownership.MODIFIED and is_versioned(path):
            ownerships[path] = Ownership.UNVERIFIED  # `dvc commit` may have stored an edit
    ownership.check_ownerships(ownerships)
    check_not_in_use(ownerships)
    if ownerships.get(workspace.artifacts_directory / MODEL.name) is Ownership.UNVERIFIED:
        from vidrec.model.archive import archive_model

        with suppress(ValueError):  # an invalid model.json has no id; it is backed up below
            archive_model(workspace.root)
    back_up_unverified_files(ownerships)
