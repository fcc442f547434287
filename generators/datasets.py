"""Simulations that were made elsewhere."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sbcray.errors import SBCError, within
from sbcray.interfaces import Generator, Simulation, as_simulation
from sbcray.streams import sim_of
from sbcray.usercode.fingerprint import fingerprint


class Datasets(Generator):
    """Simulation i is the i-th of `pairs`, each a ``(truth, data)`` or a `Simulation`."""

    by_id = True

    def __init__(self, pairs: Iterable[Any]) -> None:
        self.simulations = []
        for index, pair in enumerate(pairs):
            with within(f"Data set {index}"):
                self.simulations.append(as_simulation(pair))
        if not self.simulations:
            raise SBCError("Datasets needs at least one (truth, data) pair.")
        self.size = len(self.simulations)

    def fingerprint(self) -> str:
        return fingerprint(*map(tuple, self.simulations))

    def simulate(self, rng: np.random.Generator) -> Simulation:
        return self.simulations[sim_of(rng)]
