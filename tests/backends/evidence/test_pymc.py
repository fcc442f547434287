import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sbcray import SBCError
from sbcray.backends import Bambi, PyMC
from sbcray.interfaces import prepared
from tests.backends.evidence import assert_evidence, estimator_of, exact
from tests.backends.evidence.exact import COUNTS, Y

pytestmark = pytest.mark.slow


def normalised(model, data):
    return prepared(PyMC(model)).as_model().normalised(data)


def test_stock_priors_need_no_sampling_and_give_the_exact_evidence():
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("a", 0, pm.HalfNormal("sigma", 2), observed=np.zeros(5))
        pm.Normal("b", pm.TruncatedNormal("mu", 0, 2, lower=0.5, upper=3), 1, observed=np.zeros(5))
        pm.Normal("c", pm.ZeroSumNormal("z", shape=5), 1, observed=np.zeros(5))
        pm.Multinomial("k", 15, pm.Dirichlet("p", np.arange(1.0, 6)), observed=np.full(5, 3))
    data = {"a": Y, "b": Y, "c": Y, "k": COUNTS}
    bounded = exact.of_mean(stats.truncnorm(0.25, 1.5, 0, 2))
    zero_sum = exact.of_covariance(np.eye(5) - 1 / 5)
    assert normalised(model, data).rest is None
    assert_evidence(PyMC(model), data, exact.HALF_NORMAL + bounded + zero_sum + exact.DIRICHLET)


def test_a_prior_that_a_transform_or_a_potential_cuts_is_normalised():
    import pymc as pm

    transforms = pm.distributions.transforms
    with pm.Model() as model:
        sigma = pm.Normal("sigma", 0, pm.Data("s", 7.0), transform=transforms.log, initval=1)
        pair = pm.Normal("pair", [1, 0], 1, transform=transforms.ordered, initval=[0, 1])
        pm.Potential("halved", pm.math.constant(np.log(2)))
        mu = pm.Flat("mu")
        pm.Potential("prior", -(mu**2) / 8)
        pm.Normal("a", 0, sigma, observed=np.zeros(5))
        pm.Normal("b", pair, 1, observed=np.zeros(2))
        pm.Normal("c", mu, 1, observed=np.zeros(5))
    expected = exact.HALF_NORMAL + exact.of_ordered_pair([1, 0]) + exact.NORMAL
    assert_evidence(PyMC(model), {"a": Y, "b": Y[:2], "c": Y, "s": 2.0}, expected)


def test_smc_gives_the_evidence_itself():
    import pymc as pm

    with pm.Model() as model:
        sigma = pm.Normal("sigma", 0, 2, transform=pm.distributions.transforms.log, initval=1)
        pm.Normal("y", 0, sigma, observed=np.zeros(5))
    estimator = estimator_of(PyMC(model, "smc", chains=8, draws=500))
    for seed in (1, 2):  # the second must owe nothing to the first
        fit, (log, error), _ = estimator({"y": Y}, np.random.default_rng(seed))
        assert log == fit.log_evidence
        assert abs(log - exact.HALF_NORMAL) < stats.t(7).isf(1e-4) * error < 0.3


def test_bambi_gives_the_evidence_of_its_regression():
    import bambi

    x = np.arange(5.0)
    priors = {"Intercept": bambi.Prior("Normal", mu=0, sigma=2), "sigma": 1.0}
    priors["x"] = bambi.Prior("Normal", mu=0, sigma=1)
    model = bambi.Model("y ~ x", pd.DataFrame({"x": x, "y": Y[::-1]}), priors=priors)
    assert_evidence(Bambi(model), {"y": Y}, exact.of_covariance(4 + np.outer(x - 2, x - 2)))


def test_what_bridge_sampling_cannot_do_is_refused_by_name():
    import pymc as pm

    with pm.Model() as flat:
        pm.Normal("y", pm.Flat("mu"), 1, observed=Y)
    with pytest.raises(SBCError, match='prior of "mu" is improper'):
        normalised(flat, {"y": Y})
    with pm.Model() as discrete:
        pm.Normal("y", pm.Poisson("k", 2), 1, observed=Y)
    with pytest.raises(SBCError, match=r'"k" is discrete.*"smc"'):
        normalised(discrete, {"y": Y})
    with pm.Model() as periodic:
        pm.Normal("y", pm.VonMises("angle", 0, 1), 1, observed=Y)
    with pytest.raises(SBCError, match='"angle" on a line'):
        normalised(periodic, {"y": Y})


def test_pymcs_own_unnormalised_densities_are_not_trusted():
    import pymc as pm

    field = {"mu": np.zeros(2), "W": np.array([[0, 1], [1, 0]]), "alpha": 0.5, "tau": 1.0}
    with pm.Model() as latent:
        pm.LKJCorr("correlation", n=2, eta=2)
        pm.Normal("y", pm.CAR("field", **field), pm.HalfNormal("sigma"), observed=Y[:2])
    rest = normalised(latent, {"y": Y[:2]}).rest
    assert [variable.name for variable in rest.free_RVs] == ["correlation", "field"]
    with pm.Model() as observed:
        pm.CAR("y", **field | {"tau": pm.HalfNormal("tau")}, observed=Y[:2])
    with pytest.raises(SBCError, match='constant out of the likelihood of "y"'):
        normalised(observed, {"y": Y[:2]})


def test_a_transformed_response_is_not_the_response():
    import pymc as pm

    with pm.Model() as model:
        y = pm.Data("y", np.ones(5))
        pm.Normal("log_y", pm.Normal("mu"), 1, observed=pm.math.log(y))
    assert normalised(model, {"y": np.exp(Y)}).responses == {"a function of y"}
    pm.Potential("jacobian", -pm.math.log(y).sum(), model=model)
    assert normalised(model, {"y": np.exp(Y)}).responses == {"y"}
