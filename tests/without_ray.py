"""A pytest plug-in that skips each test at the point where it would use Ray."""

import sys
import types

import pytest


@pytest.fixture(autouse=True)
def skip_at_ray(monkeypatch):
    pool = types.SimpleNamespace(run_on_ray=lambda *_: pytest.skip("this test needs Ray"))
    monkeypatch.setitem(sys.modules, "sbcray.execution.on_ray.pool", pool)
