"""A backend whose code is the same, and which reads a file that changed."""

import numpy as np
import pytest

import sbcray
from benchmarks import toys
from sbcray.backends import Stan
from sbcray.study import editions
from tests.conftest import run


@pytest.fixture
def weights(tmp_path):
    (tmp_path / "weights").write_text("0")
    return tmp_path / "weights"


def network(weights, noise=None):
    """The exact posterior, shifted by the number in a file."""

    def backend(data, rng):
        rng = noise() if noise else rng
        centre = data["y"].sum() / 11 + float(weights.read_text())
        return {"mu": rng.normal(centre, 11**-0.5, 400)}

    return backend


@pytest.mark.parametrize("workers", [0, 1])
def test_new_weights_get_new_fits_and_the_old_weights_get_their_own_back(
    weights, tmp_path, caplog, workers
):
    def study():
        return run(toys.normal, network(weights), 30, workers=workers, store=tmp_path / "store")

    right = study()
    assert study().fits["seconds"].equals(right.fits["seconds"])
    assert not caplog.text
    weights.write_text("1")
    wrong = study()
    np.testing.assert_allclose(wrong.stats["mean"], right.stats["mean"] + 1)
    assert sbcray.load(tmp_path / "store").verdict.status == "fail"
    assert caplog.text.count("a file that it reads has changed") == 1
    assert study().fits["seconds"].equals(wrong.fits["seconds"])
    weights.write_text("0")
    assert study().fits["seconds"].equals(right.fits["seconds"])
    with pytest.raises(sbcray.SBCError):
        sbcray.combine(right, wrong)


def test_a_backend_that_is_not_reproducible_keeps_its_fits_unless_they_are_far_off(
    weights, tmp_path, caplog
):
    def own_stream():
        calls = tmp_path / "calls"  # so that each fit differs, and the test does not
        with calls.open("a") as file:
            file.write(".")
        return np.random.default_rng(calls.stat().st_size)

    def study():
        return run(toys.normal, network(weights, own_stream), 10, store=tmp_path / "store")

    before = study()
    assert study().stats["mean"].equals(before.stats["mean"])
    assert "To make it reproducible" in caplog.text
    weights.write_text("1")  # which is 47 standard errors of a difference
    assert (study().stats["mean"] > before.stats["mean"] + 0.5).all()


def test_a_backend_that_now_fails_keeps_its_fits_and_says_so(weights, tmp_path, caplog):
    before = run(toys.normal, network(weights), 10, store=tmp_path / "store")
    weights.unlink()
    assert run(toys.normal, network(weights), 10, store=tmp_path / "store").stats.equals(
        before.stats
    )
    assert "now fails on it" in caplog.text


def test_fits_that_return_to_a_store_are_checked_too(weights, tmp_path):
    def study(n):
        return run(toys.normal, network(weights), n, store=tmp_path / "store")

    before = study(20)
    (tmp_path / "store/draws").rename(tmp_path / "away")
    weights.write_text("1")
    study(5)
    for file in (tmp_path / "away").iterdir():
        file.rename(tmp_path / "store/draws" / file.name)
    np.testing.assert_allclose(study(20).stats["mean"], before.stats["mean"] + 1)


def test_a_random_stream_that_setup_seeds_is_no_change(tmp_path, caplog):
    class Seeded(sbcray.Backend):
        def setup(self):
            self.rng = np.random.default_rng(0)

        def fit(self, data, rng):
            return toys.exact(data, self.rng)

    first, second = (run(toys.normal, Seeded(), 10, store=tmp_path) for _ in range(2))
    assert second.fits["seconds"].equals(first.fits["seconds"])
    assert "has changed" not in caplog.text


def test_a_batched_backend_and_a_derived_quantity_are_checked_too(weights, tmp_path):
    def block(data, rng):
        return {"mu": rng.normal(float(weights.read_text()), 1, (4, 50))}

    def shifted(mu):
        return mu + float(weights.read_text())

    def means():
        batched = run(toys.normal, sbcray.batched(block, 4), 8, store=tmp_path / "batched")
        derived = run(toys.normal, toys.exact, 8, store=tmp_path / "own", derived={"d": shifted})
        return np.r_[batched.stats["mean"], derived.select("d").stats["mean"]]

    before = means()
    weights.write_text("2")
    np.testing.assert_allclose(means(), before + 2)


def test_a_screen_follows_the_file_that_its_density_reads(weights, tmp_path):
    class Dense(sbcray.Backend):
        fit = staticmethod(toys.exact)

        def log_density(self, data, truth, fit):
            errors = data["y"] - truth["mu"] - float(weights.read_text())
            return -(truth["mu"] ** 2 + (errors**2).sum()) / 2, None

    study = sbcray.Study(toys.normal, Dense(), store=tmp_path / "store", seed=1)
    weights.write_text("1")
    assert study.screen(30, workers=0).verdict.p_value < 1e-6
    weights.write_text("0")
    assert study.screen(30, workers=0).verdict.p_value > 1e-3


def test_a_stan_program_is_not_fitted_again(tmp_path, monkeypatch):
    program = "data { vector[10] y; } parameters { real mu; } model { y ~ normal(mu, 1); }"
    first = run(toys.normal, Stan(program), 3, store=tmp_path)
    monkeypatch.setattr(editions, "_refit", lambda *_: pytest.fail("its text is all that it reads"))
    assert run(toys.normal, Stan(program), 3, store=tmp_path).stats.equals(first.stats)
