"""Simulating from one of several models."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sbcray.backends.evidence import choices
from sbcray.backends.evidence.backend import BayesFactor
from sbcray.backends.evidence.choices import MODEL, ModelPrior, about, prefixed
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
)
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import Values, same_values

_TRIALS = 10


class ModelChoice(Generator):
    """Draws a model, and then simulates from it.

    The truth is the index ``model``, from 0, and that model's own truth as ``"name.parameter"``.

    Args:
        generators: One for each model, by its name. All must draw the same data items, but a fixed
            one need come from only one of them. A function may return an empty truth.
        prior: The models' chances, as a list or by name. By default they are equal.
    """

    def __init__(self, generators: Mapping[str, GeneratorLike], prior: ModelPrior = None) -> None:
        self.prior = choices.chances_of(prior, choices.names_of(generators, "generators"))
        self.generators = {name: as_generator(each) for name, each in generators.items()}
        every = self.generators.values()
        self.libraries = choices.libraries_of(self.generators)
        if inner := [k for k, each in self.generators.items() if isinstance(each, Rejection)]:
            raise SBCError(
                f"Rejection within {quoted(inner)} would change that model's evidence. Put it "
                "around the ModelChoice, so that the model is drawn again too."
            )
        if any(isinstance(each, Posterior) for each in every):
            raise SBCError("ModelChoice draws each model from its prior, so it takes no Posterior.")

    def prepare(self) -> None:
        self.generators = choices.each_prepared(self.generators)
        every = self.generators.values()
        self.by_id = any(each.by_id for each in every)
        self.from_mcmc = any(each.from_mcmc for each in every)
        self.size = min((each.size for each in every if each.size is not None), default=None)

    def reserve(self, n: int, seed: int, remembered: Cached) -> None:
        for name, generator in self.generators.items():
            with about(name):
                generator.reserve(max(n, 1), seed, remembered)  # `setup` looks at the first

    def setup(self) -> None:
        self.generators = {name: copy.copy(each) for name, each in self.generators.items()}
        for name, generator in self.generators.items():
            with about(name):
                generator.setup()
        self._shared = self._shared_items()

    def fingerprint(self) -> str:
        each = [(name, g.fingerprint(), self.prior[name]) for name, g in self.generators.items()]
        return fingerprint(type(self), each)

    def describe(self) -> dict[str, Any]:
        models = {name: generator.describe() for name, generator in self.generators.items()}
        remarks = [remark for each in models.values() for remark in each.get("remarks", ())]
        return {"models": models, "model_prior": self.prior, "remarks": [*dict.fromkeys(remarks)]}

    def levels(self) -> dict[str, str]:
        return choices.levels_of(self.generators)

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
        names, chances = list(self.prior), list(self.prior.values())
        attempts = 0
        while True:
            attempts += 1
            drawn = self._drawn(names[rng.choice(len(names), p=chances)], rng)
            if drawn.attempts == 1 or self.by_id:
                return replace(drawn, data=self._shared | drawn.data, attempts=attempts)

    def _drawn(self, name: str, rng: np.random.Generator) -> Simulation:
        generator, index = self.generators[name], {MODEL: list(self.generators).index(name)}
        # A function is called directly, since a `Simulation` cannot have an empty truth.
        draw = generator.function if type(generator) is FunctionGenerator else generator.simulate
        with about(name):
            match draw(rng):
                case (dict() as truth, data) if not truth:
                    return Simulation(index, data)
                case returned:
                    own = as_simulation(returned)
        return replace(
            own, truth=index | prefixed(name, own.truth), coords=prefixed(name, own.coords)
        )

    def _shared_items(self) -> Values:
        """The fixed data that only some models give. Every model is fitted to each data set."""
        rng = np.random.default_rng(0)
        firsts = {name: self._drawn(name, rng).data for name in self.generators}
        common = set.intersection(*map(set, firsts.values()))
        shared: Values = {}
        for name, data in firsts.items():
            own = {item: value for item, value in data.items() if item not in common}
            for _ in range(_TRIALS if own else 0):
                again = self._drawn(name, rng).data
                if varying := [k for k in own if not same_values({k: own[k]}, {k: again.get(k)})]:
                    raise SBCError(
                        f'The model "{name}" draws the data {quoted(varying)}, and another does '
                        "not. Every model is fitted to each data set, so all must draw the same "
                        "items, those that they do not use too."
                    )
            shared |= own
        return shared
