"""Users' functions whose argument names say which parameters and data items they need."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from sbcray.errors import SBCError, quoted
from sbcray.values import Values, copied


class ByName:
    """A function to be called with named values. An argument with a default need name nothing."""

    def __init__(self, function: Callable[..., Any], role: str) -> None:
        self.function, self.role = function, role
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            raise SBCError(f"{role} must be a function, but is {function!r:.80}.") from None
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        if not named:
            raise SBCError(f"{role} has no named argument. Its arguments say what it reads.")
        self.names = [p.name for p in named]
        self.required = [p.name for p in named if p.default is p.empty]

    def among(self, available: Collection[str], what: str) -> list[str]:
        """The names to pass, given what there is."""
        if unknown := [name for name in self.required if name not in available]:
            raise SBCError(
                f"{self.role} has the argument {quoted(unknown)}, which names no {what}. "
                f"The names are {quoted(available)}."
            )
        return [name for name in self.names if name in available]


def refuse_parameters(names: Collection[str], role: str) -> None:
    if names:
        raise SBCError(
            f"{role} names the parameter {quoted(names)}. Choosing simulations by their truth "
            "changes the prior, so a right model would fail. Choose by the data or by the fit's "
            "diagnostics, which leaves the ranks uniform."
        )


class DataRule:
    """A yes-or-no question about a simulation's data. Of the truth it sees only the names."""

    def __init__(self, function: Callable[..., Any], role: str) -> None:
        self._function = ByName(function, role)

    def __call__(self, truth: Values, data: Values) -> bool:
        function = self._function
        refuse_parameters(
            [name for name in function.names if name in truth and name not in data],
            function.role,
        )
        answer = function.function(
            **copied({n: data[n] for n in function.among(data, "data item")})
        )
        if np.asarray(answer).dtype != bool or np.size(answer) != 1:
            raise SBCError(
                f"{function.role} must return True or False, but returned {answer!r:.80}."
            )
        return bool(answer)
