"""One fit, for a close look."""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from sbcray.errors import SBCError, counted
from sbcray.interfaces import Fit
from sbcray.ranking.derived import Evaluation
from sbcray.results.arviz import inference_data
from sbcray.results.view import View, public
from sbcray.values import Array, Coords, Values


class StoredFit:
    """A simulation, and what one backend made of it.

    Attributes:
        truth: Every parameter, ranked or not.
        data: What the backend was given.
        diagnostics: The fit's row of `Results.fits`.
        log: What the sampler printed, then the traceback if the fit failed.
    """

    def __init__(self, view: View, sim: int, backend: str | None) -> None:
        self.sim, self.backend = sim, view.one_backend(backend)
        fits = view.of_backend(view.fits, self.backend)
        row = fits[fits["sim"] == sim]
        if row.empty:
            span = f", from {fits['sim'].min()} to {fits['sim'].max()}" if len(fits) else ""
            raise SBCError(
                f"These results have no simulation {sim!r}. "
                f"They have {counted(len(fits), 'simulation')}{span}."
            )
        self._view, [self._origin] = view, view.origins(row)
        self.simulation = view.simulation(self._origin)
        self.truth: Values = self.simulation.truth
        self.data: Values = self.simulation.data
        self.diagnostics: dict[Any, Any] = public(row).dropna(axis=1).to_dict("records")[0]
        self.status: str = self.diagnostics["status"]
        self.log: str = "\n".join(filter(None, row[["_log", "error"]].fillna("").iloc[0]))

    @property
    def draws(self) -> dict[str, Array]:
        """The kept parameters' draws, shaped ``(chain, draw, *shape)``; none if the fit failed."""
        return self._fit.draws

    @property
    def weights(self) -> Array | None:
        """Shaped ``(chain, draw)``, if the draws are weighted."""
        return self._fit.weights

    @property
    def probabilities(self) -> dict[str, Array]:
        """For each exact discrete quantity, the chances of 0, 1, ... along the last axis."""
        return self._fit.probabilities

    @property
    def sample_stats(self) -> dict[str, Array]:
        return self._fit.sample_stats

    @property
    def coords(self) -> Coords:
        return {**self._fit.coords, **self.simulation.coords}

    def quantity(self, name: str) -> tuple[Array, Array] | None:
        """The truth and draws of a parameter or derived quantity, if they can be had."""
        if name in self._view.derived:
            evaluation = Evaluation(self._view.derived[name], self.simulation, self._fit)
            return evaluation.truth, evaluation.draws()
        return (np.asarray(self.truth[name]), self.draws[name]) if name in self.draws else None

    def unweighted(self) -> "StoredFit":
        """The same fit with only the draws that were accepted by their weights."""
        other = copy.copy(self)
        if self.weights is not None:
            other._fit = self._view.fitted(self._origin)[0].unweighted
        return other

    def require_ok(self) -> None:
        if self.status != "ok":
            raise SBCError(f"Simulation {self.sim} has no draws, as its fit failed:\n{self.log}")

    def to_arviz(self) -> Any:
        """The posterior, sampler statistics and data, in the installed ArviZ's own container.

        ArviZ has no weights, so it gets the draws that were accepted by theirs.
        """
        self.require_ok()
        fit = self.unweighted()
        groups = {
            "posterior": fit.draws,
            "sample_stats": fit.sample_stats,
            "observed_data": self.data,
        }
        return inference_data(groups, self.coords)

    @cached_property
    def _fit(self) -> Fit:
        if self.status != "ok":
            return Fit({})
        self._view.require_draws(self.backend, "Looking at a fit's posterior")
        return self._view.fitted(self._origin)[0].fit

    def __repr__(self) -> str:
        with np.printoptions(precision=3, threshold=20):
            parts = {"truth": self.truth, "data": self.data, "diagnostics": self.diagnostics}
            lines = [
                f"  {part}: " + ", ".join(f"{k} = {_short(v)}" for k, v in values.items())
                for part, values in parts.items()
            ]
        return "\n".join(
            [f'Simulation {self.sim}, backend "{self.backend}": {self.status}', *lines]
        )


def _short(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return " ".join(str(value).partition("\n\nTraceback")[0].split())
