"""A user's backend that has `log_density`, as a model to screen."""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from sbcray.errors import headline
from sbcray.interfaces import Backend, Fit, Simulation
from sbcray.model import Density, Layout, Model, NoDensity
from sbcray.values import Array, Values, copied, plain


class PluginModel(Model):
    """Its parameters are the names in the truth that move its density, on their own scale.

    Attributes:
        constrained: Those whose truths look bounded. The density may hold a Jacobian for them,
            which does no harm to ranks among draws, but would fail a screen.
    """

    libraries = ()

    def __init__(self, backend: Backend, pilots: list[Simulation]) -> None:
        self._backend = backend
        if type(backend).log_density is Backend.log_density:
            raise NoDensity("Its backend has no log_density.")
        self._first = pilots[0].truth
        try:
            names = {name for pilot in pilots[1:] for name in self._moving(pilots[0], pilot.truth)}
        except Exception as error:
            raise NoDensity(f"Without a fit, its log_density gave {headline(error)}") from error
        self._names = [name for name in self._first if name in names]
        self.constrained = [
            name for name in self._names if _looks_bounded([p.truth[name] for p in pilots])
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_worker"}

    @cached_property
    def _worker(self) -> Backend:
        """Each process sets up its own, since `setup` may open what cannot be sent."""
        backend = copy.copy(self._backend)
        backend.setup()
        return backend

    def _moving(self, simulation: Simulation, other: Values) -> list[str]:
        truth, data = simulation
        before = self.evaluate(data, truth)
        return [k for k in truth if self.evaluate(data, truth | {k: other[k]}) != before]

    def evaluate(self, data: Values, point: Values) -> float:
        point = self._first | point
        draws = {name: np.asarray(value)[None, None] for name, value in point.items()}
        fit = Fit(draws, sample_stats={"lp": np.zeros((1, 1))})
        with np.errstate(all="ignore"):
            densities = self._worker.log_density(data, point, fit)
        if densities is None:
            raise ValueError("no value")
        return float(densities[0])

    def fingerprint(self) -> str:
        return self._backend.fingerprint()

    def density(
        self, data: Values, seed: int = 1, statements: tuple[int, ...] | None = None
    ) -> Density:
        return _PluginDensity(self, copied(data), {name: self._first[name] for name in self._names})


class _PluginDensity(Density):
    def __init__(self, model: PluginModel, data: Values, example: Values) -> None:
        self._model, self._data, self._example = model, data, example
        self.parameters = list(example)
        self.discrete = {k for k, v in example.items() if np.asarray(v).dtype.kind != "f"}

    @cached_property
    def layout(self) -> Layout:
        shapes = {name: np.shape(value) for name, value in self._example.items()}
        return Layout.of(shapes, [np.size(value) for value in self._example.values()])

    def of_point(self, point: Values) -> float | None:
        try:
            return self._model.evaluate(self._data, point)
        except Exception:  # a lattice may leave the range that the user's code expects
            return None

    def unconstrained(self, point: Values) -> Array:
        return np.concatenate([np.ravel(point[name]) for name in self.parameters], dtype=float)

    def at(self, positions: Array) -> Array:
        return np.array([self.of_point(self._point(row)) for row in positions], dtype=float)

    def _point(self, position: Array) -> Values:
        shapes, coordinates = self.layout
        point = {}
        for name, shape in shapes.items():
            values = position[coordinates[name]].reshape(shape)
            point[name] = plain(values.astype(int) if name in self.discrete else values)
        return point

    def inside(self) -> Values:
        return self._example


def _looks_bounded(truths: list[Any]) -> bool:
    """Whether an element keeps its sign, or the elements keep their order or their sum."""
    values = np.array([np.ravel(truth) for truth in truths])
    if values.dtype.kind != "f":
        return False
    one_sign = ((values >= 0).all(axis=0) | (values <= 0).all(axis=0)).any()
    ordered = values.shape[1] > 1 and (np.diff(values) >= 0).all()
    return bool(one_sign or ordered or np.ptp(values.sum(axis=1)) < 1e-5)
