"""The walk-through shows what the manual says that it shows."""

import contextlib
import runpy
import types

import numpy as np
import pytest
from scipy.stats import binom

from examples.simulators import overdispersed
from tests.conftest import assert_right

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("workflow")):
        return types.SimpleNamespace(**runpy.run_module("examples.workflow"))


def near(share, published, n):
    """Within the binomial's central 99.9%."""
    low, high = binom.interval(0.999, n, published)
    return low <= share * n <= high


def test_mixing_once_pins_one_rate_and_leaves_the_other_to_its_prior(steps):
    assert "Warning" in str(steps.mixed_once)
    fit = steps.mixed_once.fit(0)
    # With about 1,000 counts in all, a pinned log rate has an sd near 0.03.
    gaps = np.sort(np.abs(fit.draws["mu"] - np.log(fit.data["y"].mean())), axis=-1)
    assert np.quantile(gaps[..., 0], 0.99) < 0.1
    assert np.sqrt(np.mean(gaps[..., 1] ** 2)) == pytest.approx(1, abs=0.25)


def test_unordered_labels_swap_between_chains(steps):
    assert steps.unordered.fit(0).truth["weight"] == steps.mixed_once.fit(0).truth["weight"]
    assert (steps.unordered.fits["max_rhat"] > 1.05).sum() >= 3
    chain_means = steps.unordered.fit(steps.highest_rhat).draws["mu"].mean(axis=1)
    assert set(np.sign(np.diff(chain_means)).flat) == {-1, 1}


def test_ordered_rates_diverge_where_they_are_close_and_the_rest_pass(steps):
    truths = steps.ordered.stats.pivot(index="sim", columns="variable", values="truth")
    gaps, diverged = truths["mu[1]"] - truths["mu[0]"], steps.ordered.fits["divergences"] > 0
    # The published 31% is for 4,000 draws a fit, which have more chances to diverge than these.
    assert 0.31 / 4 < diverged.mean() < 0.31
    assert gaps[diverged].median() < gaps[~diverged].median() / 2
    assert_right(steps.calm)
    coverage = steps.calm.coverage(level=0.999)
    assert coverage["width_represented"].between(coverage["ci_low"], coverage["ci_high"]).all()


def test_the_missing_intercept_is_flat_and_the_log_likelihood_fails(steps):
    alpha = steps.no_intercept.select("alpha").stats
    assert alpha["median"].std() < alpha["truth"].std() / 5
    assert {"alpha", "log_lik"} <= set(steps.no_intercept.verdict.findings["variable"])


def test_the_doubled_prior_fails_on_the_intercepts_ranks(steps):
    assert "scale" in set(steps.two_priors.verdict.findings.query("variable == 'beta[0]'")["test"])


def test_the_fixed_regression_passes_and_follows_the_diagonal(steps):
    assert_right(steps.logistic)
    beta = steps.logistic.select("beta").stats
    assert np.polyfit(beta["mean"], beta["truth"], 1)[0] == pytest.approx(1, abs=0.1)


def test_the_full_model_diverges_where_counts_are_not_overdispersed(steps):
    diverged = steps.full.fits.query("divergences > 0")["sim"]
    assert len(diverged) >= 10
    assert np.mean([overdispersed(steps.full.fit(sim).data["y"]) for sim in diverged]) < 0.15


def test_at_stans_own_settings_as_many_fits_diverge_as_was_published(steps):
    fits = steps.study(steps.simulate.full, "full", chains=4).run(100).fits
    assert near((fits["divergences"] > 0).mean(), 0.255, 100)


def test_realistic_data_end_the_divergences(steps):
    assert (steps.final.fits["divergences"] > 0).mean() < 0.03
    assert_right(steps.final)
    assert near(steps.excludes_zero, 0.506, 500)
