import itertools

import numpy as np
import pytest
from scipy.stats import binom, multinomial

from sbcray.analysis import bands
from sbcray.analysis.checks import uniformity
from sbcray.ranking.ranks import CELL_SCORES, CELLS
from tests.conftest import reference

cases = pytest.mark.parametrize(
    "case", reference("ecdf_bands"), ids=lambda c: f"N{c['N']}-K{c['K']}"
)


@cases
def test_limits_at_rs_gamma_are_rs(case):
    lower, upper = bands.limits(case["N"], case["expected"]["gamma"], case["K"])
    assert lower.tolist() == case["expected"]["lower"]
    assert upper.tolist() == case["expected"]["upper"]


@cases
def test_coverage_of_rs_limits_is_exact(case):
    limits = (np.array(case["expected"][side]) for side in ("lower", "upper"))
    assert bands.coverage(*limits) == pytest.approx(case["derived"]["exact_coverage"], rel=1e-9)


@cases
def test_the_band_covers_its_level_and_little_more(case):
    covered = bands.coverage(*bands.band(case["N"], case["level"], case["K"]))
    assert case["level"] <= covered <= case["level"] + (0.02 if case["N"] > 5 else 1)


def test_gammas_p_value_equals_a_full_enumeration():
    n, cells = 7, 4
    counts = np.array([c for c in itertools.product(range(n + 1), repeat=cells) if sum(c) == n])
    chances, gammas = multinomial.pmf(counts, n, [1 / cells] * cells), bands.gamma(counts)
    for observed in np.unique(gammas):
        expected = chances[gammas <= observed * (1 + 1e-9)].sum()
        assert bands.p_value(n, observed, cells) == pytest.approx(expected)


def test_reversed_ranks_have_the_same_gamma():
    counts = np.random.default_rng(0).multinomial(137, [1 / CELLS] * CELLS, size=50)
    assert (bands.gamma(counts) == bands.gamma(counts[:, ::-1])).all()


@pytest.mark.parametrize(
    ("test", "scores"), [("location", 20 * CELL_SCORES), ("scale", 10 * CELL_SCORES**2)]
)
def test_score_tests_equal_a_full_enumeration(test, scores):
    scores = np.rint(scores)
    sums = scores[:, None, None] + scores[:, None] + scores
    for cells in ([0, 1, 5], [50, 49, 52], [99, 99, 99], [20, 70, 98]):
        observed = scores[cells].sum()
        expected = min(1, 2 * min((sums <= observed).mean(), (sums >= observed).mean()))
        _, found = uniformity.score_test(np.bincount(cells, minlength=CELLS)[None], test)
        assert found[0] == pytest.approx(expected, rel=1e-6)


def test_extremes_is_the_binomial_upper_tail():
    counts = np.ones((2, CELLS), dtype=int)
    counts[0, 0], counts[1, [0, -1]] = 6, 0
    assert uniformity.extremes(counts) == pytest.approx([binom.sf(6, 105, 0.02), 1])


def test_the_histogram_band_holds_all_bins_at_once():
    low, high = bands.histogram_band(200, 20)
    counts = np.random.default_rng(0).multinomial(200, [1 / 20] * 20, size=20_000)
    assert 0.95 <= ((counts >= low) & (counts <= high)).all(axis=1).mean() <= 0.99
