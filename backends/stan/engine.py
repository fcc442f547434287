"""Compiling and binding Stan programs with stanli, for the backend and the generators."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from sbcray.backends.stan.data import stan_json, with_empty_arrays
from sbcray.backends.stan.errors import density_after, density_from, explained
from sbcray.backends.stan.inlining import with_draws_made_once
from sbcray.backends.stan.layout import layout_of
from sbcray.backends.stan.program import StanProgram
from sbcray.errors import SBCError
from sbcray.model import Density, Layout
from sbcray.ranking.near_support import unrounded
from sbcray.values import Array, Values

# stanli has no class of error for what it lacks, only these ways to say it.
_LACKING = re.compile(
    r"unsupported|not supported|runtime-control region|needs unknown|not known|an op holds"
    r"|requires the MIR interpreter"
)
_LACKING_TYPES = re.compile(r"tuple|complex.*|.*stochastic_matrix")
_NO_OUTPUTS = re.compile(r"failed at every probe point \((.*)\), so transformed", re.DOTALL)
_USE_CMDSTAN = "Use sbcray.backends.CmdStan to fit it, or Python to simulate from it."


class Lacking(SBCError):
    """The embedded Stan cannot run a program."""


class Engine:
    """A program in stanli's intermediate form, which pickles."""

    def __init__(self, program: StanProgram) -> None:
        import stanli

        self.program = program
        try:
            self._mir = stanli.stan_to_mir(program.text)
        except RuntimeError as error:
            raise SBCError(program.located(str(error))) from None
        _refuse_lacking_types(program)
        if (mended := with_draws_made_once(program)) is not program:
            self._mir = stanli.stan_to_mir(mended.text)
        self._shape_text = _shape_program(program)
        self._shape_mir: str | None = None
        self._checked: object = None
        generated = program.declarations("generated quantities")
        self._integers = [variable.name for variable in generated if variable.type.name == "int"]
        self._parts: dict[tuple[str, ...], Engine] = {}

    def without(self, *blocks: str) -> "Engine":
        if blocks not in self._parts:
            self._parts[blocks] = Engine(self.program.without(*blocks))
        return self._parts[blocks]

    @property
    def of_parameters(self) -> "Engine":
        """The program up to its parameters, which has a value at any position."""
        return self.without("transformed parameters", "model", "generated quantities")

    def typed(self, outputs: Values) -> Values | None:
        """With generated integers as integers. None if generating them raised an error."""
        if raised(outputs):
            return None
        return outputs | {k: outputs[k].astype(np.int64) for k in self._integers if k in outputs}

    def bound(self, data: Values, seed: int) -> "Bound":
        """The model of this data. `seed` serves random numbers in transformed data."""
        from sbcray.backends.stan.internals import Model  # which imports stanli

        text = stan_json(data, self.program.declarations("data"))
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                model = Model(mir=self._mir, data=text, seed=seed)
            except RuntimeError as error:
                raise _translated(error) from None
        notes = "".join(f"{warning.message}\n" for warning in caught)
        if failure := _NO_OUTPUTS.search(notes):  # it would go on with the parameters alone
            raise _lacking(f"its generated quantities fail: {explained(failure[1])}")
        self._check_shapes(data, text)
        return Bound(model, self, data, seed, notes)

    def _check_shapes(self, data: Values, text: str) -> None:
        """stanli checks only an item's size, and would scramble a transposed matrix."""
        import stanli

        items = {name: data[name] for name in self.program.declared("data")}
        sizes = [value if isinstance(value, int) else np.shape(value) for value in items.values()]
        if not items or sizes == self._checked:
            return
        if self._shape_mir is None:
            self._shape_mir = stanli.stan_to_mir(self._shape_text)
        found = Bound(stanli.Model(mir=self._shape_mir, data=text), self, data, 1).outputs(seed=1)
        for name, value in items.items():
            declared = tuple(map(int, found.get(f"sbcray_dims_{name}", ())))
            if np.size(value) and _long_axes(declared) != _long_axes(np.shape(value)):
                raise SBCError(
                    f'The data item "{name}" has shape {np.shape(value)}, but the Stan program '
                    f"declares {declared}."
                )
        self._checked = sizes


class Bound(Density):
    """A program bound to its data. `seed` is the one that drew its transformed data.

    Attributes:
        log: What stanli had to say of it.
        size: The length of a position.
    """

    def __init__(self, model: Any, engine: Engine, data: Values, seed: int, log: str = "") -> None:
        self._model, self._engine, self.log = model, engine, log
        self._data, self._seed = data, seed
        self._declarations = engine.program.declarations("parameters")
        self.parameters = [v.name for v in self._declarations]
        self.ordered = [v.name for v in self._declarations if v.type.name.endswith("ordered")]
        self.size: int = model.n_unconstrained

    @cached_property
    def layout(self) -> Layout:
        kinds = tuple((v.name, v.type.name, len(v.type.dimensions)) for v in self._declarations)
        return layout_of(kinds, tuple(self._model.constrained_names))

    def sample(self, **settings: Any) -> Any:
        try:
            return self._model.sample(refresh=0, **settings)
        except RuntimeError as error:
            raise _translated(error) from None

    def inside(self, seed: int = 1) -> Values:
        return self._engine.of_parameters.bound(self._data, seed).outputs(seed)

    def unconstrained(self, point: Values) -> Array:
        """Raises a ValueError that names a parameter which is missing or breaks its constraint."""
        point = with_empty_arrays(point, self.parameters)
        reals = {name: np.asarray(value, float) for name, value in point.items()}
        return np.asarray(self._model.unconstrain(reals))

    def position_of_draw(self, draw: Values) -> Array:
        """It may have been rounded onto a bound, and is then moved just inside."""
        for point in self._with_neighbours(draw):
            with suppress(ValueError):
                position = self.unconstrained(point)
                if np.isfinite(position).all():
                    return position
        return self.unconstrained(draw)  # whose error names the parameter

    def _with_neighbours(self, draw: Values) -> Iterator[Values]:
        yield draw
        inside = self.inside(self._seed)
        if all(np.shape(inside.get(name, ())) == np.shape(value) for name, value in draw.items()):
            yield from unrounded(draw, inside)

    def gradient(self, position: Array) -> Array:
        return np.asarray(self._model.log_prob_grad(position)[1])

    def of_point(self, point: Values) -> float | None:
        try:
            position = self.unconstrained(point)
        except ValueError:  # a constraint is broken
            return -np.inf
        return self.density(position)

    def at(self, positions: Array) -> Array:
        """With the Jacobian, at each row. NaN where it cannot be evaluated."""
        found = np.full(len(positions), np.nan)
        for row, position in enumerate(positions):
            try:  # noqa: SIM105, as this is the screen's inner loop
                found[row] = self._model.log_prob_grad(position)[0]
            except RuntimeError:
                pass
        return found

    def density(self, position: Array) -> float | None:
        """With the Jacobian. Minus infinity outside the support, and None if it cannot tell."""
        try:
            return density_from(*self._model.log_prob_grad(position))
        except RuntimeError:
            pass
        try:
            self.outputs(self._seed, position)  # only the sampler says what the error was
        except RuntimeError as error:
            return density_after(str(error))
        return None

    def outputs(self, seed: int, position: Array | None = None) -> Values:
        """All that the program outputs at a position, or with no parameters."""
        return self.repeated_outputs(seed, position, 1)[0]

    def repeated_outputs(self, seed: int, position: Array | None, count: int) -> list[Values]:
        """stanli has no call for this, but a chain whose steps are too small to move gives it."""
        frozen = {"step_size": 1e-200, "adapt_engaged": False, "max_depth": 1, "inits": position}
        fit = self.sample(chains=1, warmup=0, samples=count, seed=seed, **frozen)
        columns = {name: fit[name] for name in fit.variables}
        return [{name: rows[at] for name, rows in columns.items()} for at in range(count)]


def raised(outputs: Values) -> bool:
    """Whether generated quantities raised an error, which stanli reports by making all NaN."""
    return bool(outputs) and all(np.isnan(value).all() for value in outputs.values())


def _lacking(reason: str) -> Lacking:
    return Lacking(f"The embedded Stan cannot run this program: {reason}\n{_USE_CMDSTAN}")


def _translated(error: RuntimeError) -> Exception:
    message = str(error).partition(" | in: ")[0]  # the rest is the compiler's inner form
    if _LACKING.search(message):
        return _lacking(message)
    if "must be int data" in message:
        message += "\nstanli cannot give a distribution an empty array of integers: guard the "
        message += "statement, as with `if (N > 0)`."
    if message.startswith("stanli compile"):
        message += f"\nIf the program and data are right, stanli lacks something. {_USE_CMDSTAN}"
    return RuntimeError(explained(message))


def _refuse_lacking_types(program: StanProgram) -> None:
    """What else it lacks shows once there are data, since it compiles only the code they reach."""
    for declarations in program.variables.values():
        for variable in declarations:
            if _LACKING_TYPES.fullmatch(variable.type.name):
                raise _lacking(f'"{variable.name}" has the type {variable.type.name}.')


def _shape_program(program: StanProgram) -> str:
    """A program that outputs the declared shape of each data item."""
    reading = {name: program.blocks.get(name, ()) for name in ("functions", "data")}
    lines = [StanProgram.of(reading).text, "generated quantities { int sbcray_any = 0;"]
    for name in program.declared("data"):
        lines.append(f"array[size(dims({name}))] int sbcray_dims_{name} = dims({name});")
    return "\n".join([*lines, "}"])


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    """Stan counts a vector as n by 1, and axes of length 1 do not move any element."""
    return [length for length in shape if length != 1]
