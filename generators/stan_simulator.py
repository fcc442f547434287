"""Simulating with a Stan program."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sbcray.backends import Stan
from sbcray.backends.mcmc import library_seed
from sbcray.backends.stan.data import with_empty_arrays
from sbcray.backends.stan.derived.running import Runner
from sbcray.backends.stan.derived.simulator import GIVEN
from sbcray.backends.stan.engine import Bound, Engine
from sbcray.backends.stan.model import StanModel
from sbcray.backends.stan.program import StanProgram, StanSource
from sbcray.errors import SBCError, quoted
from sbcray.generators.sampled_truths import SampledTruths
from sbcray.interfaces import Cached, Generator, Simulation
from sbcray.usercode.fingerprint import fingerprint
from sbcray.usercode.output import native_output
from sbcray.values import NUMBERS_TEXT_TIMES, Values, named_values

_MOST_TRIES = 5000


class StanSimulator(Generator):
    """A Stan program whose generated quantities draw both the truth and the data.

    Args:
        program: The path of a Stan file, or its text. If it has parameters, its model block is
            their prior, and they are drawn by MCMC.
        data: The program's own data. They go to the backend too.
            An item such as ``y_given`` may come as ``y``, if that is observed.
        observed: The generated quantities that are data. The others are the truth.
        include_paths: Folders for ``#include``.
    """

    libraries = ("stanli",)
    _last: Bound | None = None
    _truths: SampledTruths | None = None

    def __init__(
        self,
        program: str | os.PathLike[str],
        data: Mapping[str, Any] | None,
        observed: str | Iterable[str],
        *,
        include_paths: Sequence[str | os.PathLike[str]] = (),
    ) -> None:
        self.source = StanSource.of(program, include_paths)
        self.data = named_values({} if data is None else data, "data", NUMBERS_TEXT_TIMES)
        self.observed = [observed] if isinstance(observed, str) else list(observed)

    def prepare(self) -> None:
        program = self.source.read()
        self._engine, self._last = Engine(program), None
        if parameters := program.declared("parameters"):
            self._sample(program, parameters)
        declared = program.declared("generated quantities")
        if unknown := [name for name in self.observed if name not in declared]:
            raise SBCError(
                f"observed has {quoted(unknown)}, but the simulator generates {quoted(declared)}."
            )

    def _sample(self, program: StanProgram, parameters: list[str]) -> None:
        if not program.blocks.get("model"):
            raise SBCError(
                f"This Stan simulator has {quoted(parameters)} as parameters, but no prior. Draw "
                "them in generated quantities, as in `real mu = normal_rng(0, 1);`."
            )
        prior = StanModel(self.source, program.without("generated quantities"))
        sampler = Stan(program.text).of_model(prior)
        self._truths = SampledTruths.of_prior(sampler, self._inputs)
        self._runner = Runner(program.without("model"), self._inputs, program.blocks["model"][0])
        self.by_id = self.from_mcmc = True

    def reserve(self, n: int, seed: int, remembered: Cached) -> None:
        if self._truths:
            self._truths.reserve(n, seed, remembered)

    def fingerprint(self) -> str:
        return fingerprint(self._engine.program.code, self.data, self.observed)

    def describe(self) -> dict[str, Any]:
        return {"program": self._engine.program.text, "observed": self.observed}

    def simulate(self, rng: np.random.Generator) -> Simulation:
        seed = library_seed(rng)
        if self._truths:
            values = self._runner.outputs(seed, self._truths.truth(rng))
        else:
            values = self._engine.typed(self._bound(seed).outputs(seed))
        if values is None:
            raise SBCError(self._cause())
        truth = {name: value for name, value in values.items() if name not in self.observed}
        return Simulation(truth, self.data | with_empty_arrays(values, self.observed))

    @property
    def _inputs(self) -> Values:
        given = {name + GIVEN: self.data[name] for name in self.observed if name in self.data}
        return given | self.data

    def _bound(self, seed: int) -> Bound:
        """Anew only if the seed decides transformed data."""
        if self._last is None or self._engine.program.draws_data:
            self._last = self._engine.bound(self._inputs, seed)
        return self._last

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def _cause(self) -> str:
        """stanli keeps back the error, but gives it if the same code runs as transformed data.

        That draws other random numbers, so it runs until it fails too.
        """
        blocks = dict(self._engine.program.blocks)
        generated = blocks.pop("generated quantities")
        computed = blocks.pop("transformed parameters", ())
        blocks["transformed data"] = blocks.get("transformed data", ()) + computed + generated
        blocks.pop("model", None)
        try:
            engine = Engine(StanProgram.of(blocks))
            with native_output():
                for seed in range(1, _MOST_TRIES):
                    engine.bound(self._inputs, seed)
        except RuntimeError as error:
            return f"The Stan simulator's generated quantities raise an error: {error}"
        except SBCError:  # stanli lacks more in transformed data
            pass
        return (
            "The Stan simulator gave only NaN, which is how Stan reports an error in generated "
            "quantities: an argument out of range, a broken constraint, a reject, or a count too "
            "large for an integer, from a prior that is too wide."
        )
