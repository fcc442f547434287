"""Simulating from the very model that is fitted."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from sbcray.backends import numpyro_model, pymc_model
from sbcray.errors import SBCError
from sbcray.extras import require
from sbcray.fingerprint import fingerprint
from sbcray.generators import numpyro_forward, pymc_forward
from sbcray.interfaces import Generator, Simulation
from sbcray.levels import Levels
from sbcray.values import NUMBERS_TEXT_TIMES, named_values


class PriorPredictive(Generator):
    """Truths and data from a model's own prior and likelihood.

    The truth is every parameter and deterministic. This checks the sampler, and cannot tell
    whether the model is the one you meant.

    Args:
        model: A PyMC or Bambi model, or a NumPyro model function.
        data: A NumPyro model's arguments, with a placeholder for each observed one.
    """

    def __init__(self, model: Any, data: Mapping[str, Any] | None = None) -> None:
        self._snapshot: pymc_model.Snapshot | None = None
        self.data = named_values({} if data is None else data, "data", NUMBERS_TEXT_TIMES)
        if callable(model) and not inspect.isclass(model) and not pymc_model.is_model(model):
            require("numpyro", extra="numpyro")
            self.model, self.libraries = model, numpyro_model.LIBRARIES
        else:
            self.model, self.libraries = pymc_model.require_model(model), pymc_model.LIBRARIES
            if self.data:
                raise SBCError("A PyMC or Bambi model holds its own data, so it takes no `data`.")

    def prepare(self) -> None:
        if pymc_model.is_model(self.model):
            self._snapshot, self.model = pymc_model.Snapshot(self.model), None

    def fingerprint(self) -> str:
        return self._snapshot.fingerprint if self._snapshot else fingerprint(self.model, self.data)

    def describe(self) -> dict[str, Any]:
        return {"prior": self._snapshot.text} if self._snapshot else {}

    def levels(self) -> Levels:
        return self._snapshot.levels if self._snapshot else {}

    def setup(self) -> None:
        self._forward = (
            pymc_forward.Forward(self._snapshot)
            if self._snapshot
            else numpyro_forward.Forward(self.model, self.data)
        )

    def simulate(self, rng: np.random.Generator) -> Simulation:
        truth, data = self._forward.draw(rng)
        return Simulation(truth, data, coords=self._snapshot.coords if self._snapshot else {})
