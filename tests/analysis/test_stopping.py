import numpy as np
import pandas as pd
import pytest

import sbcray
from benchmarks import toys
from sbcray.analysis.checks import TESTS
from sbcray.analysis.checks.record import Ranks
from sbcray.analysis.evidence import Evidence
from tests.conftest import run

EARLY = {"stop_early": True}


def test_one_more_simulation_gains_no_evidence_on_average():
    """The defining property, summed exactly over the cells, after a history that favours bets."""
    rng = np.random.default_rng(0)
    cells, centres = rng.integers(60, 100, (12, 1)), rng.normal(size=(13, 1))
    predicted = rng.uniform(0, 2.5, (13, 1))
    covariates = np.column_stack([rng.standard_cauchy(13), np.ones(13)])
    after = []
    for cell in range(100):
        ranks = Ranks(np.vstack([cells, [cell]]), centres, predicted, covariates)
        path = Evidence(TESTS, 1, 2).update(ranks)[:, 0]
        after.append(np.exp(path[-1] - path[-2]))
    assert 0.999 < np.mean(after) <= 1 + 1e-12


def test_the_evidence_starts_at_one():
    ranks = [Ranks(np.array([[cell]]), *np.ones((3, 1, 1))) for cell in range(100)]
    first = [Evidence(TESTS, 1, 1).update(each) for each in ranks]
    assert np.exp(first).mean() == pytest.approx(1)


def test_the_evidence_does_not_depend_on_how_simulations_are_batched():
    rng = np.random.default_rng(0)
    covariates = rng.normal(size=(40, 3)) * [0, 1, 1]
    ranks = Ranks(rng.integers(-1, 100, (40, 3)), *rng.uniform(-2, 2, (2, 40, 3)), covariates)
    one_by_one = Evidence(TESTS, 3, 3)
    paths = [one_by_one.update(Ranks(*(part[i : i + 1] for part in ranks))) for i in range(40)]
    np.testing.assert_allclose(np.vstack(paths), Evidence(TESTS, 3, 3).update(ranks), atol=1e-12)


@pytest.mark.parametrize(
    ("backend", "words"), [(toys.distorted(shift=1), "too high"), (toys.prior_only, '"y"')]
)
def test_a_bug_stops_the_run_and_is_named(backend, words):
    results = run(toys.normal, backend, 5000, options=EARLY)
    assert len(results.fits) < 80
    assert results.fits["sim"].tolist() == list(range(len(results.fits)))
    assert results.verdict.status == "fail"
    assert results.verdict.p_value <= 0.05
    assert words in str(results)


def test_a_right_model_runs_to_the_end():
    results = run(toys.normal, toys.exact, 200, options=EARLY)
    assert (len(results.fits), results.verdict.status) == (200, "pass")


@pytest.mark.slow
@pytest.mark.ci
def test_the_stopping_point_is_the_same_for_any_workers_and_on_a_full_store(tmp_path):
    backend = toys.distorted(shift=0.4)
    expected = run(toys.normal, backend, 2000, options=EARLY)
    run(toys.normal, backend, 500, store=tmp_path)
    for others in ({"workers": 1}, {"workers": 2}, {"store": tmp_path}):
        found = run(toys.normal, backend, 2000, options=EARLY, **others)
        pd.testing.assert_frame_equal(found.stats, expected.stats, check_exact=True)
    assert sbcray.load(tmp_path).verdict.p_value == expected.verdict.p_value


def test_the_progress_bar_shows_the_evidence(capsys):
    sbcray.Study(toys.normal, toys.distorted(shift=1), seed=1).run(500, workers=0, stop_early=True)
    assert "evidence" in capsys.readouterr().err
