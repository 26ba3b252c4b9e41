"""Parsing an ELAN document: its tiers, and the times of their annotations."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from data_manifest.errors import DataError
from data_manifest.intervals import Interval
from data_manifest.io.text import MAX_DOCUMENT_BYTES, read_bytes

MAX_DEPTH = 32  # nesting of elements, and of dependent tiers


class TierEntry(NamedTuple):
    id: str
    value: str
    interval: Interval | None  # None if its times cannot be determined
    is_interpolated: bool  # it is one of several equal parts of its parent
    is_reference: bool  # it has no time slots


@dataclass(frozen=True)
class Tier:
    name: str
    participant: str  # inherited from the parent tier if it has none
    annotator: str  # inherited from the parent tier if it has none
    is_dependent: bool
    entries: list[TierEntry]


def parse_xml(path: Path) -> Element:
    """Parse a file that has no DOCTYPE, whose entities could name files or expand without limit."""
    builder = TreeBuilder()
    depth = 0

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > MAX_DEPTH:
            raise DataError(f"{path}: nested more than {MAX_DEPTH} deep", code="limit-exceeded")
        builder.start(tag, attributes)

    def end_element(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def reject_doctype(*_: object) -> None:
        raise DataError(
            f"{path}: has a DOCTYPE, which ELAN never writes; remove it", code="malformed-file"
        )

    parser = expat.ParserCreate()
    parser.StartElementHandler = start_element
    parser.EndElementHandler = end_element
    parser.CharacterDataHandler = builder.data
    parser.StartDoctypeDeclHandler = reject_doctype
    try:
        parser.Parse(read_bytes(path, MAX_DOCUMENT_BYTES), True)  # noqa: FBT003
    except expat.ExpatError as error:
        raise DataError(f"{path}: invalid XML: {error}", code="malformed-file") from error
    return builder.close()


def _divide_evenly(start: float, end: float, count: int) -> list[float]:
    """Return the `count` + 1 boundaries of equal parts."""
    return [start + (end - start) * index / count for index in range(count)] + [end]


def _get_value(annotation: Element) -> str:
    return " ".join(annotation.findtext("ANNOTATION_VALUE", "").split())


class _TierParser:
    """Determines annotation times. A tier must be parsed after its parent."""

    def __init__(self, root: Element) -> None:
        self._slot_times: dict[str, float] = {
            slot.attrib["TIME_SLOT_ID"]: int(slot.attrib["TIME_VALUE"]) / 1000
            for slot in root.iterfind("TIME_ORDER/TIME_SLOT")
            if "TIME_VALUE" in slot.attrib
        }
        self._aligned_slots = set(self._slot_times)
        self._entries: dict[str, TierEntry] = {}

    def parse_entries(self, tier: Element) -> list[TierEntry]:
        entries = [*self._parse_alignable_entries(tier), *self._parse_references(tier)]
        self._entries.update((entry.id, entry) for entry in entries)
        return entries

    def _parse_alignable_entries(self, tier: Element) -> Iterator[TierEntry]:
        annotations = tier.findall("ANNOTATION/ALIGNABLE_ANNOTATION")
        slot_pairs = [
            (annotation.attrib["TIME_SLOT_REF1"], annotation.attrib["TIME_SLOT_REF2"])
            for annotation in annotations
        ]
        self._interpolate_slots(dict(slot_pairs))
        for annotation, slots in zip(annotations, slot_pairs, strict=True):
            interval = None
            if all(slot in self._slot_times for slot in slots):
                interval = Interval(*(self._slot_times[slot] for slot in slots))
            yield TierEntry(
                annotation.attrib["ANNOTATION_ID"],
                _get_value(annotation),
                interval,
                is_interpolated=not self._aligned_slots.issuperset(slots),
                is_reference=False,
            )

    def _interpolate_slots(self, next_slots: dict[str, str]) -> None:
        """Space unaligned slots evenly between the timed slots around them, as ELAN shows them."""
        for first_slot in [slot for slot in next_slots if slot in self._slot_times]:
            chain = [first_slot]
            while chain[-1] in next_slots:
                chain.append(next_slots.pop(chain[-1]))
                if chain[-1] in self._slot_times:
                    start = self._slot_times[first_slot]
                    times = _divide_evenly(start, self._slot_times[chain[-1]], len(chain) - 1)
                    self._slot_times.update(zip(chain, times, strict=True))
                    break

    def _parse_references(self, tier: Element) -> Iterator[TierEntry]:
        """Yield the reference annotations of `tier`. Siblings divide their parent's time evenly."""
        children_by_parent = defaultdict(list)
        for annotation in tier.iterfind("ANNOTATION/REF_ANNOTATION"):
            children_by_parent[annotation.attrib["ANNOTATION_REF"]].append(annotation)
        for parent_id, children in children_by_parent.items():
            parent = self._entries[parent_id]
            intervals: list[Interval | None] = [None] * len(children)
            if parent.interval:
                boundaries = _divide_evenly(*parent.interval, len(children))
                intervals = [Interval(*pair) for pair in itertools.pairwise(boundaries)]
            for child, interval in zip(_sort_siblings(children), intervals, strict=True):
                yield TierEntry(
                    child.attrib["ANNOTATION_ID"],
                    _get_value(child),
                    interval,
                    is_interpolated=parent.is_interpolated or len(children) > 1,
                    is_reference=True,
                )


def _sort_siblings(siblings: list[Element]) -> list[Element]:
    """Follow PREVIOUS_ANNOTATION. If the links form no single chain, keep the file's order."""
    successors = {sibling.get("PREVIOUS_ANNOTATION"): sibling for sibling in siblings}
    sorted_siblings = []
    previous_id = None
    while previous_id in successors:
        sorted_siblings.append(successors.pop(previous_id))
        previous_id = sorted_siblings[-1].attrib["ANNOTATION_ID"]
    return sorted_siblings if len(sorted_siblings) == len(siblings) else siblings


def _list_lineage(tier: Element, tiers: Mapping[str, Element]) -> list[Element]:
    """Return `tier`, its parent, and so on."""
    lineage = [tier]
    while parent_name := lineage[-1].get("PARENT_REF"):
        if len(lineage) > MAX_DEPTH:
            raise ValueError(f"tier {parent_name} has more than {MAX_DEPTH} ancestors")
        lineage.append(tiers[parent_name])
    return lineage


def _get_inherited_attribute(lineage: list[Element], attribute: str) -> str:
    return next(filter(None, (tier.get(attribute, "").strip() for tier in lineage)), "")


def parse_tiers(root: Element) -> list[Tier]:
    """Return the tiers in the file's order."""
    if root.tag != "ANNOTATION_DOCUMENT":
        raise KeyError("ANNOTATION_DOCUMENT")
    elements = {tier.attrib["TIER_ID"]: tier for tier in root.iterfind("TIER")}
    lineages = {name: _list_lineage(tier, elements) for name, tier in elements.items()}
    parser = _TierParser(root)
    parents_first = sorted(elements, key=lambda name: len(lineages[name]))
    entries = {name: parser.parse_entries(elements[name]) for name in parents_first}
    return [
        Tier(
            name,
            _get_inherited_attribute(lineage, "PARTICIPANT"),
            _get_inherited_attribute(lineage, "ANNOTATOR"),
            is_dependent=len(lineage) > 1,
            entries=entries[name],
        )
        for name, lineage in lineages.items()
    ]
