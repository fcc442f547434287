"""A user's arrays of truths, draws, data and weights, checked against each other."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sbcray.errors import SBCError, quoted
from sbcray.interfaces import Backend, Fit, Generator, Simulation
from sbcray.streams import sim_of
from sbcray.values import NUMBERS, NUMBERS_TEXT_TIMES, Array, Values, named_values, plain

_PROBED = 20


class Arrays(Generator, Backend):
    """The user's arrays, which serve as both plug-ins of a study."""

    def __init__(self, truth: Any, draws: Any, data: Any, weights: Any) -> None:
        self.truth, self.draws = _named(truth, "truth", "theta"), _named(draws, "draws", "theta")
        self.data = {} if data is None else _named(data, "data", "x", NUMBERS_TEXT_TIMES)
        self.weights = None if weights is None else _named(weights, "weights", "weights")["weights"]
        if lacking := [name for name in self.truth if name not in self.draws]:
            raise SBCError(
                f"The truth has {quoted(lacking)}, but the draws have only {quoted(self.draws)}."
            )
        self.draws = {name: self.draws[name] for name in self.truth}
        self.size: int = _checked_size(self.truth, self.draws, self.data, self.weights)
        self._firsts = {name: values[:, 0].copy() for name, values in self.draws.items()}

    def simulate(self, rng: np.random.Generator) -> Simulation:
        return self.simulation(sim_of(rng))

    def fit(self, data: Values, rng: np.random.Generator) -> Fit:
        return self.fit_of(sim_of(rng))

    def simulation(self, sim: int) -> Simulation:
        return Simulation(_row(self.truth, sim), self.data_of(sim))

    def data_of(self, sim: int) -> Values:
        return _row(self.data, sim)

    def fit_of(self, sim: int) -> Fit:
        draws = _row(self.draws, sim)
        if not all(
            np.array_equal(draws[k][0], v[sim], equal_nan=True) for k, v in self._firsts.items()
        ):
            raise SBCError("The draws were changed after from_draws. Call it again, on a copy.")
        return Fit.of_independent(
            draws, weights=None if self.weights is None else self.weights[sim]
        )


def _named(given: Any, what: str, name: str, kinds: str = NUMBERS) -> dict[str, Array]:
    items = given if hasattr(given, "items") else {name: given}
    return {key: np.asarray(value) for key, value in named_values(items, what, kinds).items()}


def _row(arrays: Mapping[str, Array], sim: int) -> Values:
    return {name: plain(values[sim, ...]) for name, values in arrays.items()}


def _checked_size(truth: Values, draws: Values, data: Values, weights: Array | None) -> int:
    if not (truth and all(values.ndim and len(values) for values in truth.values())):
        raise SBCError("The truth must have one or more simulations, along its first axis.")
    if not any(values.size for values in truth.values()):
        raise SBCError("The truth is empty, so there is nothing to rank.")
    name, size = next((name, len(values)) for name, values in truth.items())
    for what, arrays in (("truth", truth), ("data item", data)):
        for other, values in arrays.items():
            if values.shape[:1] != (size,):
                raise SBCError(
                    f'The {what} "{other}" has shape {values.shape}, and the truth "{name}" has '
                    f"{truth[name].shape}. Both need one row for each simulation."
                )
    for name, values in truth.items():
        if np.isnan(values).any():
            raise SBCError(f'The truth "{name}" holds NaN, which has no rank.')
        _check_axes(name, values, draws[name])
    lengths = {values.shape[1] for values in draws.values()}
    if len(lengths) > 1 or 0 in lengths:
        shapes = {name: values.shape for name, values in draws.items()}
        raise SBCError(
            f"Every name needs the same number of draws, at least one, but has {shapes}."
        )
    if weights is not None and weights.shape != (size, *lengths):
        raise SBCError(
            f"The weights have shape {weights.shape}, but need (sim, draw) = {size, *lengths}."
        )
    return size


def _check_axes(name: str, truth: Array, draws: Array) -> None:
    shapes = f'The truth "{name}" has shape {truth.shape}, and its draws have {draws.shape}.'
    if draws.ndim != truth.ndim + 1 or (len(draws), *draws.shape[2:]) != truth.shape:
        swap = " Swap their first two axes." if draws.shape[1:] == truth.shape else ""
        raise SBCError(f"{shapes} They must be shaped (sim, *shape) and (sim, draw, *shape).{swap}")
    if draws.shape[0] != draws.shape[1] or len(draws) < _PROBED or not draws.size:
        return
    # The shapes cannot tell, but posteriors differ between simulations, and not between draws.
    corner = draws[:200, :200].reshape(*draws[:200, :200].shape[:2], -1)[..., :_PROBED]
    with np.errstate(all="ignore"):
        by_sim, by_draw = (corner.mean(axis=axis).var(axis=0) for axis in (1, 0))
    if (by_draw > 10 * by_sim).any() and not (by_sim > 10 * by_draw).any():
        raise SBCError(
            f"{shapes} By their values they are (draw, sim, *shape). Swap those two axes."
        )
