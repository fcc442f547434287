"""Simulating only data that look like the real thing."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from sbcray.errors import SBCError, whole_number
from sbcray.interfaces import (
    Backend,
    Cached,
    Generator,
    GeneratorLike,
    Simulation,
    as_generator,
    as_simulation,
    prepared,
)
from sbcray.usercode.arguments import DataRule
from sbcray.usercode.fingerprint import fingerprint


class Rejection(Generator):
    """Redraws until `keep` is true. The model needs no change, as `keep` sees only the data.

    Args:
        generator: What to draw from.
        keep: A function whose arguments name data items, such as ``lambda y: y.max() < 100``.
        most_attempts: The run stops if one simulation takes more than this.
    """

    def __init__(
        self, generator: GeneratorLike, keep: Callable[..., Any], *, most_attempts: int = 50_000
    ) -> None:
        self.generator = as_generator(generator)
        self.keep, self._rule = keep, DataRule(keep, "Rejection's rule")
        self.most_attempts = whole_number(most_attempts, "most_attempts", least=1)
        self.libraries = self.generator.libraries

    def prepare(self) -> None:
        self.generator = prepared(self.generator)
        if self.generator.by_id:
            raise SBCError(
                "Rejection must redraw the truth with the data, and this generator's truths are "
                "fixed. Filter afterwards with results.where."
            )
        self.libraries, self.size = self.generator.libraries, self.generator.size
        self.from_mcmc, self.most_screened = self.generator.from_mcmc, self.generator.most_screened

    def reserve(self, n: int, seed: int, remembered: Cached) -> None:
        self.generator.reserve(n, seed, remembered)

    def setup(self) -> None:
        self.generator = copy.copy(self.generator)
        self.generator.setup()

    def fingerprint(self) -> str:
        return fingerprint(self.generator.fingerprint(), self.keep)

    def describe(self) -> dict[str, Any]:
        return self.generator.describe()

    def levels(self) -> dict[str, str]:
        return self.generator.levels()

    def unconditioned(self) -> Generator | None:
        return self.generator.unconditioned()

    def adapted(self, backend: Backend) -> Backend:
        return self.generator.adapted(backend)

    def simulate(self, rng: np.random.Generator) -> Simulation:
        attempts = 0
        while attempts < self.most_attempts:
            simulation = as_simulation(self.generator.simulate(rng))
            attempts += simulation.attempts
            if self._rule(*simulation):
                simulation.attempts = attempts
                return simulation
        raise SBCError(
            f"Rejection accepted none of {attempts:,} simulations in a row. Loosen the rule, or "
            "move the prior toward the data that it asks for."
        )
