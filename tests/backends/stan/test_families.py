"""Each of Stan's distributions is drawn as Stan's own density has it."""

import re
import subprocess
from pathlib import Path

import cmdstanpy
import numpy as np
import pytest

from sbcray import Study
from sbcray.backends import Stan
from sbcray.backends.stan.derived.families import FAMILIES
from sbcray.generators import PriorPredictive

ALPHA = 0.01 / 80  # so that right draws fail some case here once in a hundred seeds

# `a` is real, `b` and `c` are positive, and `p` is a probability. Each comes with its bounds.
CONTINUOUS = {
    "std_normal()": "",
    "normal(a, b)": "",
    "student_t(2 + c, a, b)": "",
    "cauchy(a, b)": "",
    "double_exponential(a, b)": "",
    "logistic(a, b)": "",
    "gumbel(a, b)": "",
    "exp_mod_normal(a, b, c)": "",
    "skew_normal(a, b, 2 * c)": "",
    "skew_double_exponential(a, b, p)": "",
    "von_mises(0, b)": "<lower=-pi(), upper=pi()>",
    "lognormal(a, b)": "<lower=0>",
    "chi_square(3 * b)": "<lower=0>",
    "inv_chi_square(5 * b)": "<lower=0>",
    "scaled_inv_chi_square(5 * b, c)": "<lower=0>",
    "exponential(b)": "<lower=0>",
    "gamma(3 * b, c)": "<lower=0>",
    "inv_gamma(3 * b, c)": "<lower=0>",
    "weibull(2 * b, c)": "<lower=0>",
    "frechet(3 * b, c)": "<lower=0>",
    "rayleigh(b)": "<lower=0>",
    "loglogistic(b, 4 * c)": "<lower=0>",
    "pareto(2, 3 * b)": "<lower=2>",
    "pareto_type_2(1, b, 3 * c)": "<lower=1>",
    "beta(3 * b, 2 * c)": "<lower=0, upper=1>",
    "beta_proportion(p, 20 * b)": "<lower=0, upper=1>",
    "uniform(-b, c)": "<lower=-b, upper=c>",
}
DISCRETE = [
    "bernoulli(p)",
    "bernoulli_logit(a)",
    "binomial(7, p)",
    "binomial_logit(7, a)",
    "beta_binomial(7, b, c)",
    "categorical(softmax(v))",
    "categorical_logit(v)",
    "ordered_logistic(a + v, [-b, c]')",
    "ordered_probit(a + v, [-b, c]')",
    "poisson(3 * b)",
    "poisson_log(a)",
    "neg_binomial(3 * b, c)",
    "neg_binomial_2(3 * b, c)",
    "neg_binomial_2_log(a, c)",
    "beta_neg_binomial(2 * b, 6 * c, 3 + p)",
    "yule_simon(4 * b)",
    "bernoulli_logit_glm(X, a, v)",
    "binomial_logit_glm(7, X, a, v)",
    "poisson_log_glm(X, a, v)",
    "neg_binomial_2_log_glm(X, a, v, b)",
    "categorical_logit_glm(X, v, S)",
    "ordered_logistic_glm(X, v, [-b, c]')",
]
OTHERS = {
    "normal_id_glm(X, a, v, b)": ("vector[3] y;", ""),
    "multinomial(softmax(v))": ("array[3] int y;", ""),
    "multinomial_logit(v)": ("array[3] int y;", ""),
    "dirichlet_multinomial(exp(v))": ("array[3] int y;", ""),
    "dirichlet(2 + exp(v))": ("", "simplex[3] y;"),
    "multi_normal(v, S)": ("", "vector[3] y;"),
    "multi_normal_prec(v, S)": ("", "row_vector[3] y;"),
    "multi_normal_cholesky(v, cholesky_decompose(S))": ("", "array[2] vector[3] y;"),
    "multi_student_t(3 + c, v, S)": ("", "vector[3] y;"),
    "multi_student_t_cholesky(3 + c, v, cholesky_decompose(S))": ("", "vector[3] y;"),
    "lkj_corr(2 * b)": ("", "corr_matrix[4] y;"),
    "lkj_corr_cholesky(2 * b)": ("", "cholesky_factor_corr[4] y;"),
    "wishart(4 + c, S)": ("", "cov_matrix[3] y;"),
    "inv_wishart(5 + c, S)": ("", "cov_matrix[3] y;"),
    "wishart_cholesky(4 + c, cholesky_decompose(S))": ("", "cholesky_factor_cov[3] y;"),
    "inv_wishart_cholesky(5 + c, cholesky_decompose(S))": ("", "cholesky_factor_cov[3] y;"),
}
CASES = {law: ("", f"real{bounds} y;") for law, bounds in CONTINUOUS.items()}
CASES |= dict.fromkeys(DISCRETE, ("array[3] int y;", "")) | OTHERS

PARAMETERS = {
    "a": ("real", "normal(0, 1)"),
    "b": ("real<lower=0>", "lognormal(0, 0.4)"),
    "c": ("real<lower=0>", "lognormal(0, 0.4)"),
    "p": ("real<lower=0, upper=1>", "beta(8, 8)"),
    "v": ("vector[3]", "normal(0, 0.7)"),
}
DATA = {"X": [[1, 0.5, 0], [-1, 1, 0.3], [0.2, -0.7, 1]], "y": [3, 4, 5]}


def program_for(law):
    data, variate = CASES[law]
    law = law.replace("S", "add_diag(X * X', c)")
    used = {name: pair for name, pair in PARAMETERS.items() if re.search(rf"\b{name}\b", law)}
    declared = "".join(f"{kind} {name};" for name, (kind, _) in used.items())
    priors = "".join(f"{name} ~ {prior};" for name, (_, prior) in used.items())
    return f"""data {{ matrix[3, 3] X; {data} }} parameters {{ {declared} {variate} }}
               model {{ {priors} y ~ {law}; }}"""


def test_every_distribution_that_stan_can_draw_is_a_family():
    stanc = Path(cmdstanpy.cmdstan_path(), "bin", "stanc")
    signatures = subprocess.check_output([stanc, "--dump-stan-math-signatures"], text=True)
    drawn = set(re.findall(r"(?m)^(\w+)_rng\(", signatures))
    assert drawn - FAMILIES.keys() == {"hmm_latent"}  # which no statement can name


def test_every_family_has_a_case():
    covered = {law.partition("(")[0] for law in CASES} | {"hypergeometric", "discrete_range"}
    assert covered == set(FAMILIES)


@pytest.mark.slow
@pytest.mark.parametrize("law", CASES)
def test_a_family_passes_the_screen_against_its_derived_draws(law):
    program = program_for(law)
    generator = PriorPredictive(program, DATA)
    results = Study(generator, Stan(program), seed=1).screen(300, alpha=ALPHA, workers=0)
    assert results.verdict.status == "pass", results
    assert "MCMC" not in str(results)


@pytest.mark.parametrize(
    ("law", "chances"),
    [("hypergeometric(2, 3, 2)", [0.1, 0.6, 0.3]), ("discrete_range(0, 2)", [1 / 3] * 3)],
)
def test_a_family_of_integers_alone_has_its_chances(law, chances):
    program = f"""data {{ array[3000] int y; }} parameters {{ real a; }}
                  model {{ a ~ normal(0, 1); for (n in 1:3000) y[n] ~ {law}; }}"""
    [simulation] = Study(PriorPredictive(program), Stan(program), seed=1).simulations(1)
    shares = np.bincount(simulation.data["y"]) / 3000
    assert shares == pytest.approx(chances, abs=0.036)  # 4 sd
