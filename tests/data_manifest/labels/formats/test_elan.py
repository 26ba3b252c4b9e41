import pytest
from pympi import Eaf

from tests.data_manifest.support import (
    format_aligned_annotation,
    format_eaf,
    format_media,
    format_reference,
    format_tier,
    get_bouts,
    get_state,
    get_warnings,
    raises_code,
)

GROOM = format_tier(
    "care", format_aligned_annotation("groom", 8, 20, "parent"), participant="mother"
)


@pytest.fixture
def scan_tiers(dataset):
    def write_and_scan(*tiers, tail="", **settings):
        dataset.add_videos("a.mp4")
        document = dataset.write("a.eaf", format_eaf(*tiers, tail=tail))
        return dataset.scan_recordings(document, **settings)

    return write_and_scan


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"tiers": ["head", "wave"]}, [("nod", 1.5, 2.5), ("wave", 3.5, 4.5)]),
        ({"rename": {"nod": "wave", "x": None}}, [("wave", 1.5, 2.5), ("wave", 3.5, 4.5)]),
        ({"behaviours": ["x"]}, [("x", 5.5, 6.5)]),
    ],
)
def test_times_count_from_the_media_origin_and_labels_are_selected(dataset, settings, expected):
    dataset.add_videos("my b.mp4", seconds=9)
    document = format_eaf(
        format_tier("head", format_aligned_annotation("nod", 1, 2)),
        format_tier("wave", format_aligned_annotation("", 3, 4)),
        format_tier("x", format_aligned_annotation("", 5, 6)),
        header=format_media("file:///D:/my%20b.mp4", time_origin=500),
    )
    result = dataset.scan_recordings(dataset.write("a.eaf", document), **settings)
    assert get_bouts(result, "my b.mp4") == expected
    assert get_state(result, "my b.mp4", 0.2) == "excluded"


@pytest.mark.parametrize(
    "tail",
    [
        "",  # the test documents have no schema location
        "<LICENSE>For research only</LICENSE>",
        '<CONSTRAINT STEREOTYPE="Included_In"/>',
        '<LANGUAGE LANG_ID="und"/><LOCALE LANGUAGE_CODE="en"/>',
    ],
)
def test_optional_attributes_may_be_missing(scan_tiers, tail):
    assert get_bouts(scan_tiers(GROOM, tail=tail), "a.mp4") == [("groom", 8, 20)]


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        (
            [format_aligned_annotation("a", 8, "u1"), format_aligned_annotation("b", "u1", 20)],
            [(8, 14), (14, 20)],
        ),
        (
            [
                format_aligned_annotation(*item)
                for item in (("c", "u2", 20), ("a", 8, "u1"), ("b", "u1", "u2"))
            ],
            [(8, 12), (12, 16), (16, 20)],
        ),
        (
            [
                format_reference("a", "parent"),
                format_reference("b", "parent", previous_annotation="a"),
            ],
            [(8, 14), (14, 20)],
        ),
        (
            [
                format_reference("c", "parent", previous_annotation="b"),
                format_reference("a", "parent"),
                format_reference("b", "parent", previous_annotation="a"),
            ],
            [(8, 12), (12, 16), (16, 20)],
        ),
    ],
)
def test_subdivisions_without_times_partition_their_parent(scan_tiers, annotations, expected):
    result = scan_tiers(
        format_tier("phase", *annotations, parent_ref="care"), GROOM, tiers=["phase"]
    )
    assert get_bouts(result, "a.mp4") == [("abc"[i], *times) for i, times in enumerate(expected)]
    assert get_warnings(result)["interpolated-times"] == ["phase"]


def test_annotation_without_times_is_an_error_only_if_selected(scan_tiers):
    tiers = (GROOM, format_tier("talk", format_aligned_annotation("hello", "u1", "u2")))
    with raises_code("missing-time", "tier talk"):
        scan_tiers(*tiers)
    assert scan_tiers(*tiers, tiers=["care"]).manifest.behaviours == ["groom"]


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ([format_reference("", "parent")], ["groom"]),
        (
            [format_aligned_annotation("", 8, 10), format_aligned_annotation("lick", 10, 20)],
            ["groom", "lick"],
        ),
    ],
)
def test_empty_dependent_annotation_is_not_a_behaviour(scan_tiers, annotations, expected):
    result = scan_tiers(GROOM, format_tier("comments", *annotations, parent_ref="care"))
    assert result.manifest.behaviours == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [("x", ["nod", "smile"]), ("1", ["nod", "smile"]), ("wave", ["wave"])],
)
def test_tiers_with_only_a_presence_value_are_behaviours(scan_tiers, value, expected):
    smile = format_tier("smile", format_aligned_annotation(value, 10, 20))
    nod = format_tier("nod", format_aligned_annotation(value, 26, 29))
    assert scan_tiers(smile, nod).manifest.behaviours == expected


def test_code_that_one_document_uses_alone_is_not_a_presence_value(dataset):
    for name, value in (("a", "1"), ("b", "2")):
        dataset.add_videos(f"{name}.mp4")
        tiers = [
            format_tier(tier, format_aligned_annotation(value, 1, 2)) for tier in ("left", "right")
        ]
        dataset.write(f"labels/{name}.eaf", format_eaf(*tiers))
    assert dataset.scan_recordings("labels").manifest.behaviours == ["1", "2"]


@pytest.mark.parametrize(
    ("subject", "expected"), [("mother", ["fast", "groom", "lick"]), ("infant", ["rear", "sniff"])]
)
def test_dependent_tiers_inherit_the_participant(scan_tiers, subject, expected):
    result = scan_tiers(
        GROOM,
        format_tier("detail", format_reference("lick", "parent"), parent_ref="care"),
        format_tier("speed", format_reference("fast", "lick"), parent_ref="detail"),
        format_tier(
            "posture", format_aligned_annotation("rear", 26, 29, "other"), participant="infant"
        ),
        format_tier("nose", format_reference("sniff", "other"), parent_ref="posture"),
        subjects=[subject],
    )
    assert result.manifest.behaviours == expected


def test_written_document_opens_in_an_independent_reader(dataset):
    dataset.add_videos("a.mp4")
    bouts = [("nod", 1, 2.5), ("<é>", 2, 3), ("nod", 4, 5)]
    path = dataset.write_prediction("eaf", "out", {"a.mp4": bouts}, ["nod", "<é>", "rare"])
    document = Eaf(str(path))
    assert {tier: document.get_annotation_data_for_tier(tier) for tier in document.tiers} == {
        "nod": [(1000, 2500, "nod"), (4000, 5000, "nod")],
        "<é>": [(2000, 3000, "<é>")],
        "rare": [],
    }
    assert (path.parent / document.media_descriptors[0]["RELATIVE_MEDIA_URL"]).is_file()
