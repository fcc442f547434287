"""Simulating from the very model that is fitted."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sbcray.errors import SBCError
from sbcray.generators.of_model import OfModel
from sbcray.interfaces import Simulation


class PriorPredictive(OfModel):
    """Truths and data from a model's own prior and likelihood.

    The truth is every parameter and deterministic. This checks the sampler, and cannot tell
    whether the model is the one you meant.

    Args:
        model: A PyMC or Bambi model, or a NumPyro model function.
        data: A NumPyro model's arguments, with a placeholder for each observed one.
    """

    def __init__(self, model: Any, data: Mapping[str, Any] | None = None) -> None:
        super().__init__(model, data)
        if not self._model.simulates:
            raise SBCError("This model cannot simulate data. Use PriorDraws, with simulate.")

    def setup(self) -> None:
        self._forward = self._model.forward(self.data)

    def simulate(self, rng: np.random.Generator) -> Simulation:
        truth, data = self._forward.draw(rng)
        return Simulation(truth, data, coords=self._model.coords)
