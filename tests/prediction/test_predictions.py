"""The learned covariate finds data that a fit ignores, and never a fault that is not there."""

import ctypes
import pickle
import time

import numpy as np
import pytest
from scipy.stats import binom

import sbcray
from benchmarks import blind_spots as blind
from benchmarks import toys
from sbcray.generators import Datasets
from sbcray.interfaces import as_generator
from sbcray.streams import sim_of
from sbcray.study import learning
from sbcray.usercode.fingerprint import reach
from tests.conftest import run


def prior_of_slope(data, rng):
    return {"slope": rng.normal(size=99)}


def predicted(generator, name, n=200):
    simulations = sbcray.Study(generator, toys.exact, seed=2).simulations(n)
    predictors = learning.Teacher(as_generator(generator), 1).predictors(n, dict)
    predictions = predictors.predict(dict(enumerate(s.data for s in simulations)))
    return simulations, np.array([predictions[sim].of(name, 0)[0] for sim in range(n)])


def test_a_prediction_is_close_to_the_exact_posterior_mean():
    """256 examples estimate a line to a tenth of the posterior's sd. Its bend adds a little."""
    simulations, values = predicted(toys.normal, "mu")
    means, sds = np.transpose([toys.posterior(s.data["y"]) for s in simulations])
    assert np.sqrt(np.mean(np.square((values - means) / sds))) < 0.4


def test_nothing_is_predicted_from_noise():
    _, values = predicted(lambda rng: ({"mu": rng.normal()}, {"y": rng.normal(size=50)}), "mu")
    assert np.isnan(values).all()


def heavy_tailed(rng):
    slope, x = rng.standard_cauchy(), rng.normal(size=rng.integers(20, 60))
    return {"slope": slope}, {"N": len(x), "x": x, "y": rng.normal(slope * x)}


def lagged(rng):
    rho, y = rng.uniform(-0.9, 0.9), rng.normal(size=100)
    for t in range(1, 100):
        y[t] = rho * y[t - 1] + (1 - rho**2) ** 0.5 * y[t]
    return {"rho": rho}, {"y": y}


@pytest.mark.parametrize(
    ("generator", "backend", "variable", "n"),
    [
        (blind.regression, prior_of_slope, "slope", 20),
        (heavy_tailed, lambda data, rng: {"slope": rng.standard_cauchy(99)}, "slope", 20),
        (lagged, lambda data, rng: {"rho": rng.uniform(-0.9, 0.9, 99)}, "rho", 20),
        (blind.with_a_gap, toys.prior_only, "mu", 20),
        (blind.as_text, toys.prior_only, "mu", 30),
        (blind.grouped, blind.by_group(ignored=[14]), "effect[14]", 50),
    ],
    ids=["slope", "heavy tails", "time series", "NaN", "text", "one group"],
)
def test_data_that_a_fit_ignores_are_found(generator, backend, variable, n):
    """Each prediction correlates with its truth at 0.85 or more: p < 1e-5 at these sizes."""
    [diagnosis] = run(generator, backend, n, keep_draws=False).verdict.diagnosed
    assert diagnosis.variables == [variable]
    assert "learns nothing" in diagnosis.message


def test_predictions_survive_every_verb(tmp_path):
    halves = [run(blind.regression, prior_of_slope, 20, seed=seed) for seed in (1, 2)]
    sbcray.combine(*halves).where(lambda y: y[0] > -1).thin(2).save(tmp_path / "saved")
    assert set(sbcray.load(tmp_path / "saved").verdict.findings["test"]) == {"data"}


def test_a_prediction_stops_a_run_early():
    results = run(blind.regression, prior_of_slope, 500, options={"stop_early": True})
    assert (results.verdict.status, len(results.fits) < 60) == ("fail", True)


def test_the_screen_finds_a_forgotten_slope():
    results = sbcray.Study(blind.logistic, blind.NO_SLOPE, seed=1).screen(40, progress=False)
    assert results.verdict.diagnosed[0].variables[0] == "b"


def test_a_fixed_list_learns_from_earlier_simulations_alone():
    simulations = sbcray.Study(blind.regression, toys.exact, seed=1).simulations(80)
    whole = run(Datasets(simulations), prior_of_slope, 80)
    assert whole.verdict.status == "fail"
    changed = simulations[:40] + [({"slope": 0.0}, s.data) for s in simulations[40:]]
    before, after = (
        r.view.stats["predicted"] for r in (whole, run(Datasets(changed), prior_of_slope, 80))
    )
    assert before[:16].isna().all()
    assert before[16:].notna().all()
    np.testing.assert_array_equal(before[:40], after[:40])


def test_a_slow_generator_gives_the_same_p_value():
    def slow(rng):
        time.sleep(0.025)
        return blind.regression(rng)

    quickly, slowly = (run(each, prior_of_slope, 25).verdict for each in (blind.regression, slow))
    assert (slowly.status, slowly.p_value) == ("fail", quickly.p_value)


def noting(ids, generator):
    def noted(rng):
        ids.append(sim_of(rng))
        return generator(rng)

    return as_generator(noted)


@pytest.mark.parametrize(("n", "examples"), [(25, 64), (64, 64), (65, 128), (2000, 256)])
def test_n_says_how_many_examples_are_drawn_and_none_is_drawn_twice(n, examples):
    teacher = learning.Teacher(noting(ids := [], blind.regression), 1)
    for size in (10, n, n):
        teacher.predictors(size, dict).predict({})
    assert len(ids) == examples


@pytest.mark.parametrize(("n", "counted"), [(25, 125), (2000, 1024)])
def test_n_says_how_many_outcomes_are_counted(n, counted):
    coin = as_generator(lambda rng: ({"heads": rng.integers(2)}, {}))
    assert sum(learning.outcome_counts(coin, 1, ["heads"], n)["heads"]) == counted


def test_only_what_was_learned_goes_to_a_worker():
    ids, only_in_the_driver = [], ctypes.pointer(ctypes.c_double())
    teacher = learning.Teacher(noting(ids, blind.regression), 1)
    predictors = teacher.predictors(25, lambda truth: only_in_the_driver and truth)
    assert not reach(predictors).unreadable
    _, data = blind.regression(np.random.default_rng(0))
    copies = [pickle.loads(pickle.dumps(predictors)) for _ in range(2)]
    assert (
        len({each.predict({0: data})[0].of("slope", 0)[0] for each in (predictors, *copies)}) == 1
    )
    assert len(ids) == 64


def some_examples_fail(rng):
    if sim_of(rng) >= learning.FIRST_EXAMPLE and sim_of(rng) % 5 == 0:
        raise OverflowError
    return blind.regression(rng)


@pytest.mark.parametrize("generator", [blind.regression, some_examples_fail])
def test_extending_a_study_changes_no_prediction(tmp_path, generator):
    for n in (25, 70):
        run(generator, prior_of_slope, n, store=tmp_path)
    extended, fresh = (run(generator, prior_of_slope, 140, store=s) for s in (tmp_path, None))
    assert fresh.view.stats["predicted"].notna().all()
    np.testing.assert_array_equal(extended.view.stats["predicted"], fresh.view.stats["predicted"])


@pytest.mark.slow
@pytest.mark.ci
def test_a_right_fit_of_many_groups_holds_the_level():
    studies = 40
    results = run(blind.grouped, blind.by_group(), 20 * studies, keep_draws=False)
    verdicts = [results.where(f"sim // 20 == {index}").verdict for index in range(studies)]
    assert sum(v.status == "fail" for v in verdicts) <= binom.ppf(0.999, studies, 0.05)
    assert results.verdict.p_value > 0.001
