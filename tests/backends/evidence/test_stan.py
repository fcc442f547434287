import numpy as np
import pytest
from scipy import stats

from sbcray import SBCError
from sbcray.backends import CmdStan, Stan
from sbcray.generators import ModelChoice, PriorPredictive
from sbcray.interfaces import prepared
from tests.backends.evidence import assert_evidence, estimator_of, exact
from tests.backends.evidence.exact import COUNTS, HALF_NORMAL, NORMAL, Y, log_integral
from tests.backends.stan.test_stan import CENTRES, PROGRAM, both_cmdstan_slow

SE = np.array([3.0, 5, 4, 7, 6])
DATA = {"N": 5, "y": Y, "k": COUNTS, "s": 2.0, "se": SE}
MANY_KINDS = DATA | {"counts": np.array([2, 5]), "centres": CENTRES, "none": np.empty((0, 1))}
MEAN, SCALE = "real mu;", "real<lower=0> sigma;"
OF_MEAN, OF_SCALE = "y ~ normal(mu, 1);", "y ~ normal(0, sigma);"


def program(parameters, model, functions="", computed=""):
    return f"""
    functions {{ {functions} }}
    data {{ int N; vector[N] y; array[N] int k; real s; vector[N] se; }}
    parameters {{ {parameters} }}
    transformed parameters {{ {computed} }}
    model {{ {model} }}
    """


def truncated_normal(low, high, loc=0, scale=1):
    return stats.truncnorm((low - loc) / scale, (high - loc) / scale, loc, scale)


def truncated_counts(rate):
    kept = stats.poisson.cdf(7, rate) - stats.poisson.cdf(0, rate)
    return stats.uniform.pdf(rate, 1, 5) * (stats.poisson.pmf(COUNTS, rate) / kept).prod()


def truncated_data(mu):
    return stats.norm.pdf(mu) * truncated_normal(-1, np.inf, mu).pdf(Y).prod()


def censored(mu):
    return stats.norm.pdf(mu) * stats.norm.pdf(Y, mu).prod() * stats.norm.sf(2, mu) ** 5


def inflated(share):
    chances = share * (COUNTS == 1) + (1 - share) * stats.poisson.pmf(COUNTS, 3)
    return chances.prod()


WITH_ERRORS = stats.multivariate_normal.logpdf(Y, cov=4 + np.diag(SE**2))
ABOVE = exact.of_mean(truncated_normal(-1, np.inf, scale=2))
CHECKS = (
    'void check(real x) { if (x < -1) reject("low"); } real checked(real x) { check(x); return x; }'
)

CLOSED = {
    "tilde": (program(MEAN, f"mu ~ normal(0, s); {OF_MEAN}"), NORMAL),
    "target": (
        program(MEAN, "target += normal_lpdf(mu | 0, 2) + normal_lpdf(y | mu, 1);"),
        NORMAL,
    ),
    "lupdf": (
        program(MEAN, "target += normal_lupdf(mu | 0, 2); target += normal_lupdf(y | mu, 1);"),
        NORMAL,
    ),
    "own density": (
        program(
            MEAN,
            "mu ~ normal(0, 2); y ~ mine(mu);",
            "real mine_lpdf(vector y, real mu) { return normal_lupdf(y | mu, 1); }",
        ),
        NORMAL,
    ),
    "reduce_sum": (
        program(
            MEAN,
            "mu ~ normal(0, 2); target += reduce_sum(part_lupdf, to_array_1d(y), 1, mu);",
            "real part_lpdf(array[] real y, int a, int b, real mu) {"
            "return normal_lupdf(y | mu, 1); }",
        ),
        NORMAL,
    ),
    "multiplier": (
        program("real<offset=1, multiplier=s> mu;", f"mu ~ normal(0, s); {OF_MEAN}"),
        NORMAL,
    ),
    "no parameters": (program("", "k ~ poisson(3);"), stats.poisson.logpmf(COUNTS, 3).sum()),
    "flat on (0, 1)": (
        program("real<lower=0, upper=1> p;", "k[1] ~ binomial(10, p);"),
        -np.log(11),
    ),
    "flat on (-1, s)": (
        program("real<lower=-1, upper=s> mu;", OF_MEAN),
        exact.of_mean(stats.uniform(-1, 3)),
    ),
    "half-normal": (program(SCALE, f"sigma ~ normal(0, 2); {OF_SCALE}"), HALF_NORMAL),
    "half-normal, target": (
        program(SCALE, f"target += normal_lpdf(sigma | 0, 2); {OF_SCALE}"),
        HALF_NORMAL,
    ),
    "half-normal, T": (program(SCALE, f"sigma ~ normal(0, 2) T[0,]; {OF_SCALE}"), HALF_NORMAL),
    "half-normal, log 2": (
        program(SCALE, f"sigma ~ normal(0, 2); target += log(2); {OF_SCALE}"),
        HALF_NORMAL,
    ),
    "half-normal, lccdf": (
        program(SCALE, f"sigma ~ normal(0, s); target += -normal_lccdf(0 | 0, s); {OF_SCALE}"),
        HALF_NORMAL,
    ),
    "half-normal data too": (
        program(
            SCALE,
            """sigma ~ normal(0, 2); target += -normal_lccdf(0 | 0, 2);
            s ~ normal(0, 2); target += -normal_lccdf(0 | 0, 2);"""
            + OF_SCALE,
        ),
        HALF_NORMAL + stats.halfnorm.logpdf(2, scale=2),
    ),
    "a function of the data alone": (
        program("", "counts_lp(k);", "void counts_lp(array[] int k) { k ~ poisson(3); }"),
        stats.poisson.logpmf(COUNTS, 3).sum(),
    ),
    "brms": (
        program(
            SCALE,
            "if (N > 0) target += normal_lpdf(y | 0, sigma); target += lprior;",
            computed="real lprior = 0; lprior += student_t_lpdf(sigma | 1, 0, 2.5)"
            " - 1 * student_t_lccdf(0 | 1, 0, 2.5);",
        ),
        exact.of_scale(stats.halfcauchy(scale=2.5)),
    ),
    "two bounds": (
        program("real<lower=0.5, upper=3> mu;", f"mu ~ normal(0, s); {OF_MEAN}"),
        exact.of_mean(truncated_normal(0.5, 3, scale=2)),
    ),
    "upper bound": (
        program("real<upper=0> mu;", f"mu ~ normal(1, 2); {OF_MEAN}"),
        exact.of_mean(truncated_normal(-np.inf, 0, 1, 2)),
    ),
    "bounded vector": (
        program("vector<lower=0>[N] mu;", f"mu ~ normal([-1, 0, 1, 2, 3], 1); {OF_MEAN}"),
        sum(
            log_integral(
                lambda mu, m=m, y=y: truncated_normal(0, 30, m).pdf(mu) * stats.norm.pdf(y, mu),
                0,
                30,
            )
            for m, y in enumerate(Y, start=-1)
        ),
    ),
    "truncated counts": (
        program("real<lower=1, upper=6> rate;", "k ~ poisson(rate) T[1, 7];"),
        log_integral(truncated_counts, 1, 6),
    ),
    "truncated data": (
        program(MEAN, "mu ~ std_normal(); y ~ normal(mu, 1) T[-1,];"),
        log_integral(truncated_data, -8, 8),
    ),
    "truncated by hand": (
        program(MEAN, f"mu ~ std_normal(); {OF_MEAN} target += -N * normal_lccdf(-1 | mu, 1);"),
        log_integral(truncated_data, -8, 8),
    ),
    "censored": (
        program(MEAN, f"mu ~ std_normal(); {OF_MEAN} target += N * normal_lccdf(s | mu, 1);"),
        log_integral(censored, -8, 8),
    ),
    "inflated": (
        program(
            "real<lower=0, upper=1> p;",
            """for (n in 1:N) {
              if (k[n] == 1) target += log_mix(p, 0, poisson_lpmf(k[n] | 3));
              else { 0 ~ bernoulli(p); k[n] ~ poisson(3); }
            }""",
        ),
        log_integral(inflated, 0, 1),
    ),
    "residuals": (program(MEAN, "mu ~ normal(0, 2); y - mu ~ std_normal();"), NORMAL),
    "scaled residuals": (
        program(MEAN, "mu ~ normal(0, 2); (y - mu) ./ se ~ std_normal();"),
        WITH_ERRORS,
    ),
    "scaled residuals, computed before": (
        program(
            MEAN, "mu ~ normal(0, 2); z ~ std_normal();", computed="vector[N] z = (mu - y) ./ se;"
        ),
        WITH_ERRORS,
    ),
    "scaled residuals, and their Jacobian": (
        program(MEAN, "mu ~ normal(0, 2); (y - mu) ./ se ~ std_normal(); target += -log(se);"),
        WITH_ERRORS,
    ),
    "residuals that a parameter scales, and their Jacobian": (
        program(
            SCALE, "sigma ~ normal(0, 2); target += std_normal_lpdf(y / sigma) - N * log(sigma);"
        ),
        HALF_NORMAL,
    ),
    "a bound that always holds": (
        program(
            MEAN,
            f"mu ~ normal(0, 2); {OF_MEAN}",
            computed="vector<lower=0, upper=1>[N] p = inv_logit(mu * se);",
        ),
        NORMAL,
    ),
    "a sum whose terms share a variable": (
        program(
            MEAN,
            "mu ~ normal(0, 2); target += sum(log_lik);",
            computed="""real z; vector[N] log_lik;
            for (n in 1:N) { z = se[n]; log_lik[n] = normal_lpdf(y[n] | mu, z); }""",
        ),
        WITH_ERRORS,
    ),
    "imputed": (
        program(
            "real mu; vector[2] gaps;",
            "mu ~ normal(0, 2); append_row(y, gaps) ~ normal(mu, 1);",
        ),
        NORMAL,
    ),
    "dirichlet": (
        program("simplex[N] p;", "p ~ dirichlet([1, 2, 3, 4, 5]); k ~ multinomial(p);"),
        exact.DIRICHLET,
    ),
    "centred, in a loop": (
        program(
            "real<lower=0> tau; vector[N] mu;",
            f"tau ~ gamma(8, 4); for (n in 1:N) mu[n] ~ normal(0, tau); {OF_MEAN}",
        ),
        exact.of_hierarchy(stats.gamma(8, scale=1 / 4)),
    ),
    "random walk": (
        program(
            "real<lower=0> tau; vector[N] mu;",
            "tau ~ gamma(8, 4); mu[1] ~ normal(0, tau);"
            f"for (n in 2:N) mu[n] ~ normal(mu[n - 1], tau); {OF_MEAN}",
        ),
        exact.of_hierarchy(stats.gamma(8, scale=1 / 4), exact.WALK),
    ),
}

SAMPLED = {
    "ordered": (
        program("ordered[2] mu;", "mu ~ normal([1, 0], 1); y[1:2] ~ normal(mu, 1);"),
        exact.of_ordered_pair([1, 0]),
    ),
    "two priors": (
        program(MEAN, f"mu ~ normal(0, sqrt(8)); mu ~ normal(0, sqrt(8)); {OF_MEAN}"),
        NORMAL,
    ),
    "repeated by its arguments": (
        program(MEAN, f"mu ~ normal([0, 0, 0, 0], 4); {OF_MEAN}"),
        NORMAL,
    ),
    "a second prior, on a part": (
        program(
            "vector[1] mu;",
            "mu ~ normal(0, sqrt(8)); head(mu, N - 4) ~ normal(0, sqrt(8)); y ~ normal(mu[1], 1);",
        ),
        NORMAL,
    ),
    "by hand": (program(MEAN, f"target += -square(mu) / 8; {OF_MEAN}"), NORMAL),
    "jacobian": (
        program(SCALE, f"log(sigma) ~ std_normal(); target += -log(sigma); {OF_SCALE}"),
        exact.of_scale(stats.lognorm(1)),
    ),
    "cut by a transformed parameter": (
        program(MEAN, f"mu ~ normal(0, 2); {OF_MEAN}", computed="real<lower=0> above = mu + 1;"),
        ABOVE,
    ),
    "cut by one that reads a covariate": (
        program(
            MEAN,
            f"mu ~ normal(0, 2); {OF_MEAN}",
            computed="vector<lower=0>[N] above = 3 * mu + se;",
        ),
        ABOVE,
    ),
    "cut by an ordered one": (
        program(
            "vector[2] mu;",
            "mu ~ normal([1, 0], 1); y[1:2] ~ normal(mu, 1);",
            computed="ordered[2] sorted = mu;",
        ),
        exact.of_ordered_pair([1, 0]),
    ),
    "cut by a simplex": (
        program(MEAN, f"mu ~ normal(0, 2); {OF_MEAN}", computed="simplex[2] p = [mu, 1 - mu]';"),
        exact.of_mean(truncated_normal(0, 1, scale=2)),
    ),
    "cut by a function": (program(MEAN, f"mu ~ normal(0, 2); check(mu); {OF_MEAN}", CHECKS), ABOVE),
    "cut by a function with a value": (
        program(MEAN, "mu ~ normal(0, 2); y ~ normal(m, 1);", CHECKS, "real m = checked(mu);"),
        ABOVE,
    ),
    "a sum that is overwritten": (
        program(
            MEAN,
            f"target += lprior; {OF_MEAN}",
            computed="real lprior = normal_lpdf(mu | 3, 1); lprior = normal_lpdf(mu | 0, 2);",
        ),
        NORMAL,
    ),
    "sum to zero": (
        program("sum_to_zero_vector[N] mu;", f"mu ~ std_normal(); {OF_MEAN}"),
        exact.of_covariance(np.eye(5) - 1 / 5),
    ),
    "flat simplex": (
        program("simplex[N] p;", "k ~ multinomial(p);"),
        stats.dirichlet_multinomial(np.ones(5), COUNTS.sum()).logpmf(COUNTS),
    ),
}


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("case", CLOSED | SAMPLED)
def test_the_evidence_is_exact_within_its_error(case):
    text, expected = (CLOSED | SAMPLED)[case]
    assert_evidence(Stan(text), DATA, expected)
    rest = prepared(Stan(text)).as_model().normalised(DATA).rest
    assert (rest is None) == (case in CLOSED)


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(
    "prior",
    [
        "corr_matrix[3] x; | x ~ lkj_corr(2.5);",
        "cholesky_factor_corr[4] x; | x ~ lkj_corr_cholesky(1);",
        "cov_matrix[2] x; | x ~ inv_wishart(5, identity_matrix(2));",
        "cholesky_factor_cov[2] x; | x ~ wishart_cholesky(5, identity_matrix(2));",
        "array[2] vector[2] x; | x ~ multi_student_t(5, [0, 0]', identity_matrix(2));",
        "matrix<lower=0>[2, 2] x; | to_vector(x) ~ normal(0, 3);",
        "real<lower=1> x; | x ~ exponential(2);",
        "real<lower=0, upper=s> x; | x ~ uniform(0, 1.5);",
        "real<lower=-pi(), upper=pi()> x; | x ~ von_mises(0, 2);",
        "real a; real<lower=a> x; | a ~ std_normal(); x ~ std_normal();",
    ],
)
def test_a_parameter_that_the_data_ignore_leaves_the_evidence_as_it_was(prior):
    declaration, statement = prior.split(" | ")
    text = program(declaration, f"{statement} k ~ poisson(3);")
    assert_evidence(Stan(text), DATA, stats.poisson.logpmf(COUNTS, 3).sum())


@pytest.mark.parametrize(
    ("parameters", "model", "message"),
    [
        (MEAN, OF_MEAN, 'prior of "mu" is flat'),
        (SCALE, f"target += -log(sigma); {OF_SCALE}", 'prior of "sigma" .*normalised'),
        ("vector[N] mu;", f"mu[2:N] ~ std_normal(); {OF_MEAN}", 'prior of "mu" .*normalised'),
        (MEAN, f"mu ~ normal(0, 1); s * mu ~ std_normal(); {OF_MEAN}", "could belong"),
        (SCALE, "sigma ~ normal(0, 1); target += -1; target += -y / sigma;", "-1;` could belong"),
        (MEAN, "y - mu ~ std_normal();", "may hold the prior of mu"),
        (SCALE, "sigma ~ normal(0, 1); y / sigma ~ std_normal();", "with no Jacobian"),
        (MEAN, "mu ~ normal(0, 1); exp(y - mu) ~ lognormal(0, 1);", "with no Jacobian"),
        (MEAN, "mu ~ normal(0, 1); y ~ normal(checked(mu), 1);", "may reject"),
        (MEAN, "mu ~ normal(0, 1);", "gives no data a density"),
        (MEAN, f"target += -square(mu / s); {OF_MEAN}", "line 6, `target .*` could belong"),
        (MEAN, f"mu ~ normal(0, 1); target += log(2); {OF_MEAN}", "could belong"),
        (
            "real<upper=min(y)> mu;",
            f"mu ~ normal(0, 1); {OF_MEAN}",
            "bound that reads the response",
        ),
        (
            "real mu; real<lower=s> hidden;",
            f"mu ~ normal(0, 1); hidden ~ normal(mu, 1); {OF_MEAN}",
            "cut off by the bounds of hidden",
        ),
    ],
)
def test_what_cannot_be_normalised_is_refused_by_name(parameters, model, message):
    with pytest.raises(SBCError, match=message):
        estimator_of(Stan(program(parameters, model, CHECKS)))(DATA, np.random.default_rng(1))


@pytest.mark.parametrize(
    ("likelihood", "responses"),
    [
        ("segment(y, 1, N) ~ normal(mu, 1);", {"y"}),
        ("for (n in 1:N) k[n] - 1 ~ poisson_log(mu); y ~ normal(mu, 1);", {"k", "y"}),
        ("(y - mu) ./ se ~ std_normal();", {"y"}),
        ("for (n in 2:N) y[n] - mu * y[n - 1] ~ std_normal();", {"y"}),
        ("vector[N] z = y; z *= 2; z ~ normal(mu, 1);", {"a function of y"}),
        ("sum(k) ~ poisson_log(mu);", {"a function of k"}),
        ("target += normal_lpdf(exp(y) | mu, 1) + sum(y);", {"y"}),
    ],
)
def test_the_responses_say_what_the_density_is_of(likelihood, responses):
    model = prepared(Stan(program(MEAN, f"mu ~ std_normal(); {likelihood}"))).as_model()
    assert model.normalised(DATA).responses == responses


@pytest.mark.parametrize(
    ("declared", "computed", "share"),
    [("vector[N] y;", "real<lower=0> m = mu;", 1 / 2), ("vector<lower=0>[N] y;", "", 1 / 3)],
)
def test_a_model_is_chosen_again_for_its_data_but_not_for_its_prior(declared, computed, share):
    """Half of the truths break the one constraint, and half of the data sets the other."""
    text = """data {{ int N; {} }} parameters {{ real mu; }} transformed parameters {{ {} }}
        model {{ mu ~ std_normal(); y ~ normal(mu, 1); }}"""
    programs = {"cut": text.format(declared, computed), "whole": text.format("vector[N] y;", "")}
    choice = prepared(ModelChoice({k: PriorPredictive(v, {"N": 1}) for k, v in programs.items()}))
    choice.setup()
    rng = np.random.default_rng(1)
    count = sum(choice.simulate(rng).truth["model"] == 0 for _ in range(1000))
    assert stats.binomtest(int(count), 1000, share).pvalue > 0.001


@both_cmdstan_slow
def test_both_backends_give_the_evidence_of_a_program_with_many_kinds_of_parameter(backend):
    of_counts = stats.nbinom.logpmf(7, 3, 1 / 3) + stats.binom.logpmf(2, 7, 0.5)
    expected = exact.of_covariance(np.ones((5, 5))) + of_counts
    assert_evidence(backend(PROGRAM), MANY_KINDS, expected)


@pytest.mark.slow
def test_an_approximation_is_not_bridged():
    with pytest.raises(SBCError, match="needs draws from the posterior itself"):
        estimator_of(CmdStan(PROGRAM, "pathfinder"))(MANY_KINDS, np.random.default_rng(1))
