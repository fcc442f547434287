"""Truths from a model's own prior, levels, and posterior SBC."""

import runpy

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sbcray
from benchmarks import toys
from sbcray import SBCError, Study
from sbcray.backends import Stan
from sbcray.generators import Posterior, PriorDraws, Rejection
from sbcray.testing import check_generator
from tests.conftest import ON_RAY, assert_right, run

PROGRAM = """
data { int N; int J; array[N] int subject; vector[N] y; int prior_only; }
parameters { real b_mean; real<lower=0> sd_subject; vector[J] z_subject; ordered[2] pair; }
transformed parameters { vector[J] r_subject = sd_subject * z_subject; }
model {
  b_mean ~ normal(3, 1);
  sd_subject ~ std_normal();
  z_subject ~ std_normal();
  pair ~ std_normal();
  if (!prior_only) y ~ normal(b_mean + r_subject[subject], 1);
}
generated quantities { real residual = mean(y) - b_mean; }
"""
DESIGN = pd.DataFrame({"subject": ["cy", "ann", "cy", "bo", "cy", "ann"]})


def stan_data(design, y, prior_only=0):
    subject = pd.Categorical(design["subject"]).codes + 1
    return {"N": len(design), "J": 3, "subject": subject, "y": y, "prior_only": prior_only}


def simulate(draw, design, rng):
    deviations = draw["r_subject"][pd.Categorical(design["subject"]).codes]
    data = stan_data(design, rng.normal(draw["b_mean"] + deviations))
    design["subject"] = "spoiled"  # no later simulation may notice
    return data


def prior_draws(program=PROGRAM, design=DESIGN, function=simulate):
    return PriorDraws(program, function, design, data=stan_data(design, np.zeros(6), prior_only=1))


def test_truths_follow_the_prior_and_are_nearly_independent():
    check_generator(prior_draws())
    simulations = Study(prior_draws(), toys.exact, seed=1).simulations(500)
    truths = pd.DataFrame([s.truth for s in simulations])
    larger_of_two = np.stack(truths["pair"])[:, 1]
    for values, cdf in [
        (truths["b_mean"], stats.norm(3).cdf),
        (truths["sd_subject"], "halfnorm"),
        (larger_of_two, lambda x: stats.norm.cdf(x) ** 2),
    ]:
        assert stats.kstest(values, cdf).pvalue > 0.001
    assert truths["b_mean"].is_unique
    for truth, data in simulations:
        assert truth["residual"] == pytest.approx(data["y"].mean() - truth["b_mean"])


@pytest.mark.slow
@pytest.mark.ci
def test_extending_changes_no_simulation_and_the_priors_fit_is_kept(tmp_path, monkeypatch):
    first = run(prior_draws(), Stan(PROGRAM), 3, store=tmp_path)
    assert "b_mean ~ normal(3, 1)" in sbcray.load(tmp_path).prior
    assert "The prior that was checked" in str(first)
    many = Study(prior_draws(), toys.exact, seed=1).simulations(2100)
    assert [s.truth["b_mean"] for s in many[:3]] == first.select("b_mean").stats["truth"].tolist()
    assert len({s.truth["b_mean"] for s in many}) == 2100

    monkeypatch.setattr(Stan, "sample", None)
    resumed = Study(prior_draws(), toys.exact, store=tmp_path).simulations(50)
    assert resumed[49].truth["b_mean"] == many[49].truth["b_mean"]


@pytest.mark.parametrize(
    ("prior", "name"),
    [("b_mean ~ normal(3, 1);", "b_mean"), ("sd_subject ~ std_normal();", "sd_subject")],
)
def test_an_improper_prior_is_refused_by_name(prior, name):
    with pytest.raises(SBCError, match=f'prior of "{name}" is improper'):
        Study(prior_draws(PROGRAM.replace(prior, "")), toys.exact).simulations(1)


def test_a_prior_that_does_not_converge_is_refused():
    funnel = PROGRAM.replace("z_subject ~ std_normal()", "z_subject ~ normal(0, sd_subject ^ 6)")
    with pytest.raises(SBCError, match="cannot be trusted to give the truths"):
        Study(prior_draws(Stan(funnel, max_treedepth=5)), toys.exact, seed=1).simulations(1)


@pytest.mark.parametrize(
    ("generator", "message"),
    [
        (
            prior_draws(function=lambda draw, design, rng: design["trials"]),
            "'trials'.*design has \"subject\"",
        ),
        (
            PriorDraws(
                PROGRAM, simulate, DESIGN, data=stan_data(DESIGN, np.zeros(6), 1) | {"J": 2.5}
            ),
            "non-int.*name=J",
        ),
        (Rejection(prior_draws(), lambda y: y[0] > 0), "redraw the truth"),
    ],
)
def test_what_cannot_be_simulated_is_refused_before_any_fit(generator, message, tmp_path):
    with pytest.raises(SBCError, match=message):
        run(generator, Stan(PROGRAM), 5, store=tmp_path / "store")
    assert not (tmp_path / "store").exists()


def ranked(results):
    return {label.partition("[")[0] for label in results.stats["variable"]} - {
        "log_density",
        "pair",
        "residual",
    }


def test_levels_choose_what_is_ranked_and_never_what_is_drawn(caplog):
    default = run(prior_draws(), Stan(PROGRAM), 2)
    assert ranked(default) == {"b_mean", "sd_subject"}
    assert "Levels not ranked: subject" in str(default)
    assert "r_subject" in default.fit(0).truth
    assert not caplog.text
    with pytest.raises(SBCError, match='no ranks at the level "subject"'):
        default.select(levels="subject")

    every = run(prior_draws(), Stan(PROGRAM), 2, levels=["sd", "cor", "subject"])
    assert "no cor level" in caplog.text
    assert ranked(every) == {"b_mean", "sd_subject", "r_subject", "z_subject"}
    assert ranked(every.select(levels="population")) == {"b_mean"}
    assert every.select(levels="sd").stats["truth"].equals(default.stats["truth"])
    assert ranked(run(prior_draws(), Stan(PROGRAM), 2, variables="r_subject")) == {"r_subject"}


def test_other_models_rank_everything_unless_patterns_give_levels():
    def generator(rng):
        return {"r_max": 0, "sd_noise": 0, "tau": 0, "u": [0, 0]}, {}

    def backend(data, rng):
        return {name: np.zeros((9, *np.shape(value))) for name, value in generator(rng)[0].items()}

    assert ranked(run(generator, backend, 1)) == {"r_max", "sd_noise", "tau", "u"}
    by_pattern = run(
        generator, backend, 1, levels={"population": "r_*", "sd": "tau", "subject": "u"}
    )
    assert ranked(by_pattern.select(levels="sd")) == {"r_max", "sd_noise", "tau"}
    with pytest.raises(SBCError, match='"group", but the levels are'):
        run(generator, backend, 1, levels="group")


@pytest.mark.parametrize(
    ("subjects", "labels"),
    [
        (DESIGN["subject"], ["ann", "bo", "cy"]),
        ([10, 9, 10, 200, 10, 9], ["9", "10", "200"]),
        (pd.Categorical(DESIGN["subject"], ["cy", "ann", "bo"]), ["cy", "ann", "bo"]),
    ],
)
def test_subjects_keep_the_designs_labels(subjects, labels):
    results = run(
        prior_draws(design=pd.DataFrame({"subject": subjects})), Stan(PROGRAM), 1, levels="subject"
    )
    assert results.select("r_subject").stats["variable"].tolist() == [
        f"r_subject[{label}]" for label in labels
    ]


@pytest.mark.slow
def test_the_recall_example_passes_at_all_levels_and_fails_on_values_for_deviations():
    recall = runpy.run_module("examples.recall")

    class Confused(PriorDraws):
        def simulate(self, rng):
            simulation = super().simulate(rng)
            truth = simulation.truth
            truth["r_subject"] = truth["r_subject"] + [truth["b_kappa"], truth["b_p"]]
            return simulation

    results = recall["study"].run(100, progress=False)
    assert_right(results)
    assert {"b_p", "sd_subject[1]", "cor_subject", "r_subject[s07,1]"} < set(
        results.stats["variable"]
    )
    right = recall["generator"]
    confused = Confused(recall["model"], right.function, right.design, data=right.data)
    wrong = run(
        confused, recall["model"], 8, workers=2, options=ON_RAY, levels=["sd", "cor", "subject"]
    )
    assert wrong.verdict.findings["variable"].str.startswith("r_subject[").all()
    assert wrong.verdict.status == "fail"
    assert wrong.select(levels=["sd", "cor"]).verdict.findings.empty


OBSERVED = {"N": 10, "y": np.linspace(2.2, 4.2, 10)}


def ten_more(draw, observed, rng):
    return {"N": 10, "y": rng.normal(draw["mu"], 1, 10)}


def test_posterior_sbc_draws_from_the_posterior_and_passes_a_conjugate_model():
    backend = Stan(
        "data { int N; vector[N] y; } parameters { real mu; } model "
        "{ mu ~ std_normal(); y ~ normal(mu, 1); } "
        "generated quantities { vector[N] residuals = y - mu; }"
    )
    check_generator(Posterior(backend, OBSERVED, ten_more))
    results = run(Posterior(backend, OBSERVED, ten_more), backend, 200)
    assert_right(results)
    truths = results.select("mu").stats["truth"]
    assert stats.kstest(truths, stats.norm(*toys.posterior(OBSERVED["y"])).cdf).pvalue > 0.001
    data = results.fit(0).data
    assert (data["N"], data["y"].shape, data["y"][:10].tolist()) == (
        20,
        (20,),
        OBSERVED["y"].tolist(),
    )


def test_posterior_sbc_finds_a_fault_near_the_observed_data_that_prior_sbc_misses():
    def wrong_far_out(data, rng):
        return toys.distorted(scale=0.4 if data["y"].mean() > 2.8 else 1)(data, rng)

    assert run(toys.normal, wrong_far_out, 100).verdict.status == "pass"
    assert (
        run(Posterior(wrong_far_out, OBSERVED, ten_more), wrong_far_out, 100).verdict.status
        == "fail"
    )


@pytest.mark.slow
@pytest.mark.ci
def test_compare_sizes_each_backends_faults_and_its_distance():
    backends = {
        "right": toys.exact,
        "high": toys.distorted(shift=0.5),
        "narrow": toys.distorted(scale=0.6),
    }
    results = run(toys.normal, backends, 1000)
    table = results.compare().set_index("backend")
    assert table["verdict"].tolist() == ["pass", "fail", "fail"]
    assert table["bias"].tolist() == pytest.approx([0, 0.5, 0], abs=0.17)
    assert table["scale"].tolist() == pytest.approx([1, 1, 0.6], rel=0.1)
    assert table["distance"].tolist() == pytest.approx([0, 0.5, 0.4], abs=0.05)
    assert table.loc["narrow", "coverage_90"] == pytest.approx(
        2 * stats.norm.cdf(0.6 * 1.645) - 1, abs=0.05
    )
    assert results.compare("high")["distance"][1] == 0
    [axes] = sbcray.plot.comparison(results).axes
    assert [text.get_text() for text in axes.texts] == ["right: pass", "high: fail", "narrow: fail"]
