"""A real S3 server on loopback, for the tests and the benchmarks."""

import http.client
import os
import secrets
import shutil
import socket
import subprocess
import time
from pathlib import Path

PROGRAM = shutil.which("minio") or shutil.which(
    "minio", path=Path(__file__).parents[1] / ".minio/bin"
)


class MinIO:
    """It serves the bucket "bucket" from `folder`. `environment` leads a client to it alone."""

    def __init__(self, folder):
        self.folder, self.process = Path(folder), None
        self.key, self.secret = f"key{secrets.token_hex(8)}", secrets.token_hex(16)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(self.folder / "config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(self.folder / "credentials"),
            "no_proxy": "127.0.0.1",
        }

    def applied_to(self, environment):
        others = {name: value for name, value in environment.items() if not name.startswith("AWS_")}
        return others | self.environment

    def start(self):
        (self.folder / "data/bucket").mkdir(parents=True, exist_ok=True)
        settings = {
            "MINIO_ROOT_USER": self.key,
            "MINIO_ROOT_PASSWORD": self.secret,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",  # or it asks its makers for their latest version
            "HOME": str(self.folder),
            "PATH": os.defpath,
        }
        command = [PROGRAM, "server", "--address", f"127.0.0.1:{self.port}", self.folder / "data"]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, env=settings, stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError((self.folder / "log").read_text())
            time.sleep(0.05)

    def _is_ready(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
