"""A Stan program as the prior of `PriorDraws`."""

import numpy as np
import pytest

from benchmarks import toys
from sbcray import SBCError, Study
from sbcray.backends import Stan
from sbcray.generators import PriorDraws
from sbcray.interfaces import prepared
from tests.conftest import run

# Laid out as brms lays out a program.
GROUPED = """
functions {
  vector scaled(vector z, real sd) { return sd * z; }
}
data {
  int<lower=1> N;
  vector[N] Y;
  int<lower=1> N_1;
  array[N] int<lower=1> J_1;
  int prior_only;
}
parameters {
  real Intercept;
  real<lower=0> sigma;
  vector<lower=0>[1] sd_1;
  array[1] vector[N_1] z_1;
  real<lower=-1, upper=1> flat;
}
transformed parameters {
  vector[N_1] r_1_1;
  real lprior = 0;
  r_1_1 = scaled(z_1[1], sd_1[1]);
  lprior += normal_lpdf(Intercept | 0, 2.5);
  lprior += normal_lpdf(sigma | 0, 2) - 1 * normal_lccdf(0 | 0, 2);
  lprior += exponential_lpdf(sd_1 | 1);
}
model {
  if (!prior_only) {
    vector[N] mu = rep_vector(0.0, N);
    mu += Intercept + r_1_1[J_1];
    target += normal_lpdf(Y | mu, sigma);
  }
  target += lprior;
  target += std_normal_lpdf(z_1[1]);
}
generated quantities {
  real b_Intercept = Intercept;
}
"""
SHOWN = """\
real<lower=-1, upper=1> flat;
real lprior = 0;
lprior += normal_lpdf(Intercept | 0, 2.5);
real<lower=0> sigma;
lprior += normal_lpdf(sigma | 0, 2) - 1 * normal_lccdf(0 | 0, 2);
vector<lower=0>[1] sd_1;
lprior += exponential_lpdf(sd_1 | 1);
target += lprior;
target += std_normal_lpdf(z_1[1]);
// with N = 2, N_1 = 2, prior_only = 1"""

COUNTS = """
data { int N; array[N] int<lower=0> y; real x; }
parameters { real<lower=0> rate; }
transformed parameters { real<lower=0> scaled = rate * x; }
model { rate ~ gamma(2, 1); if (N > 0) y ~ poisson(rate); }
generated quantities { array[N] real ratio; for (n in 1:N) ratio[n] = y[n] / scaled; %s }
"""
NO_ROWS = {"N": 0, "y": [], "x": 1}


def test_the_summary_shows_the_statements_that_make_the_prior():
    data = {"N": 2, "Y": [0, 0], "N_1": 2, "J_1": [1, 2], "prior_only": 1}

    def simulate(draw, design, rng):
        return data | {"Y": rng.normal(draw["Intercept"] + draw["r_1_1"], draw["sigma"])}

    results = run(PriorDraws(GROUPED, simulate, data=data), Stan(GROUPED), 1, variables="sigma")
    assert results.prior == SHOWN
    assert "exponential_lpdf(sd_1 | 1)" in str(results)


@pytest.mark.parametrize(
    "likelihood",
    [
        "if (N > 0) y ~ poisson(rate);",
        "y ~ normal(rate, 1);",
        "target += normal_lpdf(y | rate, 1);",
        "for (n in 1:N) y[n] ~ normal(rate, 1);",
    ],
)
def test_a_likelihood_with_no_rows_is_not_shown(likelihood):
    program = COUNTS.replace("if (N > 0) y ~ poisson(rate);", likelihood) % ""
    text = prepared(Stan(program)).as_model().prior_text(NO_ROWS)
    assert text == "real<lower=0> rate;\nrate ~ gamma(2, 1);\n// with N = 0, x = 1"


def given(truth, generated="", **data):
    prior = prepared(Stan(COUNTS % generated)).as_model().forward(NO_ROWS, conditional=True)
    return prior.given(truth, {"N": 1, "y": [3], "x": 2} | data, np.random.default_rng(0))


def test_what_is_computed_follows_the_new_data_and_is_never_stale():
    stale = {"rate": 3.0, "scaled": 3.0, "ratio": np.ones(5)}
    fresh = {"rate": 3, "scaled": pytest.approx(6)}
    assert given(stale) == fresh | {"ratio": pytest.approx([0.5])}
    assert given(stale, N=0, y=[]) == fresh
    assert given(stale, 'if (N > 0) reject("rows");') == fresh


def test_a_truth_on_its_bound_that_makes_the_data_impossible_still_has_outputs():
    truth = given({"rate": 0.0})
    assert (truth["rate"], truth["scaled"]) == (0, pytest.approx(0, abs=1e-200))


@pytest.mark.parametrize(
    ("data", "message"),
    [({"x": -1}, "scaled is -3"), ({"y": [-1]}, r"y\S* is -1"), ({"y": [2**40]}, "too large")],
)
def test_data_that_the_priors_program_refuses_are_named(data, message):
    with pytest.raises(SBCError, match=f"data that simulate returned.*{message}"):
        given({"rate": 3.0}, **data)


def test_generated_quantities_that_raise_under_the_prior_cost_no_truth():
    def simulate(draw, design, rng):
        return {"N": 1, "y": rng.poisson([draw["rate"]]), "x": 1}

    program = COUNTS % "int far = poisson_log_rng(10 * rate);"
    generator = PriorDraws(program, simulate, data=NO_ROWS)
    truths = [s.truth for s in Study(generator, toys.exact, seed=1).simulations(400)]
    # Gamma(2, 1), to four standard errors.
    assert np.mean([truth["rate"] for truth in truths]) == pytest.approx(2, abs=0.29)
    assert all(("far" in truth) == (10 * truth["rate"] < np.log(2**30)) for truth in truths)
