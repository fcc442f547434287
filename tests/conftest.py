import gc
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import hypothesis
import numpy as np
import psutil
import pytest

ROOT = Path(__file__).parent.parent

hypothesis.settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, database=None
)
hypothesis.settings.load_profile("seeded")


def reference(name):
    """R's cases, with its spellings of non-finite numbers as floats."""
    odd = {"Inf": np.inf, "-Inf": -np.inf, "NaN": np.nan, "NA": np.nan}

    def decoded(value):
        if isinstance(value, dict):
            return {key: decoded(item) for key, item in value.items()}
        if isinstance(value, list):
            return [decoded(item) for item in value]
        return odd.get(value, value)

    return decoded(json.loads((ROOT / "tests/reference" / f"{name}.json").read_text())["cases"])


ON_RAY = {"address": "local"}


def run(generator, backend, n, *, seed=1, workers=0, options=None, **study):
    import sbcray

    return sbcray.Study(generator, backend, seed=seed, **study).run(
        n, workers=workers, progress=False, **options or {}
    )


def assert_right(results):
    """For a right model on a real sampler, whose draws differ between processors and versions.

    There are some twenty such checks, so they share the 5% that one verdict would spend.
    """
    assert results.verdict.p_value > 0.05 / 20, results
    assert not results.verdict.doubts


def need(available, what):
    """Skip where something is missing, except in CI, where that is a failure."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")


def isolated(*command):
    """A command in a network namespace of its own, with a LAN that leads nowhere."""
    need(shutil.which("unshare") and shutil.which("ip"), "Linux, with unshare and ip")
    prefix = [str(ROOT / "tests/isolated")]
    need(subprocess.run([*prefix, "true"]).returncode == 0, "network namespaces")
    return [*prefix, *map(str, command)]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def gone(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(alive, processes))


class Scripts:
    """Python programs, run as a user would run them, in a folder of their own."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"}

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))
        return self.folder / name

    def start(self, *command, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=self.environment,
            text=True,
            **pipes | options,
        )

    def output(self, *command):
        process = self.start(*command)
        out, err = process.communicate(timeout=900)
        assert process.returncode == 0, err
        return out

    def run(self, text):
        return self.output(sys.executable, self.write("script.py", text))


@pytest.fixture
def on_ray(monkeypatch):
    """Workers are those of the private Ray, where they would be plain processes."""
    monkeypatch.setenv("RAY_ADDRESS", "local")


@pytest.fixture(params=["processes", pytest.param("ray", marks=pytest.mark.slow)])
def engine(request):
    """The test runs once with each kind of worker."""
    if request.param == "ray":
        request.getfixturevalue("on_ray")
    return request.param


@pytest.fixture
def scripts(tmp_path):
    return Scripts(tmp_path)


def assert_no_growth(backend, data, fits):
    """After as many fits again, the process has the same files open and about the same memory."""
    from sbcray.interfaces import prepared

    backend, process, marks = prepared(backend), psutil.Process(), []
    backend.setup()
    for _ in range(2):
        for seed in range(fits // 2):
            backend.fit(data, np.random.default_rng(seed))
        gc.collect()
        marks.append((process.num_fds(), process.num_threads(), process.memory_info().rss))
    files, threads, memory = np.diff(marks, axis=0)[0]
    assert (files <= 0, threads <= 2, memory < 5e6) == (True, True, True), marks
