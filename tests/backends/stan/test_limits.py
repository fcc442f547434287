"""What Stan cannot do, or cannot evaluate, is named; and it stops no more than it must."""

import numpy as np
import pytest

from benchmarks import toys
from sbcray import SBCError, Study
from sbcray.backends import Stan
from sbcray.generators import Datasets, StanSimulator
from sbcray.interfaces import prepared
from tests.conftest import assert_right, run

MU = "parameters { real mu; } "
NORMAL = "data { vector[10] y; }" + MU + "model { mu ~ std_normal(); y ~ normal(mu, 1); }"
DECAY = "functions { vector f(real t, vector y, real k) { return %s; } }"


def ready(backend):
    backend = prepared(backend)
    backend.setup()
    return backend


@pytest.mark.parametrize(
    "program",
    [
        "parameters { tuple(real, real) t; }",
        "parameters { row_stochastic_matrix[2, 2] S; }",
        MU + "generated quantities { complex z = mu; }",
    ],
)
def test_a_type_that_the_embedded_stan_lacks_is_refused_at_once(program):
    with pytest.raises(SBCError, match=r'(?s)"\w" has the type.*backends\.CmdStan'):
        prepared(Stan(program))


@pytest.mark.parametrize(
    "program",
    [
        MU + "model { { tuple(real, real) t = (mu, 1.0); t.1 ~ std_normal(); } }",
        MU + "transformed parameters { jacobian += -mu ^ 2; }",
        MU + "model { target += hmm_marginal([[mu], [mu]], rep_matrix(0.5, 2, 2), [0.5, 0.5]'); }",
        MU + "model { [[1]] ~ gaussian_dlm_obs([[1]], [[1]], [[exp(mu)]], [[1]], [0]', [[1]]); }",
        MU + "model { if (mu > 9) target += inc_beta(2, 3, inv_logit(mu)); }",
        MU + "model { vector[mu > 0 ? 1 : 2] v; }",
        MU + 'model { if (mu > 9) fatal_error("far"); }',
        "transformed data { real q = quantile({1.0, 2.0}, 0.5); }" + MU,
        NORMAL + "generated quantities { vector[1] s = singular_values([[mu]]); }",
        NORMAL + "generated quantities { real q = 0; if (mu > -9) q = quantile({mu, 1.0}, 0.5); }",
        DECAY % "-y * inc_beta(2, 3, inv_logit(k))"
        + MU
        + "model { target += ode_rk45(f, [1]', 0, {1}, mu)[1, 1]; }",
    ],
)
def test_code_that_the_embedded_stan_lacks_stops_the_first_fit(program):
    with pytest.raises(SBCError, match=r"(?s)Simulation 0.*cannot run.*backends\.CmdStan"):
        run(toys.normal, Stan(program), 2)


def test_counts_with_no_rows_say_how_to_get_round_the_embedded_stan():
    program = "data { int N; array[N] int y; }" + MU + "model { y ~ poisson_log(mu); }"
    with pytest.raises(SBCError, match=r"(?s)if \(N > 0\).*backends\.CmdStan"):
        run(Datasets([({"mu": 0}, {"N": 0, "y": []})] * 3), Stan(program), 3)


def test_parameters_survive_an_error_in_generated_quantities():
    program = NORMAL + "generated quantities { real twice = 2 * mu; int k = poisson_rng(mu + 1); }"
    data = {"y": np.full(10, -0.88)}
    fit = ready(Stan(program)).fit(data, np.random.default_rng(0))
    mu, twice = fit.draws["mu"], fit.draws["twice"]
    mean, sd = toys.posterior(data["y"])
    # Four standard errors at an ESS of 200.
    assert [mu.mean(), mu.std()] == pytest.approx([mean, sd], abs=0.28 * sd)
    np.testing.assert_array_equal(twice, np.where(mu > -1, 2 * mu, np.nan))
    assert np.nanvar(fit.draws["k"] - mu) == pytest.approx(np.nanmean(twice / 2 + 1), rel=0.4)
    assert "Generated quantities raised an error" in fit.log


def test_a_right_model_passes_though_its_generated_quantities_raise():
    program = NORMAL + 'generated quantities { if (mu > 0) reject("positive"); }'
    assert_right(run(toys.normal, Stan(program), 200))


def test_a_count_beyond_stans_integers_points_to_the_prior():
    program = "data { array[2] int y; }" + MU + "model { mu ~ normal(0, 9); y ~ poisson_log(mu); }"
    pairs = [({"mu": 1.0}, {"y": y}) for y in ([1, 2], [1, 2**31], [1.0, 5e12])]
    fits = run(Datasets(pairs), Stan(program), 3).fits
    assert fits["status"].tolist() == ["ok", "error", "error"]
    assert fits["error"][1:].str.contains('"y" holds .* too large .* Narrow the prior').all()


@pytest.mark.parametrize("draw", ["poisson_log_rng(mu)", "neg_binomial_2_log_rng(mu, 5)"])
def test_a_simulators_count_beyond_stans_integers_points_to_the_prior(draw):
    program = f"generated quantities {{ real mu = normal_rng(0, 10); int y = {draw}; }}"
    with pytest.raises(SBCError, match=r"count is too large.*_rng.*Narrow the prior"):
        Study(StanSimulator(program, {}, "y"), toys.exact, seed=1).simulations(1000)


@pytest.mark.parametrize("statement", ["s ~ uniform(50, 60);", "mu ~ normal(0, s - 50);"])
def test_no_finite_start_names_the_statement(statement):
    program = f"""parameters {{ real mu, s; }}
        model {{ mu ~ std_normal();
            for (n in 1:2) {statement}
            s ~ normal(55, 1); }}"""
    with pytest.raises(SBCError) as stopped:
        run(toys.normal, Stan(program), 3)
    assert f"because of `{statement}` (the program, line 3)" in str(stopped.value)


def test_starts_that_are_only_scarce_name_the_statement_too():
    """Of a chain's 100 tries in (-2, 2), none passes 1.97 with a chance of 0.47."""
    program = """parameters { real mu; }
        model { mu ~ uniform(1.97, 3); }"""
    results = run(toys.normal, Stan(program, chains=1, warmup=5, draws=5), 20)
    errors = results.fits["error"].dropna()
    assert 0 < len(errors) < 20
    assert errors.str.contains("(the program, line 2)", regex=False).all()


@pytest.mark.parametrize(
    ("term", "truth", "expected"),
    [
        ("target += ode_rk45_tol(f, [1]', 0, {9}, 1e-6, 1e-6, 200, mu)[1, 1];", 1e4, None),
        ("target += -exp(mu);", 800, None),
        ("target += log(Phi(mu));", -50, None),
        ("0 ~ normal(0, exp(mu));", -800, None),
        ("mu + 20 ~ exponential(1);", -30, -np.inf),
        ("mu ~ normal(0, 1) T[-20, ];", -30, -np.inf),
    ],
)
def test_only_an_edge_of_the_support_is_proof(term, truth, expected):
    program = DECAY % "-k ^ 2 * y" + MU + f"model {{ mu ~ std_normal(); {term} }}"
    backend = ready(Stan(program, chains=1, warmup=50, draws=20))
    found = backend.log_density({}, {"mu": truth}, backend.fit({}, np.random.default_rng(0)))
    assert (found and found[0]) == expected


def test_the_log_density_is_that_of_the_data_and_fit_it_is_given():
    program = """
        data { real y; }
        transformed data { real centre = normal_rng(y, 1); }
        parameters { real mu; }
        model { mu ~ normal(centre, 1); }
        generated quantities { real drawn = centre; }
    """
    backend = ready(Stan(program))
    fits = [backend.fit({"y": y}, np.random.default_rng(y)) for y in (0, 50)]
    for y, fit in zip((0, 50), fits, strict=True):
        for asked in (backend, ready(Stan(program))):
            density, _ = asked.log_density({"y": y}, {"mu": 3.0}, fit)
            assert density == pytest.approx(-0.5 * (3 - fit.draws["drawn"][0, 0]) ** 2)


def test_a_pilot_that_sticks_where_the_density_overflows_fails_no_fit():
    """Stan's normal_lccdf is minus infinity far out, so a truncated density is infinite there."""
    from benchmarks.zoo import stan_models

    results = run(stan_models.truncated, Stan(stan_models.PROGRAMS / "truncated.stan"), 60)
    assert set(results.fits["status"]) == {"ok"}


@pytest.mark.parametrize(
    "body",
    [
        "real sum = 0; for (i in 1:3) sum += x * (i - 2); return sum;",
        "int above = 0; for (i in 1:4) above += x > 0; return above % 4;",
        "return inner(x);",
    ],
)
def test_a_draw_that_is_passed_to_a_function_is_made_once(body):
    """Each function is 0 for any one number."""
    program = f"""functions {{
        real inner(real x) {{ real sum = 0; for (i in 1:3) sum += x * (i - 2); return sum; }}
        real f(real x) {{ {body} }}
    }}
    generated quantities {{ real mu = f(normal_rng(0, 1)); real y = f(2 * normal_rng(0, 1)); }}"""
    study = Study(StanSimulator(program, {}, observed=["y"]), lambda data, rng: {}, seed=1)
    for truth, data in study.simulations(20):
        assert (truth["mu"], data["y"]) == (0, 0)
