"""The screen is exact, and runs through the same store, workers and verdict as fits."""

import json

import numpy as np
import pytest
from scipy import stats

import sbcray
from benchmarks import planted, toys, zoo
from benchmarks.zoo import hard_to_screen
from benchmarks.zoo.hard_to_screen import NORMAL, normal
from sbcray import SBCError, Study
from sbcray.backends import CmdStan, Stan
from sbcray.generators import Datasets, PriorDraws

TIGHT = NORMAL.replace("mu ~ normal(0, 1)", "mu ~ normal(0, 0.4)")
# Some forty screens of right models share one 5%.
ALPHA = 0.001


def screen(generator, backend, n, *, store=None, seed=1, workers=0, **options):
    study = Study(generator, backend, seed=seed, store=store)
    return study.screen(n, workers=workers, progress=False, **options)


def check(generator, backend, n=30, **options):
    return Study(generator, backend, seed=1).check(n, workers=0, progress=False, **options)


def test_the_conditionals_meet_their_closed_forms():
    results = screen(normal, Stan(NORMAL), 300)
    full, alone = (results.select(label).stats for label in ("mu", "mu (prior)"))
    full = full[full["variable"] == "mu"]
    means = [results.fit(sim).data["y"].sum() / 6 for sim in full["sim"]]
    # A lattice that ends near the truth cuts the conditional off, so only most are whole.
    assert np.median(np.abs(full["mean"].to_numpy() - means)) < 0.01
    assert full["sd"].median() == pytest.approx(6**-0.5, rel=0.06)
    assert alone["sd"].median() == pytest.approx(1, rel=0.06)
    exact = stats.norm.cdf(full["truth"], means, 6**-0.5)
    assert stats.spearmanr(full["rank"], exact).statistic > 0.85


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("model", hard_to_screen.MODELS[:-1], ids=lambda model: model.__name__)
def test_a_right_model_that_is_hard_to_screen_passes(model):
    assert screen(*model(), 1500, alpha=ALPHA).verdict.status == "pass"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *(f"stan {n}" for n in ("correlated_normal", "multinomial", "anova", "varying_slopes")),
        *(f"stan {n}" for n in ("covariance", "missing_covariate", "local_level", "ordinal")),
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in (
                *("pymc change_point", "pymc missing_responses", "pymc zero_sum_shares"),
                *("bambi mixed_logistic", "numpyro categories", "numpyro scanned_series"),
            )
        ),
    ],
)
def test_constrained_types_large_arrays_and_discrete_parameters_pass(name):
    results = screen(*zoo.models(name.split()[0])[name](), 400, alpha=ALPHA)
    assert results.verdict.status == "pass"


def test_each_label_of_a_matrix_is_its_own_element():
    program = """
        parameters { simplex[3] s; array[2] vector[2] a; matrix[2, 3] M; }
        model { to_vector(M) ~ std_normal(); }
    """
    truth = {"s": [0.2, 0.3, 0.5], "a": [[1.0, 2], [3, 4]], "M": 10 + np.arange(6.0).reshape(2, 3)}
    found = screen(Datasets([(truth, {})] * 3), Stan(program), 3).stats.query("sim == 0")
    truths = found.set_index("variable")["truth"]
    assert truths[["a[0,1]", "a[1,0]", "M[0,1]", "M[1,0]", "M[1,2]"]].tolist() == [2, 3, 11, 13, 15]


def test_a_lost_correlation_is_found():
    findings = screen(toys.bivariate, Stan(planted.RIGHT_MARGINALS), 300).verdict.findings
    assert "coordinates" in set(findings["test"])


@pytest.mark.slow
@pytest.mark.ci
def test_a_generator_that_discards_data_is_inconclusive_and_check_stops_there():
    results = check(*hard_to_screen.discards_by_itself())
    assert results.verdict.status == "inconclusive"
    assert results.verdict.diagnoses[["part", "line"]].values.tolist() == [["prior", 4]]
    assert "should use Rejection" in str(results)
    assert "screened, no fits" in str(results)


def test_where_leaves_the_prior_alone_out():
    results = screen(normal, Stan(NORMAL), 1000, alpha=ALPHA).where(lambda y: y.mean() > 0.5)
    assert (results.verdict.status, results.verdict.ranking) == ("pass", ["mu"])


def test_a_rejection_of_truths_from_mcmc_is_a_doubt_that_fits_settle():
    generator = PriorDraws(NORMAL, hard_to_screen.five_more, data={"N": 0, "y": []})
    screened = screen(generator, Stan(TIGHT), 2000)
    assert (screened.verdict.status, len(screened.fits)) == ("inconclusive", 500)
    assert "drawn by MCMC" in screened.verdict.doubts[0]
    checked = check(generator, Stan(TIGHT), 200)
    assert (checked.verdict.status, checked.verdict.diagnoses["line"].tolist()) == ("fail", [4])


@pytest.mark.slow
@pytest.mark.ci
def test_workers_and_resuming_change_no_number(tmp_path):
    whole = screen(normal, Stan(NORMAL), 300)
    first = screen(normal, Stan(NORMAL), 5, store=tmp_path)
    resumed = screen(
        normal, Stan(NORMAL, chains=4), 300, store=tmp_path, workers=2, address="local"
    )
    assert resumed.fits["seconds"][:5].equals(first.fits["seconds"])
    for column in ("variable", "rank", "mean"):
        ordered = (r.stats.sort_values(["sim", "variable"])[column] for r in (whole, resumed))
        assert next(ordered).tolist() == next(ordered).tolist()


def test_an_edit_is_never_answered_from_the_store_and_diagnoses_are_kept(tmp_path):
    assert screen(normal, Stan(NORMAL), 200, store=tmp_path / "s").verdict.diagnoses.empty
    results = screen(normal, Stan(TIGHT), 200, store=tmp_path / "s", alpha=0.01)
    results.save(tmp_path / "saved")
    for store in ("s", "saved"):
        assert str(sbcray.load(tmp_path / store)) == str(results)
        assert json.loads((tmp_path / store / "manifest.json").read_text())["alpha"] == 0.01
    assert results.verdict.diagnoses["line"].tolist() == [4]


@pytest.mark.slow
@pytest.mark.ci
def test_a_small_check_needs_no_ray_and_no_compile(scripts):
    output = scripts.run(f"""
        import sys, sbcray
        from benchmarks.zoo.hard_to_screen import normal
        study = sbcray.Study(normal, sbcray.backends.CmdStan({TIGHT!r}), seed=1)
        print(study.check().verdict.status)
        print("ray" in sys.modules)
    """)
    assert output.split() == ["fail", "False"]


@pytest.mark.parametrize(
    ("generator", "backend", "reason"),
    [
        (toys.normal, toys.exact, "no log_density"),
        (normal, Stan(NORMAL.replace("real mu;", "real mu, z;")), 'lacks its parameter "z"'),
        (normal, Stan(NORMAL.replace("real mu;", "real mu; unit_vector[2] u;")), "unit_vector"),
        (normal, CmdStan(NORMAL.replace("real mu;", "real mu; complex z;")), "type complex"),
    ],
)
def test_what_cannot_be_screened_says_why(generator, backend, reason):
    with pytest.raises(SBCError, match=f"cannot be screened.*{reason}"):
        screen(generator, backend, 20)


def test_a_backend_with_no_density_goes_straight_to_the_fits_with_the_whole_alpha():
    checked = check(toys.normal, toys.distorted(shift=1), 100)
    ran = Study(toys.normal, toys.distorted(shift=1), seed=1).run(100, workers=0, stop_early=True)
    assert checked.verdict == ran.verdict
    assert checked.verdict.diagnoses[["variables", "part"]].values.tolist() == [[["mu"], None]]


@pytest.mark.slow
@pytest.mark.ci
def test_check_splits_alpha_between_its_stages():
    checked = check(normal, Stan(NORMAL), 40, alpha=0.2)
    alone = Study(normal, Stan(NORMAL), seed=1).run(40, workers=0, stop_early=True, alpha=0.1)
    assert checked.verdict.detectable_bias == alone.verdict.detectable_bias
    assert "a screen of 2,000 simulations found nothing" in str(checked)


def test_alpha_decides_the_verdict_and_not_the_p_value():
    study = Study(toys.normal, toys.distorted(shift=0.4), seed=1)
    p_value = study.run(100, workers=0).verdict.p_value
    for factor, status in ((1.01, "fail"), (0.99, "pass")):
        verdict = study.run(100, workers=0, alpha=factor * p_value).verdict
        assert (verdict.status, verdict.p_value) == (status, pytest.approx(p_value))
    with pytest.raises(SBCError, match="alpha must lie"):
        study.run(1, alpha=5)


class OwnDensity(sbcray.Backend):
    def __init__(self, prior_sd, jacobian=False):
        self.prior_sd, self.jacobian = prior_sd, jacobian

    def fit(self, data, rng):
        raise NotImplementedError

    def log_density(self, data, truth, fit):
        def density(mu, sigma):
            prior = -0.5 * (mu / self.prior_sd) ** 2 - sigma + self.jacobian * np.log(sigma)
            return (
                prior
                - len(data["y"]) * np.log(sigma)
                - np.sum((data["y"] - mu) ** 2) / 2 / sigma**2
            )

        return density(truth["mu"], truth["sigma"]), fit.sample_stats["lp"]


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(
    ("backend", "status"),
    [(OwnDensity(1), "pass"), (OwnDensity(0.3), "fail"), (OwnDensity(1, True), "inconclusive")],
)
def test_a_users_own_density_is_screened_and_its_jacobian_fails_nothing(backend, status):
    def generator(rng):
        mu, sigma = rng.normal(), rng.exponential()
        return {"mu": mu, "sigma": sigma, "twice": 2 * mu}, {"y": rng.normal(mu, sigma, 3)}

    verdict = screen(generator, backend, 600, alpha=ALPHA).verdict
    assert (verdict.status, sorted(verdict.ranking)) == (status, ["mu", "sigma"])


def test_a_screen_has_plots_and_a_report_that_marks_the_line(tmp_path):
    results = screen(normal, Stan(TIGHT.replace("}\n    model", "} // <b>\n    model")), 100)
    results.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count("<mark>") == 1
    assert "mu ~ normal(0, 0.4)" in page.partition("<mark>")[2].partition("</mark>")[0]
    assert "// &lt;b&gt;" in page
    with pytest.raises(SBCError, match="a screen makes none"):
        results.derive(d=lambda mu: mu)


@pytest.mark.slow
def test_parameters_whose_size_varies_are_screened_on_workers():
    import pymc as pm

    def generator(rng):
        z = rng.normal(size=rng.integers(2, 5))
        return {"z": z}, {"x": np.zeros(len(z)), "y": rng.normal(z)}

    with pm.Model() as model:
        z = pm.Normal("z", shape=pm.Data("x", np.zeros(3)).shape)
        pm.Normal("y", z, observed=pm.Data("seen", np.zeros(3)), shape=z.shape)
    results = screen(
        generator, sbcray.backends.PyMC(model), 300, alpha=ALPHA, workers=1, address="local"
    )
    assert results.verdict.status == "pass"
    assert "sizes differ" in str(results)


@pytest.mark.slow
def test_a_numpyro_model_is_screened_on_workers():
    generator, backend = zoo.models("numpyro")["numpyro categories"]()
    here, there = (screen(generator, backend, 30, workers=workers) for workers in (0, 1))
    assert here.stats["rank"].equals(there.stats["rank"])


@pytest.mark.slow
@pytest.mark.ci
def test_check_gives_up_once_too_many_fits_have_not_mixed():
    def generator(rng):
        a = rng.normal(0, 100)
        return {"a": a, "b": rng.normal(np.sin(a), 0.01)}, {"y": rng.normal()}

    program = """data { real y; } parameters { real a, b; }
        model { a ~ normal(0, 100); b ~ normal(sin(a), 0.01); }"""
    study = sbcray.Study(generator, Stan(program, max_treedepth=2), seed=1, variables="b")
    results = study.check(workers=0, progress=False)
    # Three of three have a chance of 0.000125 at 5%, and two of two have 0.0025.
    assert (len(results.fits), results.verdict.status) == (3, "inconclusive")
    assert [diagnosis.part for diagnosis in results.verdict.diagnosed] == ["sampler"]
    assert "too few fits" not in str(results)
