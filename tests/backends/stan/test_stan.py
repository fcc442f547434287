"""Both Stan backends. Each program costs CmdStan half a minute, so few serve many tests."""

import os
import tempfile

import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sbcray
from benchmarks import planted, toys
from examples import simulators
from examples.simulators import STAN
from sbcray import SBCError
from sbcray.backends import CmdStan, Stan
from sbcray.backends.stan.warm_up import inverse_metric
from sbcray.generators import Datasets
from sbcray.interfaces import prepared
from sbcray.testing import check_backend
from tests.conftest import ON_RAY, assert_no_growth, assert_right, gone, run, wait_until

both = pytest.mark.parametrize("backend", [Stan, CmdStan])
both_cmdstan_slow = pytest.mark.parametrize(
    "backend", [Stan, pytest.param(CmdStan, marks=pytest.mark.slow)]
)

# Every posterior here has a closed form.
PROGRAM = """
functions {
  real doubled(real x) { return 2 * x; }
}
data {
  int<lower=0> N;
  vector[N] y;
  array[2] int<lower=0> counts;
  matrix[2, 3] centres;
  array[0, 1] real none;
}
parameters {
  real mu;
  vector[1] single;
  vector[0] empty;
  matrix[2, 3] M;
  real<lower=0> rate;
  simplex[2] share;
  ordered[2] pair;
}
model {
  mu ~ std_normal();
  y ~ normal(mu, 1);
  single ~ std_normal();
  to_vector(M) ~ normal(to_vector(centres), 1);
  rate ~ gamma(3, 1);
  counts ~ poisson(rate);
  share ~ dirichlet([4, 8]');
  pair ~ std_normal();
}
generated quantities {
  real twice = doubled(mu);
  real constant = 1;
  real wild = mu > 0 ? positive_infinity() : mu;
  real noise = uniform_rng(0, 1);
  if (N == 3) print("three rows");
}
"""
CENTRES = 10.0 * np.arange(6).reshape(2, 3)


def generator(rng):
    mu, rate, n = rng.normal(), rng.gamma(3), rng.integers(4, 12)
    truth = {
        "mu": mu,
        "single": rng.normal(size=1),
        "empty": np.empty(0),
        "M": rng.normal(CENTRES),
        "rate": rate,
        "share": rng.dirichlet([4, 8]),
        "pair": np.sort(rng.normal(size=2)),
        "twice": 2 * mu,
        "constant": 1,
        "wild": np.inf if mu > 0 else mu,
        "noise": rng.uniform(),
    }
    data = {"N": n, "y": rng.normal(mu, 1, n), "counts": rng.poisson(rate, 2), "centres": CENTRES}
    return truth, data | {"none": np.empty((0, 1)), "comment": "Stan never sees this"}


TRUTH, DATA = generator(np.random.default_rng(0))


def fitted(backend, truth=(), **data):
    return run(Datasets([(TRUTH | dict(truth), DATA | data)]), backend, 1)


@both
def test_closed_form_posteriors_are_recovered(backend):
    stats = fitted(backend(PROGRAM, chains=4)).stats.set_index("variable")
    mean, sd = toys.posterior(DATA["y"])
    shape = 3 + DATA["counts"].sum()
    expected = {
        "mu": (mean, sd),
        "twice": (2 * mean, 2 * sd),
        "single[0]": (0, 1),
        "M[0,2]": (20, 1),
        "M[1,0]": (30, 1),
        "rate": (shape / 3, shape**0.5 / 3),
        "share[0]": (1 / 3, (2 / 9 / 13) ** 0.5),
        "pair[1]": (np.pi**-0.5, (1 - 1 / np.pi) ** 0.5),
        "noise": (0.5, 12**-0.5),
    }
    for name, (mean, sd) in expected.items():
        error = 4.5 * sd / min(stats.loc[name, ["ess_bulk", "ess_tail"]]) ** 0.5
        assert stats.loc[name, ["mean", "sd"]].tolist() == pytest.approx([mean, sd], abs=error), (
            name
        )
    assert stats.loc["M[1,0]", "truth"] == TRUTH["M"][1, 0]
    assert not stats.index.str.startswith("empty").any()


def test_the_two_backends_agree_on_the_density_and_the_columns():
    embedded, compiled = (fitted(backend(PROGRAM)) for backend in (Stan, CmdStan))
    assert list(embedded.fits) == list(compiled.fits)
    assert {"divergences", "treedepth_hits", "min_bfmi"} < set(embedded.fits)
    assert embedded.stats["variable"].equals(compiled.stats["variable"])
    assert embedded.stats["variable"].iloc[-1] == "log_density"
    np.testing.assert_allclose(embedded.stats["truth"], compiled.stats["truth"], rtol=1e-10)
    draws = compiled.fit(0).draws
    assert (draws["twice"] == 2 * draws["mu"]).all(), "the CSV lost digits"


@pytest.mark.slow
@both_cmdstan_slow
def test_a_right_program_passes_with_data_of_many_sizes(backend):
    results = run(generator, backend(PROGRAM), 200)
    assert_right(results)
    assert "R-hat above 1.05" not in str(results)


@pytest.mark.parametrize(
    "backend",
    [
        Stan(PROGRAM),
        *(CmdStan(PROGRAM, method) for method in ("sample", "pathfinder", "laplace")),
        # From afar, ADVI stops long before it arrives.
        *(
            CmdStan(PROGRAM, method, inits={"M": CENTRES}, require_converged=False)
            for method in ("meanfield", "fullrank")
        ),
    ],
    ids=lambda backend: getattr(backend, "method", "stanli"),
)
def test_every_method_keeps_the_contract_and_ranks_the_density(backend):
    check_backend(backend, generator)
    results = fitted(backend)
    stats = results.stats.set_index("variable")
    assert stats.loc["M[1,2]", "mean"] == pytest.approx(50, abs=1)
    assert abs(stats.loc["log_density", "z_score"]) < 4
    independent = getattr(backend, "method", "") in ("laplace", "meanfield", "fullrank")
    assert np.isnan(stats.loc["mu", "rhat"]) == independent


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("pathfinder", {}),
        ("pathfinder", {"psis_resample": False}),
        ("pathfinder", {"psis_resample": False, "num_paths": 2, "num_single_draws": 300}),
        ("pathfinder", {"num_paths": 1}),
        ("laplace", {}),
        ("laplace", {"jacobian": False, "opt_args": {"tol_obj": 0.1}}),  # the mode is on an edge
        ("meanfield", {"require_converged": False, "inits": {"M": CENTRES}}),
        ("sample", {"thin": 3}),
    ],
)
def test_each_draw_has_its_own_lp(method, options):
    backend = prepared(CmdStan(PROGRAM, method, **options))
    backend.setup()
    fit = backend.fit(DATA, np.random.default_rng(0))
    for at in (0, 111, -1):
        draw = {name: values[0, at] for name, values in fit.draws.items()}
        density, lp = backend.log_density(DATA, draw, fit)
        assert density == pytest.approx(lp[0, at], abs=1e-3)


def test_a_value_that_cmdstan_refuses_is_named():
    assert (
        'not a valid value for "thin"'
        in fitted(CmdStan(PROGRAM, thin=-1)).fits["error"][0].split("\n")[0]
    )


def test_pathfinder_with_no_lp_ranks_no_density():
    stats = fitted(CmdStan(PROGRAM, "pathfinder", calculate_lp=False)).stats
    assert stats["variable"].iloc[-1] == "noise"


def test_pathfinders_copies_lower_its_ess():
    results = fitted(CmdStan(PROGRAM, "pathfinder"))
    copies = np.unique(results.fit(0).draws["mu"], return_counts=True)[1]
    assert results.stats["ess_bulk"][0] < 2 * copies.sum() ** 2 / (copies**2).sum() < 1000


@both
def test_data_as_users_hold_them_give_the_same_draws(backend):
    clean = fitted(backend(PROGRAM), counts=np.array([1, 0])).stats
    for data in [
        {"counts": np.array([1.0, 0.0]), "N": np.float32(DATA["N"]), "y": pd.Series(DATA["y"])},
        {"counts": [True, False], "centres": CENTRES.T.copy().T, "y": np.repeat(DATA["y"], 2)[::2]},
        {"counts": pd.Series([1, 0], dtype="Int64"), "centres": pd.DataFrame(CENTRES.astype("u1"))},
    ]:
        pd.testing.assert_frame_equal(fitted(backend(PROGRAM), **data).stats, clean)


@both
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"counts": [1.5, 0]}, "(?s)non-int.*name=counts"),
        ({"y": np.append(DATA["y"][1:], np.nan)}, '"y" holds NaN'),
        ({"y": np.append(DATA["y"][1:], np.inf)}, '"y" holds NaN or infinity'),
        ({"counts": [2**31, 0]}, '"counts" holds .* too large'),
        ({"N": 2}, "name=y"),
        ({"centres": CENTRES.T}, "centres"),
        ({"y": ["a"] * DATA["N"]}, '"y" has dtype'),
    ],
)
def test_bad_data_are_named(backend, data, message):
    with pytest.raises(SBCError, match=message):
        run(Datasets([(TRUTH, DATA | data)] * 3), backend(PROGRAM), 3)


@both
def test_one_bad_data_set_is_a_failed_row_and_no_file_is_left(backend, tmp_path, monkeypatch):
    fitted(backend(PROGRAM))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pairs = [(TRUTH, DATA | {"N": 3, "y": [y, 0, 0]}) for y in (0, np.inf, 1)]
    before = psutil.Process().num_fds()
    results = run(
        Datasets(pairs), backend(PROGRAM, chains=1, warmup=50, draws=9), 3, store=tmp_path / "s"
    )
    assert results.fits["status"].tolist() == ["ok", "error", "ok"]
    assert results.fit(0).log.count("three rows") == 9
    assert os.listdir(tmp_path) == ["s"]
    assert psutil.Process().num_fds() <= before


@both
def test_a_truth_outside_the_support_is_reported_as_that(backend):
    results = fitted(backend(PROGRAM), truth={"pair": [1.0, 0.0]})
    assert results.verdict.findings["test"].tolist() == ["support"]
    assert "outside the model's support in 1 of 1" in str(results)
    assert fitted(backend(PROGRAM), truth={"rate": 0.0}).verdict.findings.empty


@both
def test_a_rounded_truth_is_inside_the_support(backend):
    def density(**truth):
        return fitted(backend(PROGRAM), truth).stats["truth"].iloc[-1]

    assert density(share=TRUTH["share"].astype("f4")) == pytest.approx(density(), abs=1e-4)
    assert np.isfinite(density(pair=[0.5, 0.5]))
    assert density(share=[0.5, 0.51]) == density(rate=-0.01) == -np.inf


@both
def test_a_start_with_no_finite_density_names_the_statement(backend):
    error = run(
        Datasets([(TRUTH, DATA), (TRUTH, DATA | {"y": DATA["y"] * 1e200})]), backend(PROGRAM), 2
    ).fits["error"][1]
    assert "because of `y ~ normal(mu, 1);` (the program, line 23)" in error


@both
def test_given_settings_are_used_exactly(backend):
    fit = fitted(backend(PROGRAM, chains=3, draws=20, max_treedepth=1)).fit(0)
    assert fit.draws["mu"].shape == (3, 20)
    assert (fit.diagnostics["treedepth_hits"], fit.diagnostics["refits"]) == (60, 0)
    assert fitted(backend(PROGRAM, warmup=100, thin=2)).fit(0).draws["mu"].shape == (4, 500)
    assert fitted(backend(PROGRAM, target_accept=0.1)).fits["divergences"][0] > 0


@both
def test_inits_may_depend_on_the_data(backend):
    def inits(data):
        return {name: TRUTH[name] for name in list(TRUTH)[:7]} | {"M": 100 + data["centres"]}

    frozen = backend(
        PROGRAM,
        inits=inits,
        chains=1,
        warmup=0,
        draws=1,
        max_treedepth=1,
        step_size=1e-9,
        adapt_engaged=False,
    )
    np.testing.assert_allclose(fitted(frozen).fit(0).draws["M"][0, 0], 100 + CENTRES, atol=1e-3)


def test_the_short_warm_up_copes_with_far_and_unequal_scales():
    program = """
        parameters { vector[3] x; vector[0] none; }
        model { x ~ normal([500, 0, -3], [100, 1, 0.001]); }
    """
    results = run(Datasets([({"x": [500, 0, -3]}, {})] * 5), Stan(program), 5).select("x")
    sd = np.tile([100, 1, 0.001], 5)
    # Four standard errors at the ESS of 100 that a fit must reach.
    assert (abs(results.stats["mean"] - results.stats["truth"]) < 0.4 * sd).all()
    assert (abs(results.stats["sd"] / sd - 1) < 0.3).all()
    assert results.fits[["refits", "treedepth_hits"]].sum().tolist() == [0, 0]


def test_draws_that_round_onto_their_bound_do_not_fail_a_fit():
    program = "parameters { real<lower=1> x; } model { target += -1e30 * (x - 1); }"
    assert run(Datasets([({"x": 1.0}, {})]), Stan(program), 1).fits["status"][0] == "ok"


def test_the_automatic_budget_grows_a_bounded_number_of_times():
    easy = fitted(Stan(PROGRAM)).fit(0)
    assert (easy.draws["mu"].shape, easy.diagnostics["refits"]) == ((2, 200), 0)
    bent = "parameters { real a, b; } model { a ~ normal(0, 100); b ~ normal(sin(a), 0.01); }"
    hard = run(Datasets([({"a": 0, "b": 0}, {})]), Stan(bent, max_treedepth=3), 1).fit(0)
    assert 1000 <= hard.draws["a"].size <= 10_000
    assert hard.diagnostics["refits"] < 10


RIDGE = """
    parameters { real a, b; }
    model { a ~ std_normal(); b ~ normal(a, 0.15); }
"""


CURVE = RIDGE.replace("normal(a, 0.15)", "normal(abs(a), 0.25)")  # which no metric straightens


def test_a_ridge_needs_no_longer_run_and_the_summary_says_whose_warm_up_that_was():
    ridge = "parameters { real a, b; } model { a ~ normal(0, 1000); b ~ normal(a, 0.1); }"
    pairs = Datasets([({"a": 0, "b": 0}, {})] * 20)
    results = run(pairs, Stan(ridge), 20)
    assert results.fits["treedepth_hits"].sum() == 0
    assert results.fits["refits"].median() == 0
    # Twenty fits have 1,500 effective draws or more, and this is four standard errors.
    assert results.select("a").stats["sd"].mean() == pytest.approx(1000, rel=0.075)
    assert "Warm-up and lengths were sbcray's" in str(results)
    assert "sbcray's" not in str(run(pairs, Stan(RIDGE, chains=2), 1))


def test_the_metric_of_a_normal_posterior_is_its_covariance_from_points_anywhere():
    covariance = np.array([[1e6, -999], [-999, 1]])
    positions = np.random.default_rng(1).uniform(50, 60, (2, 6, 2)) * [1000, 1]
    gradients = -positions @ np.linalg.inv(covariance)
    assert inverse_metric(positions, gradients) == pytest.approx(covariance, rel=0.01)


@given(st.integers(0, 999), st.integers(2, 6), st.integers(1, 6), st.floats(0, 12))
def test_a_metric_can_be_factored_however_flat_its_points_lie(seed, size, rank, digits):
    rng = np.random.default_rng(seed)
    scales = 10 ** rng.uniform(-digits, digits, (2, size))
    points = rng.normal(size=(2, 2, 6, rank)) @ rng.normal(size=(2, 1, rank, size))
    metric = inverse_metric(*points * scales[:, None, None])
    assert np.isfinite(np.linalg.cholesky(metric if metric.ndim == 2 else np.diag(metric))).all()


def test_chains_in_separate_modes_stop_at_the_middle_budget():
    apart = "target += log_sum_exp(normal_lpdf(a | -1, 0.1), normal_lpdf(a | 1, 0.1));"
    program = f"parameters {{ real a; }} model {{ {apart} }}"
    results = run(Datasets([({"a": 1}, {})] * 12), Stan(program), 12)
    sizes = [
        results.fit(sim).draws["a"].size for sim in results.fits.query("max_rhat > 1.4")["sim"]
    ]
    assert sizes
    assert set(sizes) == {4 * 200}


@both_cmdstan_slow
def test_slow_chains_continue_where_they_stopped_and_stay_right(backend):
    pairs = Datasets([({"a": 0, "b": 0}, {})] * 20)
    results = run(pairs, backend(CURVE, max_treedepth=4), 20)
    fit = results.fit(results.fits.query("refits == 1")["sim"].iloc[0])
    assert len(fit.draws["a"]) == 2
    assert fit.draws["a"].shape[1] > 200
    # A chain that started anew would be far off the ridge, and climb for several draws.
    assert fit.sample_stats["lp"].min() > -15
    # Twenty fits have 1,500 effective draws or more, and these are four standard errors.
    stats = results.select("a").stats
    assert abs(stats["mean"].mean()) < 0.104
    assert stats["sd"].mean() == pytest.approx(1, abs=0.075)


def test_chains_under_random_transformed_data_are_never_joined():
    program = "transformed data { real centre = normal_rng(0, 100); }" + RIDGE.replace(
        "std_normal()", "normal(centre, 1)"
    )
    results = run(Datasets([({"a": 0, "b": 0}, {})] * 5), Stan(program, max_treedepth=4), 5)
    refitted = results.fits.query("refits > 0")["sim"]
    assert {results.fit(sim).draws["a"].shape[0] for sim in refitted} == {4}


@both
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"adapt_delta": 0.9}, "Set target_accept instead"),
        ({"seed": 1}, "Set the study's seed instead"),
        ({"output_dir": "."}, "Set the study's store instead"),
        ({"chainz": 2}, 'no option "chainz"'),
        ({"chains": 0}, "chains must be"),
        ({"target_accept": 95}, "between 0 and 1"),
        ({"save_warmup": True}, "would mix warm-up"),
    ],
)
def test_bad_settings_are_refused_before_any_fit(backend, settings, message):
    with pytest.raises(SBCError, match=message):
        fitted(backend(PROGRAM, **settings))


@both
def test_a_file_as_windows_saves_it_is_the_same_program(backend, tmp_path):
    folder = tmp_path / "my models"
    (folder / "parts").mkdir(parents=True)
    function = "real doubled(real x) { return 2 * x; }"
    (folder / "parts/a b.stan").write_text(f"// Säilynoja\n{function}\n", "utf-8-sig")
    text = '// Bürkner\n/* #include "gone.stan" */\n' + PROGRAM.replace(
        function, '#include "parts/a b.stan"'
    )
    (folder / "the model.stan").write_text(text, "cp1252", newline="\r\n")
    clean = run(generator, backend(PROGRAM), 2, store=tmp_path / "store")
    assert run(
        generator, backend(folder / "the model.stan"), 2, store=tmp_path / "store"
    ).fits.equals(clean.fits)
    if backend is Stan:
        assert run(generator, Stan(str(folder / "the model.stan")), 2).stats.equals(clean.stats)


@both_cmdstan_slow
def test_editing_an_included_file_is_never_answered_from_the_store(backend, tmp_path):
    (tmp_path / "m.stan").write_text("parameters { real mu; }\nmodel {\n#include prior.stan\n}")
    study = sbcray.Study(toys.normal, backend(tmp_path / "m.stan"), store=tmp_path / "store")
    for centre in (0, 50):
        (tmp_path / "prior.stan").write_text(f"mu ~ normal({centre}, 1);")
        assert study.run(1, workers=0, progress=False).stats["mean"][0] == pytest.approx(
            centre, abs=0.5
        )
    assert sorted(os.listdir(tmp_path)) == ["m.stan", "prior.stan", "store"]


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("backend", ["Stan", "CmdStan"])
def test_a_syntax_error_names_the_file_and_line_before_ray_starts(backend, scripts):
    scripts.write("m.stan", "#include first.stan\nmodel {\n  mu ~ normal(0, 1)\n}")
    scripts.write("first.stan", "\n\n\nparameters {\n real mu;\n}\n")
    output = scripts.run(f"""
        import sys, sbcray
        from benchmarks.toys import normal
        try:
            sbcray.Study(normal, sbcray.backends.{backend}("m.stan"), store="store").run(5)
        except sbcray.SBCError as error:
            print(error, "ray" in sys.modules)
    """)
    assert f"{scripts.folder / 'm.stan'}', line 4" in output
    assert "3:    mu ~ normal(0, 1)" in output
    assert output.endswith("False\n")
    assert not (scripts.folder / "store").exists()


def test_missing_files_are_named(tmp_path):
    with pytest.raises(SBCError, match=r"no Stan file at .*absent\.stan"):
        Stan(tmp_path / "absent.stan")
    with pytest.raises(SBCError, match=r'line 2, includes "absent\.stan"'):
        run(toys.normal, Stan("\n#include absent.stan\n"), 1)


def test_without_cmdstan_the_error_gives_the_command(monkeypatch, tmp_path):
    monkeypatch.delenv("CMDSTAN", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(SBCError, match="install_cmdstan"):
        fitted(CmdStan(PROGRAM))


@pytest.mark.slow
def test_many_workers_on_a_cold_cache_compile_once(monkeypatch, tmp_path):
    (tmp_path / "make").write_text(f'#!/bin/sh\necho called >> {tmp_path}/calls\nexec make "$@"\n')
    (tmp_path / "make").chmod(0o755)
    monkeypatch.setenv("MAKE", str(tmp_path / "make"))
    monkeypatch.setenv("SBCRAY_CACHE", str(tmp_path / "cache"))
    methods = {"nuts": "sample", "laplace": "laplace", "advi": "meanfield"}
    backends = {name: CmdStan(planted.POISSON, method) for name, method in methods.items()}
    results = run(toys.poisson, backends, 200, workers=4, options=ON_RAY)
    assert (tmp_path / "calls").read_text() == "called\n"
    assert_right(results.select(backend="nuts"))
    assert set(results.verdict.findings["backend"]) == {"advi"}


def test_a_compile_that_was_begun_ahead_ends_with_the_run(monkeypatch, tmp_path):
    (tmp_path / "make").write_text(f"#!/bin/sh\necho $$ > {tmp_path}/pid\nexec sleep 300\n")
    (tmp_path / "make").chmod(0o755)
    monkeypatch.setenv("MAKE", str(tmp_path / "make"))
    monkeypatch.setenv("SBCRAY_CACHE", str(tmp_path / "cache"))
    with prepared(CmdStan(PROGRAM)).head_start():
        wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        make = psutil.Process(int((tmp_path / "pid").read_text()))
    wait_until(lambda: gone([make]), 20)


@pytest.mark.slow
@both_cmdstan_slow
def test_the_doubled_prior_fails_and_the_fixed_model_passes(backend):
    wrong = run(simulators.logistic, backend(STAN / "logistic_two_priors.stan"), 100, workers=2)
    assert wrong.verdict.findings["variable"][0] == "beta[0]"
    assert_right(run(simulators.logistic, backend(STAN / "logistic.stan"), 200, workers=2))


@pytest.mark.slow
@pytest.mark.ci
def test_the_log_density_catches_a_lost_correlation():
    results = run(toys.bivariate, Stan(planted.RIGHT_MARGINALS), 800)
    assert set(results.verdict.findings["variable"]) == {"log_density", "mu[0] & mu[1]"}


@pytest.mark.filterwarnings("ignore")
def test_arviz_takes_a_fit_with_its_divergences():
    import arviz

    results = fitted(Stan(PROGRAM, target_accept=0.3))
    data = results.fit(0).to_arviz()
    assert data["sample_stats"]["diverging"].sum() == results.fits["divergences"][0] > 0
    assert float(arviz.rhat(data, var_names=["mu"])["mu"]) == pytest.approx(
        results.stats["rhat"][0]
    )
    assert np.min(
        np.asarray(arviz.bfmi(data["sample_stats"]["energy"].to_numpy()))
    ) == pytest.approx(results.fits["min_bfmi"][0], rel=0.01)
    assert arviz.plot_pair(data, var_names=["mu", "rate"]) is not None


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "fits"), [(Stan, 2000), (CmdStan, 400)])
def test_many_fits_grow_nothing(backend, fits):
    assert_no_growth(backend(PROGRAM, chains=1, warmup=5, draws=5, max_treedepth=2), DATA, fits)
