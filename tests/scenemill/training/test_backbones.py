import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest

from scenemill.errors import JobError
from scenemill.training.backbones import use_model_hub


class EmptyHubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_error(404)


@pytest.mark.parametrize("timeout_s", [10, 1_500_000_000])
def test_missing_weights_are_reported_with_any_hub_timeout(tmp_path, monkeypatch, timeout_s):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", timeout_s)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with HTTPServer(("127.0.0.1", 0), EmptyHubHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        with pytest.raises(JobError, match="weights owner/model could not be fetched"), use_model_hub("owner/model"):
            huggingface_hub.hf_hub_download("owner/model", "model.safetensors", endpoint=endpoint, cache_dir=tmp_path)
