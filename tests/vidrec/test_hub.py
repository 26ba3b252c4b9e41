import http.server
import sys
import threading

import pytest
import timm

from tests.support import run_command
from vidrec import hub
from vidrec.backbones import weights
from vidrec.backbones.base import Pretrained
from vidrec.backbones.timm_model import TimmModel
from vidrec.settings.schema import BackboneSettings, FeatureSettings

FETCH_SCRIPT = """
import sys
import time
from vidrec import DataError, hub
time.sleep = lambda seconds: None
for name in sys.argv[1:]:
    try:
        hub.fetch_file(f"lab/{name}", None, "model.safetensors")
    except DataError as error:
        print(name, error.code)
"""
# For each repository: the HTTP status, the header X-Error-Code, and vidrec's code.
RESPONSES = {
    "gated": (403, "GatedRepo", "hub-gated"),
    "busy": (429, "", "hub-rate-limited"),
    "absent": (404, "RepoNotFound", "hub-not-found"),
    "renamed": (404, "RevisionNotFound", "hub-revision-not-found"),
    "truncated": (200, "", "hub-download-failed"),
}


class FakeHubHandler(http.server.BaseHTTPRequestHandler):
    """Sends the status and headers from `RESPONSES`, and never a body."""

    def do_HEAD(self):
        status, hub_code, _ = RESPONSES.get(self.path.split("/")[2], RESPONSES["absent"])
        self.send_response(status)
        self.send_header("X-Error-Code", hub_code)
        self.send_header("ETag", "a" * 40)
        self.send_header("X-Repo-Commit", "b" * 40)
        self.send_header("Content-Length", "999")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()

    def log_message(self, *_):
        pass


@pytest.fixture
def fetch_error_codes(tmp_path):
    """A function that fetches from repositories of a local fake hub, and returns output lines."""

    def fetch_repositories(names, timeout_seconds):
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_ETAG_TIMEOUT": str(timeout_seconds),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-c", FETCH_SCRIPT, *names]
        return run_command(*command, cwd=tmp_path, env=environment).splitlines()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FakeHubHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield fetch_repositories
        server.shutdown()


@pytest.mark.slow
def test_each_hub_error_has_its_own_code(fetch_error_codes):
    lines = fetch_error_codes(RESPONSES, hub.MAX_TIMEOUT_SECONDS)
    for name, (_, _, expected_code) in RESPONSES.items():
        assert f"{name} {expected_code}" in lines


@pytest.mark.slow
def test_failure_with_an_excessive_timeout_is_attributed_to_it(fetch_error_codes):
    assert "truncated hub-timeout-too-large" in fetch_error_codes(["truncated"], 2**31)


def test_exported_config_is_found_only_through_search_directories(tmp_path):
    repository = "lab/exported-only"
    commit = "c" * 40
    config_path = hub.get_exported_repository_path(tmp_path, repository) / commit / "config.json"
    config_path.parent.mkdir(parents=True)
    config_path.write_text('{"num_frames": 6}')
    features = FeatureSettings(backbone={"name": repository, "revision": commit})
    assert features.with_search_directories([tmp_path]).length == 6
    assert hub.find_local_file(repository, commit, "config.json") is None


@pytest.mark.slow
def test_timm_weights_outside_the_timm_organization_are_fetched_from_there(monkeypatch, tmp_path):
    for name in timm.list_pretrained():
        expected_repository = timm.get_pretrained_cfg(name).hf_hub_id
        if expected_repository and expected_repository != f"timm/{name}":
            break
    weights_path = tmp_path / "model.safetensors"
    weights_path.write_bytes(b"weights")
    monkeypatch.setattr(hub, "fetch_file", lambda *_, **__: weights_path)
    for backbone_name in (name, f"timm/{name}"):
        reference = weights.fetch_weights(BackboneSettings(name=backbone_name), tmp_path)
        assert reference.repository == expected_repository


@pytest.mark.parametrize("missing_key", ["first_conv", "classifier"])
def test_timm_model_need_not_name_its_first_and_last_layer(monkeypatch, missing_key):
    config = timm.get_pretrained_cfg("test_resnet.r160_in1k")
    setattr(config, missing_key, None)
    monkeypatch.setattr(timm, "get_pretrained_cfg", lambda name: config)
    class_count = 0 if missing_key == "classifier" else 9
    state = timm.create_model("test_resnet", num_classes=class_count).state_dict()
    assert TimmModel(Pretrained("test_resnet.r160_in1k", state, None)).size == 160
