"""A Stan program is its own simulator, or is refused by line."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.zoo import stan_models
from sbcray import SBCError, Study
from sbcray.backends import Stan
from sbcray.generators import Posterior, PriorPredictive
from sbcray.interfaces import prepared

ALPHA = 0.01 / 50  # so that right draws fail some case here once in a hundred seeds
X = np.linspace(-1, 1, 8)
DATA = {"N": 8, "x": X, "y": np.exp(np.sin(9 * X)), "k": [0, 1, 3, 0, 2, 5, 0, 1], "off": 0}


def program(model, parameters="", data="vector[N] y;", before="", after="", functions=""):
    """Its model block starts on line 7."""
    return f"""functions {{ {functions} }}
        data {{ int N; vector[N] x; {data} }}
        transformed data {{ {before} }}
        parameters {{ real mu; real<lower=0> sigma; {parameters} }}
        transformed parameters {{ {after} }}
        model {{ mu ~ normal(0, 1); sigma ~ lognormal(0, 0.3);
        {model} }}"""


def screened(text, n=300):
    study = Study(PriorPredictive(text, DATA), Stan(text), seed=1)
    return study.screen(n, alpha=ALPHA, workers=0, progress=False)


COUNTS = "array[N] int<lower=0> k;"
SHARE = "real<lower=0, upper=1> w;"
READABLE = {
    "any order": program("y ~ normal(b * x, sigma); b ~ normal(mu, 1);", "real b;"),
    "a recursion": program(
        "y[2:N] ~ normal(mu + w * y[1:(N - 1)], sigma);", SHARE
    ),
    "a moving average": program(
        "y ~ normal(m, sigma);",
        SHARE,
        after="vector[N] m; m[1] = mu; for (t in 2:N) m[t] = mu + w * (y[t - 1] - m[t - 1]);",
    ),
    "a transformed response": program("z ~ normal(mu, sigma);", before="vector[N] z = log(y);"),
    "a residual": program(
        "(y - mu) / sigma ~ std_normal(); target += -N * log(sigma);"
    ),
    "a Jacobian": program(
        "log(s) ~ normal(mu, 0.3); target += -log(s); y ~ normal(0, s);", "real<lower=0> s;"
    ),
    "a far tail": program("y ~ normal(mu, sigma / 2) T[2, ];"),
    "two limits": program("for (v in y) v ~ logistic(mu, sigma) T[-0.5, 0.2];"),
    "a truncated count": program("k ~ poisson(sigma) T[1, ];", data=COUNTS),
    "a truncated prior": program(
        "b ~ normal(mu, sigma) T[0, ]; y ~ normal(b, 1);", "real<lower=0> b;"
    ),
    "a normaliser": program(
        "for (n in 1:N) target += normal_lpdf(y[n] | mu, sigma) - normal_lccdf(0 | mu, sigma);"
    ),
    "brms": program(
        """if (!off) { vector[N] m = rep_vector(0.0, N); m += mu + s * x;
                       target += normal_lpdf(y | m, sigma); }
           target += lprior;""",
        "real<lower=0> s;",
        "vector[N] y; int off;",
        after="""real lprior = 0;
            lprior += student_t_lpdf(s | 3, 0, 2.5) - 1 * student_t_lccdf(0 | 3, 0, 2.5);""",
    ),
    "a mixture in a loop": program(
        """for (n in 1:N) { vector[3] lps = log(shares);
             for (j in 1:3) lps[j] += normal_lpdf(y[n] | mu * j, sigma);
             target += log_sum_exp(lps); }""",
        "simplex[3] shares;",
    ),
    "a mixture of sums": program(
        """for (n in 1:N) target += log_sum_exp(
             log(w) + poisson_lpmf(k[n] | sigma),
             log1m(w) + poisson_log_lpmf(k[n] | 1 + mu / 2));""",
        SHARE,
        COUNTS,
    ),
    "a mixture of two responses": program(
        """for (n in 1:N) target += log_mix(
             w, normal_lpdf(y[n] | mu - 2, 1) + poisson_lpmf(k[n] | sigma),
             normal_lpdf(y[n] | 2, 1) + poisson_lpmf(k[n] | 6));""",
        SHARE,
        f"vector[N] y; {COUNTS}",
    ),
    "a hurdle": program(
        """for (n in 1:N) if (k[n] == 0) 1 ~ bernoulli(w);
           else { 0 ~ bernoulli(w); k[n] ~ poisson(2 * sigma) T[1, ]; }""",
        SHARE,
        COUNTS,
    ),
    "the user's generator": program(
        "for (n in 1:N) y[n] ~ shifted(mu, sigma);",
        functions="""real shifted_lpdf(real y, real m, real s) { return normal_lpdf(y | m + 1, s); }
                     real shifted_rng(real m, real s) { return normal_rng(m, s) + 1; }""",
    ),
    "the user's mass": program(
        "for (n in 1:N) target += geometric_lpmf(k[n] | 0.2 + 0.6 * w);",
        SHARE,
        COUNTS,
        functions="real geometric_lpmf(int k, real p) { return log(p) + k * log1m(p); }",
    ),
    "integers made real": program(
        "y ~ normal(mu * (to_vector(k) / 2), sigma / 4);", data=f"vector[N] y; {COUNTS}"
    ),
    "a bounded mixture": program(
        "y ~ normal(b, 1); target += log_mix(0.5, normal_lpdf(b | -1, 1), normal_lpdf(b | 2, 1));",
        "real<lower=0> b;",
    ),
    "a bounded transform": program("y ~ normal(m, 1);", after="vector<lower=0>[N] m = 1 + mu * x;"),
    "data with bounds": program("y ~ normal(2 + mu, sigma);", data="vector<lower=0>[N] y;"),
    "a soft constraint": program(
        "b ~ normal(0, 1); sum(b) ~ normal(0, 0.5); y ~ normal(mu + b[1], sigma);", "vector[3] b;"
    ),
}  # fmt: skip
BY_MCMC = "a bounded mixture", "a soft constraint"
QUICK = "a recursion", "a moving average", "brms", "a mixture in a loop"


def some_slow(cases, quick):
    return [pytest.param(c, marks=() if c in quick else pytest.mark.slow) for c in cases]


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("case", some_slow(READABLE, QUICK))
def test_a_program_passes_the_screen_against_itself(case):
    results = screened(READABLE[case])
    assert results.verdict.status == "pass", results
    assert "not whether it is the model that you meant" in " ".join(str(results).split())
    assert ("MCMC on the prior" in " ".join(str(results).split())) == (case in BY_MCMC)


FLAWS = {
    "two priors": program("y ~ normal(b, 1); b ~ normal(0, 1);\nb ~ normal(0, 1);", "real b;"),
    "no Jacobian": program("y ~ normal(0, s);\nlog(s) ~ normal(0, 1);", "real<lower=0> s;"),
    "no truncation": program("y ~ normal(b, 1);\nb ~ normal(mu, 1);", "real<lower=0> b;"),
}


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("case", FLAWS)
def test_a_program_that_disagrees_with_itself_fails_at_the_line(case):
    verdict = screened(FLAWS[case], 1000).verdict
    assert verdict.status == "fail"
    assert verdict.diagnoses["line"][0] == 8


@pytest.mark.parametrize("case", FLAWS)
def test_such_a_flaw_is_not_hidden_by_truths_from_mcmc(case):
    text = FLAWS[case].replace("real mu;", "real mu; cholesky_factor_corr[2] L;")
    for generator in (PriorPredictive(text, DATA), Posterior(Stan(text), DATA)):
        with pytest.raises(SBCError, match="line 8"):
            prepared(generator)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (program("target += -dot_self(y - mu);"), "line 7, .* is not the density of a response"),
        (program("target += 2 * normal_lpdf(y | mu, sigma);"), "line 7"),
        (program("y ~ normal(mu, 1); 1 ~ bernoulli(inv_logit(mu));"), "to a constant"),
        (
            program("y ~ own(mu);", functions="real own_lpdf(vector y, real m) { return -m^2; }"),
            "line 7, .* Write `own_rng`",
        ),
        (program("y ~ normal(mu, z);", before="real z = uniform_rng(1, 2);"), "line 3, .* random"),
    ],
)
def test_what_is_no_draw_is_refused_by_line(text, message):
    for generator in (PriorPredictive(text, DATA), Posterior(Stan(text), DATA)):
        with pytest.raises(SBCError, match=message):
            prepared(generator)


ONLY_AROUND_THE_DATA = {
    "has no prior": program("y ~ normal(b, sigma);", "real b;"),
    "elements with no prior": program("y ~ normal(b[2], 1); b[1] ~ normal(0, 1);", "vector[2] b;"),
    "so vague": program("y ~ normal(mu, s); s ~ inv_gamma(0.001, 0.001);", "real<lower=0> s;"),
    "overflows": program("k ~ poisson_log(100 * mu);", data=COUNTS),
    "as a whole": program(
        "z ~ normal(mu, sigma);", before="real m = mean(y); vector[N] z = y - m;"
    ),
    "not yet drawn": program("for (n in 1:(N - 1)) y[n] ~ normal(mu + y[n + 1] / 2, sigma);"),
    "reads the response": program("y ~ normal(b, 1); b ~ normal(0, 1);", "real<upper=max(y)> b;"),
    "censors": program("y ~ normal(mu, sigma); target += 3 * normal_lccdf(3 | mu, sigma);"),
}


@pytest.mark.parametrize("reason", ONLY_AROUND_THE_DATA)
def test_a_program_with_no_prior_predictive_says_why(reason):
    with pytest.raises(SBCError, match=rf"line \d, .*{reason}.* Posterior"):
        prepared(PriorPredictive(ONLY_AROUND_THE_DATA[reason], DATA))


def test_a_prior_that_is_added_to_target_is_screened_by_itself():
    """The data swamp this prior, so only its own screen can tell that it changed."""
    right = program(
        "target += normal_lpdf(b | 0, 1); target += normal_lpdf(y | b, 0.01);", "real b;"
    )
    wrong = Stan(right.replace("b | 0, 1", "b | 0, 2"))
    study = Study(PriorPredictive(right, DATA), wrong, seed=1)
    [diagnosis] = study.screen(300, workers=0, progress=False).verdict.diagnosed
    assert (diagnosis.part, diagnosis.line) == ("prior", 7)


def test_a_bound_that_is_named_inf_is_not_infinite():
    text = program("b ~ beta(sigma, 2);", "real<lower=0, upper=inf> b;", data="real inf;")
    *_, prior = prepared(Stan(text)).as_model().statements({})
    assert "End it with `T[, inf]`" in prior.flaw


def test_a_call_of_a_function_that_rejects_is_a_part_of_the_prior():
    check = 'void check(real x) { if (x < -4) reject("too low"); }'
    text = program("check(mu); y ~ normal(mu, sigma);", functions=check)
    *_, remark = prepared(PriorPredictive(text, DATA)).describe()["remarks"]
    assert "line 7, `check(mu)` is no draw" in remark


@pytest.mark.parametrize(
    "case", ["brms", "a hurdle", "a normaliser", "a mixture in a loop", "two limits"]
)
def test_the_statements_add_up_to_the_programs_density(case):
    model = prepared(Stan(READABLE[case])).as_model()
    data = {name: np.asarray(value) for name, value in (DATA | {"y": X / 10}).items()}
    whole = model.density(data)
    size = sum(map(len, whole.layout.coordinates.values()))
    positions = np.random.default_rng(1).normal(size=(3, size))
    parts = [(index,) for index in range(len(model.statements(data)))]
    jacobian, *each = (model.density(data, statements=s).at(positions) for s in [(), *parts])
    total = jacobian + sum(part - jacobian for part in each)
    assert np.isfinite(total).all()
    assert np.diff(total) == pytest.approx(np.diff(whole.at(positions)))


def test_the_placeholders_do_not_matter_and_observed_chooses_the_responses():
    text = program("x ~ normal(0, 1); y ~ normal(mu * x, sigma);")

    def first(data, **options):
        return Study(PriorPredictive(text, data, **options), Stan(text), seed=1).simulations(1)[0]

    assert np.array_equal(first(DATA).data["y"], first({"N": 8}).data["y"])
    assert not np.array_equal(first(DATA).data["x"], X)
    assert np.array_equal(first(DATA, observed="y").data["x"], X)


def test_posterior_sbc_fits_the_data_and_a_replicate_with_the_datas_constants():
    text = """data { int N; vector[N] y; }
        transformed data { vector[N] z = (y - mean(y)) / sd(y) + 1; }
        parameters { real mu; } model { z ~ normal(mu, 1); }"""
    study = Study(Posterior(Stan(text), DATA), Stan(text), seed=1)
    truths = [each.truth["mu"] for each in study.simulations(300)]
    assert stats.kstest(truths, "norm", (1, 8**-0.5)).pvalue > 0.001
    results = study.run(3, workers=0, progress=False)
    for fit in map(results.fit, range(3)):
        assert np.array_equal(fit.data["y"], DATA["y"])
        exact = (1 + fit.data["z_replicate"].mean()) / 2
        assert fit.draws["mu"].mean() == pytest.approx(exact, abs=0.07)  # 4 sd at an ESS of 200
        assert fit.draws["mu"].std() == pytest.approx(1 / 4, rel=0.2)


def test_a_chain_that_sticks_where_replicates_overflow_is_blamed_on_the_sampler():
    text = """data { int k; } parameters { real b; } model {
        target += log_sum_exp(normal_lpdf(b | -1, 0.01), normal_lpdf(b | 1, 0.01));
        k ~ neg_binomial_2_log(40 * b, 1); }"""
    backend = Stan(text, chains=20, warmup=100, draws=50)  # so that some start near each mode
    study = Study(Posterior(backend, {"k": 0}), backend, seed=1)
    assert all(each.truth["b"] < 0 for each in study.simulations(30))
    verdict = study.check(workers=0, progress=False).verdict
    assert set(verdict.diagnoses["part"]) == {"sampler"}
    assert any("fails on your own data" in doubt for doubt in verdict.doubts)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ["a moving average", "a residual", "brms", "a mixture in a loop", "a hurdle"]
)
def test_a_replicate_agrees_with_the_program_that_fits_it(case):
    backend = Stan(READABLE[case])
    results = Study(Posterior(backend, DATA), backend, seed=1).screen(300, alpha=ALPHA, workers=0)
    assert results.verdict.status == "pass", results


ZOO = {model.__name__: model for model in stan_models.MODELS + stan_models.HELD_OUT}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(ZOO.keys() - {"survival"}))
def test_derived_and_written_simulators_agree_in_distribution(name):
    written, backend = ZOO[name]()
    theirs = Study(written, backend, seed=1).simulations(400)
    ours = Study(PriorPredictive(backend, theirs[0].data), backend, seed=2).simulations(400)
    drawn = [k for k, v in ours[0].data.items() if not np.array_equal(v, theirs[0].data[k])]
    p_values = []
    for item in [*ours[0].truth, *drawn]:
        for summary in (np.mean, np.std, lambda values: np.ravel(values)[-1]):
            samples = [
                [round(float(summary((each.truth | each.data)[item])), 5) for each in simulations]
                for simulations in (theirs, ours)
            ]
            p_values.append(stats.ks_2samp(*samples, method="asymp").pvalue)
    assert drawn
    assert min(p_values) > ALPHA / len(p_values)
