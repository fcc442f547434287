"""PyMC models in worker processes, and across runs."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py

from benchmarks import toys
from sbcray.backends import PyMC
from sbcray.interfaces import prepared
from tests.backends.pymc.test_pymc import normal_model
from tests.conftest import run

pytestmark = pytest.mark.slow


@pytest.mark.pymc6
def test_workers_find_the_exact_posterior():
    results = run(toys.normal, PyMC(normal_model()), 20, workers=2)
    exact = [results.fit(sim).data["y"].sum() / 11 for sim in range(20)]
    # The posterior's sd is 0.3, so this is five standard errors even at an ESS of 100.
    np.testing.assert_allclose(results.select("mu").stats["mean"], exact, atol=0.15)


def test_numbas_threads_in_the_driver_do_not_stop_a_bayes_factor_study(scripts):
    output = scripts.run("""
        import numba, numpy as np, pymc as pm, sbcray
        from sbcray.backends import BayesFactor, PyMC
        from sbcray.generators import ModelChoice, PriorPredictive

        numba.get_num_threads()  # which starts them
        models = {}
        for name, sd in (("narrow", 1), ("wide", 3)):
            with pm.Model() as models[name]:
                pm.Normal("y", pm.Normal("mu", 0, sd), observed=np.zeros(3))
        generator = ModelChoice({name: PriorPredictive(model) for name, model in models.items()})
        backend = BayesFactor({name: PyMC(model) for name, model in models.items()})
        print(*sbcray.Study(generator, backend, seed=1).run(2, workers=1).fits["status"])
    """)
    assert output.split() == ["ok", "ok"]


def test_only_a_model_that_calls_the_users_python_may_read_a_file():
    @wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def emulated(mu):
        return mu + np.load("weights.npy")

    with pm.Model() as emulator:
        pm.Normal("y", emulated(pm.Normal("mu")), observed=np.zeros(10))
    assert prepared(PyMC(emulator, "pymc")).as_model().calls_user_code
    assert not prepared(PyMC(normal_model())).as_model().calls_user_code
