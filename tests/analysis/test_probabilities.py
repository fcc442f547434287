"""Exact probabilities of discrete quantities."""

import numpy as np
import pytest
from scipy import stats

import sbcray
from benchmarks import scorecard, toys
from sbcray import Fit, SBCError, plot
from sbcray.analysis.health import Health
from sbcray.analysis.verdict import judge
from sbcray.generators import Datasets, Rejection
from tests.conftest import run


def test_the_reference_factor_is_scipys():
    y = np.arange(25) % 7
    expected = (stats.nbinom.logpmf(y, 5, 5 / 8) - stats.poisson.logpmf(y, 3)).sum()
    no, yes = toys.bayes_factor()({"y": y}, None).probabilities["model"]
    assert np.log(yes / no) == pytest.approx(expected)


def rare(rng):
    event = int(rng.uniform() < 0.02)
    return {"event": event}, {"y": rng.normal(3 * event)}


def rare_exact(data, rng):
    return Fit.of_probabilities({"event": 1 / (1 + 49 * np.exp(4.5 - 3 * data["y"]))})


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(
    ("generator", "backend"),
    [
        (toys.counts, toys.bayes_factor()),
        (toys.three_models, toys.three_exact),
        (Rejection(toys.three_models, lambda y: y > 0.5), toys.three_exact),
        (rare, rare_exact),
    ],
    ids=["two", "three", "rejection", "rare"],
)
def test_right_probabilities_hold_the_level(generator, backend):
    studies, results = 60, run(generator, backend, 1200, keep_draws=False)
    [table] = results.view.tables.values()
    verdicts = [judge({"": s}, {"": Health(20)}) for s in scorecard.studies(table, 20, studies)]
    assert sum(v.status == "fail" for v in verdicts) <= stats.binom.ppf(0.999, studies, 0.05)
    assert results.verdict.p_value > 0.001


def test_choosing_by_the_data_afterwards_does_not_compare_with_the_prior():
    results = run(toys.three_models, toys.three_exact, 600).where(lambda y: y > 1)
    assert results.verdict.p_value > 0.001


@pytest.mark.parametrize(
    ("backend", "words"),
    [
        (toys.HALVED, "the probability of 1 is too low"),
        (toys.NOISY, "too near 0 and 1"),
        (toys.ALWAYS_ONE, "model learns nothing from the data"),
    ],
    ids=["halved", "noisy", "always 1"],
)
def test_a_wrong_bayes_factor_is_found_and_named(backend, words):
    [diagnosis] = run(toys.counts, backend, 400).verdict.diagnosed
    assert words in diagnosis.message


def test_a_wrong_bayes_factor_stops_a_run_early():
    results = run(toys.counts, toys.ALWAYS_ONE, 1000, options={"stop_early": True})
    assert (results.verdict.status, len(results.fits) < 200) == ("fail", True)


def test_probabilities_go_beside_draws_through_the_store_and_the_verbs(tmp_path):
    def generator(rng):
        return {"mu": rng.normal(), "on": rng.integers(2, size=2)}, {}

    def fit(data, rng):
        chances = {"on": [[0.5, 0.5], [0.2, 0.8]]}
        return Fit.of_independent({"mu": rng.normal(size=99)}, probabilities=chances)

    run(generator, fit, 200).thin(2).save(tmp_path / "saved")
    results = sbcray.load(tmp_path / "saved")
    assert results.fit(0).probabilities["on"].tolist() == [[0.5, 0.5], [0.2, 0.8]]
    assert results.stats["mean"][1:3].tolist() == [0.5, 0.8]
    assert results.verdict.diagnosed[0].variables == ["on[1]"]
    results.report(tmp_path / "report.html")
    assert "reliability of on[1]" in (tmp_path / "report.html").read_text()


def test_the_reliability_curve_pools_adjacent_violators():
    p, happened = [0.1, 0.2, 0.3, 0.4, 0.4, 0.9], [0, 1, 0, 0, 1, 1]
    pairs = [({"m": m}, {"p": chance}) for chance, m in zip(p, happened, strict=True)]
    results = run(Datasets(pairs), lambda data, rng: Fit.of_probabilities({"m": data["p"]}), 6)
    x, y = plot.reliability(results).axes[0].lines[-1].get_data()
    np.testing.assert_allclose([x, y], [[0.1, 0.2, 0.3, 0.4, 0.9], [0, 0.5, 0.5, 0.5, 1]])
    with pytest.raises(SBCError, match="needs a binary quantity"):
        plot.reliability(run(toys.normal, toys.exact, 2))


@pytest.mark.parametrize(
    ("chances", "words"),
    [([0.5, 0.6], "sum to 1.1, not 1"), (1.2, "between 0 and 1"), (np.nan, "between 0 and 1")],
)
def test_bad_probabilities_are_refused(chances, words):
    with pytest.raises(SBCError, match=words):
        Fit.of_probabilities({"m": chances})


def test_a_truth_that_has_no_probability_is_refused():
    with pytest.raises(SBCError, match="values 0 to 1, but its truth is 2"):
        run(Datasets([({"m": 2}, {})]), lambda data, rng: Fit.of_probabilities({"m": 0.5}), 1)
