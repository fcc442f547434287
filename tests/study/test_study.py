"""Running, resuming and extending, and what bad input does."""

import functools
import random

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sbcray
from benchmarks import toys
from sbcray import SBCError, Study
from tests.conftest import ON_RAY, run


def assert_same_stats(found, expected):
    pd.testing.assert_frame_equal(found.stats, expected.stats, check_exact=True)


def test_the_tables_have_the_documented_columns():
    results = run(toys.bivariate, toys.right_marginals, 3)
    assert " ".join(results.stats) == (
        "backend sim variable truth rank max_rank z_score mean sd q5 median q95 rhat ess_bulk "
        "ess_tail"
    )
    assert (
        " ".join(results.fits)
        == "backend sim status error seconds max_rhat min_ess_bulk min_ess_tail refits"
    )
    assert results.stats["variable"].tolist() == ["mu[0]", "mu[1]"] * 3


def test_workers_and_instalments_change_no_number(tmp_path):
    model = toys.normal, toys.chains(300)
    expected = run(*model, 100)
    assert_same_stats(run(*model, 100, workers=1, options=ON_RAY), expected)
    assert len(run(*model, 30, store=tmp_path).fits) == 30
    assert_same_stats(run(*model, 100, store=tmp_path, workers=2), expected)
    assert_same_stats(sbcray.load(tmp_path), expected)
    assert len(run(*model, 10, store=tmp_path).fits) == 10


def test_a_resumed_study_fits_only_what_is_missing(tmp_path, capsys):
    def noisy(data, rng):
        print("fit")
        return toys.exact(data, rng)

    # One stored fit is made again each time, to see that the backend is the same.
    for n, fitted in ((5, 5), (5, 1), (8, 1 + 3)):
        run(toys.normal, noisy, n, store=tmp_path)
        assert capsys.readouterr().out.count("fit") == fitted


def test_global_generators_give_distinct_repeatable_simulations():
    normal, frozen, uniform = np.random.normal, stats.norm(), random.random

    def legacy(rng):
        return {"a": normal(), "b": frozen.rvs() + stats.norm.rvs(), "c": uniform()}, {}

    def backend(data, rng):
        return {name: frozen.rvs(size=20) for name in "abc"}

    np.random.seed(5)
    inline = run(legacy, backend, 20)
    assert np.random.normal() == np.random.RandomState(5).normal()
    assert inline.stats["truth"].is_unique
    assert inline.stats["mean"].is_unique
    assert_same_stats(run(legacy, backend, 20, workers=2, options=ON_RAY), inline)
    assert len(sbcray.combine(inline, run(legacy, backend, 5, seed=2)).fits) == 25


def test_a_generator_with_randomness_of_its_own_is_refused():
    own = np.random.default_rng(0)
    with pytest.raises(SBCError, match="Draw from its `rng` argument"):
        run(lambda rng: toys.normal(own), toys.exact, 5)


def test_a_drawn_seed_is_stored_and_another_is_refused(tmp_path):
    first = Study(toys.normal, toys.exact, store=tmp_path)
    results = first.run(5, workers=0, progress=False)
    assert_same_stats(run(toys.normal, toys.exact, 5, seed=first.seed), results)
    assert Study(toys.normal, toys.exact, store=tmp_path).seed == first.seed
    assert Study(toys.normal, toys.exact).seed != first.seed
    with pytest.raises(SBCError, match=f"made with seed {first.seed}, not 1"):
        run(toys.normal, toys.exact, 5, store=tmp_path)


def test_simulations_are_those_that_get_fitted():
    study = Study(toys.normal, toys.exact, seed=3)
    results = study.run(4, workers=0, progress=False)
    assert [s.truth["mu"] for s in study.simulations(4)] == results.stats["truth"].tolist()


def test_the_backend_sees_the_data_alone_and_cannot_change_it():
    def meddling(data, rng):
        assert list(data) == ["y"]
        draws = toys.exact(data, rng)
        data["y"][:] = 0
        return draws

    results = run(toys.normal, meddling, 3)
    assert (results.fits["status"] == "ok").all()
    assert results.fit(0).data["y"].all()


def test_named_backends_share_simulations_and_a_new_one_is_fitted_alone(tmp_path):
    alone = run(toys.normal, toys.exact, 100, store=tmp_path)
    both = run(
        toys.normal, {"right": toys.exact, "wrong": toys.distorted(shift=1)}, 100, store=tmp_path
    )
    truths = both.stats.pivot(index="sim", columns="backend", values="truth")
    assert (truths["right"] == truths["wrong"]).all()
    assert set(both.verdict.findings["backend"]) == {"wrong"}
    right = both.select(backend="right")
    assert right.verdict.status == "pass"
    assert right.fits["seconds"].tolist() == alone.fits["seconds"].tolist()


def test_classes_are_set_up_once_per_worker_and_left_unchanged(capsys):
    class Normal(sbcray.Generator):
        def simulate(self, rng):
            return sbcray.Simulation(*toys.normal(rng))

    class Exact(sbcray.Backend):
        def setup(self):
            self.token = random.SystemRandom().getrandbits(40)

        def fit(self, data, rng):
            return sbcray.Fit({"mu": toys.exact(data, rng)["mu"][None]}, {"token": self.token})

    backend = Exact()
    assert run(Normal(), backend, 50).fits["token"].nunique() == 1
    assert run(Normal(), backend, 50, workers=2).fits["token"].nunique() <= 2
    assert vars(backend) == {}


def test_variables_choose_what_is_ranked_and_kept():
    def generator(rng):
        return {"a": rng.normal(size=(2, 2)), "b1": 0.5, "b2": 0.5, "latent": 1.0}, {}

    def backend(data, rng):
        return {
            "a": rng.normal(size=(9, 2, 2)),
            "b1": np.ones(9),
            "b2": np.ones(9),
            "extra": np.ones(9),
        }

    results = run(generator, backend, 2, variables=["a[1,*]", "b?"])
    assert results.stats["variable"].unique().tolist() == ["a[1,0]", "a[1,1]", "b1", "b2"]
    assert list(results.fit(0).draws) == ["a", "b1", "b2"]
    with pytest.raises(SBCError, match=r'"c\*", which matches nothing.*"a", "b1"'):
        run(generator, backend, 2, variables=["a", "c*"])


def test_sizes_may_differ_between_simulations():
    def generator(rng):
        size = rng.integers(0, 4)
        return {"s": rng.normal(), "z": rng.normal(size=size)}, {"y": np.zeros(size)}

    def backend(data, rng):
        return {"s": rng.normal(size=99), "z": rng.normal(size=(99, len(data["y"])))}

    results = run(generator, backend, 200)
    assert results.verdict.status == "pass"
    assert results.stats["variable"].value_counts().index.tolist() == ["s", "z[0]", "z[1]", "z[2]"]


def test_a_fit_that_raises_is_a_counted_row_with_its_traceback_and_output():
    def fragile(data, rng):
        if data["y"][0] > 2:
            print("step size collapsed")
            raise FloatingPointError("no good")
        return toys.exact(data, rng)

    results = run(toys.normal, fragile, 100, workers=2)
    expected = [
        i
        for i, s in enumerate(Study(toys.normal, fragile, seed=1).simulations(100))
        if s.data["y"][0] > 2
    ]
    failed = results.fits.query("status == 'error'")
    assert failed["sim"].tolist() == expected != []
    assert failed["error"].iloc[0].startswith("FloatingPointError: no good")
    assert "in fragile" in failed["error"].iloc[0]
    assert "step size collapsed" in results.fit(expected[0]).log
    assert f"100 fits, {len(expected)} failed" in str(results)


def test_the_same_error_in_the_first_fits_stops_the_run_and_stores_nothing(tmp_path, capsys):
    def broken(data, rng):
        print("tried")
        raise KeyError(f"element {rng.integers(1000)}")

    with pytest.raises(SBCError, match="first 8 fits all failed") as raised:
        run(toys.normal, broken, 100_000, store=tmp_path)
    assert str(raised.value).count("Traceback") == 1
    assert capsys.readouterr().out.count("tried") < 2000
    assert str(sbcray.load(tmp_path)).startswith("INCONCLUSIVE: nothing was rejected in 0 sim")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_set_up_error_stops_the_run(workers):
    class Broken(sbcray.Backend):
        def setup(self):
            raise OSError("no licence")

        def fit(self, data, rng): ...

    with pytest.raises(
        SBCError, match='Setting up the backend "broken" raised OSError: no licence'
    ):
        run(toys.normal, Broken(), 10, workers=workers)


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ({"nu": np.zeros(9)}, 'the truth has "mu", but the fit has only "nu"'),
        ({"mu": np.zeros((9, 2))}, r'"mu" has shape \(\), but the fit\'s has shape \(2,\)'),
        ({"mu": np.zeros(9), "nu": np.zeros(8)}, "same number of draws"),
        ({"mu": []}, "at least one"),
        ({"mu": 1.0}, r"shaped \(draw, \*shape\)"),
        ({"mu": ["a"]}, "must hold numbers"),
        ([1.0, 2.0], "returned a list"),
        (sbcray.Fit({"mu": [[1.0]]}, {"status": 1}), 'cannot be called "status"'),
    ],
)
def test_a_mismatch_is_an_error_on_the_first_fit_and_the_store_stays_whole(
    tmp_path, draws, message
):
    before = run(toys.normal, toys.exact, 5, store=tmp_path)
    with pytest.raises(SBCError, match=f'(?s)^Simulation 0, backend "function".*{message}'):
        run(toys.normal, lambda data, rng: draws, 5, store=tmp_path)
    assert_same_stats(sbcray.load(tmp_path), before)


@pytest.mark.parametrize(
    ("generator", "message"),
    [
        (lambda rng: 1 / 0, "the generator raised ZeroDivisionError"),
        (lambda: None, "the generator raised TypeError"),
        (lambda rng: {"mu": 1.0}, r"two dicts, \(truth, data\)"),
        (lambda rng: (1.0, {}), "truth must be a dict"),
        (lambda rng: ({}, {}), "truth is empty"),
        (lambda rng: ({"mu": [1, np.nan]}, {}), '"mu" holds NaN'),
        (lambda rng: ({"mu": 1}, {"y": [[1], [1, 2]]}), '"y" in the data is not a rectangular'),
        (lambda rng: ({"mu": 1}, {"y": None}), '"y" in the data must hold'),
        (lambda rng: ({"mu": 1}, {"y": pd.Series([1, "a"])}), '"y" in the data must hold'),
        (lambda rng: ({"mu": 1}, {"y": np.ma.masked_equal([1, 2], 1)}), "masked"),
        (lambda rng: ({"mu": 1}, {"y": np.broadcast_to(0.0, 2**28)}), "limit is 1 GiB"),
    ],
)
def test_a_bad_generator_is_named_before_a_store_is_made(tmp_path, generator, message):
    with pytest.raises(SBCError, match=f"^Simulation 0: .*{message}"):
        run(generator, toys.exact, 5, store=tmp_path / "store")
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_generator_that_raises_later_stops_the_run_and_keeps_the_fits(tmp_path, workers):
    truths = [s.truth["mu"] for s in Study(toys.normal, toys.exact, seed=1).simulations(21)]

    def generator(rng):
        truth, data = toys.normal(rng)
        assert truth["mu"] != truths[20]
        return truth, data

    with pytest.raises(SBCError, match="Simulation 20: the generator raised AssertionError"):
        run(generator, toys.exact, 50, store=tmp_path, workers=workers)
    assert sbcray.load(tmp_path).stats["truth"].tolist() == truths[:20]


def test_draws_past_the_limit_are_refused_with_the_way_out():
    def huge(data, rng):
        return {"x": np.broadcast_to(0.0, (200_000, 1000))}

    with pytest.raises(SBCError, match=r"1\.5 GiB.*`variables`.*keep_draws=False"):
        run(lambda rng: ({"x": np.zeros(1000)}, {}), huge, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (functools.partial(Study, toys.normal, "model.stan"), r'such as Stan\("model.stan"\)'),
        (functools.partial(Study, toys.normal, {}), "one or more"),
        (functools.partial(Study, None, toys.exact), "generator must be"),
        (functools.partial(run, toys.normal, toys.exact, 5, seed=-1), "seed must be"),
        (functools.partial(run, toys.normal, toys.exact, 0), "n must be"),
        (functools.partial(run, toys.normal, toys.exact, 2.5), "n must be"),
        (functools.partial(run, toys.normal, toys.exact, 5, workers=-1), "workers must be"),
        (functools.partial(run, toys.normal, toys.exact, 5, options={"timeout": 1}), "no timeout"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(SBCError, match=message):
        call()


def test_a_temporary_store_lasts_as_long_as_its_results():
    study = Study(toys.normal, toys.exact)
    folder, results = study.store, study.run(2, workers=0, progress=False)
    del study
    assert results.fit(1).draws["mu"].shape == (1, toys.DRAWS)
    del results
    assert not folder.exists()


@pytest.mark.parametrize("has_store", [True, False])
def test_ctrl_c_promises_to_resume_only_with_a_store(tmp_path, caplog, has_store):
    def interrupted(data, rng):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(toys.normal, interrupted, 2, store=tmp_path if has_store else None)
    assert ("the same call resumes" in caplog.text) == has_store
    assert ("No store was given" in caplog.text) != has_store
