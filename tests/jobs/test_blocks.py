"""Backends that fit many data sets in one call."""

import numpy as np
import pandas as pd
import pytest

import sbcray
from benchmarks import toys
from sbcray import SBCError, batched
from sbcray.generators import Datasets
from sbcray.testing import check_backend
from tests.conftest import run


def exact(data, rng):
    """How much of the stream one row uses depends on its data, so each moves the later ones."""
    assert data["y"].shape == (16, 10)
    rng.random(int(abs(data["y"].sum())))
    mean = data["y"].sum(axis=1, keepdims=True) / 11
    return {"mu": rng.normal(mean, 11**-0.5, (16, 99))}


def test_a_right_batched_posterior_passes():
    check_backend(batched(exact, 16), toys.normal)
    assert run(toys.normal, batched(exact, 16), 300).verdict.p_value > 0.001


def test_neither_workers_nor_interruptions_change_a_number(tmp_path):
    expected = run(toys.normal, batched(exact, 16), 50).stats
    for n in (5, 21):
        run(toys.normal, batched(exact, 16), n, store=tmp_path)
    for others in ({"store": tmp_path}, {"workers": 2}):
        found = run(toys.normal, batched(exact, 16), 50, **others).stats
        pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_each_block_takes_one_call(tmp_path):
    def counted(data, rng):
        with (tmp_path / "calls").open("a") as file:
            file.write(".")
        return exact(data, rng)

    run(toys.normal, batched(counted, 16), 70, workers=2)
    assert (tmp_path / "calls").read_text() == "....."


def test_one_bad_simulation_does_not_fail_its_block():
    def fussy(data, rng):
        if (data["y"][:, 0] > 2).any():
            raise ValueError("too large")
        return exact(data, rng)

    results = run(toys.normal, batched(fussy, 16), 64)
    bad = [results.fit(sim).data["y"][0] > 2 for sim in range(64)]
    assert any(bad)
    assert (results.fits["status"] == "error").tolist() == bad
    assert "too large" in str(results)


@pytest.mark.slow
@pytest.mark.ci
def test_a_function_that_always_fails_stops_the_run():
    with pytest.raises(SBCError, match="ZeroDivisionError"):
        run(toys.normal, batched(lambda data, rng: 1 / 0), 300)


def test_a_last_block_is_filled_up_and_may_return_fits():
    def weighted(data, rng):
        return [toys.importance(2)({"y": y}, rng) for y in data["y"]]

    simulations = sbcray.Study(toys.normal, toys.exact, seed=1).simulations(20)
    results = run(Datasets(simulations), batched(weighted, 16), 20)
    assert results.fits["weights_ess"].notna().tolist() == [True] * 20


@pytest.mark.parametrize(
    ("generator", "function", "words"),
    [
        (toys.normal, lambda data, rng: {"mu": np.zeros((99, 16))}, r"\(16, draw.*\(99, 16\)"),
        (toys.normal, lambda data, rng: np.zeros((16, 99)), "dict of draws"),
        (lambda rng: ({"mu": 0}, {"y": np.ones(rng.integers(9))}), exact, '"y" differs'),
    ],
)
def test_a_mismatch_is_an_error(generator, function, words):
    with pytest.raises(SBCError, match=words):
        run(generator, batched(function, 16), 5)
