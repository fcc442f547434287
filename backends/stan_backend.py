"""What the two Stan backends share."""

import os
from collections.abc import Sequence
from typing import Any

from sbcray.backends.fits import true_point
from sbcray.backends.mcmc import MCMC, Budget
from sbcray.backends.stan_program import StanProgram, StanSource
from sbcray.errors import SBCError
from sbcray.fingerprint import fingerprint
from sbcray.interfaces import Fit
from sbcray.values import Values

STAN_STATS = {
    "diverging": "divergent__",
    "tree_depth": "treedepth__",
    "energy": "energy__",
    "lp": "lp__",
}


class StanBackend(MCMC):
    program: StanProgram

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        include_paths: Sequence[str | os.PathLike[str]] = (),
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.source = StanSource.of(model, include_paths)

    def prepare(self) -> None:
        self.program = self.source.read()
        if self.options.get("save_warmup"):
            raise SBCError("save_warmup would mix warm-up into the draws that are ranked.")

    def fingerprint(self) -> str:
        return fingerprint(type(self), self.program.code, self.settings())

    def describe(self) -> dict[str, Any]:
        return self.settings() | {"program": self.program.text}

    def parameters(self) -> list[str]:
        return self.program.declared("parameters")

    def hurries(self, budget: Budget) -> bool:
        """Whether to leave the unit metric early.

        Stan keeps it for a hundred iterations, and where scales differ their deep trees cost as
        much as the rest of a short fit. The last budget, and a user's own settings, get Stan as it
        comes.
        """
        return budget in self.budgets[:-1] and not self.options

    def true_parameters(self, truth: Values, fit: Fit) -> Values | None:
        """The truth of the parameters block, if it fixes the point that the sampler would be at.

        A unit vector does not: Stan gives it a hidden length, on which the density depends.
        """
        hidden = "unit_vector" in self.program.blocks.get("parameters", "")
        return None if hidden else true_point(self.parameters(), truth, fit)
