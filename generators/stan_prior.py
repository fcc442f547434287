"""A Stan program's prior as a source of truths."""

from typing import Any

import numpy as np

from sbcray.backends import Stan
from sbcray.backends.mcmc import library_seed
from sbcray.backends.stanli_engine import run_once
from sbcray.errors import SBCError
from sbcray.fingerprint import fingerprint
from sbcray.generators.priors import TARGET_ACCEPT
from sbcray.generators.sampled_truths import SampledTruths
from sbcray.interfaces import Coords, prepared
from sbcray.levels import Levels
from sbcray.values import Values

_MOST_PROBED = 200


class StanPrior:
    """A program, and the data that switch its likelihood off."""

    def __init__(self, backend: Stan, data: Values) -> None:
        self._backend, self._data = prepared(backend), data
        self._backend.target_accept = backend.target_accept or TARGET_ACCEPT
        program = self._backend.program
        self.fingerprint = fingerprint(self._backend.fingerprint(), data)
        switches = ", ".join(f"{k} = {v}" for k, v in data.items() if not np.ndim(v))
        self.text = f"{program.text.strip()}\n// with {switches or 'its data'}"
        self.coords: Coords = {}
        self.levels: Levels = {}
        self._refuse_improper()
        self.truths: SampledTruths | None = SampledTruths(self._backend, data, "the prior")

    def setup(self) -> None: ...

    def responses(self) -> list[str]:
        return []

    def draw(self, rng: np.random.Generator) -> tuple[Values, Values]:
        assert self.truths
        return self.truths.truth(rng), {}

    def given(self, truth: Values, data: Values, rng: np.random.Generator) -> Values:
        """The truth with whatever the program computes from it computed on the new data."""
        blocks = self._backend.program.blocks
        if not blocks.keys() & {"transformed parameters", "generated quantities"}:
            return truth
        parameters = {name: truth.get(name, np.empty(0)) for name in self._backend.parameters()}
        model = self._backend.engine.bound(self._data | data, seed := library_seed(rng))
        outputs = run_once(model, seed, model.unconstrain(parameters))
        return truth | {name: value for name, value in outputs.items() if name not in parameters}

    def _refuse_improper(self) -> None:
        """Look for an axis along which the prior is flat. Other faults show as non-convergence."""
        try:
            model = self._backend.engine.bound(self._data, 1)
        except RuntimeError as error:
            raise SBCError(f"The Stan program refuses the prior's data: {error}") from None
        origin = np.zeros(size := model.n_unconstrained)

        def density(position: Any) -> float:
            try:
                return float(model.log_prob_grad(position)[0])
            except RuntimeError:
                return -np.inf

        for axis in np.unique(np.linspace(0, size - 1, min(size, _MOST_PROBED)).astype(int)):
            step = np.eye(1, size, axis)[0]
            rise = density(60 * step) - density(30 * step)
            # A flat prior on a positive parameter rises with the Jacobian of its log.
            if np.isclose(rise, [0, 30], atol=1e-6).any():
                before, after = (run_once(model, 1, x) for x in (origin, step / 10))
                name = next(k for k in before if not np.allclose(before[k], after[k]))
                raise SBCError(
                    f'The prior of "{name}" is improper, so no truth can be drawn from it. '
                    "Give it a proper prior, outside the part that the data switch off."
                )
