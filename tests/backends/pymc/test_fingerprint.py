"""Whatever a PyMC model computes with is in its fingerprint, and nothing else is."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import wrap_py
from pytensor.graph import Apply, Op
from pytensor.scalar import UnaryScalarOp, upgrade_to_float
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from sbcray.backends.pymc.snapshot import Snapshot

Y = np.zeros(3)


class Scaled(Op):
    __props__ = ()

    def __init__(self, k):
        self.k = k

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(self.k * inputs[0])


class ScaledScalar(UnaryScalarOp):
    nin = 1
    name = "scaled"
    output_types_preference = staticmethod(upgrade_to_float)

    def __init__(self, k):
        self.k = k

    def impl(self, x):
        return self.k * x


def wrapped(k):
    return wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(k * x))


def simulator(mu, draw=1, **options):
    def simulate(rng, mu, size):
        return rng.normal(mu, draw, size)

    pm.Simulator("s", simulate, mu, observed=Y, **options)
    return mu


def ode(mu, k=1, times=(1.0, 2.0, 3.0)):
    equation = pm.ode.DifferentialEquation(
        lambda y, t, p: k * p[0] * y[0], np.array(times), n_states=1, n_theta=1
    )
    return equation([1.0], [mu])[:, 0]


def scan(mu, step):
    return pytensor.scan(lambda x: step(x), outputs_info=mu, n_steps=3, return_updates=False)


def inner_graph(mu, k):
    x = pt.dscalar()
    return OpFromGraph([x], [wrapped(k)(x)])(mu)


def custom(mu, **functions):
    return pm.CustomDist("c", mu, **{"logp": lambda c, mu: -((c - mu) ** 2)} | functions)


def interpolated(k):
    x = np.linspace(0, 1, 200)
    return pm.Interpolated("i", x, 1 + k * x)


MEANS = {
    "Simulator": lambda mu, k: simulator(mu, k),
    "Simulator's epsilon": lambda mu, k: simulator(mu, epsilon=k),
    "Simulator's summary": lambda mu, k: simulator(mu, sum_stat=lambda y: k * y),
    "Simulator's distance": lambda mu, k: simulator(mu, distance=lambda e, a, b: -k * abs(a - b)),
    "wrapped function": lambda mu, k: wrapped(k)(mu),
    "Op": lambda mu, k: Scaled(k)(mu),
    "Blockwise": lambda mu, k: Blockwise(Scaled(k), signature="()->()")(mu + Y),
    "Elemwise": lambda mu, k: Elemwise(ScaledScalar(k))(mu),
    "ODE": lambda mu, k: ode(mu, k),
    "ODE's times": lambda mu, k: ode(mu, times=(1.0, 2.0, 3.0 + k)),
    "scan": lambda mu, k: scan(mu, wrapped(k)),
    "OpFromGraph": inner_graph,
    "CustomDist's logp": lambda mu, k: custom(mu, logp=lambda c, mu: -k * (c - mu) ** 2),
    "CustomDist's random": lambda mu, k: custom(mu, random=lambda mu, rng, size: k * rng.normal()),
    "CustomDist's dist": lambda mu, k: custom(mu, dist=lambda mu, size: pm.Normal.dist(mu, k)),
    "CustomDist's start": lambda mu, k: custom(mu, support_point=lambda rv, size, mu: k * mu),
    "Interpolated": lambda mu, k: interpolated(k),
    "Truncated": lambda mu, k: pm.Truncated("t", pm.Gamma.dist(2, 1), upper=k),
    "initval": lambda mu, k: pm.Normal("n", initval=k),
}


def build(case, k):
    with pm.Model() as model:
        pm.Normal("y", MEANS[case](pm.Normal("mu"), k), observed=Y)
    return model


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("case", MEANS)
@pytest.mark.filterwarnings("ignore")
def test_a_value_inside_an_op_counts_and_having_run_the_model_does_not(case):
    model = build(case, 2.0)
    before = Snapshot(model).fingerprint
    assert Snapshot(build(case, 3.0)).fingerprint != before
    used = build(case, 2.0)
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        used.compile_logp()(used.initial_point())
    assert Snapshot(used).fingerprint == before


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_another_process_finds_the_same_fingerprints(scripts):
    found = scripts.run("""
        from tests.backends.pymc.test_fingerprint import MEANS, Snapshot, build
        print(*[Snapshot(build(case, 2.0)).fingerprint for case in reversed(MEANS)])
    """).split()
    expected = {case: Snapshot(build(case, 2.0)).fingerprint for case in MEANS}
    assert dict(zip(reversed(MEANS), found, strict=True)) == expected
