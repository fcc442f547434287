"""Posterior SBC: calibration in the region of the data that were really observed.

Säilynoja, Schmitt, Bürkner and Vehtari (2025), arXiv 2502.03279.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sbcray.backends import PyMC
from sbcray.backends.mcmc import MCMC
from sbcray.backends.pymc_data import DataSlots
from sbcray.errors import SBCError, quoted
from sbcray.fingerprint import fingerprint
from sbcray.generators.pymc_exactness import require_independent_rows
from sbcray.generators.pymc_forward import Forward
from sbcray.generators.sampled_truths import SampledTruths
from sbcray.interfaces import BackendLike, Generator, Remembered, Simulation, as_backend, prepared
from sbcray.values import NUMBERS_TEXT_TIMES, Values, copied, named_values


class Posterior(Generator):
    """Truths from the posterior of the observed data; each fit gets those plus simulated data.

    Args:
        backend: Fits the observed data. Usually the one that is being checked.
        observed: The real data. For `PyMC`, by default those that the model was built with.
        simulate: ``simulate(draw, observed, rng)`` returns the items that grow. Each array is
            appended to the observed one, and each whole number, such as ``N``, is added. For
            `PyMC`, None simulates the observed design once more from the likelihood.
    """

    by_id = True

    def __init__(
        self,
        backend: BackendLike,
        observed: Mapping[str, Any] | None = None,
        simulate: Callable[[Values, Values, np.random.Generator], Mapping[str, Any]] | None = None,
    ) -> None:
        self.backend, self.function = as_backend(backend), simulate
        self.libraries = self.backend.libraries
        if (observed is None or simulate is None) and not isinstance(self.backend, PyMC):
            raise SBCError("Posterior needs the observed data, and simulate(draw, observed, rng).")
        self.observed = named_values(
            {} if observed is None else observed, "data", NUMBERS_TEXT_TIMES
        )

    def prepare(self) -> None:
        self.backend = prepared(self.backend)
        if isinstance(self.backend, PyMC):
            gaps = [each.name for each in self.backend.snapshot.gaps]
            if gaps and self.function is None:
                raise SBCError(
                    f"The model imputes entries of {quoted(gaps)}, which fixes its size, so "
                    "Posterior cannot add to it. Build the model with the complete rows."
                )
            self.observed = DataSlots(self.backend.snapshot).completed(self.observed)
        self._truths = SampledTruths(self.backend, self.observed, "the observed data")

    def fingerprint(self) -> str:
        return fingerprint(self.backend.fingerprint(), self.observed, self.function)

    def reserve(self, n: int, seed: int, remembered: Remembered) -> None:
        self._truths.reserve(n, seed, remembered)

    def setup(self) -> None:
        if self.function is None and isinstance(self.backend, PyMC):
            self._forward = Forward(self.backend.snapshot, conditional=True, data=self.observed)
            doubled = self._appended(self._rows(self.observed))
            require_independent_rows(self.backend.snapshot, self.observed, doubled)

    def simulate(self, rng: np.random.Generator) -> Simulation:
        draw, observed = self._truths.truth(rng), self.observed
        if self.function:
            new = self.function(copied(draw), copied(observed), rng)
        else:
            _, simulated = self._forward.draw(rng, draw)
            new = self._rows(simulated)
        new = named_values(new, "simulated data", NUMBERS_TEXT_TIMES)
        unknown = [name for name in new if name not in observed]
        if unknown:
            raise SBCError(
                f"simulate returned {quoted(unknown)}, but the observed data has "
                f"{quoted(observed)}."
            )
        # What is computed from the data would have one value in the truth and another in the fit.
        parameters = self.backend.parameters() if isinstance(self.backend, MCMC) else None
        truth = {name: draw[name] for name in parameters or draw if name in draw}
        return Simulation(truth, self._appended(new))

    def _rows(self, data: Values) -> Values:
        """The responses, and the covariates that have a row for each."""
        lengths = {np.shape(data[name])[:1] for name in self._forward.responses}
        items = {name: value for name, value in data.items() if name in self.observed}
        return {name: value for name, value in items.items() if np.shape(value)[:1] in lengths}

    def _appended(self, new: Values) -> Values:
        grown = {name: _joined(name, self.observed[name], value) for name, value in new.items()}
        return self.observed | grown


def _joined(name: str, observed: Any, new: Any) -> Any:
    if isinstance(observed, int) and isinstance(new, int):
        return observed + new
    if (
        not np.ndim(observed)
        or np.ndim(new) != np.ndim(observed)
        or np.shape(new)[1:] != np.shape(observed)[1:]
    ):
        raise SBCError(
            f'The simulated "{name}" has shape {np.shape(new)}, which cannot be appended to the '
            f"observed one's {np.shape(observed)}."
        )
    return np.concatenate([observed, new])
