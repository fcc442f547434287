"""A PyMC or Bambi model's prior as a source of truths."""

from typing import Any

import numpy as np

from sbcray.backends import PyMC
from sbcray.backends.pymc_model import Snapshot
from sbcray.generators.priors import TARGET_ACCEPT
from sbcray.generators.pymc_forward import Forward, NotThePriorError, prior_alone
from sbcray.generators.sampled_truths import SampledTruths
from sbcray.interfaces import prepared
from sbcray.values import Values


class PyMCPrior:
    """Forward-sampled where that is exact, and otherwise fitted."""

    def __init__(self, model: Any) -> None:
        self._snapshot = snapshot = Snapshot(model)
        self.fingerprint, self.text = snapshot.fingerprint, snapshot.text
        self.coords, self.levels = snapshot.coords, snapshot.levels
        self.truths: SampledTruths | None = None
        try:
            Forward(snapshot.open())
        except NotThePriorError:
            backend = PyMC(prior_alone(snapshot.open()), target_accept=TARGET_ACCEPT)
            self.truths = SampledTruths(prepared(backend), {}, "the prior")

    def setup(self) -> None:
        self._forward = Forward(self._snapshot.open(), conditional=self.truths is not None)

    def responses(self) -> list[str]:
        return self._forward.responses

    def draw(self, rng: np.random.Generator) -> tuple[Values, Values]:
        return self._forward.draw(rng, self.truths.truth(rng) if self.truths else None)

    def given(self, truth: Values, data: Values, rng: np.random.Generator) -> Values:
        """The truth without the deterministics that read other data than these."""
        return {
            name: value for name, value in truth.items() if name not in self._forward.reading_data
        }
