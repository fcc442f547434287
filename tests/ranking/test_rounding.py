"""Rounding makes no finding, and hides none."""

import numpy as np
import pytest
from scipy import stats

import sbcray
from benchmarks import toys
from sbcray.backends import Stan
from sbcray.generators import Datasets
from tests.conftest import assert_right, run

N = 300


def beside_mu(truth, draws):
    """The exact normal model, with one more quantity `c`."""

    def generator(rng):
        true, data = toys.normal(rng)
        return true | {"c": truth(rng)}, data

    return generator, lambda data, rng: toys.exact(data, rng) | {"c": draws(rng, toys.DRAWS)}


def unit_length(rng, size=(), dtype=float):
    vectors = rng.normal(size=(*np.atleast_1d(size).astype(int), 8)).astype(dtype)
    return np.square(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).sum(axis=-1)


def centred_sum(rng, size=(), dtype=float):
    values = rng.normal(size=(*np.atleast_1d(size).astype(int), 8)).astype(dtype)
    return (values - values.mean(axis=-1, keepdims=True)).sum(axis=-1)


def off_diagonal(rng, size):
    orthogonal = np.linalg.qr(rng.normal(size=(size, 5, 5)))[0]
    return (orthogonal @ orthogonal.mT)[:, 0, 1]


@pytest.mark.parametrize(
    ("truth", "draws"),
    [
        (lambda rng: 1.0, unit_length),
        (unit_length, unit_length),
        (lambda rng: 1, lambda rng, n: unit_length(rng, n, np.float32)),
        (lambda rng: 1.0, lambda rng, n: unit_length(rng, n, np.float32).astype(float)),
        (lambda rng: unit_length(rng, (), np.float32), lambda rng, n: np.ones(n)),
        (lambda rng: 0.1, lambda rng, n: np.full(n, 0.1, np.float32)),
        (lambda rng: 0.0, centred_sum),
        (centred_sum, lambda rng, n: np.zeros(n)),
        (lambda rng: 0.0, off_diagonal),
    ],
)
def test_a_constant_up_to_rounding_takes_no_test_no_share_and_no_panel(truth, draws):
    generator, backend = beside_mu(truth, draws)
    results = run(generator, backend, 60)
    assert results.verdict == results.select("mu").verdict
    assert (results.stats["max_rank"] == 99).mean() > 0.95
    assert "not tested: c." in str(results)
    assert [axes.get_title() for axes in sbcray.plot.ecdf(results).axes] == ["mu"]


def test_a_constant_does_not_delay_an_early_stop():
    generator, _ = beside_mu(lambda rng: 1.0, None)

    def backend(data, rng):
        return toys.distorted(shift=0.5)(data, rng) | {"c": unit_length(rng, toys.DRAWS)}

    early = {"stop_early": True}
    both, alone = (run(generator, backend, N, options=early, variables=v) for v in (None, "mu"))
    assert len(both.fits) == len(alone.fits) < N
    assert both.verdict.p_value == alone.verdict.p_value


@pytest.mark.parametrize("truth", [1 + 1e-9, 2.0, 0.0])
def test_a_constant_with_another_truth_fails(truth):
    findings = run(*beside_mu(lambda rng: truth, unit_length), 20).verdict.findings
    assert set(findings["variable"]) == {"c"}


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(
    ("centre", "sd", "dtype"),
    [(1, 1e-12, float), (0, 1e-20, float), (1000, 2e-3, np.float32), (0, 1e-15, np.float32)],
)
@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (0.5, "fail")])
def test_a_real_posterior_with_a_tiny_sd_is_ranked(centre, sd, dtype, factor, status):
    results = run(
        lambda rng: ({"c": rng.normal(centre, sd)}, {}),
        lambda data, rng: {"c": rng.normal(centre, factor * sd, 200).astype(dtype)},
        N,
    )
    assert results.verdict.ranking == ["c"]
    assert (results.verdict.p_value < 1e-6) == (status == "fail")


GRID = np.arange(1, 10)


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(
    ("truth", "draws"),
    [
        (lambda rng: rng.choice(GRID) / 10, lambda rng, n: np.float32(rng.choice(GRID, n) / 10)),
        (lambda rng: rng.choice(GRID) / 10, lambda rng, n: rng.choice(GRID, n) * 0.1),
        (
            lambda rng: rng.choice(GRID) / 10,
            lambda rng, n: np.float32(rng.choice(GRID, n)) * np.float32(0.1),
        ),
        (lambda rng: np.float32(rng.choice(GRID) / 10), lambda rng, n: rng.choice(GRID, n) / 10),
        (
            lambda rng: max(0.3, rng.normal()),
            lambda rng, n: np.float32(np.maximum(0.3, rng.normal(size=n))),
        ),
        (lambda rng: rng.beta(0.02, 0.02), lambda rng, n: np.float32(rng.beta(0.02, 0.02, n))),
    ],
    ids=["float32", "other arithmetic", "both", "float32 truth", "on a bound", "near its bounds"],
)
def test_values_tie_at_the_coarser_precision(truth, draws):
    """A tie that is broken one way moves the mean rank by 5 or more, which is 7.7 sd here."""
    results = run(*beside_mu(truth, draws), 2000, derived={"d": lambda c: np.sin(c)})
    for name in ("c", "d"):
        ranks = results.select(name).stats["rank"]
        assert stats.chisquare(np.bincount(ranks // 10, minlength=10)).pvalue > 1e-4
        assert abs(ranks.mean() - 49.5) < 4 * 28.9 / 2000**0.5


@pytest.mark.slow
@pytest.mark.ci
def test_a_correlation_matrix_with_an_exact_diagonal_passes():
    program = """
        parameters { cholesky_factor_corr[2] L; }
        model { L ~ lkj_corr_cholesky(2); }
        generated quantities { matrix[2, 2] R = multiply_lower_tri_self_transpose(L); }
    """
    r = 2 * np.random.default_rng(0).beta(2, 2, N) - 1
    pairs = [({"L": [[1, 0], [x, (1 - x**2) ** 0.5]], "R": [[1, x], [x, 1]]}, {}) for x in r]
    results = run(Datasets(pairs), Stan(program), N)
    assert_right(results)
    assert set(results.verdict.ranking) == {"L[1,0]", "L[1,1]", "R[0,1]", "R[1,0]", "log_density"}
