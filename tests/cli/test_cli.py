import csv
import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import sbcray
from benchmarks import toys
from examples.simulators import STAN
from sbcray import cli
from sbcray.backends.stan.data_file import read_data
from tests.conftest import run

STUDIES = """
    import os, sbcray
    from benchmarks import toys
    from neighbour import SEED

    print("noise")
    os.write(1, b"native noise")
    right = sbcray.Study(toys.normal, toys.exact, seed=SEED)
    wrong = sbcray.Study(toys.normal, toys.distorted(shift=2), seed=SEED)
"""


@pytest.fixture
def sbc(scripts, monkeypatch):
    scripts.write("studies.py", STUDIES)
    scripts.write("neighbour.py", "SEED = 1")
    monkeypatch.chdir(scripts.folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda *words: CliRunner().invoke(cli.main, list(map(str, words)))


@pytest.mark.parametrize(
    ("name", "n", "code"), [("right", 50, 0), ("wrong", 50, 1), ("right", 3, 3)]
)
def test_the_exit_code_is_the_verdict(sbc, name, n, code):
    ran = sbc("run", f"studies.py:{name}", "-n", n, "--workers", 0, "--store", "s")
    summary = sbc("summary", "s")
    assert (ran.exit_code, summary.exit_code) == (code, code)
    assert ran.stdout == summary.stdout == f"{sbcray.load('s')}\n"


@pytest.mark.slow
def test_json_is_alone_on_standard_output_in_a_real_run_on_ray(sbc, scripts):
    words = "run studies.py:wrong -n 500 --stop-early --json --timeout 60 --report r.html"
    process = scripts.start(sys.executable, "-m", "sbcray", *words.split())
    out, err = process.communicate()
    verdict = json.loads(out)
    assert (process.returncode, verdict["status"]) == (1, "fail")
    assert verdict["p_value"] <= 0.05
    assert verdict["findings"][0]["variable"] == "mu"
    assert verdict["fits"] < 20
    assert "native noise" in err
    assert "too high" in (scripts.folder / "r.html").read_text()


def test_a_stan_model_is_checked_with_no_python(sbc):
    def check(model, *more):
        simulator = [
            "--simulator",
            STAN / "logistic_simulator.stan",
            "--data",
            STAN / "logistic_sizes.json",
        ]
        return sbc(
            "run",
            STAN / model,
            *simulator,
            *["--observed", "y", "--observed", "X", "--seed", "1", "--workers", "0"],
            *more,
        )

    assert check("logistic.stan", "-n", 60).exit_code == 0
    assert check("logistic_two_priors.stan", "-n", 200, "--stop-early").exit_code == 1
    check(
        "logistic.stan",
        *["-n", "1", "--store", "s", "--chains", "3", "--draws", "20", "--variable", "beta[0]"],
    )
    assert sbcray.load("s").fit(0).draws["beta"].shape == (3, 20, 3)
    assert sbcray.load("s").stats["variable"].tolist() == ["beta[0]"]


@pytest.mark.slow
@pytest.mark.ci
def test_check_leads_with_the_line(sbc):
    words = [STAN / "logistic_two_priors.stan", "--simulator", STAN / "logistic_simulator.stan"]
    words += ["--data", STAN / "logistic_sizes.json", "--observed", "X,y", "--seed", "1"]
    result = sbc("check", *words, "--alpha", "0.01", "--json")
    [diagnosis] = json.loads(result.stdout)["diagnoses"]
    assert (result.exit_code, diagnosis["part"], diagnosis["line"]) == (1, "prior", 13)
    assert "logistic_two_priors.stan:13  beta ~ normal(0, 1);" in sbc("check", *words).stdout


def test_an_error_names_the_option_and_not_the_python_argument(sbc, scripts):
    scripts.write("m.stan", "parameters { real mu; } model { mu ~ std_normal(); }")
    scripts.write("sim.stan", "generated quantities { real mu = 0, helper = 1, y = 2; }")
    result = sbc(
        *[
            "run",
            "m.stan",
            "-n",
            "5",
            "--simulator",
            "sim.stan",
            "--observed",
            "y",
            "--workers",
            "0",
        ]
    )
    assert "choose what to rank with --variable." in result.stderr


def test_cmdstans_spellings_of_infinity_and_nan_are_read(tmp_path):
    text = '{"a": [Inf, -Inf, Infinity, "+inf", "-Infinity"], '
    text += '"Inf": [[NaN, "NaN"]], "note": "Inf here"}'
    (tmp_path / "d.json").write_text(text, "utf-8-sig")
    data = read_data(tmp_path / "d.json", ["a", "Inf"])
    assert data["a"] == [np.inf, -np.inf, np.inf, np.inf, -np.inf]
    assert np.isnan(data["Inf"]).all()
    assert "note" not in data


STAN_RUN = "run m.stan -n 5 --simulator sim.stan --observed y,X --data bad.json"


@pytest.mark.parametrize(
    ("words", "file", "message"),
    [
        ("run studies.py -n 5", "", '"right", "wrong". Choose one'),
        ("run absent.py -n 5", "", "absent.py is neither"),
        ("run studies.py:right -n 5 --seed 2", "", "only with a Stan model"),
        ("run studies.py:right -n 5 --report no/r.html", "", "no folder no"),
        ("run bad.py -n 5", "x = 1", "Define one"),
        ("run bad.py -n 5", "\n1 / 0", 'bad.py", line 2'),
        ("run bad.py -n 5", "def", "SyntaxError"),
        ("run m.stan -n 5", "", "declares the data"),
        (STAN_RUN, '{"N": 50,\n "K": 3,}', "line 2"),
        (STAN_RUN, '{"N": 50, "K": 3, "N": 5}', '"N" twice'),
        (STAN_RUN, '{"N": 50}', 'declares the data "K"'),
        (STAN_RUN, '{"N": 50, "K": null}', '"K" holds null'),
        (STAN_RUN, '{"N": 50, "K": 2.5}', "name=K"),
        (STAN_RUN, "[1]", "one object"),
        ("summary .", "", "not an sbcray store"),
        ("summary absent --json", "", "no store at"),
    ],
)
def test_a_mistake_is_a_message_and_exit_code_2(sbc, scripts, words, file, message):
    shutil.copy(STAN / "logistic.stan", "m.stan")
    shutil.copy(STAN / "logistic_simulator.stan", "sim.stan")
    scripts.write("bad.py", file)
    scripts.write("bad.json", file)
    result = sbc(*words.split())
    assert result.exit_code == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert (
        json.loads(result.stdout)["status"] == "error" if "--json" in words else not result.stdout
    )


def test_export_keeps_formulas_as_text_and_numbers_as_numbers(sbc):
    labels = ["=1+1", "+a", "-b", "@c", 'plain, "quoted"']
    backend = {"=cmd": lambda data, rng: {label: rng.normal(-5, 1, 9) for label in labels}}
    results = run(lambda rng: (dict.fromkeys(labels, -1.5), {}), backend, 2, store="s")
    for table, file in (("stats", "s.csv"), ("stats", "s.parquet"), ("fits", "f.csv")):
        assert sbc("export", "s", "-o", file, "--table", table).exit_code == 0
    with open("s.csv", newline="") as file:
        rows = list(csv.DictReader(file))[:5]
    assert [row["variable"] for row in rows] == ["'=1+1", "'+a", "'-b", "'@c", 'plain, "quoted"']
    assert (rows[0]["backend"], rows[0]["truth"], float(rows[0]["mean"])) == (
        "'=cmd",
        "-1.5",
        results.stats["mean"][0],
    )
    pd.testing.assert_frame_equal(pd.read_parquet("s.parquet"), results.stats)
    assert "csv, parquet" in sbc("export", "s", "-o", "s.xlsx").stderr


@pytest.mark.slow
@pytest.mark.ci
def test_the_reading_commands_work_during_a_run_and_start_no_ray(sbc, scripts):
    run(toys.bivariate, toys.right_marginals, 30, store="s")

    output = scripts.run("""
        import pathlib, sys
        from sbcray import cli
        from sbcray.store.writer import writing

        plots = [f"plot s {kind} -o {kind}.svg" for kind in ("ecdf", "pairs", "comparison")]
        with writing(pathlib.Path("s"), None):
            for words in ["show s 3", "report s -o r.html", "export s -o s.csv", *plots]:
                cli.main(words.split(), standalone_mode=False)
        print("ray" in sys.modules)
    """)
    assert "Simulation 3" in output
    assert "mu[1]" in output
    assert output.endswith("False\n")
    assert "<svg" in (scripts.folder / "pairs.svg").read_text()


@pytest.fixture(scope="module")
def plotted(tmp_path_factory):
    """A store with all that any plot needs: two backends, an array and a binary quantity."""

    def generator(rng):
        return {"mu": rng.normal(size=2), "on": rng.integers(2)}, {}

    def prior(data, rng):
        return {"mu": rng.normal(size=(100, 2)), "on": rng.integers(2, size=100)}

    store = tmp_path_factory.mktemp("plotted")
    run(generator, {"a": prior, "b": lambda data, rng: prior(data, rng)}, 12, store=store)
    return store


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("kind", sbcray.plot.__all__)
def test_every_kind_of_plot_is_saved(sbc, scripts, plotted, kind):
    options = ["--backend", "a"] if kind == "pairs" else []
    result = sbc("plot", plotted, kind, "-o", "x.png", *options)
    assert result.exit_code == 0, result.stderr
    assert (scripts.folder / "x.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "shown", "absent"),
    [
        ("ecdf --variable mu --overlay", "<!-- mu", "<!-- on"),
        ("pairs --variable mu --backend b --sim 0", "imulation 0", "<!-- on"),
        ("comparison --variable mu --backend b", "<!-- b: ", "<!-- a: "),
    ],
)
def test_a_plot_follows_its_options(sbc, scripts, plotted, words, shown, absent):
    assert sbc("plot", plotted, *words.split(), "-o", "x.svg").exit_code == 0
    picture = (scripts.folder / "x.svg").read_text("utf-8")
    assert shown in picture
    assert absent not in picture


@pytest.mark.parametrize("words", ["tarp --overlay", "ecdf --sim 0"])
def test_an_option_that_a_plot_lacks_is_refused(sbc, plotted, words):
    result = sbc("plot", plotted, *words.split(), "-o", "x.png")
    assert result.exit_code == 2
    assert "The plot {} has no option {}.".format(*words.split()) in result.stderr


def test_help_loads_no_numerical_library(scripts):
    text = (
        "import sys, sbcray.cli; sbcray.cli.main(['--help'], standalone_mode=False); "
        "print(*sys.modules)"
    )
    assert "numpy" not in scripts.run(text).split()
