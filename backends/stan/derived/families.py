"""Stan's distributions, and how each is drawn.

The embedded Stan lacks many ``_rng`` functions, so those are made here from the ones that it has.
"""

from collections.abc import Collection
from typing import NamedTuple

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import statements

# A letter for each type. An `x` is a row of a design matrix.
TYPES = {"r": "real", "i": "int", "v": "vector", "m": "matrix", "x": "row_vector"}
LETTERS = "abcdefgh"


class Family(NamedTuple):
    """
    Attributes:
        variate: Its type's letter; `c` is an array of counts.
        arguments: Their types' letters.
        draw: An expression of the arguments, which are named by `LETTERS`. By default its `_rng`.
        lowest, highest: The ends of its support. Each is a number or an argument's letter.
        centre: The point about which it is symmetric, given as those are.
        has_cdf: The embedded Stan has its ``_lcdf`` and ``_lccdf``.
    """

    variate: str
    arguments: str
    draw: str = ""
    lowest: str = ""
    highest: str = ""
    centre: str = ""
    has_cdf: bool = True


FAMILIES = {
    "std_normal": Family("r", "", centre="0"),
    "normal": Family("r", "rr", centre="a"),
    "student_t": Family("r", "rrr", centre="b"),
    "cauchy": Family("r", "rr", centre="a"),
    "double_exponential": Family("r", "rr", centre="a"),
    "logistic": Family("r", "rr", centre="a"),
    "gumbel": Family("r", "rr"),
    "exp_mod_normal": Family("r", "rrr", "normal_rng(a, b) + exponential_rng(c)"),
    "skew_normal": Family(
        "r", "rrr", "a + b * (c * abs(std_normal_rng()) + std_normal_rng()) / hypot(1, c)"
    ),
    "skew_double_exponential": Family(
        "r", "rrr", "a + b * (exponential_rng(2 * c) - exponential_rng(2 * (1 - c)))"
    ),
    "von_mises": Family("r", "rr", "draw_von_mises_rng(a, b)", has_cdf=False),
    "lognormal": Family("r", "rr", lowest="0"),
    "chi_square": Family("r", "r", lowest="0"),
    "inv_chi_square": Family("r", "r", "1 / chi_square_rng(a)", "0"),
    "scaled_inv_chi_square": Family("r", "rr", "a * square(b) / chi_square_rng(a)", "0"),
    "exponential": Family("r", "r", lowest="0"),
    "gamma": Family("r", "rr", lowest="0"),
    "inv_gamma": Family("r", "rr", lowest="0"),
    "weibull": Family("r", "rr", lowest="0"),
    "frechet": Family("r", "rr", "b / weibull_rng(a, 1)", "0"),
    "rayleigh": Family("r", "r", "a * sqrt(chi_square_rng(2))", "0"),
    "loglogistic": Family("r", "rr", "a * exp(logistic_rng(0, 1) / b)", "0", has_cdf=False),
    "pareto": Family("r", "rr", "a * exp(exponential_rng(b))", "a"),
    "pareto_type_2": Family("r", "rrr", "a + b * expm1(exponential_rng(c))", "a"),
    "beta": Family("r", "rr", "", "0", "1"),
    "beta_proportion": Family("r", "rr", "beta_rng(a * b, (1 - a) * b)", "0", "1", has_cdf=False),
    "uniform": Family("r", "rr", "", "a", "b"),
    "bernoulli": Family("i", "r"),
    "bernoulli_logit": Family("i", "r"),
    "binomial": Family("i", "ir"),
    "binomial_logit": Family("i", "ir", "binomial_rng(a, inv_logit(b))"),
    "beta_binomial": Family("i", "irr"),
    "hypergeometric": Family("i", "iii", "draw_hypergeometric_rng(a, b, c)"),
    "discrete_range": Family("i", "ii", "a - 1 + categorical_logit_rng(rep_vector(0, b - a + 1))"),
    "categorical": Family("i", "v"),
    "categorical_logit": Family("i", "v"),
    "ordered_logistic": Family("i", "rv", "draw_ordered_logistic_rng(a, b)"),
    "ordered_probit": Family("i", "rv", "draw_ordered_probit_rng(a, b)"),
    "poisson": Family("i", "r"),
    "poisson_log": Family("i", "r"),
    "neg_binomial": Family("i", "rr", "neg_binomial_2_rng(1.0 * a / b, a)"),
    "neg_binomial_2": Family("i", "rr"),
    "neg_binomial_2_log": Family("i", "rr"),
    "beta_neg_binomial": Family(
        "i", "rrr", "poisson_rng(gamma_rng(a, 1) * gamma_rng(c, 1) / gamma_rng(b, 1))"
    ),
    "yule_simon": Family(
        "i", "r", "1 + poisson_rng(exponential_rng(1) * expm1(exponential_rng(a)))"
    ),
    "normal_id_glm": Family("r", "xrvr", "normal_rng(b + a * c, d)", has_cdf=False),
    "bernoulli_logit_glm": Family("i", "xrv", "bernoulli_logit_rng(b + a * c)"),
    "binomial_logit_glm": Family("i", "ixrv", "binomial_rng(a, inv_logit(c + b * d))"),
    "poisson_log_glm": Family("i", "xrv", "poisson_log_rng(b + a * c)"),
    "neg_binomial_2_log_glm": Family("i", "xrvr", "neg_binomial_2_log_rng(b + a * c, d)"),
    "categorical_logit_glm": Family("i", "xvm", "categorical_logit_rng(b + (a * c)')"),
    "ordered_logistic_glm": Family("i", "xvv", "draw_ordered_logistic_rng(a * b, c)"),
    # The total of a multinomial is no argument of its density: `total` is that of the data.
    "multinomial": Family("c", "v", "draw_multinomial_rng(a, total)"),
    "multinomial_logit": Family("c", "v", "draw_multinomial_rng(softmax(a), total)"),
    "dirichlet_multinomial": Family("c", "v", "draw_dirichlet_multinomial_rng(a, total)"),
    "dirichlet": Family("v", "v"),
    "multi_normal": Family("v", "vm"),
    "multi_normal_cholesky": Family("v", "vm"),
    "multi_normal_prec": Family("v", "vm", "multi_normal_rng(a, inverse_spd(b))"),
    "multi_student_t": Family("v", "rvm", "multi_normal_rng(b, c * (a / chi_square_rng(a)))"),
    "multi_student_t_cholesky": Family(
        "v", "rvm", "multi_normal_cholesky_rng(b, c * sqrt(a / chi_square_rng(a)))"
    ),
    "lkj_corr": Family("m", "r", "tcrossprod(draw_lkj_factor_rng(size, a))"),
    "lkj_corr_cholesky": Family("m", "r", "draw_lkj_factor_rng(size, a)"),
    "wishart": Family(
        "m", "rm", "tcrossprod(draw_wishart_factor_rng(size, a, cholesky_decompose(b)))"
    ),
    "wishart_cholesky": Family("m", "rm", "draw_wishart_factor_rng(size, a, b)"),
    "inv_wishart": Family("m", "rm", "draw_inv_wishart_rng(size, a, b)"),
    "inv_wishart_cholesky": Family(
        "m", "rm", "cholesky_decompose(draw_inv_wishart_rng(size, a, tcrossprod(b)))"
    ),
}

# The one family or few whose draws keep each type's constraint.
FAMILIES_OF_TYPES = {
    "simplex": ("dirichlet",),
    "corr_matrix": ("lkj_corr",),
    "cholesky_factor_corr": ("lkj_corr_cholesky",),
    "cov_matrix": ("wishart", "inv_wishart"),
    "cholesky_factor_cov": ("wishart_cholesky", "inv_wishart_cholesky"),
}

# Each comes after those that it calls.
_FUNCTIONS = """
int draw_ordered_logistic_rng(real location, vector cutpoints) {
  real latent = logistic_rng(location, 1);
  int category = 1;
  for (k in 1:size(cutpoints)) category += latent > cutpoints[k];
  return category;
}
int draw_ordered_probit_rng(real location, vector cutpoints) {
  real latent = normal_rng(location, 1);
  int category = 1;
  for (k in 1:size(cutpoints)) category += latent > cutpoints[k];
  return category;
}
int draw_hypergeometric_rng(int draws, int good, int bad) {
  int found = 0;
  for (k in 1:draws) found += bernoulli_rng(1.0 * (good - found) / (good + bad - k + 1));
  return found;
}
array[] int draw_multinomial_rng(vector chances, int total) {
  array[size(chances)] int counts;
  int left = total;
  for (k in 1:size(chances)) {
    real rest = sum(chances[k:size(chances)]);
    counts[k] = binomial_rng(left, rest > 0 ? fmin(chances[k] / rest, 1) : 0);
    left -= counts[k];
  }
  return counts;
}
array[] int draw_dirichlet_multinomial_rng(vector alpha, int total) {
  vector[size(alpha)] chances = dirichlet_rng(alpha);
  return draw_multinomial_rng(chances, total);
}
real draw_von_mises_rng(real centre, real concentration) {
  real angle = 0;
  real log_chance = negative_infinity();
  while (log(uniform_rng(0, 1)) > log_chance) {
    if (concentration < 1) {
      angle = uniform_rng(-pi(), pi());
      log_chance = concentration * (cos(angle) - 1);
    } else {
      angle = normal_rng(0, pi() / sqrt(4 * concentration));
      log_chance = concentration * (cos(angle) - 1 + 2 * square(angle / pi()));
      if (abs(angle) > pi()) log_chance = negative_infinity();
    }
  }
  return centre + angle;
}
matrix draw_lkj_factor_rng(int K, real eta) {
  matrix[K, K] L = rep_matrix(0, K, K);
  for (i in 1:K) {
    real left = 1;
    for (j in 1:(i - 1)) {
      real shape = eta + (K - 1 - j) / 2.0;
      L[i, j] = (2 * beta_rng(shape, shape) - 1) * sqrt(left);
      left -= square(L[i, j]);
    }
    L[i, i] = sqrt(left);
  }
  return L;
}
matrix draw_wishart_factor_rng(int K, real nu, matrix L) {
  matrix[K, K] A = rep_matrix(0, K, K);
  for (i in 1:K) {
    for (j in 1:(i - 1)) A[i, j] = std_normal_rng();
    A[i, i] = sqrt(chi_square_rng(nu - i + 1));
  }
  return L * A;
}
matrix draw_inv_wishart_rng(int K, real nu, matrix S) {
  matrix[K, K] L = draw_wishart_factor_rng(K, nu, cholesky_decompose(inverse_spd(S)));
  return crossprod(inverse(L));
}
"""

_REDRAWN = """
{kind} truncated_{name}_rng({signature}real low, real high) {{
  {kind} x = {draw};
  int tries = 1;
  while ((x < low || x > high) && tries < {tries}) {{
    x = {draw};
    tries += 1;
  }}
  if (x < low || x > high) {{ {otherwise} }}
  return x;
}}
"""

# Far out in a tail, the cdf is inverted by bisection.
_INVERTED = """
int above = x < low;
real near = above ? low : high;
real far = above ? high : low;
real goal = {tail_near};
real stride = near - x;
real beyond = 0;
if (!is_inf(far)) beyond = exp({tail_far} - goal);
goal += log1m(uniform_rng(0, 1) * (1 - beyond));
if (is_inf(far)) {{
  far = near + stride;
  while ({tail_far} > goal) {{
    stride *= 2;
    far = near + stride;
  }}
}}
while (tries < 200) {{
  x = (near + far) / 2;
  if ({tail_x} > goal) near = x; else far = x;
  tries += 1;
}}
"""


def draw_of(name: str) -> str:
    family = FAMILIES[name]
    return family.draw or f"{name}_rng({', '.join(LETTERS[: len(family.arguments)])})"


def keeps_type(name: str, kind: stan.Type) -> bool:
    """Whether a family's support is that of a type, its bounds aside."""
    if kind.name in FAMILIES_OF_TYPES:
        return name in FAMILIES_OF_TYPES[kind.name]
    return kind.is_plain() and not any(name in names for names in FAMILIES_OF_TYPES.values())


def functions_for(called: Collection[str]) -> stan.Body:
    """Those of the functions here that code with these calls may need."""
    truncated = [_truncated(name) for name in FAMILIES if f"truncated_{name}_rng" in called]
    is_drawing = any(name.startswith("draw_") for name in {*called, *stan.called(tuple(truncated))})
    return sum(truncated, statements(_FUNCTIONS) if is_drawing else ())


def _truncated(name: str) -> stan.Body:
    family = FAMILIES[name]
    letters = LETTERS[: len(family.arguments)]
    typed = zip(family.arguments, letters, strict=True)
    tries, otherwise = 1_000_000, f'reject("The bounds leave almost none of {name}.");'
    if family.variate == "r" and family.has_cdf:
        given = ", ".join(letters)
        tails = {
            f"tail_{x}": f"(above ? {name}_lccdf({x} | {given}) : {name}_lcdf({x} | {given}))"
            for x in ("near", "far", "x")
        }
        tries, otherwise = 100, _INVERTED.format(**tails)
    text = _REDRAWN.format(
        kind=TYPES[family.variate],
        name=name,
        signature="".join(f"{TYPES[kind]} {letter}, " for kind, letter in typed),
        draw=draw_of(name),
        tries=tries,
        otherwise=otherwise,
    )
    return statements(text)
