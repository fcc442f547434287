"""Each extra works by itself, as `make extras` installs it: from the wheel, with no pins."""

import sys
import textwrap

import pytest

from tests.conftest import ROOT, need

pytestmark = pytest.mark.slow

START = """
import numpy as np
import sbcray
from sbcray.backends import Bambi, NumPyro, PyMC, Stan
from sbcray.generators import PriorPredictive

assert "site-packages" in sbcray.__file__

def normal(rng):
    mu = rng.normal()
    return {"mu": mu}, {"y": rng.normal(mu, 1, 3)}

def run(generator, backend, workers=0):
    results = sbcray.Study(generator, backend, seed=1).run(3, workers=workers)
    print(*results.fits["status"])
    return results
"""
STUDIES = {
    "none": """
        results = run(normal, Stan("model.stan"), workers=1)
        sbcray.plot.ecdf_diff(results).savefig("ranks.png")
    """,
    "arviz": """
        import arviz, arviz_plots

        results = run(normal, Stan("model.stan"))
        assert "mu" in arviz.summary(results.fit(0).to_arviz()).index
        assert results.to_arviz()["prior_sbc"]["mu"].size == 3
    """,
    "pymc": """
        import pymc as pm

        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu"), observed=np.zeros(3))
        run(PriorPredictive(model), PyMC(model))
    """,
    "bambi": """
        import bambi, pandas

        priors = {"Intercept": bambi.Prior("Normal", mu=0, sigma=1), "sigma": 1}
        model = bambi.Model("y ~ 1", pandas.DataFrame({"y": [0.0, 1, 2]}), priors=priors)
        run(PriorPredictive(model), Bambi(model))
    """,
    "numpyro": """
        from numpyro import distributions as dist, plate, sample

        def model(y):
            mu = sample("mu", dist.Normal())
            shift = sample("shift", dist.Bernoulli(0.5), infer={"enumerate": "parallel"})
            with plate("rows", 3):
                sample("y", dist.Normal(mu + shift), obs=y)

        run(PriorPredictive(model, {"y": np.zeros(3)}), NumPyro(model, chains=1))
    """,
}
STAN = (
    "data { vector[3] y; } parameters { real mu; } model { mu ~ std_normal(); y ~ normal(mu, 1); }"
)


@pytest.mark.parametrize("extra", STUDIES)
def test_a_small_study_runs(extra, scripts):
    python = ROOT / f"build/extras/3.{sys.version_info.minor}/{extra}/bin/python"
    need(python.exists(), "`make extras`")
    del scripts.environment["PYTHONPATH"], scripts.environment["PYTHONDONTWRITEBYTECODE"]
    scripts.write("model.stan", STAN)
    script = scripts.write("study.py", START + textwrap.dedent(STUDIES[extra]))
    assert scripts.output(python, script).split() == ["ok"] * 3
