"""Ordinary kinds of PyMC model meet their closed forms, and faults name their variable."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.distributions import transforms
from pytensor.compile.ops import wrap_py
from scipy import sparse, stats
from scipy.special import expit

from sbcray import SBCError
from sbcray.backends import PyMC
from sbcray.generators import Datasets, PriorPredictive
from sbcray.interfaces import prepared
from sbcray.testing import check_backend, check_generator
from tests.conftest import assert_right, run

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
X = np.linspace(-1, 2, 6)


def ready(model, method="nutpie", **settings):
    backend = prepared(PyMC(model, method, **settings))
    backend.setup()
    return backend


def fit(backend, **data):
    return backend.fit(data, np.random.default_rng(0))


def assert_normal(draws, mean, sd):
    """Within 4.5 standard errors, for 200 effective draws or more."""
    assert [draws.mean(), draws.std()] == pytest.approx([mean, sd], abs=4.5 * sd / 200**0.5)


def assert_slope(draws, x, y):
    precision = 1 + x @ x
    assert_normal(draws, x @ y / precision, precision**-0.5)


@slow
def test_covariates_may_be_held_in_any_ordinary_way():
    held = [
        pytensor.shared(X),
        pytensor.shared(X) * pytensor.shared(1.0),
        pytensor.shared(X, name="b"),
        pd.Series(X),
        pt.constant(X, name="fixed"),
        pytensor.shared(X, name="x"),
    ]
    with pm.Model() as model:
        held += [pm.Data("labelled", xr.DataArray(X)), pm.Data("frame", pd.DataFrame(X))[:, 0]]
        b = pm.Normal("b")
        pm.Normal("y", sum(b * x for x in held) / 8, observed=pytensor.shared(X))
    check_generator(PriorPredictive(model))
    backend = ready(model)
    assert_slope(fit(backend, y=X).draws["b"], X, X)
    assert_slope(fit(backend, y=X, x=9 * X).draws["b"], 2 * X, X)


@slow
def test_a_sparse_design_is_fitted():
    with pm.Model() as model:
        design = pm.Data("design", sparse.csr_matrix(X[:, None]))
        mu = pytensor.sparse.structured_dot(design, pm.Normal("b", shape=(1, 1)))
        pm.Normal("y", pm.Deterministic("mu", mu[:, 0]), observed=X)
    first = run(PriorPredictive(model), PyMC(model), 1).fit(0)
    assert_slope(first.draws["b"], X, first.data["y"])
    assert first.draws["mu"] == pytest.approx(first.draws["b"][..., 0] * X)


def dims_model():
    import pymc.dims as pmd

    with pm.Model(coords={"row": range(6), "group": ["a", "b", "c"]}) as model:
        b = pmd.Normal("b", dims="group")
        pmd.HalfNormal("scale")
        pmd.Uniform("share", 2, 5)
        pmd.ZeroSumNormal("effects", core_dims="group", dims="group")
        mu = pmd.Deterministic("mu", b * pmd.Data("x", X, dims="row"), dims=("row", "group"))
        pmd.Normal("y", mu, observed=pmd.as_xtensor(np.zeros((3, 6)), dims=("group", "row")))
        pmd.Normal("other", 3, observed=pmd.Data("seen", np.zeros(6), dims="row"))
    return model


@slow
@pytest.mark.filterwarnings("ignore:.*experimental")
def test_a_model_with_named_axes_passes():
    model = dims_model()
    check_generator(PriorPredictive(model))
    results = run(PriorPredictive(model), PyMC(model), 200)
    assert_right(results)
    assert {"b[a]", "mu[0,c]", "log_density"} < set(results.stats["variable"])
    first = results.fit(0)
    assert_slope(first.draws["b"][..., 1], X, first.data["y"][:, 1])


@slow
def test_smc_fits_a_discrete_parameter():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("z", 0.5), observed=np.zeros(1))
    result = fit(ready(model, "smc"), y=np.array([1.5]))
    z = result.draws["z"]
    assert z.mean() == pytest.approx(expit(1), abs=0.06)  # 4.5 standard errors at an ESS of 1,000
    assert result.sample_stats["lp"] == pytest.approx(stats.norm.logpdf(1.5 - z) + np.log(0.5))


@slow
def test_a_simulators_fits_depend_on_their_stream_alone():
    def simulate(rng, mu, size):
        return rng.normal(mu, 1, size)

    with pm.Model() as model:
        pm.Simulator("y", simulate, pm.Normal("mu"), observed=np.zeros(3))
    check_backend(PyMC(model, "smc", draws=100), PriorPredictive(model))


@slow
def test_a_response_may_come_with_its_nan():
    y = np.array([1, np.nan, 2, 3, np.nan])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=0 * y)
    backend = ready(model)
    draws = fit(backend, y=y).draws
    assert_normal(draws["mu"], 1.5, 0.5)
    assert_normal(draws["y_unobserved"][..., 1], 1.5, 1.25**0.5)
    assert (fit(backend, y_observed=np.array([1.0, 2, 3])).draws["mu"] == draws["mu"]).all()
    with pytest.raises(SBCError, match=r'"y" has NaN at \[0\]'):
        fit(backend, y=y[::-1])
    with pytest.raises(SBCError, match='must have "y" or "y_observed"'):
        fit(backend)


@slow
@pytest.mark.parametrize(("method", "workers"), [("nutpie", 1), ("pymc", 0), ("smc", 0)])
def test_single_precision_is_kept(method, workers):
    with pytensor.config.change_flags(floatX="float32"):
        with pm.Model() as model:
            pm.HalfNormal("scale")
            pm.Normal("y", pm.Normal("b") * pm.Data("x", X), observed=X)
        results = run(PriorPredictive(model), PyMC(model, method), 2, workers=workers)
    first = results.fit(0)
    assert_slope(first.draws["b"], X, first.data["y"])
    assert (first.truth["scale"].dtype, first.draws["scale"].dtype) == ("float32", "float32")
    assert np.isfinite(results.select("log_density").stats["truth"]).all()


@pytest.fixture(scope="module")
def constrained():
    with pm.Model() as model:
        pm.Dirichlet("shares", np.ones(3))
        pm.Uniform("bounded", 2, 5)
        pm.HalfNormal("scale")
        pm.Normal("cuts", [-1, 1], transform=transforms.ordered)
        effects = pm.ZeroSumNormal("effects", shape=3)
        pm.LKJCholeskyCov("chol", 2, 2, pm.Exponential.dist(1))
        pm.Normal("y", effects, observed=np.zeros(3))
    backend = ready(model)
    return backend, fit(backend, y=np.zeros(3))


INSIDE = {
    "shares": np.full(3, 1 / 3),
    "bounded": 3.0,
    "scale": 1.0,
    "cuts": np.array([0.0, 1.0]),
    "effects": np.array([1, 1, -2]) / 3,
    "chol": np.array([1, 1 / 3, 1]),
}


def density(constrained, y=(0, 0, 0), **truth):
    backend, result = constrained
    return backend.log_density({"y": np.array(y, float)}, INSIDE | truth, result)[0]


@slow
def test_a_rounded_truth_or_one_on_a_bound_is_inside_the_support(constrained):
    exact = density(constrained)
    for rounded in (np.float32, lambda value: np.round(value, 6)):
        truth = {name: rounded(value) for name, value in INSIDE.items()}
        assert density(constrained, **truth) == pytest.approx(exact, abs=1e-4)
    edges = {"shares": [0, 0.5, 0.5], "bounded": 5, "scale": 0, "cuts": [1, 1], "chol": [1, 1, 0]}
    for name, edge in edges.items():
        assert np.isfinite(density(constrained, **{name: np.array(edge, float)})), name


@slow
@pytest.mark.parametrize(
    "truth",
    [
        {"shares": [0.5, 0.5, 0.5]},
        {"effects": [1, 1, 1]},
        {"bounded": 5.01},
        {"cuts": [1, 0]},
        {"chol": [1, 0, -1]},
    ],
    ids=str,
)
def test_a_truth_that_breaks_a_constraint_is_outside_the_support(constrained, truth):
    assert density(constrained, **truth) == -np.inf


@slow
def test_lp_is_the_density_at_each_draw_and_the_data_are_those_given(constrained):
    _, result = constrained
    for at in (0, 0), (0, 1), (1, -1):
        draw = {name: result.draws[name][at] for name in INSIDE}
        assert density(constrained, **draw) == pytest.approx(result.sample_stats["lp"][at])
    change = stats.norm.logpdf(2, 1 / 3) - stats.norm.logpdf(0, 1 / 3)
    assert density(constrained, y=(2, 0, 0)) - density(constrained) == pytest.approx(change)


@slow
def test_the_screens_density_refuses_an_index_that_is_out_of_range():
    with pm.Model() as model:
        rates = pm.HalfNormal("rates", shape=2)
        pm.Poisson("y", rates[pm.Data("group", [0, 1])], observed=[1, 1])
    density = prepared(PyMC(model)).as_model().density({"y": [1, 1], "group": [0, 2]})
    with pytest.raises(RuntimeError, match='the log density of "y" raised IndexError'):
        density.at(np.zeros((1, 2)))


@slow
@pytest.mark.parametrize("method", ["nutpie", "pymc", "smc"])
def test_a_fit_that_cannot_start_names_the_variable(method):
    with pm.Model() as model:
        rates = pm.HalfNormal("rates", shape=2)
        pm.Poisson("y", rates[pm.Data("group", [0, 1])], observed=[1, 1])
    data = [{"y": [1, -1]}, {"y": [1, 1], "group": [0, 2]}, {"y": [1, 1]}]
    pairs = [({"rates": [1.0, 1.0]}, each) for each in data]
    errors = run(Datasets(pairs), PyMC(model, method), 3).fits["error"]
    assert 'the log density of "y" is -inf' in errors[0]
    assert 'the log density of "y" raised IndexError' in errors[1]


@slow
def test_a_parameter_with_no_start_or_no_gradient_is_named():
    with pm.Model() as model:
        pm.Normal("cuts", shape=2, transform=transforms.ordered)
    with pytest.raises(RuntimeError, match='"cuts" is outside the range of its transform'):
        fit(ready(model, "pymc"))
    with pm.Model() as model:
        black_box = wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(2 * x))
        pm.Normal("y", pm.Normal("a") + black_box(pm.Normal("b")), observed=X)
    with pytest.raises(SBCError, match='gradient for "b"'):
        ready(model)
