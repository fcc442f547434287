import runpy

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from pymc.distributions import transforms
from scipy import stats
from scipy.special import expit

from benchmarks import toys
from sbcray import SBCError, Study
from sbcray.backends import Bambi
from sbcray.generators import Datasets, PriorDraws, PriorPredictive
from sbcray.interfaces import prepared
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
    results = run(PriorDraws(model, simulate), Bambi(model), 200)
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
    assert_right(run(generator, Bambi(model), 200))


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
        (lambda: gaussian(x=bmb.Prior("Flat")), 'prior of "x" is improper'),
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


RATED = DESIGN.assign(x=DESIGN["x"] - 100, y=pd.Categorical([1, 2, 3, 4, 4] * 4, ordered=True))


def test_the_default_cumulative_model_gives_ratings_and_effects_that_follow_its_truth():
    model = bmb.Model("y ~ x + (1|subject)", RATED, family="cumulative")
    subject = pd.Categorical(RATED["subject"]).codes
    top = []
    for truth, data in Study(PriorDraws(model), toys.exact, seed=1).simulations(300):
        effects = truth["1|subject_sigma"] * truth["1|subject_offset"]
        assert truth["1|subject"] == pytest.approx(effects)
        assert (np.diff(truth["threshold"]) > 0).all()
        chance = expit(truth["x"] * RATED["x"] + effects[subject] - truth["threshold"][-1])
        top.append(((data["y"] == 4).sum() - chance.sum(), (chance * (1 - chance)).sum()))
    excess, variance = np.sum(top, axis=0)
    assert abs(excess) < 3.3 * variance**0.5


def test_ratings_as_the_frame_holds_them_pass():
    def generator(rng):
        threshold, slope = np.sort(rng.normal(0, 1, 3)), rng.normal()
        latent = rng.logistic(slope * RATED["x"])
        return {"threshold": threshold, "x": slope}, {"y": 1 + np.searchsorted(threshold, latent)}

    ordered = bmb.Prior(
        "Normal", mu=np.zeros(3), sigma=1, transform=transforms.ordered, initval=[-1, 0, 1]
    )
    backend = Bambi(bmb.Model("y ~ x", RATED, "cumulative", {"threshold": ordered, "x": NORMAL}))
    assert_right(run(generator, backend, 200))
    with pytest.raises(SBCError, match='holds 0, but its levels in the Bambi model are "1", "2"'):
        run(Datasets([({"x": 0.0}, {"y": np.arange(20) % 4})]), backend, 1)


@pytest.mark.parametrize(
    ("formula", "family", "labels"),
    [
        ("y ~ 1", "bernoulli", ["no", "yes"]),
        ("y['yes'] ~ 1", "bernoulli", ["no", "yes", "maybe"]),
        ("y ~ 1", "bernoulli", [1, 2]),
        ("y ~ 1", "categorical", ["c", "a", "b"]),
        ("y ~ 1", "categorical", [30, 1, 2]),
        ("y ~ 1", "sratio", pd.Categorical(["low", "mid", "high"], ["low", "mid", "high"], True)),
    ],
)
def test_labels_get_the_codes_that_bambi_gives_them(formula, family, labels):
    frame = pd.DataFrame({"y": pd.Categorical(labels).repeat(2)})
    model = bmb.Model(formula, frame, family)
    snapshot = prepared(Bambi(model)).as_model().snapshot
    model.build()
    [observed] = model.backend.model.observed_RVs
    codes = {observed.name: model.backend.model.rvs_to_values[observed].data.tolist()}
    for data in {observed.name: frame["y"].tolist()}, snapshot.decoded(codes):
        assert snapshot.encoded(data)[observed.name].tolist() == codes[observed.name]


def test_rows_that_bambi_drops_are_not_simulated():
    frame = RATED.assign(y=np.r_[np.nan, np.zeros(19)], x=np.r_[RATED["x"][:-1], np.nan])
    model = bmb.Model("y ~ 0 + x", frame, priors={"x": NORMAL, "sigma": 1}, dropna=True)
    x = frame["x"][1:-1].to_numpy()
    for design in None, frame, frame.dropna():
        generator = PriorDraws(model, lambda draw, design, rng: draw["x"] * design["x"], design)
        [(truth, data)] = Study(generator, toys.exact).simulations(1)
        assert data["y"] == pytest.approx(truth["x"] * x)
    pairs = [({"x": 1.0}, {"y": y}) for y in (x, frame["x"])]
    means = run(Datasets(pairs), Bambi(model), 2).select("x").stats["mean"]
    precision = x @ x + 1
    assert means.tolist() == pytest.approx(
        [x @ x / precision] * 2, abs=4.5 / (200 * precision) ** 0.5
    )
