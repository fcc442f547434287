"""Several backends of one study, on one pool of workers."""

import os

import pytest

import sbcray
from benchmarks import toys
from sbcray.store.reader import Reader
from sbcray.streams import sim_of
from tests.conftest import run, wait_until

pytestmark = pytest.mark.usefixtures("engine")

NUMBERS = ["backend", "sim", "variable", "truth", "rank", "mean"]


def test_the_next_backend_takes_the_workers_that_the_last_fits_leave_idle(tmp_path):
    def backend(name):
        def fit(data, rng):
            if (name, sim_of(rng)) == ("first", 0):
                wait_until((tmp_path / "overlapped").exists)
            if (name, sim_of(rng)) == ("second", 19):
                (tmp_path / "overlapped").touch()
            about = {"pid": os.getpid()}
            return sbcray.Fit.of_independent(toys.exact(data, rng), diagnostics=about)

        return fit

    backends = {name: backend(name) for name in ("first", "second")}
    shared = run(toys.normal, backends, 20, workers=2, store=tmp_path / "shared")
    assert shared.fits["status"].tolist() == ["ok"] * 40
    assert shared.fits["pid"].nunique() == 2

    in_turn = run(toys.normal, backends, 20, store=tmp_path / "in turn")
    assert shared.stats[NUMBERS].equals(in_turn.stats[NUMBERS])
    # Both backends drew simulation 0.
    simulations = [Reader(tmp_path / name).tables()[2] for name in ("shared", "in turn")]
    assert len(simulations[0]) == len(simulations[1])
    assert (shared.fit(0, "second").data["y"] == in_turn.fit(0, "first").data["y"]).all()


def test_each_backend_stops_early_where_it_would_by_itself():
    backends = {
        "high": toys.distorted(shift=2),
        "right": toys.exact,
        "low": toys.distorted(shift=-2),
    }
    shared, in_turn = (
        run(toys.normal, backends, 150, workers=workers, options={"stop_early": True})
        for workers in (2, 0)
    )
    counts = shared.fits["backend"].value_counts()
    assert counts["right"] == 150 > max(counts["high"], counts["low"])
    assert shared.stats[NUMBERS].equals(in_turn.stats[NUMBERS])
