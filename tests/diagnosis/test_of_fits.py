"""Each kind of bug that fits can recognise gets its own diagnosis, and no other kind's."""

import re

import numpy as np
import pytest

import sbcray
from benchmarks import diagnoses, toys
from sbcray.backends import Stan
from tests.conftest import run


def three(rng):
    mu = rng.normal(size=3)
    return {"mu": mu}, {"y": rng.normal(mu, 0.2)}


def edited(change):
    def fit(data, rng):
        return {"mu": change(rng.normal(data["y"] * 25 / 26, 26**-0.5, (200, 3)), rng)}

    return fit


def only(results):
    [diagnosis] = results.verdict.diagnosed
    return diagnosis


@pytest.mark.parametrize(
    ("change", "variables", "words"),
    [
        (lambda mu, _: mu[:, [2, 1, 0]], ["mu[0]", "mu[2]"], "are swapped"),
        (lambda mu, _: mu * [1, -1, 1], ["mu[1]"], "run opposite to the truth"),
        (lambda mu, _: mu * [1, 1, 2], ["mu[2]"], r"about (1\.9|2|2\.1) times the truth"),
        (lambda mu, _: mu * [0.1, 1, 1], ["mu[0]"], r"about 0\.(09\d|1|11) times the truth"),
        (lambda mu, rng: np.c_[mu[:, :2], rng.normal(size=200)], ["mu[2]"], "learns nothing"),
        (lambda mu, _: mu + np.array([0, 0.5, 0]), ["mu[1]"], r"too high, by about 2\.\d"),
    ],
    ids=["swapped", "opposite", "doubled", "a tenth", "unlearned", "shifted"],
)
def test_a_pattern_is_named(change, variables, words):
    diagnosis = only(run(three, edited(change), 60, keep_draws=False))
    assert (diagnosis.variables, diagnosis.part) == (variables, None)
    assert re.search(words, diagnosis.message)


def test_two_bugs_with_patterns_of_their_own_get_two():
    results = run(three, edited(lambda mu, _: mu * [-1, 1, 3]), 60)
    assert results.verdict.diagnoses["variables"].tolist() == [["mu[0]"], ["mu[2]"]]


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(
    "backend",
    [
        toys.distorted(shift=0.7),
        toys.distorted(scale=0.5),
        toys.distorted(scale=0.15),
        toys.distorted(scale=2),
        toys.first_six,
        lambda data, rng: {"mu": rng.normal(*toys.posterior(data["y"], 100), 99)},
    ],
    ids=["shift", "narrow", "far too narrow", "wide", "rows skipped", "flat prior"],
)
def test_no_cause_is_offered_that_the_evidence_does_not_favour(backend):
    assert only(run(toys.normal, backend, 500)).message.startswith("For mu, ")


@pytest.mark.parametrize("warns", [False, True])
def test_a_region_is_given_and_the_sampler_is_blamed_only_if_it_warns_there(warns):
    def fit(data, rng):
        mean, sd = toys.posterior(data["y"])
        bad = mean < -1
        draws = {"mu": rng.normal(mean + 1.5 * sd * bad, sd, 200)}
        return sbcray.Fit.of_independent(draws, diagnostics={"divergences": int(bad and warns)})

    diagnosis = only(run(toys.normal, fit, 300))
    bound = re.search(r"where mu is small, below about (\S+)\. ", diagnosis.message)
    assert -1.4 < float(bound[1]) < -0.5
    assert diagnosis.part == ("sampler" if warns else None)


def mirrored(rng):
    mu = rng.choice([-1, 1]) * rng.normal(3, 0.2)
    return {"mu": mu}, {}


@pytest.mark.parametrize(("chains", "part"), [(1, None), (2, "sampler")])
def test_chains_that_miss_a_mode_are_named(chains, part):
    def fit(data, rng):
        sides = rng.choice([-1, 1], (chains, 1))
        return sbcray.Fit({"mu": sides * rng.normal(3, 0.2, (chains, 300))})

    diagnosis = only(run(mirrored, fit, 60))
    assert re.search("miss(es)? a mode", diagnosis.message)
    assert diagnosis.part == part


@pytest.mark.slow
@pytest.mark.ci
def test_a_funnel_is_placed_at_small_tau_with_no_screen():
    results = run(diagnoses.schools, Stan(diagnoses.CENTRED_SCHOOLS), 30, keep_draws=False)
    assert only(results).part == "sampler"
    assert "where tau is small" in only(results).message
