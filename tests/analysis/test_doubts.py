"""A verdict claims no more than its fits show."""

import numpy as np
import pytest
from scipy.stats import binom, norm

import sbcray
from benchmarks import toys
from sbcray import SBCError
from sbcray.backends import Stan
from tests.conftest import assert_right, run


def mostly_failing(data, rng):
    if data["y"].mean() > -0.35:
        raise ValueError("no fit")
    return sbcray.Fit.of_independent(toys.exact(data, rng), diagnostics={"divergences": 0})


@pytest.mark.parametrize("rule", ["divergences == 0", "error.isna()", lambda y: y.mean() < -0.35])
def test_failed_fits_count_against_the_verdict_until_a_rule_names_status(rule, tmp_path):
    results = run(toys.normal, mostly_failing, 200)
    failed = (results.fits["status"] != "ok").sum()
    results.where(rule).save(tmp_path / "saved")
    for filtered in (results.where(rule), sbcray.load(tmp_path / "saved")):
        assert filtered.verdict.status == "inconclusive"
        assert f"{failed} of 200 fits failed" in filtered.verdict.doubts[0]
    assert not results.where(rule).where("status == 'ok'").verdict.doubts
    assert not results.where("status == 'ok'").where(rule).verdict.doubts


SCHOOLS = """
    data { vector[8] y; vector[8] sigma; }
    parameters { real mu; real<lower=0> tau; vector%s[8] theta; }
    model { mu ~ normal(0, 5); tau ~ normal(0, 5); theta ~ normal(mu, tau);
            y ~ normal(theta, sigma); }
"""
CENTRED, NON_CENTRED = SCHOOLS % "", SCHOOLS % "<offset=mu, multiplier=tau>"


def schools(rng):
    mu, tau, sigma = rng.normal(0, 5), abs(rng.normal(0, 5)), np.linspace(9, 18, 8)
    theta = rng.normal(mu, tau, 8)
    return {"mu": mu, "tau": tau, "theta": theta}, {"y": rng.normal(theta, sigma), "sigma": sigma}


@pytest.mark.slow
def test_no_pass_while_most_fits_diverge():
    verdict = run(schools, Stan(CENTRED), 40).verdict
    assert verdict.status != "pass"
    assert "had divergences" in verdict.doubts[0]
    assert_right(run(schools, Stan(NON_CENTRED), 200))


def test_a_fail_shows_its_doubts_first():
    shifted = CENTRED.replace("mu ~ normal(0, 5)", "mu ~ normal(15, 5)")  # so that it surely fails
    results = run(schools, Stan(shifted, warmup=50, draws=25), 40)
    text = str(results)
    assert results.verdict.status == "fail"
    assert text.splitlines()[1].strip() == "The sampler may be the cause of these findings."
    assert text.index("cannot be trusted") < text.index("For mu, ")
    assert "by chance" not in text


def test_a_fail_with_sound_fits_has_no_doubts():
    results = run(toys.normal, toys.distorted(shift=3), 10)
    assert (results.verdict.status, results.verdict.doubts) == ("fail", [])
    assert "the sampler" not in str(results)


@pytest.mark.slow
@pytest.mark.ci
def test_the_stated_bias_allows_for_few_draws():
    def three_draws(shift):
        return lambda data, rng: {"mu": toys.distorted(shift)(data, rng)["mu"][:3]}

    backend = three_draws(run(toys.normal, three_draws(0), 50).verdict.detectable_bias)
    studies = 60
    caught = sum(
        run(toys.normal, backend, 50, seed=seed).verdict.status == "fail" for seed in range(studies)
    )
    assert binom.ppf(0.001, studies, 0.8) <= caught < studies


def test_a_run_that_reads_part_of_its_store_says_so(tmp_path):
    whole, part = (run(toys.normal, toys.exact, n, store=tmp_path) for n in (100, 30))
    assert "The store has 70 more, which sbcray.load reads too" in str(part)
    assert "The store has" not in str(whole) + str(sbcray.load(tmp_path))


def test_a_sticky_chain_given_as_independent_draws_is_thinned():
    def sticky(data, rng):
        """Exact: it keeps its place, or else takes an independent draw."""
        fresh = rng.normal(*toys.posterior(data["y"]), 2000)
        moves = rng.uniform(size=2000) < 0.05
        return {"mu": fresh[np.maximum.accumulate(moves * np.arange(2000))]}

    results = run(toys.normal, sticky, 500)
    assert results.verdict.p_value > 0.001
    # Its autocorrelation is 0.95 ** lag, which makes an ESS of 2000 / 39.
    assert results.stats["ess_bulk"].median() == pytest.approx(2000 / 39, rel=0.2)
    assert "500 fits: The draws were given as independent, but are autocorrelated" in str(results)


def test_independent_and_sorted_draws_are_not_thinned():
    def quantiles(data, rng):
        return {"mu": norm.ppf(np.arange(1, 100) / 100, *toys.posterior(data["y"]))}

    for backend in (toys.exact, quantiles):
        results = run(toys.normal, backend, 500)
        assert (results.stats["max_rank"] < 99).sum() <= binom.ppf(0.999, 500, 0.001)
        assert not results.verdict.doubts
        assert "Notice" not in str(results)


@pytest.mark.parametrize("way", [1, -1])
def test_draws_in_order_of_their_likelihood_pass(way):
    def by_likelihood(data, rng):
        mu = rng.normal(*toys.posterior(data["y"]), 2000)
        return {"mu": mu[np.argsort(-np.abs(mu - data["y"].mean()))[::way]]}

    results = run(toys.normal, by_likelihood, 100, options={"alpha": 0.001})
    assert (results.verdict.status, set(results.stats["max_rank"])) == ("pass", {99})


def test_draws_sorted_by_the_likelihood_of_two_parameters_are_not_blamed_on_a_mode():
    def generator(rng):
        mu = rng.normal(size=2)
        return {"mu": mu}, {"y": rng.normal(mu)}

    def by_likelihood(data, rng):
        mu = rng.normal(data["y"] / 2, 0.5**0.5, (2000, 2))
        return {"mu": mu[np.argsort(-np.square(mu - data["y"]).sum(axis=1))]}

    verdict = run(generator, by_likelihood, 30, options={"alpha": 0.001}).verdict
    assert (verdict.status, verdict.diagnosed) == ("inconclusive", [])
    assert "If they are sorted" in verdict.doubts[0]


def test_a_function_that_is_called_status_sets_no_failed_fit_aside():
    def status(y):
        return y.mean() < -0.35

    assert "fits failed" in run(toys.normal, mostly_failing, 100).where(status).verdict.doubts[0]


def test_swapped_axes_are_noticed_and_give_the_right_ess():
    def swapped(data, rng):
        return sbcray.Fit({"mu": toys.chains(800, (32, 500))(data, rng).draws["mu"].T})

    results = run(toys.normal, swapped, 20)
    assert results.stats["ess_bulk"].median() == pytest.approx(800, rel=0.2)
    assert "read as (draw, chain)" in str(results)
    really_many = run(toys.normal, toys.chains(4000, (500, 32)), 20)
    assert really_many.fit(0).draws["mu"].shape == (500, 32)
    assert "more chains than draws" in str(really_many)


GAPPY = np.ma.masked_array([1.0, 2.0], [False, True])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([GAPPY, GAPPY], "masked"),
        (([1.0, np.ma.masked],), "masked"),
        ([1.5, "NA"], "one kind per item"),
        ([[1, 2], ["a", "b"]], "one kind per item"),
    ],
)
def test_lists_are_refused_as_arrays_are(value, message):
    with pytest.raises(SBCError, match=message):
        sbcray.Simulation({"mu": 0}, {"y": value})


def test_failures_do_not_stop_a_study_that_has_finished_fits(tmp_path):
    """As after hung fits held every worker, and were then given a timeout."""
    broken = tmp_path / "broken"

    def backend(data, rng):
        if broken.exists():
            raise TimeoutError
        return toys.exact(data, rng)

    run(toys.normal, backend, 48, store=tmp_path / "store")
    broken.touch()
    results = run(toys.normal, backend, 60, store=tmp_path / "store")
    assert results.fits["status"].value_counts().to_dict() == {"ok": 48, "error": 12}


def test_nan_draws_are_named_and_not_blamed_on_mixing():
    def backend(data, rng):
        return {"mu": np.append(toys.exact(data, rng)["mu"], np.nan)}

    [doubt, *_] = run(toys.normal, backend, 30).verdict.doubts
    assert 'draws of "mu" are NaN' in doubt
    assert "draw more" not in doubt


def test_a_rate_that_numpy_cannot_simulate_points_to_the_prior():
    with pytest.raises(SBCError, match="Narrow the prior"):
        run(lambda rng: ({"mu": 50}, {"y": rng.poisson(np.exp(50))}), toys.exact, 1)
