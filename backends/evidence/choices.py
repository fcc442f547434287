"""Named models and their prior, as `BayesFactor` and `ModelChoice` both take them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from sbcray.errors import SBCError, quoted, within
from sbcray.interfaces import Plugin, prepared
from sbcray.values import Array, named_values

MODEL = "model"

ModelPrior = Mapping[str, float] | Sequence[float] | Array | None
T = TypeVar("T")
P = TypeVar("P", bound=Plugin)


def names_of(models: object, kind: str) -> list[str]:
    names = list(models) if isinstance(models, Mapping) else []
    if len(names) < 2 or not all(isinstance(name, str) and name for name in names):
        raise SBCError(f"A dict of two or more named {kind} is needed, but this is {models!r:.80}.")
    if dotted := [name for name in names if "." in name]:
        raise SBCError(
            f"A dot parts a model's name from its parameter's, so {quoted(dotted)} cannot have one."
        )
    return names


def chances_of(prior: ModelPrior, names: list[str]) -> dict[str, float]:
    """Equal by default."""
    if prior is None:
        return dict.fromkeys(names, 1 / len(names))
    if isinstance(prior, Mapping) and prior.keys() != set(names):
        raise SBCError(f"prior has {quoted(prior)}, but the models are {quoted(names)}.")
    ordered = [prior[name] for name in names] if isinstance(prior, Mapping) else prior
    chances = np.asarray(named_values({"prior": ordered}, "settings")["prior"], dtype=float)
    if chances.shape != (len(names),) or not ((chances > 0).all() and np.isclose(chances.sum(), 1)):
        raise SBCError(
            f"prior must give each of {quoted(names)} a chance above 0, and these must sum to 1, "
            f"but it is {prior!r:.80}."
        )
    return dict(zip(names, (chances / chances.sum()).tolist(), strict=True))


def prefixed(model: str, values: Mapping[str, T]) -> dict[str, T]:
    return {f"{model}.{name}": value for name, value in values.items()}


def libraries_of(models: Mapping[str, Plugin]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for each in models.values() for name in each.libraries))


def levels_of(models: Mapping[str, Plugin]) -> dict[str, str]:
    levels: dict[str, str] = {}
    for name, each in models.items():
        levels |= prefixed(name, each.levels())
    return levels


def each_prepared(models: Mapping[str, P]) -> dict[str, P]:
    ready = {}
    for name, each in models.items():
        with about(name):
            ready[name] = prepared(each)
    return ready


@contextmanager
def about(model: str) -> Iterator[None]:
    """Say which model an error came from."""
    try:
        with within(f'Model "{model}"'):
            yield
    except RuntimeError as error:
        error.args = (f'Model "{model}": {error}',)
        raise
