import numpy as np
import pytest
from scipy.stats import chisquare

import sbcray
from benchmarks import toys
from sbcray.generators import Datasets
from tests.conftest import reference, run

# Each chi-square test below wrongly fails for one seed in a thousand.
ALPHA = 0.001


def one_fit(truth, fit):
    return run(Datasets([({"x": truth}, {})]), lambda data, rng: fit, 1).stats.iloc[0]


def test_the_rank_counts_the_draws_below_the_truth():
    row = one_fit(2.5, {"x": [0.0, 3, 1, 2, 4]})
    assert (row["rank"], row["max_rank"]) == (3, 5)
    assert row["z_score"] == pytest.approx(0.5 / np.sqrt(2.5))


def test_infinite_values_are_ordinary_values():
    assert one_fit(np.inf, {"x": [0.0, -np.inf, 1e308]})["rank"] == 3
    assert one_fit(0.5, {"x": [0.0, -np.inf, np.inf]})["rank"] == 2


def test_ties_are_broken_uniformly():
    stats = run(lambda rng: ({"x": 1}, {}), lambda data, rng: {"x": [0, 1, 1, 1, 2]}, 800).stats
    assert sorted(stats["rank"].unique()) == [1, 2, 3, 4]
    assert chisquare(stats["rank"].value_counts()).pvalue > ALPHA


@pytest.mark.parametrize(("ess", "shape"), [(60, (2, 1000)), (150, (4, 250)), (2000, (2, 1000))])
def test_thinning_keeps_half_the_smaller_ess_up_to_99(ess, shape):
    stats = run(toys.normal, toys.chains(ess, shape), 20).stats
    expected = (np.minimum(stats["ess_bulk"], stats["ess_tail"]) // 2).clip(1, 99)
    assert (stats["max_rank"] == expected).all()


def test_kept_draws_are_spread_through_all_the_draws():
    assert one_fit(499.5, {"x": np.arange(2000.0)})["rank"] == 25


@pytest.mark.parametrize("value", [0.1, np.inf])
def test_a_constant_quantity_is_ranked_by_ties_with_no_warning(value):
    fit = sbcray.Fit({"x": np.full((2, 300), value)})
    results = run(lambda rng: ({"x": value}, {}), lambda data, rng: fit, 50)
    assert (results.stats["max_rank"] == 99).all()
    assert results.verdict.status == "pass"
    assert "Warning" not in str(results)


def test_a_stuck_chain_is_an_unreliable_fit_and_not_a_constant():
    def stuck(data, rng):
        draws = toys.chains(1000, (4, 250))(data, rng).draws["mu"]
        draws[0] = draws[0, 0]
        return sbcray.Fit({"mu": draws})

    results = run(toys.normal, stuck, 40)
    assert results.verdict.status == "inconclusive"
    assert "R-hat above 1.05" in str(results)


def test_nan_draws_are_reported_and_make_the_fit_unreliable():
    def with_nan(data, rng):
        draws = toys.exact(data, rng)
        draws["mu"][::7] = np.nan
        return draws

    results = run(toys.normal, with_nan, 40)
    assert results.verdict.status == "inconclusive"
    assert "40 fits (100.0%) had NaN draws" in str(results)


@pytest.mark.filterwarnings("ignore:.*tail ESS")
@pytest.mark.parametrize("case", reference("ranks"))
def test_fixed_thinning_agrees_with_r(case):
    pairs = [({"x": truth}, {}) for truth in case["truths"]]
    fit = sbcray.Fit({"x": case["draws"]})
    results = run(Datasets(pairs), lambda data, rng: fit, len(pairs))
    stats = results.thin(case["thin"], case["divisor"]).stats
    assert stats["rank"].tolist() == case["expected"]["ranks"]
    assert set(stats["max_rank"]) == {case["expected"]["max_rank"]}


def test_too_little_fixed_thinning_is_warned_of():
    with pytest.warns(UserWarning, match="tail ESS below half"):
        thinned = run(toys.normal, toys.chains(50), 5).thin(2)
    assert "tail ESS below half" in str(thinned)
