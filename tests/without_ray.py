"""A pytest plug-in that skips each test at the point where it would use Ray."""

import pytest

from sbcray.execution import dispatch


@pytest.fixture(autouse=True)
def skip_at_ray(monkeypatch):
    monkeypatch.setattr(dispatch, "_on_ray", lambda *_: pytest.skip("this test needs Ray"))
