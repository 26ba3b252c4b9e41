"""Labels and subjects that differ only in spelling."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from operator import attrgetter

from data_manifest.errors import DataError
from data_manifest.schema import RESERVED_LABELS, Annotation

# Between two digits, and as a sign, these characters carry meaning.
SEPARATOR = re.compile(r"[\s_]+(?!\d)|(?<!\d)[\s_]+|(?<=[^\W\d])[-.](?=\w)|[.,;:]+$")


def _remove_invisible_differences(label: str) -> str:
    """Convert full-width characters, and remove zero-width ones and repeated spaces."""
    text = unicodedata.normalize("NFKC", label)
    visible = (character for character in text if unicodedata.category(character) != "Cf")
    return " ".join("".join(visible).split())


@functools.lru_cache(maxsize=4096)
def get_spelling_key(name: str) -> str:
    """Return a key that ignores letter case, separators and final punctuation."""
    text = _remove_invisible_differences(name).casefold()
    return SEPARATOR.sub("", text) or text


_RESERVED_LABEL_BY_KEY = {get_spelling_key(label): label for label in RESERVED_LABELS}


def find_reserved_label(label: str) -> str | None:
    """Return the reserved label that `label` spells, such as `uncertain` for `Uncertain`."""
    return _RESERVED_LABEL_BY_KEY.get(get_spelling_key(label))


def choose_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Map each label to the most frequent one that looks the same, if that is another."""
    preferred_spellings: dict[str, str] = {}
    replacements = {}
    for label, _ in Counter(labels).most_common():
        key = find_reserved_label(label) or _remove_invisible_differences(label)
        if preferred_spellings.setdefault(key, label) != label:
            replacements[label] = preferred_spellings[key]
    return replacements


def _find_similar_names(
    annotations: Iterable[Annotation], get_name: Callable[[Annotation], str]
) -> str | None:
    """Describe the first two names that have one spelling key, or return None."""
    first_by_key: dict[str, Annotation] = {}
    for annotation in annotations:
        name = get_name(annotation)
        first = first_by_key.setdefault(get_spelling_key(name), annotation)
        if get_name(first) != name:
            return (
                f"{get_name(first)!r} ({first.location}) and {name!r} ({annotation.location}) "
                "differ only in letter case, spacing or punctuation"
            )
    return None


def check_spellings(annotations: Iterable[Annotation]) -> None:
    """Raise if two labels differ only in letter case, separators or final punctuation."""
    labelled_annotations = (annotation for annotation in annotations if annotation.is_labelled)
    if description := _find_similar_names(labelled_annotations, attrgetter("label")):
        raise DataError(
            f"the labels {description}; spell them alike, or merge or distinguish them with "
            "annotations.rename",
            code="similar-labels",
        )


def check_subject_spellings(annotations: Iterable[Annotation]) -> None:
    """Raise if two subjects differ only in letter case, separators or final punctuation."""
    if description := _find_similar_names(annotations, attrgetter("subject_name")):
        raise DataError(
            f"the subjects {description}; spell them alike, or rename one if they are two "
            "individuals",
            code="similar-subjects",
        )
