import numpy as np
import pytest
from scipy import stats

import sbcray
from benchmarks import toys
from examples.simulators import STAN
from sbcray import SBCError, Study
from sbcray.backends import Stan
from sbcray.generators import Datasets, Rejection, StanSimulator
from sbcray.interfaces import prepared
from sbcray.testing import assert_calibrated, check_backend, check_generator
from tests.conftest import run

SIMULATOR = """
data { int N; }
transformed data { real hidden = normal_rng(0, 1); }
generated quantities {
  real from_transformed_data = hidden;
  ordered[2] mu = sort_asc([normal_rng(3, 1), normal_rng(3, 1)]');
  real<lower=0, upper=1> weight = uniform_rng(0, 1);
  array[N] int y;
  for (n in 1:N) {
    int group = 2 - bernoulli_rng(weight);
    y[n] = poisson_log_rng(mu[group]);
  }
  matrix[2, 3] M = [[1, 2, 3], [4, 5, 6]];
}
"""
PAIRS = [({"mu": float(i)}, {"y": np.full(10, float(i))}) for i in range(4)]


@pytest.mark.parametrize(
    "generator",
    [
        toys.normal,
        Rejection(toys.normal, lambda y: y.mean() > 0),
        Datasets(PAIRS),
        StanSimulator(SIMULATOR, {"N": 5}, "y"),
        Rejection(StanSimulator(SIMULATOR, {"N": 5}, ["y"]), lambda y: y.max() > 20),
    ],
)
def test_built_in_generators_keep_the_contract(generator):
    check_generator(generator)


def test_the_contracts_catch_broken_plug_ins():
    own = np.random.default_rng(0)
    for check, message in [
        (lambda: check_generator(lambda rng: toys.normal(own)), "more than its rng"),
        (lambda: check_generator(lambda rng: PAIRS[0]), "ignores its rng"),
        (
            lambda: check_backend(lambda data, rng: toys.exact(data, own), toys.normal),
            "keeps state",
        ),
        (lambda: check_backend(lambda data, rng: {"mu": [1.0]}, toys.normal), "ignores its rng"),
    ]:
        with pytest.raises(AssertionError, match=message):
            check()
    with pytest.raises(SBCError, match='fit has only "mu"'):
        check_backend(toys.exact, toys.switch)
    check_backend(toys.exact, toys.normal)


def test_assert_calibrated_fails_with_the_findings_and_on_inconclusive(tmp_path):
    assert len(assert_calibrated(Study(toys.normal, toys.exact, seed=1), 50, workers=0).fits) == 50
    with pytest.raises(AssertionError, match="mu, the posterior is too high"):
        assert_calibrated(
            Study(toys.normal, toys.distorted(shift=1), seed=1, store=tmp_path), 10**5, workers=0
        )
    assert len(sbcray.load(tmp_path).fits) < 5000
    with pytest.raises(AssertionError, match="INCONCLUSIVE"):
        assert_calibrated(Study(toys.normal, toys.exact, seed=1), 5, workers=0)


def test_rejection_reports_its_acceptance_rate():
    results = run(Rejection(toys.normal, lambda y: y[0] > 1), toys.exact, 1000)
    assert min(results.fit(sim).data["y"][0] for sim in range(50)) > 1
    rate = float(str(results).partition("acceptance rate was ")[2].partition("%")[0])
    assert rate == pytest.approx(100 * stats.norm.sf(1, scale=2**0.5), abs=2.5)  # 3.8 sd


def test_rejection_stops_when_nothing_is_accepted_and_never_sees_the_truth():
    with pytest.raises(SBCError, match="accepted none of 500 simulations"):
        run(Rejection(toys.normal, lambda y: y[0] > 99, most_attempts=500), toys.exact, 5)
    with pytest.raises(SBCError, match='names the parameter "mu"'):
        run(Rejection(toys.normal, lambda mu: mu > 0), toys.exact, 5)


def test_rejection_passes_on_what_its_generator_reserves_and_declares():
    class Reserving(sbcray.Generator):
        def prepare(self):
            self.size, self.from_mcmc, self.most_screened = 30, True, 20

        def reserve(self, n, seed, remembered):
            self.shift = remembered("shift", lambda: {"value": 100.0 + seed})["value"]

        def simulate(self, rng):
            return sbcray.Simulation({"mu": self.shift}, {"y": rng.normal(size=2)})

    generator = Rejection(Reserving(), lambda y: y[0] > 0)
    assert run(generator, toys.exact, 2, seed=3).stats["truth"].tolist() == [103, 103]
    ready = prepared(generator)
    assert (ready.size, ready.from_mcmc, ready.most_screened) == (30, True, 20)


def test_a_list_is_used_whole_where_n_is_only_a_ceiling():
    pairs = Study(toys.normal, toys.exact, seed=1).simulations(100)
    study = Study(Datasets(pairs), toys.exact, seed=1)
    for results in (study.check(workers=0), assert_calibrated(study, 200, workers=0)):
        assert (results.verdict.status, len(results.fits)) == ("pass", 100)


def test_datasets_come_in_order_and_can_grow_but_not_change(tmp_path):
    run(Datasets(PAIRS[:2]), toys.exact, 2, store=tmp_path)
    assert run(Datasets(iter(PAIRS)), toys.exact, 4, store=tmp_path, workers=1).stats[
        "truth"
    ].tolist() == [0, 1, 2, 3]
    with pytest.raises(SBCError, match="has 4 simulations, but n is 5"):
        run(Datasets(PAIRS), toys.exact, 5)
    with pytest.raises(SBCError, match="generator has changed"):
        run(Datasets(PAIRS[::-1]), toys.exact, 4, store=tmp_path)
    with pytest.raises(SBCError, match="Data set 1: a generator must return two dicts"):
        Datasets([PAIRS[0], {"mu": 1}])


def test_a_stan_simulator_draws_afresh_in_every_simulation():
    simulations = Study(StanSimulator(SIMULATOR, {"N": 5}, "y"), toys.exact, seed=1).simulations(
        300
    )
    truth, data = simulations[0]
    assert (list(data), data["y"].dtype, data["y"].shape) == (["N", "y"], np.int64, (5,))
    assert truth["M"].tolist() == [[1, 2, 3], [4, 5, 6]]
    for name, distribution in (("from_transformed_data", "norm"), ("weight", "uniform")):
        assert stats.kstest([s.truth[name] for s in simulations], distribution).pvalue > 0.001


def test_a_stan_simulator_and_its_model_make_a_check():
    generator = StanSimulator(SIMULATOR, {"N": 10}, "y")
    results = run(generator, Stan(STAN / "mixture.stan"), 5, variables=["mu", "weight"])
    assert (results.fits["status"] == "ok").all()
    assert results.stats["variable"].unique().tolist() == ["mu[0]", "mu[1]", "weight"]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (SIMULATOR.replace(" y", " counts"), 'observed has "y", but the simulator generates'),
        ("parameters { real mu; } generated quantities { real y = mu; }", 'has "mu"'),
        (
            "generated quantities { real y = normal_rng(0, -1); real mu = 1; }",
            "Scale parameter is -1",
        ),
        ("data { int K; } generated quantities { real y = K; }", 'declares the data "K"'),
    ],
)
def test_a_bad_stan_simulator_is_named(program, message):
    with pytest.raises(SBCError, match=message):
        run(StanSimulator(program, {"N": 5}, "y"), toys.exact, 1)
