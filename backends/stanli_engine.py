"""Compiling and binding Stan programs with stanli, for the backend and the simulator."""

from typing import Any

import numpy as np

from sbcray.backends.stan_data import stan_json
from sbcray.backends.stan_program import StanProgram
from sbcray.errors import SBCError
from sbcray.values import Array, Values

_USE_CMDSTAN = (
    "\nThe embedded Stan cannot run this program. Use sbcray.backends.CmdStan, which can."
)


class Engine:
    """A program in stanli's intermediate form, which pickles."""

    def __init__(self, program: StanProgram) -> None:
        import stanli

        self.program, self._data = program, program.declared("data")
        try:
            self._mir = stanli.stan_to_mir(program.text)
        except RuntimeError as error:
            raise SBCError(program.located(str(error))) from None
        self._shape_mir: str | None = None
        self._checked: object = None

    def bound(self, data: Values, seed: int) -> Any:
        """A stanli model of this data. `seed` serves random numbers in transformed data."""
        import stanli

        text = stan_json(data, self._data)
        try:
            model = stanli.Model(mir=self._mir, data=text, seed=seed)
        except RuntimeError as error:
            if "unsupported" in str(error):
                raise SBCError(f"{error}{_USE_CMDSTAN}") from None
            raise
        self._check_shapes(data, text)
        return model

    def _check_shapes(self, data: Values, text: str) -> None:
        """stanli checks only an item's size, and would scramble a transposed matrix."""
        import stanli

        sizes = [
            np.shape(data[n]) or (data[n] if isinstance(data[n], int) else 0) for n in self._data
        ]
        if not self._data or sizes == self._checked:
            return
        if self._shape_mir is None:
            blocks = [self.program.blocks.get(name, "") for name in ("functions", "data")]
            shapes = [
                f"array[size(dims({n}))] int sbcray_dims_{n} = dims({n});" for n in self._data
            ]
            source = [*blocks, "generated quantities { int sbcray_any = 0;", *shapes, "}"]
            self._shape_mir = stanli.stan_to_mir("\n".join(source))
        found = run_once(stanli.Model(mir=self._shape_mir, data=text), seed=1)
        for name in self._data:
            declared, given = found.get(f"sbcray_dims_{name}", ()), np.shape(data[name])
            # Stan counts a vector as n by 1, and axes of length 1 do not move any element.
            wanted, found_axes = ([n for n in shape if n != 1] for shape in (declared, given))
            if np.size(data[name]) and wanted != found_axes:
                raise SBCError(
                    f'The data item "{name}" has shape {given}, but the Stan program declares '
                    f"{tuple(map(int, declared))}."
                )
        self._checked = sizes


def run_once(model: Any, seed: int, position: Array | None = None) -> Values:
    """All that a program outputs at an unconstrained position, or with no parameters.

    stanli has no call for this, but a chain whose steps are too small to move gives it.
    """
    frozen = {"step_size": 1e-200, "adapt_engaged": False, "max_depth": 1, "inits": position}
    fit = model.sample(chains=1, warmup=0, samples=1, seed=seed, refresh=0, **frozen)
    return {name: fit[name][0] for name in fit.variables}
