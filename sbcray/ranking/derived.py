"""Quantities that a user's function computes from parameters and data."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sbcray.errors import SBCError, headline, quoted
from sbcray.interfaces import Fit, Simulation
from sbcray.ranking.rounding import epsilon_of, narrowed
from sbcray.usercode.arguments import ByName
from sbcray.values import NUMBERS, Array, Values, copied, plain, pooled


class vectorized:
    """Marks a derived quantity's function as taking all draws at once.

    Each parameter gets a leading draw axis, and the result must have one. Data items get none.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


class Derived:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self.vectorized = isinstance(function, vectorized)
        self.function = ByName(function, f'The derived quantity "{name}"')


def as_derived(functions: Mapping[str, Callable[..., Any]] | None) -> tuple[Derived, ...]:
    if not isinstance(functions or {}, Mapping):
        raise SBCError(f"derived must be a dict of names and functions, but is {functions!r:.80}.")
    return tuple(Derived(name, function) for name, function in (functions or {}).items())


class Evaluation:
    """One derived quantity in one fit: its `truth`, and its draws as they are asked for."""

    def __init__(self, derived: Derived, simulation: Simulation, fit: Fit) -> None:
        self._function = function = derived.function
        truth, data = simulation
        names = function.among([*truth, *data], "parameter or data item")
        if both := [name for name in names if name in truth and name in data]:
            raise SBCError(f"{function.role} reads {quoted(both)}, which is both truth and data.")
        if lacking := [name for name in names if name in truth and name not in fit.draws]:
            raise SBCError(
                f"{function.role} reads {quoted(lacking)}, but there are draws of "
                f"{quoted(fit.draws)} only. A study keeps the draws that its `variables` name."
            )
        self._data = copied({name: data[name] for name in names if name in data})
        if not fit.draws:
            raise SBCError(f"{function.role} needs draws, but the fit has only probabilities.")
        self.shape: tuple[int, int] = next(iter(fit.draws.values())).shape[:2]
        self._total = self.shape[0] * self.shape[1]
        read = [name for name in names if name in truth]
        self.epsilon = epsilon_of(*(truth[n] for n in read), *(fit.draws[n] for n in read))
        self._parameters = {name: _pooled(name, fit.draws[name], truth[name]) for name in read}
        if derived.vectorized:
            self._values, self._known = self._all_at_once(), np.ones(self._total + 1, dtype=bool)
        else:
            first = self._one(self._total)
            self._values = np.empty((self._total + 1, *first.shape))
            self._values[-1], self._known = first, np.arange(self._total + 1) == self._total
        self.truth: Array = self._values[-1]
        if np.isnan(self.truth).any():
            raise SBCError(f"{function.role} is NaN at the truth, so it has no rank.")

    def at(self, positions: Array) -> Array:
        """Draws at positions in the joined chains, shaped ``(scalar, *positions.shape)``."""
        for position in positions[~self._known[positions]].tolist():
            value = self._one(position)
            if value.shape != self.truth.shape:
                raise SBCError(
                    f"{self._function.role} has shape {self.truth.shape} at the truth, but "
                    f"{value.shape} at a draw."
                )
            self._values[position] = value
        self._known[positions] = True
        return self._values.reshape(self._total + 1, self.truth.size).T[:, positions]

    def draws(self) -> Array:
        """Every draw, shaped ``(chain, draw, *shape)``."""
        if not self._known.all():
            self.at(np.arange(self._total))
        return self._values[:-1].reshape(*self.shape, *self.truth.shape)

    def _one(self, position: int) -> Array:
        return self._call({name: plain(v[position]) for name, v in self._parameters.items()})

    def _all_at_once(self) -> Array:
        values = self._call(self._parameters)
        if not self._parameters:
            return np.broadcast_to(values, (self._total + 1, *values.shape))
        if values.shape[:1] != (self._total + 1,):
            raise SBCError(
                f"{self._function.role} is vectorized, so given {self._total + 1} draws it must "
                f"return as many values, but the result has shape {values.shape}. "
                "Sum over the other axes only, as in sum(axis=-1)."
            )
        return values

    def _call(self, parameters: Values) -> Array:
        try:
            returned = self._function.function(**parameters, **self._data)
            value = np.asarray(returned)
        except Exception as error:
            raise SBCError(f"{self._function.role} raised {headline(error)}") from error
        if value.dtype.kind not in NUMBERS:
            raise SBCError(
                f"{self._function.role} must return a number or an array of numbers, but "
                f"returned {returned!r:.80}."
            )
        return value.astype(np.float64, copy=False)


def _pooled(name: str, draws: Array, truth: Any) -> Array:
    return narrowed(pooled(name, draws, truth), epsilon_of(truth, draws))
