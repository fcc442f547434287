"""Each private part of PyMC and PyTensor that sbcray uses is still there, and needed."""

import pickle

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.smc.kernels import IMH
from pytensor.compile.ops import wrap_py

from sbcray.backends.pymc import internals
from sbcray.backends.pymc.graph import uncompiled


def test_a_custom_density_is_lost_in_a_pickle_until_its_rules_are_registered():
    variable = pm.CustomDist.dist(logp=lambda x: -3 * x)
    kind = type(variable.owner.op)
    rules = internals.custom_rules([kind])
    members = {key: value for key, value in vars(kind).items() if not key.startswith("_abc")}
    unpickled = type(kind.__name__, kind.__bases__, members)  # as another process makes it
    with pytest.raises(NotImplementedError):
        pm.logp(unpickled()(), 2.0)
    internals.register_rules({unpickled: rules[kind]})
    assert pm.logp(unpickled()(), 2.0).eval(mode="FAST_COMPILE") == -6


def test_a_wrapped_function_pickles_by_value_only_when_asked():
    op = wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(3 * x))
    with internals.wrapped_functions_by_value():
        copy = pickle.loads(cloudpickle.dumps(op))
    assert copy(pt.constant(2.0, dtype="float64")).eval(mode="FAST_COMPILE") == 6
    with pytest.raises(pickle.PicklingError):
        cloudpickle.dumps(op)


def test_the_default_transform_tells_a_distributions_support():
    assert internals.default_transform(pm.Gamma.dist(1, 1)).name == "log"
    assert internals.default_transform(pm.Normal.dist()) is None


def test_smc_starts_as_its_public_route_does_but_links_nothing():
    with pm.Model() as model, uncompiled():
        pm.Normal("y", pm.Normal("mu"), observed=1.0)
        ours, theirs = IMH(3, model=model), IMH(3, model=model)
    population, linked = {"mu": np.arange(3.0)}, ours.likelihood_logp_func
    internals.start_smc(ours, population, np.random.default_rng(0))
    theirs.initialize(population, np.random.default_rng(0))
    assert ours.likelihood_logp_func is linked
    for name, value in vars(theirs).items():
        if isinstance(value, np.ndarray | float | int):
            np.testing.assert_array_equal(getattr(ours, name), value, err_msg=name)


@pytest.mark.slow
@pytest.mark.pymc6
def test_nutpie_loads_arviz_only_when_it_first_converts_a_trace(scripts):
    output = scripts.run("""
        import sys
        from sbcray.backends.pymc.internals import import_nutpie

        import_nutpie()
        print("arviz" in sys.modules)
        print(sys.modules["nutpie.sample"].arviz.from_dict is __import__("arviz").from_dict)
    """)
    # The nutpie that goes with PyMC 5 names ArviZ's classes as it is imported.
    assert output.split() == [str(pm.__version__.startswith("5.")), "True"]


def test_numba_takes_the_plain_error_and_caches_no_name_of_ours(scripts):
    output = scripts.run("""
        import numba, numpy as np
        from sbcray.backends.pymc.internals import plain_shape_errors

        @numba.njit(cache=True)
        def assign(a, b):
            a[:] = b

        with plain_shape_errors():
            try:
                assign(np.zeros(2), np.zeros(3))
            except ValueError as error:
                print(error)
    """)
    assert "a slice of another shape" in output
    [entry] = scripts.folder.rglob("*.nbc")
    assert b"sbcray" not in entry.read_bytes()
