"""A bucket whose server, on loopback, hangs up in the middle of its replies."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sbcray import SBCError
from sbcray.store.location import folder_at

pytest.importorskip("boto3")

CONTENT = bytes(range(256)) * 40


class Cutting(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(CONTENT[:100] if self.server.requests <= self.server.cuts else CONTENT)


@pytest.fixture
def server(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with HTTPServer(("127.0.0.1", 0), Cutting) as server:
        environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(tmp_path / "config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials"),
            "no_proxy": "127.0.0.1",
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        server.requests = 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_reply_that_is_cut_off_is_asked_for_again(server):
    server.cuts = 4
    assert folder_at("s3://bucket/study").read("fits/file") == CONTENT


def test_replies_that_are_always_cut_off_are_an_error_and_not_damage(server):
    server.cuts = 100
    with pytest.raises(SBCError, match=r"cannot be read.*What it held is intact"):
        folder_at("s3://bucket/study").read("fits/file")
    assert server.requests == 5
