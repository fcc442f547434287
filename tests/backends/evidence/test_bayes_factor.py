from functools import partial

import numpy as np
import pytest
from scipy import special, stats

from sbcray import Fit, SBCError, Simulation, Study
from sbcray.backends import BayesFactor, Stan
from sbcray.generators import ModelChoice, Rejection
from sbcray.interfaces import prepared
from tests.backends.evidence.exact import NORMAL, Y
from tests.conftest import assert_right, run

N = 8
PRIOR = {"null": 0.6, "shifted": 0.3, "scaled": 0.1}


def null(rng):
    return {}, {"y": rng.normal(size=N)}


def shifted(rng):
    mu = rng.normal()
    return {"mu": mu}, {"y": rng.normal(mu, size=N)}


def scaled(rng):
    precision = rng.gamma(2, 1 / 2)
    return {"precision": precision}, {"y": rng.normal(size=N) / np.sqrt(precision)}


def fit_null(data, rng):
    return Fit({}, log_evidence=-(data["y"] @ data["y"] + N * np.log(2 * np.pi)) / 2)


def fit_shifted(data, rng, spread=1):
    total = data["y"].sum()
    log_ratio = (total**2 / (N + 1) - np.log(N + 1)) / 2
    draws = {"mu": rng.normal(total / (N + 1), spread / np.sqrt(N + 1), 100)}
    return Fit.of_independent(draws, log_evidence=fit_null(data, rng).log_evidence + log_ratio)


def fit_scaled(data, rng):
    """By weighted draws from the prior, as a nested sampler's are."""
    shape, rate = 2 + N / 2, 2 + data["y"] @ data["y"] / 2
    evidence = special.gammaln(shape) - shape * np.log(rate) + np.log(4) - N / 2 * np.log(2 * np.pi)
    precision = rng.gamma(2, 1 / 2, 400)
    weights = precision ** (N / 2) * np.exp((2 - rate) * precision)
    return Fit.of_independent({"precision": precision}, weights=weights, log_evidence=evidence)


GENERATORS = {"null": null, "shifted": shifted, "scaled": scaled}
EXACT = {"null": fit_null, "shifted": fit_shifted, "scaled": fit_scaled}
DECLARED = "data { vector[8] y; } parameters { %s } model { %s }"
PROGRAMS = {
    "null": DECLARED % ("", "y ~ std_normal();"),
    "shifted": DECLARED % ("real mu;", "mu ~ std_normal(); y ~ normal(mu, 1);"),
    "scaled": DECLARED
    % ("real<lower=0> precision;", "precision ~ gamma(2, 2); y ~ normal(0, inv_sqrt(precision));"),
}


def fitted(backend, data):
    backend = prepared(backend)
    backend.setup()
    return backend.fit(data, np.random.default_rng(1))


def test_the_probabilities_are_those_of_bayes_rule():
    y = np.resize(Y, N)
    evidences = [
        stats.norm.pdf(y).prod(),
        stats.multivariate_normal(cov=1 + np.eye(N)).pdf(y),
        stats.multivariate_t(shape=np.eye(N), df=4).pdf(y),
    ]
    expected = np.multiply(evidences, list(PRIOR.values()))
    for backends, tolerance in (EXACT, 1e-9), ({k: Stan(v) for k, v in PROGRAMS.items()}, 0.04):
        fit = fitted(BayesFactor(backends, PRIOR), {"y": y})
        np.testing.assert_allclose(fit.probabilities["model"], expected / expected.sum(), tolerance)
        assert fit.diagnostics["log_evidence_null"] == pytest.approx(np.log(evidences[0]))
        assert list(fit.draws) == ["shifted.mu", "scaled.precision"]
    assert 0 < fit.diagnostics["evidence_error"] < 0.01


def spread_out(y):
    return np.abs(y).max() > 1.8


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("keep", [None, spread_out], ids=["unequal priors", "rejection"])
def test_three_exact_models_pass_with_power_to_spare(keep):
    choice = ModelChoice(GENERATORS, PRIOR)
    results = run(Rejection(choice, keep) if keep else choice, BayesFactor(EXACT, PRIOR), 1000)
    assert_right(results)
    assert set(results.stats["variable"]) == {"model", "shifted.mu", "scaled.precision"}


@pytest.mark.slow
def test_three_stan_programs_pass_under_rejection():
    generator = Rejection(ModelChoice(GENERATORS, PRIOR), spread_out)
    backend = BayesFactor({name: Stan(text) for name, text in PROGRAMS.items()}, PRIOR)
    results = run(generator, backend, 120)
    assert_right(results)
    assert results.fits["evidence_error"].between(0, 0.1).all()


def test_a_wrong_prior_for_the_models_fails_and_is_pointed_out(caplog):
    results = run(ModelChoice(GENERATORS, PRIOR), BayesFactor(EXACT), 300)
    assert results.select("model").verdict.status == "fail"
    assert "but BayesFactor has" in caplog.text


def test_select_gives_each_models_own_verdict_whatever_their_order():
    backends = {"scaled": fit_scaled, "shifted": partial(fit_shifted, spread=0.4), "null": fit_null}
    results = run(ModelChoice(GENERATORS), BayesFactor(backends), 300)
    assert results.select("shifted.*").verdict.status == "fail"
    assert_right(results.select("scaled.*"))
    assert_right(results.select("model"))


def test_the_models_are_drawn_by_their_prior():
    simulations = Study(ModelChoice(GENERATORS, PRIOR), fit_null, seed=1).simulations(500)
    counts = np.bincount([simulation.truth["model"] for simulation in simulations])
    assert stats.chisquare(counts, 500 * np.array([*PRIOR.values()])).pvalue > 0.001


def test_a_fixed_item_of_one_model_is_in_every_data_set():
    def with_x(rng):
        return {}, {"x": np.arange(N), "y": rng.normal(size=N)}

    study = Study(ModelChoice({"a": with_x, "b": shifted}), fit_null, seed=1)
    simulations = study.simulations(20)
    assert {simulation.truth["model"] for simulation in simulations} == {0, 1}
    assert all(list(simulation.data["x"]) == list(range(N)) for simulation in simulations)


def test_the_model_is_chosen_again_where_one_discards_its_own_data():
    def halved(rng):
        return Simulation(*shifted(rng), attempts=int(rng.geometric(0.5)))

    simulations = Study(ModelChoice({"a": null, "b": halved}), fit_null, seed=1).simulations(500)
    count = sum(simulation.truth["model"] for simulation in simulations)
    assert stats.binomtest(count, 500, 1 / 3).pvalue > 0.001


@pytest.mark.parametrize("kind", [ModelChoice, BayesFactor])
@pytest.mark.parametrize(
    ("models", "prior", "message"),
    [
        ({"a": null}, None, "two or more"),
        ([null, null], None, "A dict of"),
        ({"a.b": null, "a": null}, None, "cannot have one"),
        ({"a": null, "b": null}, [0.5, 0.6], "sum to 1"),
        ({"a": null, "b": null}, [1, 0], "above 0"),
        ({"a": null, "b": null}, 0.5, "each of"),
        ({"a": null, "b": null}, {"a": 0.5, "c": 0.5}, "but the models are"),
    ],
)
def test_bad_models_and_priors_are_refused(kind, models, prior, message):
    with pytest.raises(SBCError, match=message):
        kind(models, prior)


def test_a_study_whose_parts_do_not_match_is_refused():
    def with_x(rng):
        return {}, {"x": rng.normal(), "y": rng.normal(size=N)}

    def without_evidence(data, rng):
        return {"mu": rng.normal(size=100)}

    with pytest.raises(SBCError, match="around the ModelChoice"):
        ModelChoice({"null": Rejection(null, spread_out), "shifted": shifted})
    with pytest.raises(SBCError, match='"null" draws the data "x", and another does not'):
        run(ModelChoice(GENERATORS | {"null": with_x}), BayesFactor(EXACT), 20)
    with pytest.raises(SBCError, match="the same names"):
        run(ModelChoice(GENERATORS), BayesFactor(EXACT | {"more": fit_null}), 20)
    with pytest.raises(SBCError, match='model "shifted": its fit has no log_evidence'):
        run(ModelChoice(GENERATORS), BayesFactor(EXACT | {"shifted": without_evidence}), 20)


def test_models_of_different_data_are_not_compared():
    def of_logs(jacobian):
        logged = Stan(
            DECLARED % ("real mu;", f"mu ~ std_normal(); log(y) ~ normal(mu, 1); {jacobian}")
        )
        plain = Stan(DECLARED % ("real mu;", "mu ~ std_normal(); y ~ lognormal(mu, 1);"))
        return fitted(BayesFactor({"logged": logged, "plain": plain}), {"y": np.arange(1.0, 9)})

    with pytest.raises(SBCError, match='"logged" to a function of y; "plain" to y'):
        of_logs("")
    assert of_logs("target += -log(y);").probabilities["model"] == pytest.approx(0.5, abs=0.01)


def test_an_evidence_that_cannot_be_trusted_fails_its_fit():
    def rough(data, rng):
        return Fit({}, {"evidence_error": 3}, log_evidence=NORMAL)

    def stuck(data, rng):
        return Fit({"mu": rng.normal([[0], [9]], size=(2, 200))}, log_evidence=NORMAL)

    def undefined(data, rng):
        return Fit({}, log_evidence=np.nan)

    for backend, message in (rough, "limit is 1"), (stuck, "not mix"), (undefined, "no probabil"):
        with pytest.raises(RuntimeError, match=message):
            fitted(BayesFactor({"null": fit_null, "other": backend}), {"y": Y})
