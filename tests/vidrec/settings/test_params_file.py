import pytest

from vidrec import DataError
from vidrec.settings.params_file import load_settings

MINIMAL_PARAMS = "version: 2\nstreams:\n  rgb:\n    backbone: {name: resnet18}\n"


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text, *assignments):
        (tmp_path / "params.yaml").write_bytes(text.encode())
        return load_settings(tmp_path / "params.yaml", assignments)

    return write_and_load


@pytest.mark.parametrize(
    ("assignment", "expected_text"),
    [
        ("streams.rgb.head.rat=1", "rate"),
        ("streams.rgb.finetune.epoch=1", "epochs"),
        ("FPS=1", "fps"),
        ("flow={'tau[0]': 1}", "is tau"),
        ("flow.lambda_=1", "is lambda"),
        ("fps=-1", "fps:"),
        ("fps=.nan", "fps:"),
        ("version=3", "version"),
        ("task=films", "task:"),
        ("flow=null", "flow:"),
        ("flow.iterations=3", "flow: iterations"),
        ("streams.rgb.head.name=cat", "average"),
        ("streams.rgb.head=catnet", "streams.rgb.head:"),
        ("streams.rgb.head.name=dual-attention", "backbone.grid"),
        ("streams.rgb.sampling.length=2", "sampling.length"),
        ("streams.rgb.sampling.snippets=many", "streams.rgb.sampling.snippets:"),
        ("streams.a;b.backbone.name=x", "'a;b'"),
        ("group_pattern=(", "group_pattern:"),
        ("columns.label=a", "columns: label"),
    ],
)
def test_invalid_setting_names_the_key_or_its_correction(load_text, assignment, expected_text):
    with pytest.raises(DataError) as error:
        load_text(MINIMAL_PARAMS, assignment)
    assert error.value.code == "invalid-settings"
    assert expected_text in str(error.value)


@pytest.mark.parametrize(
    ("assignment", "expected_code"),
    [
        ("streams.flwo=null", "unknown-stream"),
        ("streams.RGB=null", "unknown-stream"),
        ("test_values[0]=a", "invalid-assignment"),
        ("fps", "invalid-assignment"),
        ("version.major=1", "invalid-assignment"),
    ],
)
def test_malformed_assignment_is_quoted(load_text, assignment, expected_code):
    with pytest.raises(DataError) as error:
        load_text(MINIMAL_PARAMS, assignment)
    assert error.value.code == expected_code
    assert assignment in str(error.value)


@pytest.mark.parametrize(
    ("text", "expected_location"),
    [
        (MINIMAL_PARAMS + "fps: 1\nfps: 2\n", "params.yaml, line 6"),
        ("\tfps: 1", "params.yaml, line 1"),
        ("", "params.yaml"),
        ("a: " + "[" * 5000, "params.yaml"),
    ],
    ids=["duplicate-key", "tab", "empty", "deep-nesting"],
)
def test_malformed_yaml_is_located(load_text, text, expected_location):
    with pytest.raises(DataError) as error:
        load_text(text)
    assert error.value.code == "invalid-yaml"
    assert expected_location in str(error.value)


def test_byte_order_mark_and_crlf_are_accepted(load_text):
    assert load_text("\ufeff" + MINIMAL_PARAMS.replace("\n", "\r\n")) == load_text(MINIMAL_PARAMS)


def test_assigned_values_are_parsed_by_key(load_text):
    assignments = ["streams.rgb.head.rate=1e-2", r"group_pattern=[a-z]+\d{2}"]
    settings = load_text(MINIMAL_PARAMS, *assignments, "test_column=a", "test_values=3")
    assert settings.streams["rgb"].head.rate == 0.01
    assert settings.group_pattern == r"[a-z]+\d{2}"
    assert settings.test_values == ["3"]


@pytest.mark.parametrize(
    ("backbone", "expected"),
    [
        ("{name: a}", "auto"),
        ("{name: a, precision: null}", "default"),
        ("{name: a, bfloat16: true}", "bfloat16"),
    ],
)
def test_both_precision_keys_give_one_policy(load_text, backbone, expected):
    settings = load_text(MINIMAL_PARAMS, f"streams.rgb.backbone={backbone}")
    assert settings.streams["rgb"].backbone.precision_policy == expected


@pytest.mark.parametrize(
    ("name", "expected_code"), [("absent:Head", "class-not-found"), ("os:system", "invalid-class")]
)
def test_unusable_user_class_is_named(load_text, name, expected_code):
    with pytest.raises(DataError) as error:
        load_text(MINIMAL_PARAMS, f"streams.rgb.head.name={name}")
    assert error.value.code == expected_code
    assert name in str(error.value)
