import re

import numpy as np
import pytest
from scipy.stats import binom, norm

import sbcray
from benchmarks import toys
from benchmarks.false_alarms import KINDS, false_alarms
from sbcray.analysis.checks import uniformity
from sbcray.generators import Datasets, Rejection
from tests.conftest import run


def with_ranks(ranks):
    """The results of a study whose truths have exactly these ranks among 99 draws."""
    pairs = [
        ({"x": rank - 0.5 + 1000 * sim}, {"offset": 1000 * sim}) for sim, rank in enumerate(ranks)
    ]
    return run(Datasets(pairs), lambda data, rng: {"x": data["offset"] + np.arange(99)}, len(pairs))


def shuffled(*parts):
    return np.random.default_rng(0).permutation(np.concatenate(parts))


def rejected(results):
    return set(results.verdict.findings["test"])


def test_a_flat_histogram_passes():
    verdict = with_ranks(shuffled(range(100), range(100))).verdict
    assert (verdict.status, verdict.findings.empty) == ("pass", True)


@pytest.mark.parametrize(
    ("ranks", "test", "words"),
    [
        ([0] * 6, "location", "too high"),
        ([99] * 6, "location", "too low"),
        ([0, 99] * 4, "scale", "too narrow"),
        ([49, 50] * 10, "scale", "too wide"),
        (shuffled(*[range(100)] * 5, [0, 99] * 14), "extremes", "beyond nearly all"),
        (shuffled([15, 84] * 40), "shape", "wrong shape"),
    ],
)
def test_ranks_at_the_edges_fail_and_say_why(ranks, test, words):
    verdict = with_ranks(ranks).verdict
    assert verdict.status == "fail"
    assert words in verdict.findings.set_index("test").loc[test, "message"]


def test_one_extreme_rank_proves_nothing():
    results = with_ranks([0])
    assert results.verdict.status == "inconclusive"
    assert "Run at least 20" in str(results)


def test_the_p_value_is_corrected_for_tests_quantities_and_backends():
    """Only ranks all in the first or all in the last cell are as extreme: 2 x 0.01 ** 3.

    The pairs take a ninth of the level.
    """
    pairs = [({"x": -1.0, "others": [49.5, 29.5, 69.5]}, {})] * 3
    draws = {"x": np.arange(99), "others": np.arange(99)[:, None].repeat(3, axis=1)}
    backends = dict.fromkeys("ab", lambda data, rng: draws)
    assert run(Datasets(pairs), backends, 3).verdict.p_value == pytest.approx(
        2e-6 / 0.25 * 4 * 2 * 9 / 8, rel=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generator", "backend", "n"),
    [
        (toys.normal, toys.exact, 500),
        (toys.switch, toys.switch_exact, 500),
        (toys.normal, toys.chains(50), 1000),
        (toys.normal, toys.chains(50, (4, 500)), 1000),
        pytest.param(toys.normal, toys.chains(50), 10_000, marks=pytest.mark.slow),
        (Rejection(toys.wide_normal, lambda y: y.mean() > 5), toys.wide_exact, 100),
    ],
    ids=["exact", "ties", "slow", "slow-4-chains", "slow-10000", "rejection"],
)
def test_right_posteriors_pass(generator, backend, n):
    assert run(generator, backend, n, keep_draws=False).verdict.status == "pass"


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(
    ("fault", "n", "words"),
    [
        ({"shift": 0.5}, 300, "too high, by about 0."),
        ({"shift": -0.25}, 1000, "too low, by about 0."),
        ({"scale": 0.7}, 300, "too narrow"),
        ({"scale": 1.4}, 300, "too wide"),
        ({"shift": 10, "share": 0.05}, 1000, "far from every draw"),
    ],
)
def test_a_distorted_posterior_fails_and_the_direction_is_named(fault, n, words):
    results = run(toys.normal, toys.distorted(**fault), n)
    assert results.verdict.status == "fail"
    assert words in str(results).split("\n\n")[1]


def test_a_large_bias_is_sized_and_is_not_called_a_narrow_posterior():
    results = run(toys.normal, toys.distorted(shift=4), 2000)
    size = re.search(r"too high, by about (\S+) posterior sd", str(results))
    assert float(size[1]) == pytest.approx(4, rel=0.1)
    assert not results.verdict.findings["message"].str.contains("narrow").any()


def test_a_fit_that_ignores_its_data_fails_and_the_item_is_named():
    results = run(toys.normal, toys.prior_only, 20, keep_draws=False)
    assert rejected(results) == {"data"}
    assert 'the data item "y"' in str(results)
    assert "plot.recovery" in str(results)


def test_a_fit_that_skips_rows_fails_with_no_derived_quantity():
    findings = run(toys.normal, toys.first_six, 200).verdict.findings
    assert "its trend" in findings["message"][0]


@pytest.mark.parametrize(("rows", "words"), [(slice(1, 10), "first row"), (slice(9), "last row")])
def test_a_loop_that_is_off_by_one_fails_and_the_row_is_named(rows, words):
    """The skipped row correlates with the rank at about 0.3, which is 6.7 sd at this size."""
    results = run(toys.normal, lambda data, rng: toys.exact({"y": data["y"][rows]}, rng), 500)
    assert f"its {words}" in results.verdict.findings["message"][0]


@pytest.mark.parametrize(("prior_sd", "words"), [(0.3, "more than"), (100, "less than")])
def test_a_wrong_prior_fails_on_shrinkage(prior_sd, words):
    def fit(data, rng):
        return {"mu": rng.normal(*toys.posterior(data["y"], prior_sd), 99)}

    findings = run(toys.normal, fit, 600).verdict.findings.set_index("test")
    assert words in findings.loc["shrinkage", "message"]


def test_choosing_simulations_by_their_truth_fails():
    assert run(toys.large_truths, toys.wide_exact, 500).verdict.status == "fail"


def test_the_dependence_tests_survive_where_and_combine():
    halves = [run(toys.normal, toys.prior_only, 30, seed=seed, keep_draws=False) for seed in (1, 2)]
    assert "data" in rejected(sbcray.combine(*halves).where(lambda y: y[0] > -1))


def test_findings_with_one_cause_are_grouped():
    def generator(rng):
        return {"z": rng.normal(size=30)}, {}

    text = str(run(generator, lambda data, rng: {"z": rng.normal(1.5, 1, (99, 30))}, 100))
    assert text.count("too high") == 1
    assert "For z, " in text


@pytest.mark.parametrize(("share", "status"), [(0.02, "pass"), (0.2, "inconclusive")])
def test_many_failed_fits_make_a_pass_inconclusive(share, status):
    def flaky(data, rng):
        return toys.exact(data, rng) if rng.uniform() > share else 1 / 0

    results = run(toys.normal, flaky, 300)
    assert results.verdict.status == status
    assert ("retry_failed=True" in str(results)) == (status == "inconclusive")


def test_chains_that_are_too_slow_are_inconclusive():
    assert run(toys.normal, toys.chains(25), 100).verdict.status == "inconclusive"


@pytest.mark.slow
def test_a_pass_states_faults_that_four_studies_in_five_would_catch():
    verdict = run(toys.normal, toys.exact, 50).verdict
    studies = 50
    for fault in ({"shift": verdict.detectable_bias}, {"scale": verdict.detectable_scale}):
        backend = toys.distorted(**fault)
        caught = sum(
            run(toys.normal, backend, 50, seed=s).verdict.status == "fail" for s in range(studies)
        )
        assert binom.ppf(0.001, studies, 0.8) <= caught < studies


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("kind", KINDS)
def test_false_alarms_stay_at_five_percent(kind):
    """A quick part of benchmarks/false_alarms.py. The limit is a one-in-a-thousand quantile."""
    studies = 300
    for alarms in false_alarms(kind, n=20, quantities=1, studies=studies):
        assert alarms <= binom.ppf(0.999, studies, 0.05)


@pytest.mark.slow
def test_false_alarms_stay_at_five_percent_through_whole_studies():
    studies = 200
    alarms = sum(
        run(toys.normal, toys.exact, 30, seed=s).verdict.status == "fail" for s in range(studies)
    )
    assert alarms <= binom.ppf(0.999, studies, 0.05)


@pytest.mark.parametrize("test", ["location", "scale"])
def test_a_large_studys_exact_p_values_are_the_normal_limit(test):
    n, scores = 200_000, uniformity.SCORES[test]
    counts = np.full((1, 100), n // 100)
    counts[0, 50] -= 300
    counts[0, 99] += 300
    z = (counts @ scores - n * scores.mean()) / (n**0.5 * scores.std())
    assert uniformity.score_test(counts, test)[1] == pytest.approx(2 * norm.sf(z), rel=0.05)


def test_labels_that_differ_in_every_simulation_are_tested_by_position():
    def generator(rng):
        coords = {"z": [[f"subject {rng.integers(10**9)}" for _ in range(2)]]}
        return sbcray.Simulation({"z": rng.normal(size=2)}, {}, coords=coords)

    results = run(generator, lambda data, rng: {"z": rng.normal([0, 2], 1, (99, 2))}, 30)
    assert results.verdict.diagnosed[0].variables == ["z[1]"]
    assert results.stats["variable"].nunique() == 60
    assert len(sbcray.plot.recovery(results).axes) == 2
