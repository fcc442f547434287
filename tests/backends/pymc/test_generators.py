"""Truths and data from a PyMC model are those of the model that is fitted, or it is refused."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from pymc.distributions import transforms
from scipy import stats
from scipy.special import expit

from benchmarks import toys
from sbcray import SBCError, Study
from sbcray.backends import PyMC
from sbcray.generators import Posterior, PriorDraws, PriorPredictive
from sbcray.interfaces import prepared

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
X = np.linspace(-1, 1, 5)
GAPPY = np.array([0, np.nan, 0, 0, np.nan])


def simulations(generator, n):
    return Study(generator, toys.exact, seed=1).simulations(n)


def assert_follows(values, cdf):
    assert stats.kstest(np.ravel(values), cdf).pvalue > 0.001


def regression():
    with pm.Model() as model:
        x, seen = pm.Data("x", X, dims="row"), pm.Data("seen", np.zeros(5), dims="row")
        mu = pm.Deterministic("mu", pm.Normal("b") * x)
        pm.Normal("y", mu, observed=seen, shape=x.shape)
        pm.Deterministic("error", ((seen - mu) ** 2).sum() / model.dim_lengths["row"])
    return model


@slow
def test_deterministics_follow_a_fitted_prior():
    with pm.Model() as model:
        cuts = pm.Normal("cuts", [-1, 1], transform=transforms.ordered)
        pm.Deterministic("twice", 2 * (b := pm.Normal("b")))
        y = pm.OrderedLogistic("y", b * X, cuts, observed=np.zeros(5, int))
        pm.Deterministic("total", y.sum() + b)
    lowest = []
    for truth, data in simulations(PriorDraws(model), 300):
        assert truth["twice"] == 2 * truth["b"]
        assert truth["total"] == pytest.approx(data["y"].sum() + truth["b"])
        first = expit(truth["cuts"][0] - truth["b"] * X)
        assert truth["y_probs"][:, 0] == pytest.approx(first)
        lowest.append(((data["y"] == 0).sum() - first.sum(), (first * (1 - first)).sum()))
    excess, variance = np.sum(lowest, axis=0)
    assert abs(excess) < 3.3 * variance**0.5


@pytest.mark.parametrize("name", ["y", "seen"])
def test_deterministics_follow_the_covariate_and_response_that_simulate_returns(name):
    def simulate(draw, design, rng):
        x = rng.normal(size=rng.integers(3, 9))
        return {"x": x, name: rng.normal(draw["b"] * x)}

    for truth, data in simulations(PriorDraws(regression(), simulate), 5):
        assert truth["mu"] == pytest.approx(truth["b"] * data["x"])
        assert truth["error"] == pytest.approx(np.mean((data[name] - truth["mu"]) ** 2))


def test_a_deterministic_with_no_true_value_is_left_out():
    with regression() as model:
        pm.Deterministic("noise", pm.Normal.dist(model["b"]))
    [(truth, _)] = simulations(PriorDraws(model, lambda *_: {"N": 3}), 1)
    assert list(truth) == ["b", "mu"]


def test_simulate_may_not_change_what_the_prior_reads():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", pm.Data("centre", 0.1)), observed=X)
    simulations(PriorDraws(model, lambda *_: {"y": X, "centre": 0.1}), 1)
    with pytest.raises(SBCError, match='new values of "centre"'):
        simulations(PriorDraws(model, lambda *_: {"y": X, "centre": 5.0}), 1)


@slow
def test_ordered_means_that_seldom_cross_are_fitted_as_a_prior():
    with pm.Model() as model:
        mu = pm.Normal("mu", [-1.9, 1.9], transform=transforms.ordered)
        pm.NormalMixture("y", [0.5, 0.5], mu, observed=X)
    gaps = [np.diff(truth["mu"]) for truth, _ in simulations(PriorDraws(model), 1500)]
    assert_follows(gaps, stats.truncnorm(-3.8 / 2**0.5, np.inf, 3.8, 2**0.5).cdf)


def flat_walk():
    return pm.GaussianRandomWalk("a", init_dist=pm.Flat.dist(), steps=2)


REFUSED = {
    "ordered": (lambda: pm.Normal("a", [-9, 9], transform=transforms.ordered), 'transform of "a"'),
    "log": (lambda: pm.Normal("a", 3, transform=transforms.log), 'transform of "a"'),
    "log twice": (lambda: pm.Gamma("a", 50, 1, transform=transforms.log), 'transform of "a"'),
    "interval": (
        lambda: pm.Uniform("a", 0, 1, default_transform=transforms.Interval(0, 0.999)),
        'transform of "a"',
    ),
    "no draws": (lambda: pm.CustomDist("a", logp=lambda a: -(a**2)), 'cannot draw "a"'),
    "flat part": (flat_walk, 'prior of "a" is improper'),
    "response with no draws": (
        lambda: pm.CustomDist("u", logp=lambda u: -(u**2), observed=X),
        'cannot draw the observed variable "u"',
    ),
    "scaled": (lambda: pm.Normal("u", observed=X, total_size=50), 'likelihood of "u"'),
    "Potential of a response": (
        lambda: pm.Potential("p", -pm.Normal("u", observed=X).sum()),
        'read the observed data "u"',
    ),
    "minibatch": (
        lambda: pm.Normal("u", observed=pm.Minibatch(X, batch_size=2), total_size=5),
        '"u" reads a pm.Minibatch',
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_the_structure_decides_what_is_refused(case):
    add, message = REFUSED[case]
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=X)
        add()
    with pytest.raises(SBCError, match=message):
        simulations(PriorPredictive(model), 1)


def test_transforms_that_keep_the_support_are_drawn_forward():
    with pm.Model() as model:
        top = pm.HalfNormal("top", default_transform=transforms.log_exp_m1)
        pm.Uniform("below", 0, top)
        pm.Uniform("unit", default_transform=transforms.logodds)
        pm.Truncated("cut", pm.Laplace.dist(0, 1), lower=0)
        pm.Dirichlet("shares", np.ones(3))
        pm.ZeroSumNormal("effects", shape=3)
        pm.LKJCholeskyCov("chol", 2, 2, pm.Exponential.dist(1))
        pm.CustomDist(
            "half",
            dist=lambda size: pm.Normal.dist(size=size),
            transform=transforms.log,
            initval=1,
        )
    truths = [truth for truth, _ in simulations(PriorPredictive(model), 200)]
    assert_follows([truth["below"] / truth["top"] for truth in truths], "uniform")
    assert_follows([truth["half"] for truth in truths], "halfnorm")


def test_simulate_stands_in_for_a_likelihood_that_cannot_be_drawn():
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("mu"), logp=lambda y, mu: -((y - mu) ** 2), observed=X)
    [(truth, data)] = simulations(PriorDraws(model, lambda draw, *_: draw["mu"] + X), 1)
    assert data["y"] == pytest.approx(truth["mu"] + X)


def test_only_the_imputed_entries_are_in_the_truth():
    with pm.Model() as model:
        y = pm.Normal("y", pm.Normal("mu"), observed=GAPPY)
        pm.Deterministic("total", y.sum())
    for generator in PriorPredictive(model), PriorDraws(model, lambda *_: GAPPY + X):
        [(truth, data)] = simulations(generator, 1)
        assert list(truth) == ["mu", "y_unobserved", "total"]
        assert list(data) == ["y"]
        assert (np.isnan(data["y"]) == np.isnan(GAPPY)).all()
        assert truth["total"] == pytest.approx(np.nansum(data["y"]) + truth["y_unobserved"].sum())
    [(truth, _)] = simulations(PriorDraws(model, lambda *_: X), 1)
    assert truth["y_unobserved"].tolist() == [X[1], X[4]]
    with pytest.raises(SBCError, match='imputes entries of "y"'):
        simulations(Posterior(PyMC(model)), 1)


@slow
def test_imputed_entries_stay_correlated_with_observed_ones_under_a_fitted_prior():
    with pm.Model() as model:
        mu = pm.Normal("mu", [-1, 1], transform=transforms.ordered)
        pm.MvNormal("y", mu, [[1, 0.8], [0.8, 1]], observed=np.array([[0, np.nan], [0, 0]]))
    residuals = [
        truth["y_unobserved"][0] - truth["mu"][1] - 0.8 * (data["y"][0, 0] - truth["mu"][0])
        for truth, data in simulations(PriorDraws(model), 400)
    ]
    assert_follows(residuals, stats.norm(0, 0.6).cdf)


@slow
def test_posterior_simulates_from_its_truth_through_a_deterministic_and_a_shared_covariate():
    with pm.Model() as model:
        mu = pm.Deterministic("mu", pm.Normal("b") * pytensor.shared(X, name="x"))
        pm.Normal("y", mu, observed=3 * X)
    drawn = simulations(Posterior(PyMC(model)), 200)
    assert drawn[0].data["x"].tolist() == [*X, *X]
    assert_follows([data["y"][5:] - truth["b"] * X for truth, data in drawn], "norm")


def test_a_draw_that_raises_names_its_variable():
    with pm.Model() as model:
        pm.Normal("y", observed=X)
        pm.Poisson("counts", pm.math.exp(pm.Normal("b", 100)), observed=[1, 2])
    with pytest.raises(SBCError, match='drawing "counts" raised ValueError: lam value too large'):
        simulations(PriorPredictive(model), 1)


def series(b):
    x = pm.Data("x", X + 1)
    pm.Normal("y", b * x.cumsum(), observed=X, shape=x.shape)


def row_potential(b):
    pm.Normal("y", b, observed=X)
    pm.Potential("p", -((pm.Data("x", X) - b) ** 2))


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        (series, "its rows depend on each other"),
        (row_potential, "a Potential reads them"),
        (lambda b: pm.Normal("y", b * X, observed=X), 'its size is fixed.*density of "y"'),
    ],
)
def test_posterior_refuses_a_model_whose_data_cannot_be_doubled(likelihood, message):
    with pm.Model() as model:
        likelihood(pm.Normal("b"))
    with pytest.raises(SBCError, match=message):
        prepared(Posterior(PyMC(model))).setup()
