"""Simulating from the very model that is fitted."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sbcray.generators.of_model import DataOrFile, OfModel, names_of
from sbcray.generators.sampled_truths import SampledTruths
from sbcray.interfaces import Generator, Simulation
from sbcray.model import Derived
from sbcray.usercode.fingerprint import fingerprint


class PriorPredictive(OfModel):
    """Truths and data from a model's own prior and likelihood.

    The truth is every parameter and deterministic. This checks the sampler, and cannot tell
    whether the model is the one you meant.

    Args:
        model: A Stan program, as a path, text or `Stan`; a PyMC or Bambi model; or a NumPyro model
            function.
        data: A Stan program's data, as a dict or the path of a file; or a NumPyro model's
            arguments. The responses among them are placeholders.
        observed: The data of a Stan program that are responses. By default, all that its statements
            give a density to.
    """

    def __init__(
        self,
        model: Any,
        data: DataOrFile | None = None,
        *,
        observed: str | Iterable[str] | None = None,
    ) -> None:
        super().__init__(model, data)
        self.observed = names_of(observed, self._model.derives)

    def prepare(self) -> None:
        super().prepare()
        if self._model.derives and not self._derived:  # a prepared copy keeps its own
            self._derived = self._model.derived(self.data, self.observed, replicates=False)
        if self._derived and self._derived.sampled:
            sampler = self._backend.of_model(self._derived.sampled)
            self._truths = SampledTruths.of_prior(sampler, self.data)
            self.by_id = self.from_mcmc = True

    def fingerprint(self) -> str:
        own = super().fingerprint()
        return fingerprint(own, self.observed) if self.observed else own

    def describe(self) -> dict[str, Any]:
        return {"remarks": self._derived.remarks} if self._derived else super().describe()

    def unconditioned(self) -> Generator | None:
        if not self._derived or self._truths:  # nothing is drawn again
            return self
        return _PriorAlone(self._derived) if self._derived.draws_prior else None

    def setup(self) -> None:
        if not self._derived:
            self._forward = self._model.forward(self.data)

    def simulate(self, rng: np.random.Generator) -> Simulation:
        if self._derived:
            parameters = self._truths.truth(rng) if self._truths else None
            truth, data, attempts = self._derived.simulate(rng, parameters)
            return Simulation(truth, data, attempts=attempts)
        truth, data = self._forward.draw(rng)
        return Simulation(truth, data, coords=self._model.coords)


class _PriorAlone(Generator):
    keeps_all = True

    def __init__(self, derived: Derived) -> None:
        self._derived = derived

    def simulate(self, rng: np.random.Generator) -> Simulation:
        return Simulation(self._derived.prior_truth(rng), {})
