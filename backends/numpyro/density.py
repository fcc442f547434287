"""A NumPyro model's log density for one data set."""

from typing import Any

import numpy as np

from sbcray.backends.numpyro.programs import Program
from sbcray.backends.numpyro.sites import ModelFunction, trace_of
from sbcray.model import Density
from sbcray.values import Values


class NumPyroDensity(Density):
    def __init__(self, program: Program, data: Values) -> None:
        self._program, self._data, self.parameters = program, data, program.parameters

    def of_point(self, point: Values) -> float:
        point = {name: np.asarray(value, float) for name, value in point.items()}
        sums_out = bool(self._program.summed_out)
        return float(self._program.call(_log_density, (sums_out,), self._data, point))


def _log_density(sums_out: bool, model: ModelFunction, point: Values) -> Any:
    """As NUTS has it, with the Jacobian. Minus infinity outside the support."""
    import jax
    from numpyro import handlers
    from numpyro.infer import util

    unconstrained = util.unconstrain_fn(handlers.seed(model, 0), (), {}, point)
    if sums_out:
        energy = util.initialize_model(jax.random.key(0), model).potential_fn(unconstrained)
    else:
        energy = util.potential_energy(model, (), {}, unconstrained)
    # Unconstraining would take weights that sum to 2 for a simplex, and never look at the last.
    sites = trace_of(model, data=point)
    inside = [jax.numpy.all(sites[name]["fn"].support(value)) for name, value in point.items()]
    return jax.numpy.where(jax.numpy.array(inside).all(), -energy, -np.inf)
