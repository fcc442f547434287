"""Asking new questions of fits already paid for."""

import itertools

import numpy as np
import pandas as pd
import pytest

import sbcray
from benchmarks import toys
from sbcray import SBCError
from sbcray.generators import Datasets
from tests.conftest import reference, run


def sampler(data, rng):
    fit = toys.chains(1500)(data, rng)
    return sbcray.Fit(fit.draws, {"divergences": int(data["y"][0] > 1)})


@pytest.fixture(scope="module")
def results():
    return run(toys.normal, sampler, 60)


def test_where_keeps_ids_and_states_what_it_dropped(results):
    data = {sim: results.fit(sim).data["y"] for sim in range(60)}
    limit = 0
    kept = results.where("divergences == @limit").where(lambda y: y.mean() > -1)
    expected = [sim for sim, y in data.items() if y[0] <= 1 and y.mean() > -1]
    assert kept.fits["sim"].tolist() == kept.stats["sim"].tolist() == expected
    divergent = sum(y[0] > 1 for y in data.values()) + limit
    assert f"Dropped {divergent} simulations by the rule: divergences == @limit" in str(kept)
    assert (
        f"Dropped {60 - divergent - len(expected)} simulations by the rule: lambda y: y.mean() > -1"
        in str(kept)
    )
    assert len(results.fits) == 60


def test_where_may_leave_nothing(results):
    nothing = results.where("sim < 0").derive(d=lambda mu: mu).thin(2)
    assert nothing.verdict.status == "inconclusive"
    assert "Dropped 60" in str(nothing)
    assert nothing.coverage().empty
    assert nothing.contraction().empty


@pytest.mark.parametrize("rule", ["mu > 0", "truth > 0", lambda mu: mu > 0, lambda y, mu=0: mu > 0])
def test_a_rule_that_names_a_parameter_is_refused_with_the_reason(results, rule):
    with pytest.raises(SBCError, match=r"names the parameter.*changes the prior"):
        results.where(rule)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("divergent == 0", r'columns are .*"divergences"'),
        ("divergences", "true or false"),
        (lambda x: True, r'"x", which names no data item. The names are "y"'),
        (lambda y: y > 0, "True or False"),
        (5, "must be a function"),
    ],
)
def test_a_bad_rule_is_named(results, rule, message):
    with pytest.raises(SBCError, match=message):
        results.where(rule)


@pytest.mark.slow
@pytest.mark.ci
def test_a_log_likelihood_finds_skipped_rows_and_a_lost_correlation():
    skipped = run(toys.normal, toys.first_six, 200).derive(log_lik=toys.normal_log_lik)
    assert "location" in set(skipped.verdict.findings.query("variable == 'log_lik'")["test"])
    lost = run(toys.bivariate, toys.right_marginals, 1000).derive(
        product=lambda mu: mu[0] * mu[1], log_lik=sbcray.vectorized(toys.bivariate_log_lik)
    )
    assert set(lost.verdict.findings["variable"]) == {"product", "log_lik", "mu[0] & mu[1]"}


@pytest.mark.parametrize("backend", [toys.exact, toys.chains(2000), toys.chains(80)])
def test_every_way_to_derive_gives_the_same_ranks(backend):
    def both(mu, y):
        return np.stack([np.round(mu), toys.normal_log_lik(mu, y)], axis=-1)

    stored = run(toys.normal, backend, 15)
    ways = [
        way.select("d").stats[["sim", "variable", "truth", "rank", "max_rank"]]
        for function in (both, sbcray.vectorized(both))
        for way in (
            stored.derive(d=function),
            run(toys.normal, backend, 15, derived={"d": function}, keep_draws=False),
        )
    ]
    assert ways[0]["variable"].unique().tolist() == ["d[0]", "d[1]"]
    for way in ways[1:]:
        pd.testing.assert_frame_equal(way, ways[0])


def test_an_increasing_function_of_a_parameter_has_its_ranks(results):
    ranks = results.derive(d=lambda mu: np.exp(mu)).stats.pivot(
        index="sim", columns="variable", values="rank"
    )
    assert ranks["d"].equals(ranks["mu"])


@pytest.mark.parametrize(
    ("backend", "most"), [(toys.exact, 100), (toys.chains(4000, (4, 1000)), 500)]
)
def test_a_one_draw_function_is_called_only_on_the_draws_needed(backend, most):
    calls = []
    run(toys.normal, backend, 1).derive(d=lambda mu: calls.append(mu) or mu)
    assert 100 <= len(calls) <= most


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda mu: "high", "must return a number"),
        (lambda mu: None, "must return a number"),
        (lambda nu: nu, r'"nu", which names no parameter or data item. The names are "mu", "y"'),
        (lambda mu: np.nan, "NaN at the truth"),
        (lambda mu: mu[0], "raised TypeError"),
        (lambda: 1, "no named argument"),
        (sbcray.vectorized(lambda mu: mu.sum()), "must return as many values"),
    ],
)
def test_a_bad_derived_quantity_is_named(results, function, message):
    with pytest.raises(SBCError, match=f'"d".*{message}'):
        results.derive(d=function)
    with pytest.raises(SBCError, match=f'"d".*{message}'):
        run(toys.normal, toys.exact, 2, derived={"d": function})


def test_a_derived_quantity_cannot_take_a_parameters_name(results):
    with pytest.raises(SBCError, match='already a quantity called "mu"'):
        results.derive(mu=lambda y: y[0])
    with pytest.raises(SBCError, match='both called "mu"'):
        run(toys.normal, toys.exact, 2, derived={"mu": lambda y: y[0]})


def test_without_draws_the_verbs_that_need_them_say_so(tmp_path):
    lean = run(toys.normal, toys.exact, 3, keep_draws=False, store=tmp_path)
    assert not list((tmp_path / "draws").iterdir())
    assert lean.fit(0).data["y"].shape == (10,)
    for verb in (
        lambda: lean.derive(d=lambda mu: mu),
        lambda: lean.thin(2),
        lambda: lean.fit(0).draws,
    ):
        with pytest.raises(SBCError, match="keep_draws=False"):
            verb()


def test_verbs_compose_in_any_order(results):
    verbs = [
        lambda r: r.where("divergences == 0"),
        lambda r: r.derive(d=lambda mu, y: abs(mu - y[0])),
        lambda r: r.thin(20),
        lambda r: r.where(lambda y: y.mean() < 1),
    ]
    few, outcomes = results.where("sim < 8"), []
    for order in itertools.permutations(verbs):
        view = few
        for verb in order:
            view = verb(view)
        outcomes.append(view.select("d").stats)
    assert set(outcomes[0]["max_rank"]) == {99}
    for outcome in outcomes[1:]:
        pd.testing.assert_frame_equal(outcome, outcomes[0])


def test_select_takes_names_labels_and_patterns():
    results = run(toys.bivariate, toys.right_marginals, 3).derive(**{"a, [b]": lambda mu: mu[0]})
    for variables, expected in [("mu", "mu[0]|mu[1]"), (["*[1]"], "mu[1]"), ("a, [b]", "a, [b]")]:
        assert "|".join(results.select(variables).thin(1).stats["variable"].unique()) == expected
    with pytest.raises(SBCError, match=r'"nu" matches no quantity.*"mu\[0\]"'):
        results.select("nu")
    with pytest.raises(SBCError, match='one of "right_marginals"'):
        results.select(backend="nuts")


def test_combine_pools_other_simulations_and_keeps_their_draws(results):
    other = run(toys.normal, sampler, 10, seed=2)
    pooled = sbcray.combine(results.where("sim != 3"), other)
    assert pooled.fits["sim"].tolist() == [sim for sim in range(70) if sim != 3]
    assert (pooled.fit(64).draws["mu"] == other.fit(4).draws["mu"]).all()
    assert "Dropped 1 simulation " in str(pooled)
    rounded = {"d": lambda mu: round(mu)}
    assert (
        pooled.derive(**rounded).stats["rank"].tolist()[-20:]
        == other.derive(**rounded).stats["rank"].tolist()
    )


def test_the_parts_of_a_study_combine_into_it(results):
    whole = sbcray.combine(results.where("sim >= 25"), results.where("sim < 25"))
    pd.testing.assert_frame_equal(whole.stats, results.stats)
    assert whole.verdict.p_value == results.verdict.p_value


def test_combine_refuses_what_cannot_be_pooled(results):
    fixed = Datasets(sbcray.Study(toys.normal, sampler, seed=7).simulations(3))
    other = run(toys.normal, sampler, 3, seed=2)
    for parts, message in [
        ((results, run(toys.normal, sampler, 10)), "10 simulations in common"),
        ((run(fixed, sampler, 3), run(fixed, sampler, 2, seed=2)), "2 simulations in common"),
        ((results, run(toys.normal, toys.exact, 3, seed=2)), "different backends"),
        ((results, other.thin(10)), "thinned differently"),
        ((results, other.derive(d=lambda mu: mu)), 'ranks "d"'),
    ]:
        with pytest.raises(SBCError, match=message):
            sbcray.combine(*parts)


def test_saved_results_load_as_they_were(results, tmp_path):
    view = sbcray.combine(results, run(toys.normal, sampler, 10, seed=2))
    view = view.where("divergences == 0").thin(10).derive(d=lambda mu: mu**2)
    view.save(tmp_path / "saved")
    loaded = sbcray.load(tmp_path / "saved")
    pd.testing.assert_frame_equal(loaded.stats, view.stats)
    pd.testing.assert_frame_equal(loaded.fits, view.fits)
    assert str(loaded) == str(view)
    rounded = {"e": lambda mu: round(mu)}
    pd.testing.assert_frame_equal(loaded.derive(**rounded).stats, view.derive(**rounded).stats)
    with pytest.raises(SBCError, match="already a store"):
        view.save(tmp_path / "saved")
    with pytest.raises(SBCError, match="cannot be extended"):
        run(toys.normal, sampler, 5, store=tmp_path / "saved")
    with pytest.raises(SBCError, match="derive it again"):
        loaded.thin(20)


def test_failed_fits_and_several_backends_survive_saving(tmp_path):
    def flaky(data, rng):
        return toys.exact(data, rng) if data["y"][0] < 1 else 1 / 0

    view = run(toys.normal, {"a": sampler, "b": flaky}, 20)
    view.save(tmp_path)
    pd.testing.assert_frame_equal(sbcray.load(tmp_path).fits, view.fits)


@pytest.mark.parametrize("case", reference("coverage"))
def test_coverage_agrees_with_r(case):
    pairs = [({"x": rank - 0.5}, {}) for rank in case["ranks"]]
    draws = {"x": np.arange(case["max_rank"])}
    ranked = run(Datasets(pairs), lambda data, rng: draws, len(pairs)).thin(1, divisor=1)
    found = ranked.coverage(case["width"], level=case["prob"], interval=case["interval_type"])
    expected = case["expected"] | (case.get("centred") or {})
    for column in ("width_represented", "estimate", "ci_low", "ci_high"):
        np.testing.assert_allclose(found[column], expected[column], rtol=1e-9, err_msg=column)


@pytest.mark.parametrize("case", reference("contraction"))
def test_contraction_agrees_with_r(case):
    pairs = [
        ({"x": truth}, {"draws": draws})
        for truth, draws in zip(case["truths"], case["fits"], strict=True)
    ]
    results = run(Datasets(pairs), lambda data, rng: sbcray.Fit({"x": data["draws"]}), len(pairs))
    found = results.contraction({"x": np.std(case["prior_draws"], ddof=1)})
    for column, expected in case["expected"].items():
        np.testing.assert_allclose(found[column], expected, rtol=1e-9, err_msg=column)
    np.testing.assert_allclose(results.contraction()["prior_sd"], np.std(case["truths"], ddof=1))


def test_one_fit_holds_what_went_in_and_came_out(results):
    fit = results.fit(7)
    row = results.stats.iloc[7]
    assert fit.truth == {"mu": row["truth"]}
    assert fit.draws["mu"].mean() == pytest.approx(row["mean"])
    assert fit.diagnostics["divergences"] == (fit.data["y"][0] > 1)
    assert "Simulation 7" in repr(fit)
    with pytest.raises(SBCError, match="no simulation 60"):
        results.fit(60)


@pytest.mark.filterwarnings("ignore")
def test_arviz_plots_the_exported_ranks(results):
    import arviz_plots

    tree = results.to_arviz()
    pit, stats = tree["prior_sbc"]["mu"].to_numpy()[0], results.stats
    assert (np.floor(pit * (stats["max_rank"] + 1)) == stats["rank"]).all()
    assert (pit % 0.01 > 0).all()
    assert arviz_plots.plot_ecdf_pit(tree, backend="matplotlib").viz["figure"].item().axes


def test_the_notebook_display_keeps_labels_as_text():
    label = "<img src=x onerror=alert(1)>"
    results = run(
        lambda rng: ({label: 5.0}, {}), {"<b>": lambda data, rng: {label: rng.normal(size=99)}}, 20
    )
    html = results.where("sim < 99")._repr_html_()
    assert "&lt;img src=x" in html
    assert "<img" not in html
    assert "<b>" not in html
    assert label in str(results)
