"""The recipes, with the real libraries. The model is right, so a wrong answer is the recipe's."""

import importlib
import os
import shutil

import numpy as np
import pytest
from scipy.special import logsumexp

from examples.recipes import model
from tests.conftest import ROOT, assert_right, need

pytestmark = pytest.mark.slow
INLINE = {"workers": 0, "progress": False}


def recipe(name):
    assert len((ROOT / f"examples/recipes/{name}.py").read_text().splitlines()) < 40
    return importlib.import_module(f"examples.recipes.{name}")


def on_a_grid(y):
    """The log evidence, and the posterior mean and sd of mu."""
    axes = np.linspace(-6, 6, 601), np.linspace(-3, 3, 301)
    grid = np.stack(np.meshgrid(*axes), axis=-1)
    logs = model.log_posterior(grid, y) - np.log(np.pi) + 2 * np.log(0.02)
    weights = np.exp(logs - logsumexp(logs))
    mean = (weights * grid[..., 0]).sum()
    return logsumexp(logs), mean, np.sqrt((weights * (grid[..., 0] - mean) ** 2).sum())


@pytest.mark.parametrize(
    ("name", "n"),
    [("with_emcee", 25), ("with_dynesty", 20), ("with_blackjax", 100), ("with_jags", 100)],
)
def test_a_sampler_passes_and_meets_the_grid(name, n, monkeypatch):
    monkeypatch.setenv("PATH", f"{ROOT / '.jags/bin'}", prepend=os.pathsep)
    need(name != "with_jags" or shutil.which("jags"), "JAGS: `make jags`")
    results = recipe(name).study.run(n, **INLINE)
    assert_right(results)
    evidence, means, sds = np.transpose([on_a_grid(results.fit(i).data["y"]) for i in range(20)])
    found = results.stats.query("variable == 'mu'")[:20]
    # With 100 effective draws, one mean is off by 0.1 sd, and one sd by 7%.
    assert np.sqrt(np.mean(np.square((found["mean"] - means) / sds))) < 0.2
    assert np.mean(found["sd"] / sds) == pytest.approx(1, abs=0.07)
    if name == "with_dynesty":  # each is off by about sqrt(3 nats / 50 live points)
        assert np.mean(results.fits["log_evidence"] - evidence) == pytest.approx(0, abs=0.25)


def test_a_network_passes_once_it_is_trained():
    trained = recipe("amortised").trained
    assert trained(20).run(200, **INLINE).verdict.status == "fail"
    assert_right(trained(3000).run(200, **INLINE))
