import runpy

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from benchmarks import toys
from sbcray import SBCError, Study
from sbcray.backends import Bambi
from sbcray.generators import PriorDraws, PriorPredictive
from sbcray.testing import check_backend, check_generator
from tests.conftest import assert_right, run

pytestmark = pytest.mark.slow

DESIGN = pd.DataFrame(
    {
        "subject": [30, 4, 30, 100] * 5,
        "x": 100 + np.linspace(-1, 1, 20),
        "trials": np.arange(1, 21),
        "y": 0,
    }
)
NORMAL = bmb.Prior("Normal", mu=0, sigma=1)
PRIORS = {"Intercept": NORMAL, "x": NORMAL}


def gaussian(formula="y ~ x", **priors):
    return bmb.Model(formula, DESIGN, priors=PRIORS | {"sigma": 1} | priors)


def test_the_mixed_model_example_passes():
    results = runpy.run_module("examples.mixed_model")["results"]
    assert_right(results)
    assert set(results.stats["variable"]) == {
        "Intercept",
        "x",
        "sigma",
        "1|subject_sigma",
        "log_density",
    }
    assert "1|subject ~ Normal" in results.prior


def test_a_covariate_far_from_zero_has_its_intercept_on_bambis_reported_scale():
    def simulate(draw, design, rng):
        return rng.normal(draw["Intercept"] + draw["x"] * design["x"], 1)

    model = gaussian()
    results = run(PriorDraws(model, simulate), Bambi(model), 100)
    assert_right(results)
    fit, centred = results.fit(0), DESIGN["x"] - 100
    slope = centred @ fit.data["y"] / (centred @ centred + 1)
    error = 4.5 * fit.draws["Intercept"].std() / 300**0.5
    assert fit.draws["Intercept"].mean() == pytest.approx(
        fit.data["y"].sum() / 21 - 100 * slope, abs=error
    )
    assert not model.built
    check_backend(Bambi(model), PriorPredictive(model))


def linear(truth, prefix=""):
    return truth[prefix + "Intercept"] + truth[prefix + "x"] * DESIGN["x"].to_numpy()


FAMILIES = {  # the model, and each response's distribution given the truth
    "bernoulli": (
        lambda: bmb.Model("y ~ x", DESIGN, "bernoulli", PRIORS),
        lambda t: stats.bernoulli(expit(linear(t))),
    ),
    "binomial": (
        lambda: bmb.Model("p(y, trials) ~ x", DESIGN, "binomial", PRIORS),
        lambda t: stats.binom(DESIGN["trials"], expit(linear(t))),
    ),
    "poisson": (
        lambda: bmb.Model("y ~ x", DESIGN, "poisson", PRIORS),
        lambda t: stats.poisson(np.exp(linear(t))),
    ),
    "vonmises": (
        lambda: bmb.Model(
            "y ~ x",
            DESIGN,
            "vonmises",
            {
                "Intercept": bmb.Prior("Normal", mu=0, sigma=0.1),
                "x": bmb.Prior("Normal", mu=0, sigma=0.1),
                "kappa": bmb.Prior("Gamma", alpha=40, beta=2),
            },
            link="identity",
        ),
        lambda t: stats.vonmises(t["kappa"], linear(t)),
    ),
    "distributional": (
        lambda: bmb.Model(
            bmb.Formula("y ~ x", "sigma ~ x"),
            DESIGN,
            priors=PRIORS
            | {"sigma": {"Intercept": NORMAL, "x": bmb.Prior("Normal", mu=0, sigma=0.3)}},
        ),
        lambda t: stats.norm(linear(t), np.exp(linear(t, "sigma_"))),
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_simulated_from_its_likelihood_and_passes(family):
    build, likelihood = FAMILIES[family]
    generator, rng = PriorPredictive(model := build()), np.random.default_rng(0)
    uniforms = []
    for truth, data in Study(generator, toys.exact, seed=1).simulations(50):
        distribution, y = likelihood(truth), data["y"]
        below = distribution.cdf(y - 1) if y.dtype.kind == "i" else distribution.cdf(y)
        uniforms.append(below + rng.uniform(size=20) * (distribution.cdf(y) - below))
    assert stats.kstest(np.ravel(uniforms), "uniform").pvalue > 0.001
    assert_right(run(generator, Bambi(model), 30))


def test_subjects_are_deviations_under_the_designs_labels():
    spread = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("Gamma", alpha=100, beta=10))
    model = bmb.Model(
        "y ~ 1 + (1|subject)", DESIGN, priors={"Intercept": NORMAL, "1|subject": spread, "sigma": 1}
    )
    check_generator(PriorPredictive(model))

    def blind(data, rng):
        return {
            "Intercept": np.zeros(9),
            "1|subject_sigma": np.zeros(9),
            "1|subject": np.zeros((9, 3)),
        }

    results = run(PriorPredictive(model), blind, 1, levels="subject")
    truths, y = results.stats.set_index("variable")["truth"], results.fit(0).data["y"]
    assert len(truths) == 4
    for subject, rows in DESIGN.groupby("subject").indices.items():
        assert y[rows].mean() == pytest.approx(
            truths["Intercept"] + truths[f"1|subject[{subject}]"], abs=2
        )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bmb.Model("y ~ x", DESIGN), '"sigma", "Intercept", "x" has no spread'),
        (lambda: bmb.Model("y ~ x", DESIGN.assign(y=0.1)), "no spread"),
        (lambda: gaussian(x=bmb.Prior("Flat")), '"x" has a flat prior'),
        (lambda: bmb.Model("censored(x, how) ~ 1", DESIGN.assign(how="none")), "is censored"),
        (lambda: bmb.Model("truncated(x, 0) ~ 1", DESIGN), "is truncated"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_what_cannot_be_simulated_is_refused_before_any_fit(build, message):
    model = build()
    with pytest.raises(SBCError, match=message):
        run(PriorPredictive(model), Bambi(model), 5)


@pytest.mark.parametrize(
    ("design", "column"), [(DESIGN.drop(columns="x"), "x"), (DESIGN.assign(trials=2.5), "trials")]
)
def test_a_design_that_the_model_cannot_fit_is_refused(design, column):
    with pytest.raises(SBCError, match=f'column "{column}"'):
        PriorDraws(FAMILIES["binomial"][0](), lambda draw, design, rng: design["y"], design)
