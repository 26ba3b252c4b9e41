"""A recording's scores for each step, from which any threshold gives bouts, and their file."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vidrec.bouts.decoder import BoutDecoder
from vidrec.storage import hdf5
from vidrec.versions import get_provenance


class StepScores(NamedTuple):
    """With boxes, each array has a leading axis of subjects, until `select_subject`."""

    seconds: float  # the recording's duration
    scores: np.ndarray  # log probabilities [steps, states]
    blank: np.ndarray  # bool [steps]
    is_ood: np.ndarray  # bool [steps]: out of distribution

    @classmethod
    def stack_subjects(cls, all_scores: Sequence["StepScores"]) -> "StepScores":
        durations, *arrays = zip(*all_scores, strict=True)
        return cls(durations[0], *map(np.stack, arrays))

    def select_subject(self, index: int) -> "StepScores":
        return StepScores(self.seconds, self.scores[index], self.blank[index], self.is_ood[index])


def save_scores(
    path: Path,
    scores: StepScores,
    decoder: BoutDecoder,
    signatures: Sequence[str],
    model_id: str,
    subject_names: Sequence[str] = (),
) -> None:
    settings = {"step": decoder.step, "states": decoder.tracks.states, **get_provenance(model_id)}
    if subject_names:
        settings["subjects"] = list(subject_names)
    with hdf5.create_file(path, settings) as file:
        hdf5.write_dataset(file, "log_probabilities", scores.scores)
        hdf5.write_dataset(file, "blank", scores.blank)
        hdf5.write_dataset(file, "unfamiliar", scores.is_ood)
        hdf5.set_json(file, "summary", [scores.seconds, *signatures])


def load_scores(path: Path, signatures: Sequence[str] | None = None) -> StepScores | None:
    """Return the saved scores; None if the file is absent, corrupt or has other `signatures`."""
    with suppress(hdf5.CorruptFileError), hdf5.open_file(path) as file:
        seconds, *saved_signatures = hdf5.get_json(file, "summary")
        if signatures is None or saved_signatures == list(signatures):
            blank = file["blank"][:]
            # Files of vidrec 0.2.0 lack this dataset.
            is_ood = file["unfamiliar"][:] if "unfamiliar" in file else np.zeros_like(blank)
            return StepScores(seconds, file["log_probabilities"][:], blank, is_ood)
    return None
