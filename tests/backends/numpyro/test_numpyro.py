import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.contrib.control_flow import scan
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
        (improper, {"y": [0.0]}, 'prior of "tau" is improper'),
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


SHORT = {"chains": 1, "warmup": 200, "draws": 1000}


def fitted(backend, data):
    backend.setup()
    return backend.fit(data, np.random.default_rng(1))


def assert_normal(draws, mean, sd):
    """4.5 standard errors, for 1,000 draws that are worth at least 200."""
    assert [draws.mean(), draws.std()] == pytest.approx([mean, sd], abs=4.5 * sd / 200**0.5)


def autoregression(y):
    phi = numpyro.sample("phi", dist.Uniform(-1, 1))
    with numpyro.handlers.condition(data={"y": y[1:]}):
        scan(lambda last, _: (numpyro.sample("y", dist.Normal(phi * last)), None), y[0], y[1:])


def test_a_model_with_scan_checks_itself():
    generator = PriorPredictive(autoregression, {"y": np.ones(20)})
    results = run(generator, NumPyro(autoregression), 200)
    assert_right(results)
    assert results.select("phi").stats["sd"].mean() < 0.3  # the prior's is 0.58


def mixture(y):
    mu = numpyro.deterministic("twice", 2 * numpyro.sample("mu", dist.Normal())) / 2
    with numpyro.plate("rows", len(y)):
        outlier = numpyro.sample("outlier", dist.Bernoulli(0.3), infer={"enumerate": "parallel"})
        numpyro.sample("y", dist.Normal(mu, numpyro.deterministic("sd", 1 + 4 * outlier)), obs=y)


def test_a_discrete_site_is_summed_out_and_the_rest_is_ranked():
    results = run(PriorPredictive(mixture, {"y": np.zeros(5)}), NumPyro(mixture), 200)
    assert_right(results)
    assert set(results.stats["variable"]) == {"mu", "twice", "log_density"}
    fit = results.fit(0)
    mu, y = fit.truth["mu"], fit.data["y"]
    likelihood = 0.7 * stats.norm.pdf(y, mu) + 0.3 * stats.norm.pdf(y, mu, 5)
    found = results.stats.query("sim == 0 and variable == 'log_density'")["truth"].item()
    assert found == pytest.approx(stats.norm.logpdf(mu) + np.log(likelihood).sum())


def grouped(group, y):
    print("traced")
    with numpyro.plate("groups", len(np.unique(group))):
        effect = numpyro.sample("effect", dist.Normal())
    numpyro.sample("y", dist.Normal(effect[group]), obs=y)


def test_an_argument_that_numpy_reads_is_a_constant_and_the_others_are_not(capsys):
    backend, rng = NumPyro(grouped, **SHORT), np.random.default_rng(1)
    fitted(backend, {"group": np.array([0, 0, 1]), "y": np.zeros(3)})
    capsys.readouterr()
    fit = backend.fit({"group": np.array([0, 0, 1]), "y": np.array([3.0, 3, 0])}, rng)
    assert not capsys.readouterr().out
    assert_normal(fit.draws["effect"][..., 0], 2, 3**-0.5)
    fit = backend.fit({"group": np.array([0, 1, 2]), "y": np.array([0.0, 0, 4])}, rng)
    assert_normal(fit.draws["effect"][..., 2], 2, 2**-0.5)


def coin():
    numpyro.sample("heads", dist.Binomial(100, numpyro.sample("p", dist.Beta(1, 1))))


def test_a_scalar_count_may_name_a_site():
    posterior = stats.beta(31, 71)
    fit = fitted(NumPyro(coin, **SHORT), {"heads": 30})
    assert_normal(fit.draws["p"], posterior.mean(), posterior.std())


@pytest.mark.parametrize("wrap", [functools.partial, jax.jit])
def test_arrays_may_be_shared_with_single_precision_code_before_and_after(wrap):
    x = np.linspace(1, 2, 4)

    def regression(y):
        mean = wrap(lambda slope: slope * x)(numpyro.sample("slope", dist.Normal()))
        numpyro.sample("y", dist.Normal(mean), obs=y)

    before = jax.jit(lambda slope: slope * x)
    before(1.0)
    results = run(PriorPredictive(regression, {"y": x}), NumPyro(regression, **SHORT), 1)
    fit, precision = results.fit(0), 1 + x @ x
    assert_normal(fit.draws["slope"], x @ fit.data["y"] / precision, precision**-0.5)
    if wrap is not jax.jit:  # under JAX 0.10, compiled code keeps the arrays of an inner jit
        assert (jnp.ones(4) * x).dtype == before(1.0).dtype == np.float32


def counts(y, size=3):
    with numpyro.plate("rows", size):
        rate = numpyro.sample("rate", dist.Exponential())
        numpyro.sample("events", dist.Poisson(rate), obs=y)


def mismatched(y):
    mu = numpyro.sample("mu", dist.Normal())
    numpyro.sample("response", dist.Normal(mu, -1.0), obs=y)


@pytest.mark.parametrize(
    ("function", "y", "message"),
    [
        (counts, [1, -1, 0], 'starting point that was tried. The site "events" has a log density'),
        (counts, [1, 2], 'site "events" raised'),
        (mismatched, [0.0], 'after the site "mu", in `numpyro.sample("response"'),
    ],
)
def test_a_failed_fit_names_its_site(function, y, message):
    with pytest.raises(RuntimeError) as raised:
        fitted(NumPyro(function, **SHORT), {"y": np.array(y)})
    assert message in str(raised.value)


def test_a_count_that_no_item_names_is_refused():
    with pytest.raises(SBCError, match='discrete site "events" is not observed'):
        fitted(NumPyro(lambda: counts(None)), {})


def constrained():
    numpyro.sample("weights", dist.Dirichlet(jnp.ones(3)))
    numpyro.sample("bounded", dist.Uniform(2, 5))
    numpyro.sample("correlation", dist.LKJ(3))
    numpyro.sample("factor", dist.LKJCholesky(3))


def test_only_a_truth_that_is_really_outside_the_support_has_no_density():
    backend = NumPyro(constrained, chains=1, warmup=50, draws=20)
    fit = fitted(backend, {})
    draws = [{name: values[0, i] for name, values in fit.draws.items()} for i in range(20)]

    def density(truth):
        return backend.log_density({}, truth, fit)[0]

    for draw, lp in zip(draws, fit.sample_stats["lp"][0], strict=True):
        for rounded in (np.float64, np.float32, lambda value: value.round(6)):
            truth = {name: rounded(value) for name, value in draw.items()}
            assert density(truth) == pytest.approx(lp, abs=0.01)
    singular = np.array([[1.0, 0, 0], [1, 0, 0], [0, 0, 1]])
    on_a_bound = [
        {"weights": np.array([0, 0.5, 0.5])},
        {"weights": np.array([0.5, 0.5, 0])},
        {"bounded": 2.0},
        {"bounded": 5.0},
        {"correlation": singular @ singular.T},
        {"factor": singular},
    ]
    assert all(np.isfinite(density(draws[0] | change)) for change in on_a_bound)
    outside = [
        {"weights": np.array([0.2, 0.2, 0.2])},
        {"bounded": 5.1},
        {"correlation": 1.9 * np.eye(3) - 0.9},
        {"correlation": 2 * np.eye(3)},
        {"factor": 2 * np.eye(3)},
    ]
    assert [density(draws[0] | change) for change in outside] == [-np.inf] * len(outside)
