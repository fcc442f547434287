"""Only a truth that is really outside the support is called so. Stan judges each constraint."""

import numpy as np
import pytest
from scipy import stats

from sbcray import Fit
from sbcray.backends import Stan
from sbcray.backends.fits import copies_adjacent, true_density
from sbcray.interfaces import prepared

RNG = np.random.default_rng(3)
COVARIANCE = stats.wishart(6, np.eye(4) / 7).rvs(random_state=RNG)
SCALES = np.sqrt(np.diag(COVARIANCE))
CORRELATION = COVARIANCE / np.outer(SCALES, SCALES)
NOISE = RNG.normal(size=(3, 4))
CENTRED = NOISE - NOISE.mean(axis=1, keepdims=True)
ALMOST_ONE = 1 - 1e-9

ROUNDINGS = {
    "float32": lambda x: np.asarray(x, np.float32),
    "six digits": np.vectorize(lambda x: float(f"{x:.6g}")),
    "six decimals": lambda x: np.round(x, 6),
}


def density_at(declaration, prior, *truths):
    program = f"parameters {{ {declaration} x; }} model {{ {prior}; }}"
    backend = prepared(Stan(program, chains=1, warmup=100, draws=50))
    backend.setup()
    fit = backend.fit({}, np.random.default_rng(0))
    found = [backend.log_density({}, {"x": truth}, fit) for truth in truths]
    return [pair and pair[0] for pair in found]


@pytest.mark.parametrize(
    ("declaration", "prior", "truth"),
    [
        ("simplex[7]", "", RNG.dirichlet(np.ones(7))),
        ("array[2] simplex[300]", "", RNG.dirichlet(np.full(300, 9), 2)),
        ("sum_to_zero_vector[4]", "x ~ normal(0, 100)", 100 * CENTRED[0]),
        ("sum_to_zero_matrix[3, 4]", "to_vector(x) ~ std_normal()", CENTRED - CENTRED.mean(axis=0)),
        ("corr_matrix[4]", "x ~ lkj_corr(2)", CORRELATION * (1 + 1e-7 * np.tri(4))),
        (
            "cov_matrix[4]",
            "x ~ wishart(6, identity_matrix(4))",
            COVARIANCE * (1 + 1e-7 * np.tri(4)),
        ),
        ("cholesky_factor_corr[4]", "x ~ lkj_corr_cholesky(2)", np.linalg.cholesky(CORRELATION)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_rounded_truth_has_the_density_of_the_exact_one(declaration, prior, truth):
    rounded = [rounding(truth) for rounding in ROUNDINGS.values()]
    wrong = truth.copy()
    wrong.flat[1] += 0.01 * np.abs(truth).max() + 0.01
    exact, *found, outside = density_at(declaration, prior, truth, *rounded, wrong)
    assert np.isfinite(exact)
    assert found == pytest.approx([exact] * 3, abs=0.01)
    assert outside == -np.inf


@pytest.mark.parametrize(
    ("declaration", "prior", "inside", "outside"),
    [
        ("real<lower=0>", "x ~ normal(0, 1e-8)", 1e-60, -1e-9),
        ("real<upper=0.1>", "x ~ std_normal()", 0.1 - 1e-12, 0.101),
        ("real<lower=1000.0004>", "x ~ normal(1000, 0.01)", 1000.00041, 999.9),
        ("real<lower=0.0123454>", "x ~ normal(0, 0.001)", 0.01234541, 0.0123),
        ("real<lower=-pi(), upper=pi()>", "", np.pi - 1e-12, 3.142),
        ("real", "x ~ uniform(-3.3, 3.3000002)", 3.30000019, 3.31),
        ("ordered[3]", "x ~ normal(5, 1)", [4, 5, 5 + 1e-9], [4, 5, 4.999]),
        ("positive_ordered[2]", "x ~ std_normal()", [1e-60, 2e-60], [-0.001, 1]),
        ("simplex[3]", "", [1e-60, 1 / 3, 2 / 3], [-0.001, 0.5, 0.501]),
        ("corr_matrix[2]", "", [[1, ALMOST_ONE], [ALMOST_ONE, 1]], [[1, 1.001], [1.001, 1]]),
        ("cholesky_factor_cov[2]", "to_vector(x) ~ std_normal()", [[1, 0], [1, 1e-60]], -np.eye(2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_truth_rounded_over_an_edge_is_inside(declaration, prior, inside, outside):
    rounded = [rounding(inside) for rounding in ROUNDINGS.values()]
    *found, beyond = density_at(declaration, prior, *rounded, outside)
    assert np.isfinite(found).all()
    assert beyond == -np.inf


def test_an_evaluation_that_fails_is_no_proof():
    fit = Fit({"x": np.array([[0.5, 0.7]])}, sample_stats={"lp": np.zeros((1, 2))})

    def giving_up(point):
        if point["x"] > 1:
            raise ArithmeticError("too many steps")
        return 0.0

    def bounded(point):
        return 0.0 if point["x"] < 1 else -np.inf

    assert true_density({"x": 2.0}, fit, bounded) == -np.inf
    assert true_density({"x": 1e200}, fit, bounded) is None
    assert true_density({"x": 2.0}, fit, giving_up) is None
    assert true_density({"x": 2.0}, fit, lambda point: -np.inf) is None


def test_a_discrete_truth_is_never_moved():
    fit = Fit({"k": np.array([[1.0, 2.0]])}, sample_stats={"lp": np.zeros((1, 2))})
    assert true_density({"k": 3}, fit, lambda at: 0.0 if at["k"] < 3 else -np.inf) == -np.inf


def test_copies_are_put_side_by_side():
    draws = np.array([[3, 1], [2, 2], [3, 1], [0, 5], [2, 2]])
    assert copies_adjacent(draws).tolist() == [0, 2, 1, 4, 3]
