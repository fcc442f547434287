import pickle
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import sbcray
from benchmarks import toys
from sbcray import SBCError, Study
from sbcray.backends import PyMC
from sbcray.generators import Datasets, Posterior, PriorDraws, PriorPredictive
from sbcray.interfaces import prepared
from sbcray.testing import check_backend, check_generator
from tests.conftest import ON_RAY, assert_no_growth, assert_right, run

slow = pytest.mark.slow
CENTRES = 10.0 * np.arange(6).reshape(2, 3)


def awkward_model():
    """Plain arrays and pm.Data, dims, an initval, and two responses. Its posterior is known."""
    with pm.Model(coords={"who": ["ann", "b, [o]"], "row": range(4)}) as model:
        mu = pm.Normal("mu", initval=0.3)
        rate = pm.Gamma("rate", 3, 1)
        pm.Normal("single", shape=1)
        pm.Normal("M", pm.Data("centres", CENTRES))
        pm.Normal("z", dims="who")
        pm.Deterministic("constant", pm.math.constant(1.0))
        pm.Normal("y", mu, observed=np.zeros(4), dims="row")
        counts = pm.Data("seen", np.zeros(2, dtype=int))
        pm.Poisson("counts", rate, observed=counts)
        pm.Deterministic("residual", counts.mean() - rate)
    return model


def generator(rng):
    mu, rate = rng.normal(), rng.gamma(3)
    y, counts = rng.normal(mu, 1, rng.integers(4, 12)), rng.poisson(rate, 2)
    truth = {
        "mu": mu,
        "rate": rate,
        "single": rng.normal(size=1),
        "M": rng.normal(-CENTRES),
        "z": rng.normal(size=2),
    }
    derived = {"constant": 1.0, "residual": counts.mean() - rate, "empty": np.empty(0)}
    return truth | derived, {"N": len(y), "y": y, "counts": counts, "centres": -CENTRES}


TRUTH, DATA = generator(np.random.default_rng(0))


def normal_model(prior_sd=1.0):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, prior_sd), observed=np.zeros(10))
    return model


@pytest.fixture(scope="module")
def worker():
    backend = prepared(PyMC(awkward_model()))
    backend.setup()
    return backend


def draws(worker, **data):
    simulation = sbcray.Simulation(TRUTH, DATA | data)
    return worker.fit(simulation.data, np.random.default_rng(0)).draws


@pytest.mark.parametrize(
    "method", ["nutpie", *(pytest.param(m, marks=slow) for m in ("pymc", "advi", "smc"))]
)
def test_each_method_recovers_closed_forms_and_keeps_the_contract(method):
    settings = {"advi": {"n": 30_000}, "smc": {"draws": 1000}}.get(method, {})
    backend = PyMC(awkward_model(), method, **settings)
    results = run(Datasets([(TRUTH, DATA)]), backend, 1)
    found = results.stats.set_index("variable")
    shape = 3 + DATA["counts"].sum()
    expected = {
        "mu": toys.posterior(DATA["y"]),
        "rate": (shape / 3, shape**0.5 / 3),
        "residual": (DATA["counts"].mean() - shape / 3, shape**0.5 / 3),
        "single[0]": (0, 1),
        "z[b, [o]]": (0, 1),
        "M[1,0]": (-30, 1),
    }
    for name, (mean, sd) in expected.items():
        # An approximation has an error of its own, beside the Monte Carlo one.
        error = sd * (
            4.5 / min(found.loc[name, ["ess_bulk", "ess_tail"]]) ** 0.5
            + 0.15 * (method in ("advi", "smc"))
        )
        assert found.loc[name, ["mean", "sd"]].tolist() == pytest.approx([mean, sd], abs=error), (
            name
        )
    normals = [
        TRUTH["mu"],
        *TRUTH["single"],
        *TRUTH["z"],
        *(TRUTH["M"] + CENTRES).flat,
        *(DATA["y"] - TRUTH["mu"]),
    ]
    density = (
        stats.norm.logpdf(normals).sum() + stats.poisson.logpmf(DATA["counts"], TRUTH["rate"]).sum()
    )
    density += stats.gamma.logpdf(TRUTH["rate"], 3) + np.log(TRUTH["rate"])
    assert found.loc["log_density", "truth"] == pytest.approx(density)
    assert abs(found.loc["log_density", "z_score"]) < 4
    assert ("min_bfmi" in results.fits) == (method in ("nutpie", "pymc"))
    assert np.isnan(found.loc["mu", "rhat"]) == (method == "advi")
    if method != "nutpie":
        check_backend(
            PyMC(awkward_model(), method, **{"advi": {"n": 500}}.get(method, {"draws": 100})),
            generator,
        )


@slow
def test_a_model_checks_itself_on_ray_with_one_compile_and_is_left_as_it_was():
    model = awkward_model()
    before = PriorPredictive(model), pickle.dumps([d.get_value() for d in model.data_vars])
    expected = prepared(before[0]).fingerprint()
    results = run(PriorPredictive(model), PyMC(model), 200, workers=1, options=ON_RAY)
    assert_right(results)
    assert {"z[ann]", "residual", "log_density"} < set(results.stats["variable"])
    assert list(results.fit(0).data) == ["centres", "y", "counts"]
    assert prepared(PriorPredictive(model)).fingerprint() == expected
    assert pickle.dumps([d.get_value() for d in model.data_vars]) == before[1]
    assert results.fit(0).to_arviz()["posterior"]["z"].sel(z_dim_0="ann").shape == (2, 300)


def test_data_of_many_sizes_need_one_compile_and_leave_no_trace(worker):
    first = draws(worker)
    for size in (1, 400):
        assert draws(worker, y=np.full(size, 2.0))["mu"].mean() == pytest.approx(
            2 * size / (size + 1), abs=0.15
        )
    assert len(worker._samplers) == 1
    assert (draws(worker)["mu"] == first["mu"]).all()


def test_the_next_run_compiles_only_what_has_changed(monkeypatch):
    run(toys.normal, PyMC(normal_model()), 1)
    monkeypatch.setattr("nutpie.compile_pymc_model", lambda *_, **__: 1 / 0)
    assert run(toys.normal, PyMC(normal_model()), 1, seed=2).fits["status"][0] == "ok"
    with pytest.raises(SBCError, match="ZeroDivisionError"):
        run(toys.normal, PyMC(normal_model(prior_sd=2)), 1)


def test_data_as_users_hold_them_give_the_same_draws(worker):
    clean = draws(worker, counts=np.array([1, 0]))
    for data in [
        {"counts": [1.0, 0.0], "y": pd.Series(DATA["y"]), "centres": (-CENTRES).T.copy().T},
        {
            "counts": [True, False],
            "y": np.repeat(DATA["y"], 2)[::2],
            "centres": -CENTRES.astype("i1"),
        },
    ]:
        assert (draws(worker, **data)["M"] == clean["M"]).all()


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ({"counts": [1.5, 0]}, ValueError, '"counts" holds 1.5'),
        ({"counts": [3e9, 0]}, ValueError, "too large for the model's int32. Check .* the prior"),
        ({"y": [0, np.nan]}, ValueError, '"y" is not finite'),
        ({"y": [0, np.inf]}, ValueError, '"y" is not finite'),
        ({"y": np.zeros((2, 2))}, SBCError, r'"y" has shape \(2, 2\)'),
    ],
)
def test_bad_data_are_named_and_only_a_wrong_shape_stops_the_run(worker, data, error, message):
    with pytest.raises(ValueError, match=message) as raised:
        draws(worker, **data)
    assert raised.type is error


def test_data_that_would_not_reach_the_model_are_refused(worker):
    with pytest.raises(SBCError, match='must have "counts" or "seen"'):
        worker.fit({"y": DATA["y"]}, np.random.default_rng(0))
    draws(worker, x=[1.0, 2.0])
    with pytest.raises(SBCError, match='"x" differs between simulations'):
        draws(worker, x=[1.0, 3.0])


def test_prior_predictive_draws_the_prior_and_recomputes_deterministics():
    generator = PriorPredictive(awkward_model())
    check_generator(generator)
    simulations = Study(generator, toys.exact, seed=1).simulations(300)
    assert stats.kstest([s.truth["rate"] for s in simulations], stats.gamma(3).cdf).pvalue > 0.001
    assert (
        stats.kstest([s.data["y"][0] - s.truth["mu"] for s in simulations], "norm").pvalue > 0.001
    )
    for truth, data in simulations:
        assert truth["residual"] == pytest.approx(data["counts"].mean() - truth["rate"])


def ordered():
    return pm.Normal(
        "mu", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1]
    ).sum()


def potential():
    pm.Potential("penalty", -((mu := pm.Normal("mu")) ** 2))
    return mu


@pytest.mark.parametrize(
    ("mean", "message"),
    [
        (lambda y: ordered(), 'transform of "mu", such as `ordered`'),
        (lambda y: potential(), 'Potential "penalty"'),
        (lambda y: pm.Flat("mu"), 'prior of "mu" is improper'),
        (lambda y: pm.Normal("mu", y.mean()), 'read the observed data "seen"'),
    ],
)
def test_prior_predictive_refuses_what_is_not_the_prior(mean, message):
    with pm.Model() as model:
        y = pm.Data("seen", np.zeros(5))
        pm.Normal("y", mean(y), observed=y)
    with pytest.raises(SBCError, match=message):
        Study(PriorPredictive(model), toys.exact).simulations(1)


@pytest.mark.slow
@pytest.mark.ci
def test_the_fingerprint_follows_the_model_and_not_the_process(scripts):
    def fingerprint(model, **settings):
        return prepared(PyMC(model, **settings)).fingerprint()

    model = awkward_model()
    original = fingerprint(model)
    assert (
        original
        == scripts.run("""
        from sbcray.backends import PyMC
        from sbcray.interfaces import prepared
        from tests.backends.pymc.test_pymc import awkward_model
        print(prepared(PyMC(awkward_model())).fingerprint())
    """).strip()
    )
    assert fingerprint(model, target_accept=0.9) != original
    pm.set_data({"centres": CENTRES + 1e-9}, model=model)
    assert fingerprint(model) != original
    assert (
        fingerprint(normal_model(1.0))
        == fingerprint(normal_model(1.0))
        != fingerprint(normal_model(1.001))
    )


@slow
def test_an_edited_prior_is_never_answered_from_the_store(tmp_path):
    wide, narrow = (
        run(toys.normal, PyMC(normal_model(sd)), 2, store=tmp_path).select("mu") for sd in (1, 0.01)
    )
    assert (narrow.stats["sd"] < wide.stats["sd"] / 10).all()


@slow
def test_discrete_parameters_get_pymcs_own_steps():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5)
        pm.Normal("y", z, 3, observed=np.zeros(10))
    results = run(PriorPredictive(model), PyMC(model), 40)
    assert_right(results)
    exact = [1 / (1 + np.exp(-(results.fit(s).data["y"] - 0.5).sum() / 9)) for s in range(40)]
    np.testing.assert_allclose(results.select("z").stats["mean"], exact, atol=0.1)


@slow
def test_a_custom_density_reaches_a_worker_and_an_unordered_truth_is_reported():
    with pm.Model() as model:
        pm.CustomDist(
            "y", ordered(), logp=lambda y, mu: -0.5 * (y - mu) ** 2, observed=np.zeros(10)
        )
    pairs = [({"mu": mu}, {"y": np.full(10, 3.0)}) for mu in ([1.0, 2.0], [2.0, 1.0])]
    results = run(
        Datasets(pairs),
        PyMC(model, inits=lambda data: {"mu": [0, data["y"][0]]}),
        2,
        workers=1,
        options=ON_RAY,
    )
    assert results.fit(0).draws["mu"].sum(axis=-1).mean() == pytest.approx(30 / 10.5, abs=0.1)
    assert "outside the model's support in 1 of 2" in str(results)


@slow
@pytest.mark.parametrize(("bug", "n"), [("no intercept", 20), ("two priors", 100), (None, 200)])
def test_the_example_finds_its_bugs_and_clears_the_fix(bug, n):
    from examples.pymc_logistic import check

    results = check(bug, n, workers=0)
    if bug:
        assert "alpha" in set(results.verdict.findings["variable"])
    else:
        assert_right(results)


def test_settings_that_a_method_lacks_are_refused():
    with pytest.raises(SBCError, match='"advi" has no setting "chains"'):
        PyMC(normal_model(), "advi", chains=2)
    with pytest.raises(SBCError, match="Set warmup instead"):
        PyMC(normal_model(), tune=100)
    with pytest.raises(SBCError, match='method must be one of "nutpie"'):
        PyMC(normal_model(), "nuts")


def test_without_the_extra_the_error_gives_the_command(monkeypatch):
    model = normal_model()
    monkeypatch.setitem(sys.modules, "pymc", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[pymc\]"'):
        PyMC(model)


@slow
def test_prior_draws_fits_a_prior_that_cannot_be_sampled_forward():
    with pm.Model() as model:
        mu = pm.Normal(
            "mu", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1]
        )
        pm.Potential("penalty", -1.5 * (tight := pm.Normal("tight")) ** 2)
        pm.Normal("y", mu[1] + tight, observed=np.zeros(5))
    simulations = Study(PriorDraws(model), toys.exact, seed=1).simulations(400)
    larger, tight = np.array([(s.truth["mu"][1], s.truth["tight"]) for s in simulations]).T
    noise = np.array([s.data["y"] for s in simulations]) - (larger + tight)[:, None]
    for values, cdf in [
        (larger, lambda x: stats.norm.cdf(x) ** 2),
        (2 * tight, "norm"),
        (noise.ravel(), "norm"),
    ]:
        assert stats.kstest(values, cdf).pvalue > 0.001


@slow
def test_posterior_sbc_doubles_the_models_own_data():
    x = np.linspace(-1, 1, 8)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("slope") * pm.Data("x", x), observed=3 * x)
    results = run(Posterior(PyMC(model)), PyMC(model), 200)
    assert_right(results)
    data = results.fit(0).data
    assert (data["x"].tolist(), data["y"][:8].tolist()) == ([*x, *x], [*3 * x])
    precision = x @ x + 1
    posterior = stats.norm(3 * x @ x / precision, precision**-0.5)
    assert stats.kstest(results.select("slope").stats["truth"], posterior.cdf).pvalue > 0.001


@slow
def test_many_fits_grow_nothing():
    assert_no_growth(PyMC(normal_model(), chains=1, warmup=20, draws=20), {"y": np.zeros(10)}, 2000)
