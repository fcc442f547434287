"""Weighted draws."""

import numpy as np
import pytest

import sbcray
from benchmarks import toys
from sbcray import Fit, SBCError, plot
from tests.conftest import run


def on_a_grid(data, rng):
    mean, sd = toys.posterior(data["y"])
    mu = np.linspace(-6, 6, 6000)
    return Fit.of_independent({"mu": mu}, weights=np.exp(-(((mu - mean) / sd) ** 2) / 2))


def reweighted_chains(data, rng):
    """Chains for a posterior 1.5 times too wide, and the weights that mend them."""
    mean, sd = toys.posterior(data["y"])
    z = 1.5 * toys.ar1(rng, (2, 500), 300)
    return Fit({"mu": mean + sd * z}, weights=np.exp((z / 1.5) ** 2 / 2 - z**2 / 2))


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(
    "backend", [toys.evenly_weighted, toys.importance(2), on_a_grid, reweighted_chains]
)
def test_exact_weights_pass(backend):
    derived = {"square": lambda mu: mu**2, "cube": sbcray.vectorized(lambda mu: mu**3)}
    verdict = run(toys.normal, backend, 500, keep_draws=False, derived=derived).verdict
    assert verdict.p_value > 0.001
    assert not verdict.doubts


def test_even_weights_repeat_no_draw():
    """Resampling 99 of these draws would, and would put too many ranks at the ends."""

    def fit(data, rng):
        return Fit.of_independent({"x": np.arange(99)}, weights=np.ones(99))

    pairs = [({"x": rank - 0.5}, {}) for rank in range(100)]
    assert run(sbcray.generators.Datasets(pairs), fit, 100).stats["rank"].tolist() == [*range(100)]


def test_weights_that_are_left_out_or_wrong_fail():
    def squared(data, rng):
        fit = toys.importance(2)(data, rng)
        return Fit(fit.draws, weights=fit.weights**2, independent=True)

    assert "too narrow" in str(run(toys.normal, squared, 300))


def test_summaries_are_those_of_the_weighted_draws():
    results = run(toys.normal, on_a_grid, 3).derive(twice=sbcray.vectorized(lambda mu: 2 * mu))
    for sim in range(3):
        mean, sd = toys.posterior(results.fit(sim).data["y"])
        stats = results.stats.query("sim == @sim")[["mean", "sd", "median", "q95"]]
        expected = np.array([mean, sd, mean, mean + 1.645 * sd]) * [[1], [2]]
        np.testing.assert_allclose(stats, expected, atol=0.005)


def test_weights_are_stored_and_reach_every_verb_and_plot(tmp_path):
    results = run(toys.normal, toys.importance(2), 5)
    results.save(tmp_path / "saved")
    loaded = sbcray.load(tmp_path / "saved")
    assert loaded.fit(2).weights.shape == (1, 1000)
    np.testing.assert_array_equal(loaded.fit(2).weights, results.fit(2).weights)
    copied = loaded.derive(copy=lambda mu: mu).stats.groupby("variable")["rank"].agg(list)
    assert copied["copy"] == copied["mu"]
    low, high = plot.pairs(loaded, 2).axes[0].get_xlim()
    assert high - low < 3  # the posterior's sd is 0.3, and the proposal's is 2


def test_too_few_effective_draws_for_the_study_are_a_doubt():
    backend = toys.importance(2, count=100)  # about 14 are accepted
    assert not run(toys.normal, backend, 30).verdict.doubts
    assert "weights are worth" in run(toys.normal, backend, 400).verdict.doubts[0]


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ([1, -1, 1], "negative"),
        ([1, np.nan, 1], "NaN"),
        ([0, 0, 0], "all zero"),
        ([1, 1], r"shape \(2,\), but the draws' leading axes are \(3,\)"),
    ],
)
def test_bad_weights_are_refused(weights, words):
    with pytest.raises(SBCError, match=words):
        Fit.of_independent({"mu": [1, 2, 3]}, weights=weights)


def test_a_posteriors_own_density_is_ranked():
    def fit(data, rng):
        mean, sd = toys.posterior(data["y"])
        draws = {"mu": rng.normal(mean, sd / 2, 99)}
        return Fit.of_independent(draws, log_density=lambda p: -((p["mu"] - mean) ** 2))

    results = run(toys.normal, fit, 50)
    density = results.stats.query("variable == 'log_density'")["truth"].iloc[0]
    one = results.fit(0)
    assert density == pytest.approx(-((one.truth["mu"] - toys.posterior(one.data["y"])[0]) ** 2))
    assert "log_density" in set(results.verdict.findings["variable"])
