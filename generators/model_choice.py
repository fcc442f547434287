"""Simulating from one of several models."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sbcray.backends.evidence.backend import BayesFactor
from sbcray.backends.evidence.choices import (
    MODEL,
    ModelPrior,
    about,
    chances_of,
    names_of,
    prefixed,
)
from sbcray.errors import SBCError, logger, quoted
from sbcray.generators.posterior import Posterior
from sbcray.generators.rejection import Rejection
from sbcray.interfaces import (
    Backend,
    Cached,
    FunctionGenerator,
    Generator,
    GeneratorLike,
    Simulation,
    as_generator,
    as_simulation,
    prepared,
)
from sbcray.usercode.fingerprint import fingerprint


class ModelChoice(Generator):
    """Draws a model, and then simulates from it.

    The truth is the index ``model``, from 0, and that model's own truth as ``"name.parameter"``.

    Args:
        generators: One for each model, by its name. All must give the same data items. A function
            may return an empty truth.
        prior: The models' chances, as a list or by name. By default they are equal.
    """

    def __init__(self, generators: Mapping[str, GeneratorLike], prior: ModelPrior = None) -> None:
        self.prior = chances_of(prior, names_of(generators, "generators"))
        self.generators = {name: as_generator(each) for name, each in generators.items()}
        every = self.generators.values()
        self.libraries = tuple(dict.fromkeys(name for each in every for name in each.libraries))
        if inner := [k for k, each in self.generators.items() if isinstance(each, Rejection)]:
            raise SBCError(
                f"Rejection within {quoted(inner)} would change that model's evidence. Put it "
                "around the ModelChoice, so that the model is drawn again too."
            )
        if any(isinstance(each, Posterior) for each in every):
            raise SBCError("ModelChoice draws each model from its prior, so it takes no Posterior.")

    def prepare(self) -> None:
        self.generators = dict(self.generators)
        for name, generator in self.generators.items():
            with about(name):
                self.generators[name] = prepared(generator)
        every = self.generators.values()
        self.by_id = any(each.by_id for each in every)
        self.from_mcmc = any(each.from_mcmc for each in every)
        self.size = min((each.size for each in every if each.size is not None), default=None)

    def reserve(self, n: int, seed: int, remembered: Cached) -> None:
        for name, generator in self.generators.items():
            with about(name):
                generator.reserve(n, seed, remembered)

    def setup(self) -> None:
        self.generators = {name: copy.copy(each) for name, each in self.generators.items()}
        self._items: dict[str, list[str]] = {}
        for name, generator in self.generators.items():
            with about(name):
                generator.setup()

    def fingerprint(self) -> str:
        each = [(name, g.fingerprint(), self.prior[name]) for name, g in self.generators.items()]
        return fingerprint(type(self), each)

    def describe(self) -> dict[str, Any]:
        models = {name: generator.describe() for name, generator in self.generators.items()}
        remarks = [remark for each in models.values() for remark in each.get("remarks", ())]
        return {"models": models, "model_prior": self.prior, "remarks": [*dict.fromkeys(remarks)]}

    def levels(self) -> dict[str, str]:
        levels: dict[str, str] = {}
        for name, generator in self.generators.items():
            levels |= prefixed(name, generator.levels())
        return levels

    def adapted(self, backend: Backend) -> Backend:
        """With its models in this order, which the index counts."""
        if not isinstance(backend, BayesFactor):
            return backend
        if backend.backends.keys() != self.generators.keys():
            raise SBCError(
                f"ModelChoice has the models {quoted(self.generators)}, but BayesFactor has "
                f"{quoted(backend.backends)}. Give them the same names."
            )
        if not np.allclose([backend.prior[name] for name in self.prior], [*self.prior.values()]):
            logger.warning(
                "ModelChoice has the prior %s, but BayesFactor has %s.", self.prior, backend.prior
            )
        ordered = copy.copy(backend)
        ordered.backends = {k: g.adapted(backend.backends[k]) for k, g in self.generators.items()}
        return ordered

    def simulate(self, rng: np.random.Generator) -> Simulation:
        """Where a model discards data by itself, the choice is made again, as under `Rejection`."""
        attempts = 0
        while True:
            simulation = self._drawn(rng)
            attempts += 1
            if simulation.attempts == 1 or self.by_id:
                simulation.attempts = attempts
                return simulation

    def _drawn(self, rng: np.random.Generator) -> Simulation:
        index = int(rng.choice(len(self.prior), p=list(self.prior.values())))
        name, generator = list(self.generators.items())[index]
        # A function is called directly, since a `Simulation` cannot have an empty truth.
        draw = generator.function if type(generator) is FunctionGenerator else generator.simulate
        with about(name):
            match draw(rng):
                case (dict() as empty, data) if not empty:
                    simulation = Simulation({MODEL: index}, data)
                case returned:
                    own = as_simulation(returned)
                    truth = {MODEL: index} | prefixed(name, own.truth)
                    simulation = replace(own, truth=truth, coords=prefixed(name, own.coords))
        self._require_same_items(name, sorted(simulation.data))
        return simulation

    def _require_same_items(self, name: str, items: list[str]) -> None:
        self._items[name] = items
        for other, theirs in self._items.items():
            if theirs != items:
                raise SBCError(
                    f'The model "{name}" gives the data {quoted(items)}, but "{other}" gives '
                    f"{quoted(theirs)}. Every model is fitted to each data set, so all must give "
                    "the same items, those that they do not use too."
                )
