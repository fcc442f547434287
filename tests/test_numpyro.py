import functools

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

from benchmarks import toys
from sbcray import SBCError, Study
from sbcray.backends import NumPyro
from sbcray.generators import Datasets, PriorPredictive
from sbcray.testing import check_backend, check_generator
from tests.conftest import assert_right, run

pytestmark = pytest.mark.slow
CENTRES = 10.0 * np.arange(6).reshape(2, 3)


def model(centres, y=None, counts=None):
    """No plates, so only the observed arrays give the responses' sizes."""
    print("traced")
    mu, rate = numpyro.sample("mu", dist.Normal()), numpyro.sample("rate", dist.Gamma(3, 1))
    numpyro.sample("M", dist.Normal(centres))
    numpyro.sample("single", dist.Normal().expand([1]))
    numpyro.sample("obs", dist.Normal(mu), obs=y)
    numpyro.sample("counts", dist.Poisson(rate), obs=counts)
    if y is not None:
        numpyro.deterministic("residual", y.mean() - mu)


DATA = {"centres": CENTRES, "y": np.zeros(10), "counts": np.zeros(2, int)}


def test_a_model_checks_itself_with_one_compile_and_recovers_closed_forms(capsys):
    results = run(PriorPredictive(model, DATA), NumPyro(model), 200)
    assert_right(results)
    assert capsys.readouterr().out.count("traced") < 50
    assert {"divergences", "treedepth_hits", "min_bfmi"} < set(results.fits)
    fit, found = results.fit(0), results.stats.query("sim == 0").set_index("variable")
    shape = 3 + fit.data["counts"].sum()
    expected = {
        "mu": toys.posterior(fit.data["y"]),
        "rate": (shape / 3, shape**0.5 / 3),
        "M[1,0]": (30, 1),
        "single[0]": (0, 1),
    }
    for name, (mean, sd) in expected.items():
        error = 4.5 * sd / min(found.loc[name, ["ess_bulk", "ess_tail"]]) ** 0.5
        assert found.loc[name, ["mean", "sd"]].tolist() == pytest.approx([mean, sd], abs=error), (
            name
        )
    assert "log_density" in found.index
    assert fit.draws["mu"].dtype == np.float64


def test_a_likelihood_with_no_plate_gets_full_size_independent_rows():
    generator = PriorPredictive(model, DATA)
    check_generator(generator)
    simulations = Study(generator, toys.exact, seed=1).simulations(100)
    noise = np.array([data["y"] - truth["mu"] for truth, data in simulations])
    assert noise.shape == (100, 10)
    assert stats.kstest(noise.sum(axis=1) / 10**0.5, "norm").pvalue > 0.001
    assert [s.truth["residual"] for s in simulations] == pytest.approx(noise.mean(axis=1))


def small(y=None):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal())), obs=y)


def test_the_backend_keeps_the_contract():
    check_backend(
        NumPyro(small, chains=2, warmup=50, draws=50, target_accept=0.9, inits={"mu": 0.5}),
        toys.normal,
    )


def test_data_of_other_sizes_and_kinds_work_and_bad_values_fail_one_fit():
    ys = [[1.0, 0.0], pd.Series([True, False]), [np.inf, 0.0], [np.nan, 0.0], np.full(30, 2.0)]
    results = run(Datasets(({"mu": 0}, {"y": y}) for y in ys), NumPyro(small), 5)
    assert results.fits["status"].tolist() == ["ok", "ok", "error", "error", "ok"]
    assert '"y" holds NaN' in results.fits["error"][3]
    assert results.select("mu").stats["mean"].tolist() == pytest.approx(
        [1 / 3, 1 / 3, 60 / 31], abs=0.15
    )


def with_factor(y):
    small(y)
    numpyro.factor("penalty", 1.0)


def improper(y):
    numpyro.sample("tau", dist.ImproperUniform(dist.constraints.positive, (), ()))
    small(y)


@pytest.mark.parametrize(
    ("function", "data", "message"),
    [
        (small, {}, 'site "y" has no plate'),
        (with_factor, {"y": [0.0]}, 'factor "penalty"'),
        (improper, {"y": [0.0]}, '"tau" has an improper prior'),
    ],
)
def test_what_cannot_be_simulated_is_named(function, data, message):
    with pytest.raises(SBCError, match=message):
        Study(PriorPredictive(function, data), toys.exact).simulations(1)


def test_observed_values_that_no_item_replaces_are_refused():
    fixed = functools.partial(small, np.zeros(10))
    with pytest.raises(SBCError, match='observes "y" with values of its own'):
        run(lambda rng: ({"mu": 0}, {"response": np.ones(10)}), NumPyro(fixed), 1)
    replaced = run(lambda rng: ({"mu": 0}, {"y": np.full(10, 11.0)}), NumPyro(fixed), 1)
    assert replaced.stats["mean"][0] == pytest.approx(10, abs=0.1)
