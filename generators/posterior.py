"""Posterior SBC: calibration in the region of the data that were really observed.

Säilynoja, Schmitt, Bürkner and Vehtari (2025), arXiv 2502.03279.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from sbcray.backends import MCMC
from sbcray.errors import SBCError, quoted
from sbcray.generators.of_model import DataOrFile, FromModel, names_of
from sbcray.generators.sampled_truths import SampledTruths
from sbcray.interfaces import BackendLike, Cached, Simulation, as_backend, prepared
from sbcray.records import Doubt
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import NUMBERS_TEXT_TIMES, Values, copied, named_values


class Posterior(FromModel):
    """Truths from the posterior of the observed data; each fit gets those plus simulated data.

    Args:
        backend: Fits the observed data. Usually the one that is being checked.
        observed: The real data. For `PyMC`, by default those that the model was built with. For
            Stan, also the path of a data file.
        simulate: ``simulate(draw, observed, rng)`` returns the items that grow. Each array is
            appended to the observed one, and each whole number, such as ``N``, is added. For
            `PyMC` and Stan, None simulates the observed design once more from the likelihood.
        responses: The data of a Stan program that are replicated, where it has no `simulate`. By
            default, all that its statements give a density to.
    """

    by_id = from_mcmc = True
    reason = ""
    """Why it is used in place of the prior, for a verdict to say."""

    _truths: SampledTruths

    def __init__(
        self,
        backend: BackendLike,
        observed: DataOrFile | None = None,
        simulate: Callable[[Values, Values, np.random.Generator], Mapping[str, Any]] | None = None,
        *,
        responses: str | Iterable[str] | None = None,
    ) -> None:
        self.backend, self.function = as_backend(backend), simulate
        self.libraries = self.backend.libraries
        model = self.backend.as_model()
        self._derives = bool(model and model.derives and simulate is None)
        if self._derives:  # the screen then only guards the replicate, and truths are costly
            self.most_screened = 100
        self.responses = names_of(responses, self._derives)
        lacks_simulate = simulate is None and not self._derives
        if (observed is None or lacks_simulate) and not (model and model.holds_data):
            raise SBCError("Posterior needs the observed data, and simulate(draw, observed, rng).")
        given: Any = model.given_data(observed) if model else observed
        self.observed = named_values({} if given is None else given, "data", NUMBERS_TEXT_TIMES)

    def prepare(self) -> None:
        self.backend = prepared(self.backend)
        model = self.backend.as_model()
        if model:
            self.observed = model.observed_data(self.observed, to_replicate=self.function is None)
        sampler = self.backend
        if model and self._derives:
            self._derived = model.derived(self.observed, self.responses, replicates=True)
            assert isinstance(sampler, MCMC)
            assert self._derived.sampled
            sampler = sampler.of_model(self._derived.sampled)
        self._truths = SampledTruths(sampler, self.observed, "the observed data", self._derives)

    def fingerprint(self) -> str:
        named = [self.responses] if self.responses else []
        return fingerprint(self.backend.fingerprint(), self.observed, self.function, *named)

    def describe(self) -> dict[str, Any]:
        if not self._derived:
            return {}
        return {"remarks": [*filter(None, [self.reason]), *self._derived.remarks]}

    def doubts(self) -> tuple[Doubt, ...]:
        problem = self._truths.problem
        return (Doubt("failed_truths", detail=problem),) if problem else ()

    def unconditioned(self) -> None:
        return None

    def reserve(self, n: int, seed: int, remembered: Cached) -> None:
        self._truths.reserve(n, seed, remembered, self._has_replicate)

    def _has_replicate(self, draw: Values) -> bool:
        """A chain that stuck at its start may overflow. That is the sampler's fault."""
        assert self._derived
        try:
            self._derived.simulate(np.random.default_rng(0), draw)
        except SBCError:
            return False
        return True

    def setup(self) -> None:
        model = self.backend.as_model()
        if model and self.function is None and not self._derived:
            self._forward = model.forward(self.observed, conditional=True)
            model.require_independent_rows(self.observed, self._appended(self._rows(self.observed)))

    def simulate(self, rng: np.random.Generator) -> Simulation:
        draw, observed = self._truths.truth(rng), self.observed
        if self._derived:
            truth, data, _ = self._derived.simulate(rng, draw)
            return Simulation(truth, data)
        if self.function:
            new = self.function(copied(draw), copied(observed), rng)
        else:
            _, simulated = self._forward.draw(rng, draw)
            new = self._rows(simulated)
        new = named_values(new, "simulated data", NUMBERS_TEXT_TIMES)
        if unknown := [name for name in new if name not in observed]:
            raise SBCError(
                f"simulate returned {quoted(unknown)}, but the observed data has "
                f"{quoted(observed)}."
            )
        # What is computed from the data would have one value in the truth and another in the fit.
        parameters = self.backend.sampled_names()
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
    if not (np.ndim(observed) and np.ndim(new)) or np.shape(new)[1:] != np.shape(observed)[1:]:
        raise SBCError(
            f'The simulated "{name}" has shape {np.shape(new)}, which cannot be appended to the '
            f"observed one's {np.shape(observed)}."
        )
    return np.concatenate([observed, new])
