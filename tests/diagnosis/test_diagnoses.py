"""One diagnosis for each bug, at its line, in words that the evidence supports."""

import inspect

import numpy as np
import pytest

from benchmarks import diagnoses
from sbcray import Study
from sbcray.backends import NumPyro, PyMC, Stan

PROGRAM = """data { int N; vector[N] x; vector[N] y; }
parameters { real a; vector[2] b; real<lower=0> sigma; }
model {
  a ~ normal(0, 1);
  b ~ normal(0, 1);
  sigma ~ lognormal(0, 0.5);
  for (n in 1:N)
    y[n] ~ normal(a + b[1] * x[n] + b[2] * square(x[n]), sigma);
}"""
X = np.linspace(-1, 1, 6)


def generator(rng):
    a, b, sigma = rng.normal(), rng.normal(size=2), rng.lognormal(0, 0.5)
    y = rng.normal(a + b[0] * X + b[1] * X**2, sigma)
    return {"a": a, "b": b, "sigma": sigma}, {"N": 6, "x": X, "y": y}


def diagnosed(backend, generator=generator):
    results = Study(generator, backend, seed=1).screen(600, workers=0, progress=False)
    return results.verdict.diagnosed


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(
    ("old", "new", "part", "line", "words"),
    [
        (
            "a ~ normal(0, 1)",
            "a ~ normal(0, 0.5)",
            "prior",
            4,
            "a has a prior about twice too tight",
        ),
        ("a ~ normal(0, 1)", "a ~ normal(1, 1)", "prior", 4, "centred higher"),
        ("a ~ normal(0, 1);", "", "prior", None, "a has no prior"),
        ("b ~ normal(0, 1)", "b ~ normal(0, [1, 3])", "prior", 5, "b[1] (b[2] in the program)"),
        ("sigma ~ lognormal", "log(sigma) ~ normal", "prior", 6, "needs a Jacobian"),
        ("real a;", "real<lower=0> a;", "prior", 2, "breaks its constraint"),
        ("b ~ normal(0, 1)", "b ~ normal(1, 0)", "prior", 5, "raises an error"),
        ("1:N)", "1:N) for (again in 1:2)", "likelihood", 8, "y counts about twice too much"),
        ("1:N)", "1:(N - 1))", "likelihood", 8, "The last row of y is ignored"),
        ("(a + b[1]", "(b[1]", "likelihood", 8, "a learns nothing: the data speak of it"),
    ],
)
def test_a_bug_gets_one_diagnosis(old, new, part, line, words):
    [diagnosis] = diagnosed(Stan(PROGRAM.replace(old, new)))
    assert (diagnosis.part, diagnosis.line) == (part, line)
    assert words in diagnosis.message


def test_no_ratio_is_given_for_a_prior_that_is_not_normal():
    """Twice the rate is the density squared, which for a normal would be 1.4 times too tight."""

    def waits(rng):
        rate = rng.exponential()
        return {"rate": rate}, {"y": rng.exponential(1 / rate)}

    program = """data { real y; } parameters { real<lower=0> rate; }
        model { rate ~ exponential(2);
                y ~ exponential(rate); }"""
    [diagnosis] = diagnosed(Stan(program), waits)
    assert diagnosis.message == "rate has a tighter prior than its truths follow."


def test_two_bugs_get_two_and_an_included_file_is_named(tmp_path):
    (tmp_path / "prior.stan").write_text("// the intercept\na ~ normal(0, 0.4);")
    program = PROGRAM.replace("a ~ normal(0, 1);", "#include prior.stan")
    (tmp_path / "m.stan").write_text(program.replace("lognormal(0,", "lognormal(1,"))
    places = {(d.file, d.line) for d in diagnosed(Stan(tmp_path / "m.stan"))}
    assert places == {(str(tmp_path / "prior.stan"), 2), (str(tmp_path / "m.stan"), 6)}


def test_a_term_of_brmss_running_sum_is_a_statement():
    program = PROGRAM.replace("model {", "transformed parameters { real lprior = 0;")
    program = program.replace("a ~ normal(0, 1)", "lprior += normal_lpdf(a | 0, 1)")
    program = program.replace("b ~ normal(0, 1);", "lprior += normal_lpdf(b | 0, 0.4); } model {")
    [diagnosis] = diagnosed(Stan(program.replace("  for", "  target += lprior; for")))
    assert (diagnosis.part, diagnosis.line) == ("prior", 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "part", "code", "variable"),
    [
        ("item response", "likelihood", "correct ~", "difficulty"),
        ("mean as intercept", "likelihood", "y[2:T] ~", "mu"),
        ("inverse dispersion", "likelihood", "cases ~", "phi_inv"),
        ("censored rows dropped", "likelihood", "weibull_lpdf", "intercept"),
        ("lcdf for lccdf", "likelihood", "weibull_lcdf", "intercept"),
        ("opposite sign", "likelihood", "rating ~", "slope"),
        ("post for pre", "likelihood", "diag_post_multiply", "L"),
        ("centring forgotten", "likelihood", "student_t_lpdf(y", "level"),
        ("weights not normalised", "likelihood", 'pm.Normal("sales"', "effect"),
        ("centred schools", "sampler", "", "tau"),
        ("forgotten slope", "likelihood", "bernoulli_logit(a)", "b"),
        ("correlation dropped", None, "", "mu[1]"),
    ],
)
def test_realistic_bugs_are_placed(name, part, code, variable):
    [diagnosis] = diagnoses.checked(name).verdict.diagnosed
    assert diagnosis.part == part
    assert code in diagnosis.code
    assert not variable or any(label.startswith(variable) for label in diagnosis.variables)


@pytest.mark.slow
def test_a_wrong_sign_is_called_one():
    [diagnosis] = diagnoses.checked("opposite sign").verdict.diagnosed
    assert "slope run opposite to the truth" in diagnosis.message


def pymc_model():
    import pymc as pm

    with pm.Model() as model:
        a = pm.Normal("a", 0, 1)
        b = pm.Normal("b", 0, 0.4, shape=2)  # wrong
        pm.Normal("y", a + b[0] * X + b[1] * X**2, pm.LogNormal("sigma", 0, 0.5), observed=0 * X)
    return model


def numpyro_model(x, y):
    import numpyro.distributions as dist
    from numpyro import sample

    a = sample("a", dist.Normal(0, 1))
    b = sample("b", dist.Normal(0, 0.4).expand([2]))  # wrong
    sample(
        "y", dist.Normal(a + b[0] * x + b[1] * x**2, sample("sigma", dist.LogNormal(0, 0.5))), obs=y
    )


@pytest.mark.slow
@pytest.mark.parametrize("function", [pymc_model, numpyro_model])
def test_python_models_name_the_variable_and_its_line(function):
    lines, first = inspect.getsourcelines(function)
    [line] = [first + index for index, text in enumerate(lines) if "# wrong" in text]
    [diagnosis] = diagnosed(PyMC(function()) if function is pymc_model else NumPyro(function))
    assert (diagnosis.part, diagnosis.file, diagnosis.line) == ("prior", __file__, line)
    assert diagnosis.variables[0].startswith("b[")
