"""A real Windows Python, under Wine."""

import re
import shutil

import numpy as np
import pytest

import sbcray
from benchmarks import toys
from tests.conftest import ROOT, Scripts, need

pytestmark = pytest.mark.slow

STAN_STUDY = """
    import sys, sbcray
    from benchmarks.toys import normal

    program = '''
        data { vector[10] y; }
        parameters { real mu; }
        model { mu ~ std_normal(); y ~ normal(mu, 1); }
    '''
    backend = sbcray.backends.Stan(program, chains=2, warmup=200, draws=500)
    study = sbcray.Study(normal, backend, store="störe", seed=1)
    study.run(10, workers=0)
    print(sys.platform, study.run(20, workers=2))
"""


@pytest.fixture
def python():
    need(shutil.which("wine") and (ROOT / ".wine/.installed").exists(), "Wine, and `make wine`")
    return ROOT / "tools/wine-python"


def test_a_stan_study_finds_the_exact_posterior_and_its_store_opens_here(python, scripts):
    assert scripts.output(python, scripts.write("study.py", STAN_STUDY).name).startswith("win32")
    results = sbcray.load(scripts.folder / "störe")
    simulations = sbcray.Study(toys.normal, toys.exact, seed=1).simulations(20)
    stats = results.select("mu").stats
    np.testing.assert_allclose(stats["truth"], [one.truth["mu"] for one in simulations])
    # The posterior's sd is 0.3, so this is five standard errors even at an ESS of 100.
    exact = [one.data["y"].sum() / 11 for one in simulations]
    np.testing.assert_allclose(stats["mean"], exact, atol=0.15)


def test_the_portable_tests_pass(python):
    options = ["-q", "-p", "no:cacheprovider", "-p", "tests.without_ray", "@tests/portable.txt"]
    process = Scripts(ROOT).start(python, "-m", "pytest", *options)
    output = "".join(process.communicate(timeout=900))
    assert process.returncode == 0, output
    assert int(re.search(r"(\d+) passed", output)[1]) > 40
