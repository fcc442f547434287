"""Ranks of pairs and of whole arrays."""

import numpy as np
import pytest
from scipy.stats import binom

import sbcray
from benchmarks import blind_spots as blind
from benchmarks import toys
from tests.conftest import run

PAIR = "mu[0] & mu[1]"


def test_a_lost_correlation_names_the_pair():
    results = run(blind.correlated, blind.marginals_alone, 50, keep_draws=False)
    assert results.verdict.findings[["variable", "test"]].values.tolist() == [[PAIR, "joint"]]
    [diagnosis] = results.verdict.diagnosed
    assert diagnosis.variables == ["mu[0]", "mu[1]"]
    assert "correlation between them is too high" in diagnosis.message
    assert set(results.stats["variable"]) == {"mu[0]", "mu[1]"}


@pytest.mark.parametrize(
    ("fault", "words"),
    [({"shift": 0.1}, "too high"), ({"scale": 0.9}, "too narrow"), ({"scale": 1.1}, "too wide")],
)
def test_a_small_fault_in_every_element_names_the_array(fault, words):
    """Each moves its pooled statistic by 1.4 sd or more, which is 6 sd at this size."""
    [diagnosis] = run(blind.many, blind.elementwise(**fault), 30).verdict.diagnosed
    assert diagnosis.variables == ["z"]
    assert words in diagnosis.message


def test_joint_ranks_survive_every_verb_and_leave_with_their_members(tmp_path):
    halves = [run(blind.correlated, blind.marginals_alone, 40, seed=seed) for seed in (1, 2)]
    sbcray.combine(*halves).where(lambda y: y > -1).thin(2).save(tmp_path / "saved")
    results = sbcray.load(tmp_path / "saved")
    assert results.verdict.findings["variable"][0] == PAIR
    assert "joint" not in set(results.select("mu[0]").verdict.findings["test"])
    shifted = run(blind.many, blind.elementwise(shift=0.1), 30)
    assert "pooled" not in set(shifted.select("z[1*]").verdict.findings["test"])


def test_a_pair_stops_a_run_early_at_the_same_point_for_any_store(tmp_path):
    case, early = (blind.correlated, blind.marginals_alone), {"stop_early": True}
    fresh = run(*case, 500, options=early)
    run(*case, 100, store=tmp_path)
    assert len(run(*case, 500, options=early, store=tmp_path).fits) == len(fresh.fits) < 60
    assert fresh.verdict.status == "fail"


def test_a_thousand_elements_take_little_from_the_main_parameters():
    """The array counts as three quantities, and the joint ranks take a fifth of the level."""

    def p_value(size):
        truths = [
            {"main": [-1.0, 49.5, 49.5], "z": np.random.default_rng(sim).uniform(0, 98, size)}
            for sim in range(4)
        ]

        def fit(data, rng):
            draws = rng.permuted(np.arange(99)[:, None].repeat(3 + size, axis=1), axis=0)
            return {"main": draws[:, :3], "z": draws[:, 3:]}

        return run(sbcray.generators.Datasets([(t, {}) for t in truths]), fit, 4).verdict.p_value

    assert p_value(1000) == pytest.approx(2e-8 / 0.25 * 6 * 1.25, rel=1e-3)


def indicators(rng):
    """The data all but reveal each one, so most draws tie with their truth."""
    z = rng.binomial(1, 0.5, 50)
    return {"z": z}, {"y": rng.normal(5 * z)}


def indicators_exact(data, rng):
    return {"z": rng.logistic(5 * data["y"] - 12.5, size=(99, 50)) > 0}


def shares(rng):
    p = rng.beta(2, 2)
    return {"p": [p, 1 - p], "copy": p, "one": 1.0}, {}


def shares_in_single_precision(data, rng):
    p = rng.beta(2, 2, 99).astype(np.float32)
    return {"p": np.column_stack([p, 1 - p]), "copy": p, "one": p / 3 * 3 / p}


def slow_together(data, rng):
    """Exact, and each element mixes well, but their mean has an ESS of 50."""
    noise = rng.normal(size=(2, 400, 30))
    noise += toys.ar1(rng, (2, 400), 50)[..., None] / 30**0.5 - noise.mean(axis=2, keepdims=True)
    return sbcray.Fit({"z": noise})


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(
    ("generator", "backend", "n"),
    [
        (blind.correlated, blind.joint_exact, 1000),
        (blind.many, blind.elementwise(), 300),
        (indicators, indicators_exact, 600),
        (shares, shares_in_single_precision, 500),
        (lambda rng: ({"z": rng.normal(size=30)}, {}), slow_together, 400),
    ],
    ids=["pair", "array", "ties", "functions of each other", "slow mean"],
)
def test_right_fits_have_uniform_joint_ranks(generator, backend, n):
    results = run(generator, backend, n, keep_draws=False)
    [table] = results.view.tables.values()
    # Counts in the halves and in the outer tenths, each against its exact binomial limits.
    level = 0.001 / (4 * len(table.joint.variables))
    for cells, share in ((np.r_[:50], 0.5), (np.r_[:10, 90:100], 0.2)):
        counts, totals = table.joint.counts[:, cells].sum(axis=1), table.joint.counts.sum(axis=1)
        assert (binom.ppf(level, totals, share) <= counts).all()
        assert (counts <= binom.isf(level, totals, share)).all()


def test_a_pass_says_what_it_covered_and_what_it_did_not():
    text = " ".join(str(run(blind.many, blind.elementwise(), 30, options={"alpha": 1e-3})).split())
    assert "the correlation of 45 pairs; z as a whole" in text
    assert "Not covered: pairs with z[10], z[11], z[12] and 187 more" in text
