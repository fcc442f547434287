"""A Stan program and its data make a whole check."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from sbcray import SBCError, cli
from sbcray.backends.stan.data_file import read_data

HEAD = """data { int J; vector[J] y; vector[J] se; }
parameters { real mu; real<lower=0> tau; vector[J] theta; }
"""
CENTRED = HEAD + "model { PRIORS theta ~ normal(mu, tau); y ~ normal(theta, se); }"
NON_CENTRED = HEAD + "model { PRIORS\ntheta ~ normal(0, 1); y ~ normal(mu + tau * theta, se); }"
PRIORS = "mu ~ normal(0, 5); tau ~ normal(0, 5);"
SCHOOLS = {"J": 8, "y": [28, 8, -3, 7, -1, 1, 18, 12], "se": [15, 10, 16, 11, 9, 11, 10, 18]}


@pytest.fixture
def sbc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.json").write_text(json.dumps(SCHOOLS | {"names": ["A", None]}))

    def command(program, words):
        (tmp_path / "m.stan").write_text(program)
        return CliRunner().invoke(cli.main, words.split())

    return command


CHECK = "check m.stan --data data.json --seed 1 --workers 0"


@pytest.mark.slow
@pytest.mark.parametrize("priors", [PRIORS, ""])
def test_centred_schools_are_blamed_on_the_sampler(sbc, priors):
    verdict = json.loads(sbc(CENTRED.replace("PRIORS", priors), f"{CHECK} -n 25 --json").stdout)
    assert verdict["status"] != "pass"
    assert verdict["diagnoses"][0]["part"] == "sampler"


@pytest.mark.slow
def test_non_centred_schools_pass_and_the_pass_says_what_it_means(sbc):
    result = sbc(NON_CENTRED.replace("PRIORS", PRIORS), f"{CHECK} -n 25 --workers 1")
    assert result.exit_code == 0
    assert "not whether it is the model that you meant" in " ".join(result.stdout.split())


def test_an_improper_prior_leads_to_posterior_sbc_and_the_summary_says_why(sbc):
    program = "data { int J; vector[J] y; }\nparameters { real mu; } model { y ~ normal(mu, 9); }"
    result = sbc(program, CHECK.replace("check", "run") + " -n 25")
    said = " ".join(result.stdout.split())
    assert result.exit_code == 0
    assert "m.stan, line 2, `real mu` has no prior" in said
    assert "This is posterior SBC" in said


def test_check_gives_up_where_the_sampler_mixes_neither_on_the_data_nor_on_replicates(sbc):
    program = """data { int J; vector[J] y; } parameters { real a, b; }
        model { a ~ normal(0, 1000); y ~ normal(b - sin(a), 0.01); }"""
    verdict = json.loads(sbc(program, f"{CHECK} --max-treedepth 2 --json").stdout)
    # Three of three have a chance of 0.000125 at 5%, and two of two have 0.0025.
    assert (verdict["fits"], verdict["diagnoses"][0]["part"]) == (3, "sampler")


def test_a_kept_simulator_finds_a_later_edit(sbc, tmp_path):
    right = NON_CENTRED.replace("PRIORS", PRIORS)
    (tmp_path / "kept.stan").write_text(sbc(right, "simulator m.stan").stdout)
    edited = right.replace("theta ~ normal(0, 1)", "theta ~ normal(0, 2)")
    verdict = json.loads(sbc(edited, f"{CHECK} --simulator kept.stan --json").stdout)
    assert (verdict["status"], verdict["diagnoses"][0]["line"]) == ("fail", 4)


@pytest.mark.slow
def test_a_kept_simulator_may_have_a_prior_to_sample_and_a_response_to_start_from(sbc, tmp_path):
    program = """data { int J; vector[J] y; }
        parameters { real<lower=0, upper=1> a; real<lower=0, upper=1 - a> b; }
        model { y[2:J] ~ normal(10 * b + a * y[1:(J - 1)], 2); }"""
    (tmp_path / "kept.stan").write_text(sbc(program, "simulator m.stan --data data.json").stdout)
    words = f"{CHECK} -n 30 --simulator kept.stan"
    assert sbc(program, words).exit_code == 0
    assert sbc(program.replace(", 2);", ", 1);"), words).exit_code == 1


def test_a_refusal_is_an_error_with_its_line(sbc):
    result = sbc(HEAD + "model {\ntarget += -dot_self(y - mu); }", CHECK)
    assert result.exit_code == 2
    assert "m.stan, line 4" in result.stderr
    assert "--observed" in result.stderr


def test_an_r_dump_is_read_by_columns_and_never_run(tmp_path):
    text = """N <- 3L  # rows
        "x" <-
        c(-1.5e0, Inf,
          2); k <- 3:1
        M <- structure(c(1, 2, 3, 4, 5, 6), .Dim = c(2L, 3L))
        none <- integer(0)
        gap <- c(1, NA)
        code <- exit(1)"""
    (tmp_path / "d.data.R").write_text(text)
    data = read_data(tmp_path / "d.data.R", ["N", "x", "k", "M", "none"])
    assert {name: np.asarray(value).tolist() for name, value in data.items()} == {
        "N": 3,
        "x": [-1.5, np.inf, 2],
        "k": [3, 2, 1],
        "M": [[1, 3, 5], [2, 4, 6]],
        "none": [],
    }
    for name in ("gap", "code"):
        with pytest.raises(SBCError, match=f'"{name}" holds'):
            read_data(tmp_path / "d.data.R", [name])
