"""What a plug-in implements, and what it returns."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from sbcray.errors import SBCError, quoted
from sbcray.model import Model
from sbcray.records import Doubt
from sbcray.usercode.fingerprint import fingerprint
from sbcray.usercode.libraries import versions
from sbcray.values import (
    GIB,
    NUMBERS_TEXT_TIMES,
    Array,
    Coords,
    Values,
    copied,
    named_values,
    pooled,
    size_in_bytes,
)

MOST_SIMULATION_BYTES = GIB
LOG_DENSITY = "log_density"
_ROUNDING = 1e-4

Cached = Callable[[str, Callable[[], Values]], Values]
"""Gives what the store keeps under a key, calling the function for it the first time."""


@dataclass(eq=False)
class Simulation:
    """A truth, and the data drawn from it. Values become NumPy arrays or scalars.

    `attempts` counts the simulations drawn to get this one, where a generator rejects some.
    """

    truth: Values
    data: Values
    _: KW_ONLY
    attempts: int = 1
    coords: Coords = field(default_factory=dict)

    def __post_init__(self) -> None:
        truth = named_values(self.truth, "truth")
        data = named_values(self.data, "data", NUMBERS_TEXT_TIMES)
        if (size := size_in_bytes(truth) + size_in_bytes(data)) > MOST_SIMULATION_BYTES:
            raise SBCError(
                f"One simulation holds {size / GIB:.1f} GiB, and the limit is "
                f"{MOST_SIMULATION_BYTES / GIB:.0f} GiB. Simulate fewer rows: calibration seldom "
                "depends on their number."
            )
        self.truth, self.data = copied(truth), copied(data)  # the generator may reuse its arrays
        self.coords = {name: axes for name, axes in self.coords.items() if name in self.truth}
        if not any(np.size(value) for value in self.truth.values()):
            raise SBCError("The truth is empty, so there is nothing to rank.")
        for name, value in self.truth.items():
            if np.isnan(value).any():
                raise SBCError(f'The truth "{name}" holds NaN, which has no rank.')

    def __iter__(self) -> Iterator[Values]:
        return iter((self.truth, self.data))


@dataclass(eq=False)
class Fit:
    """One backend's answer to one data set.

    Attributes:
        draws: For each name, an array shaped ``(chain, draw, *shape)``.
        diagnostics: Numbers that describe the fit. Each becomes a column of `Results.fits`.
        log: What the sampler printed.
        sample_stats: Arrays shaped ``(chain, draw)`` under ArviZ's names, such as ``diverging``.
        independent: The draws need no thinning, and have no R-hat.
        coords: Labels that replace positions in the names of scalars.
        summed_out: Names in the model that the sampler has no draws of. They are not ranked.
        weights: For weighted draws, shaped ``(chain, draw)``. They need not sum to 1.
        probabilities: For each discrete name that has no draws, the exact chance of 1, or the
            chances of 0, 1, ... along a last axis.
        log_evidence: The log marginal likelihood.
        log_density: The posterior's own log density, as a flow has, to be ranked too. It takes a
            dict of points with one leading axis, and returns a number for each.
    """

    draws: dict[str, Array]
    diagnostics: dict[str, float] = field(default_factory=dict)
    _: KW_ONLY
    log: str = ""
    sample_stats: dict[str, Array] = field(default_factory=dict)
    independent: bool = False
    coords: Coords = field(default_factory=dict)
    summed_out: frozenset[str] = frozenset()
    weights: Array | None = None
    probabilities: dict[str, Array] = field(default_factory=dict)
    log_evidence: float | None = None
    log_density: Callable[[Values], Any] | None = None

    def __post_init__(self) -> None:
        self.draws = named_values(self.draws, "draws")
        self.sample_stats = named_values(self.sample_stats, "sample_stats")
        self.diagnostics = {k: _diagnostic(k, v) for k, v in self.diagnostics.items()}
        shapes = {name: np.shape(draws) for name, draws in self.draws.items()}
        leading = {shape[:2] for shape in shapes.values()}
        if len(leading) > 1 or any(len(axes) < 2 or 0 in axes for axes in leading):
            if self.independent:
                shapes = {name: shape[1:] for name, shape in shapes.items()}
            axes = "draw" if self.independent else "chain, draw"
            raise SBCError(
                f"Draws must be shaped ({axes}, *shape), with the same number of draws, at least "
                f"one, for every name. The shapes are {shapes}."
            )
        if self.weights is not None:
            self.weights = _weights(self.weights, next(iter(leading), ()), self.independent)
        given = named_values(self.probabilities, "probabilities")
        self.probabilities = {name: _chances(name, value) for name, value in given.items()}
        if both := sorted(self.draws.keys() & self.probabilities.keys()):
            raise SBCError(f"The fit has both draws and probabilities of {quoted(both)}. Give one.")
        if self.log_evidence is not None:
            self.log_evidence = float(_diagnostic("log_evidence", self.log_evidence))

    @classmethod
    def of_independent(cls, draws: Mapping[str, Any], **rest: Any) -> "Fit":
        """A fit from independent draws, shaped ``(draw, *shape)``."""
        arrays = named_values(draws, "draws")
        chains = {name: np.asarray(array)[np.newaxis] for name, array in arrays.items()}
        if rest.get("weights") is not None:
            rest["weights"] = np.asarray(
                named_values({"weights": rest["weights"]}, "fit")["weights"]
            )[None]
        return cls(chains, independent=True, **rest)

    @classmethod
    def of_probabilities(cls, probabilities: Mapping[str, Any], **rest: Any) -> "Fit":
        """An exact discrete posterior: for each name the chance of 1, or those of 0, 1, ..."""
        return cls(
            {}, probabilities=named_values(probabilities, "probabilities"), independent=True, **rest
        )


def _weights(given: Any, leading: tuple[int, ...], independent: bool) -> Array:
    weights = np.asarray(named_values({"weights": given}, "fit")["weights"], dtype=np.float64)
    if weights.shape != leading:
        found, expected = (shape[independent:] for shape in (weights.shape, leading))
        raise SBCError(
            f"The weights have shape {found}, but the draws' leading axes are {expected}."
        )
    faults = {
        "hold NaN or infinity": not np.isfinite(weights).all(),
        "include negative ones. If they are logs, pass exp(logs - max(logs))": (weights < 0).any(),
        "are all zero": not weights.any(),
    }
    if fault := next((text for text, holds in faults.items() if holds), None):
        raise SBCError(f"The weights {fault}.")
    return weights


def _chances(name: str, given: Any) -> Array:
    chances = np.asarray(given, dtype=np.float64)
    if not ((chances >= 0) & (chances <= 1 + _ROUNDING)).all():
        raise SBCError(
            f'The probabilities of "{name}" must lie between 0 and 1, but are {given!s:.80}.'
        )
    if not chances.ndim:
        return np.array([max(0, 1 - chances), chances])
    sums = chances.sum(axis=-1, keepdims=True)
    if (np.abs(sums - 1) > _ROUNDING).any():
        worst = sums.flat[np.abs(sums - 1).argmax()]
        raise SBCError(
            f'The probabilities of "{name}" sum to {worst:.6g}, not 1. '
            "Give the chance of 1 as one number, or the chances of 0, 1, ... along the last axis."
        )
    return np.asarray(chances / sums)


def _diagnostic(name: str, value: Any) -> float:
    if isinstance(value, Integral | np.bool_):
        return int(value)
    if isinstance(value, Real):
        return float(value)
    raise SBCError(
        f'The diagnostic "{name}" must be one number, but is {value!r:.80}. '
        "Put text in the fit's log, and per-draw values in its sample_stats."
    )


class Plugin:
    """What generators and backends share.

    A constructor only records a description. A study calls the methods below on a copy.
    """

    libraries: tuple[str, ...] = ()
    """Distributions whose version is recorded, and must be the same on every node."""

    def prepare(self) -> None:
        """Read files and check settings. Runs in the calling process as each run starts."""

    def setup(self) -> None:
        """Compile. Runs once in each worker, after `prepare`."""

    def fingerprint(self) -> str:
        """Text that changes whenever the output might. By default: the class and its state."""
        return fingerprint(self)

    def __fingerprint__(self) -> tuple[Any, ...] | None:
        """What stands for a built-in plug-in that a user's function or class holds."""
        if type(self).fingerprint is Plugin.fingerprint:
            return None
        try:
            text = self.fingerprint()
        except AttributeError:  # it is not prepared yet
            text = prepared(self).fingerprint()
        return text, versions(sorted(self.libraries))

    def levels(self) -> dict[str, str]:
        """The level of each parameter, if the model has levels."""
        return {}

    def describe(self) -> dict[str, Any]:
        """Settings for the store's manifest, as JSON can hold them."""
        return {}


P = TypeVar("P", bound=Plugin)


class Generator(Plugin, ABC):
    """Draws simulations. A function ``rng -> (truth, data)`` serves as one."""

    size: int | None = None
    """How many simulations there are, if they are limited."""

    by_id = False
    """The truth depends on the simulation's id, so drawing again gives the same one."""

    from_mcmc = False
    """The truths are a sampler's draws, and so only nearly exact."""

    most_screened = 500
    """If `from_mcmc`: a larger screen would find the error in its truths."""

    keeps_all = False
    """It is known to discard no simulation by its data, so its truths must follow the prior."""

    def unconditioned(self) -> "Generator | None":
        """The generator whose truths follow the model's prior, or None. The screen asks."""
        return self

    def reserve(self, n: int, seed: int, remembered: Cached) -> None:
        """Make what simulations 0..n-1 will need. Runs after `prepare`, in the same process."""

    def doubts(self) -> tuple[Doubt, ...]:
        """Reasons to distrust the truths that `reserve` made."""
        return ()

    def adapted(self, backend: "Backend") -> "Backend":
        """The prepared backend as it must fit this generator's data. Runs after `reserve`."""
        return backend

    @abstractmethod
    def simulate(self, rng: np.random.Generator) -> Simulation:
        """Draw a truth from the prior and data from the likelihood, with `rng` alone."""


class Backend(Plugin, ABC):
    """Fits data. A function ``(data, rng) -> draws`` serves as one."""

    cpus: float = 1
    gpus: float = 0

    @property
    def label(self) -> str:
        """What results call this backend when the study gives it no name."""
        return type(self).__name__.lower()

    def as_model(self) -> Model | None:
        """For a backend of a modelling library: the model that it fits."""
        return None

    def sampled_names(self) -> list[str]:
        """The names that are sampled, as against computed from those. Empty if unknown."""
        return []

    def precompile(self) -> None:
        """Compile the model once, before the workers load it, so that each finds it in the
        cache."""

    def head_start(self) -> AbstractContextManager[None]:
        """A context around a run on this machine's workers, to begin a compile that `setup`
        awaits."""
        return nullcontext()

    @abstractmethod
    def fit(self, data: Values, rng: np.random.Generator) -> Fit:
        """Sample the posterior, with `rng` as the only source of randomness."""

    def refits(self, data: Values, rng: np.random.Generator) -> Iterator[Fit]:
        """Ever longer fits, which the study asks for while the chains have not converged."""
        return iter(())

    def log_density(self, data: Values, truth: Values, fit: Fit) -> tuple[float, Array] | None:
        """The model's log density at the truth and at each draw, or None if it has none.

        Called after the fit is final. Both sides must use the same constants and Jacobian. A
        truth outside the model's support gives minus infinity. By default, the fit's own.
        """
        if fit.log_density is None or not fit.draws.keys() <= truth.keys():
            return None
        shape = next(iter(fit.draws.values())).shape[:2]
        points = {name: pooled(name, draws, truth[name]) for name, draws in fit.draws.items()}
        densities = named_values({LOG_DENSITY: fit.log_density(points)}, "fit")[LOG_DENSITY]
        if np.shape(densities) != (shape[0] * shape[1] + 1,):
            raise SBCError(
                f"Given {shape[0] * shape[1] + 1} points, the fit's log_density must return as "
                f"many numbers, but the result has shape {np.shape(densities)}."
            )
        return float(densities[-1]), densities[:-1].reshape(shape)


GeneratorLike = Generator | Callable[[np.random.Generator], Any]
BackendLike = Backend | Callable[[Values, np.random.Generator], Any]


class FunctionGenerator(Generator):
    def __init__(self, function: Callable[[np.random.Generator], Any]) -> None:
        self.function = function

    def fingerprint(self) -> str:
        return fingerprint(self.function)

    def simulate(self, rng: np.random.Generator) -> Simulation:
        return as_simulation(self.function(rng))


class FunctionBackend(Backend):
    def __init__(self, function: Callable[[Values, np.random.Generator], Any]) -> None:
        self.function = function

    @property
    def label(self) -> str:
        name = getattr(self.function, "__name__", "")
        return name if name.isidentifier() else "function"

    def fingerprint(self) -> str:
        return fingerprint(self.function)

    def fit(self, data: Values, rng: np.random.Generator) -> Fit:
        return as_fit(self.function(data, rng))


def as_generator(generator: GeneratorLike) -> Generator:
    if isinstance(generator, Generator):
        return generator
    _require_function(generator, "generator", "a Generator or a function of rng")
    return FunctionGenerator(generator)


def as_backend(backend: BackendLike) -> Backend:
    if isinstance(backend, Backend):
        return backend
    _require_function(backend, "backend", 'a Backend, such as Stan("model.stan"), or a function')
    return FunctionBackend(backend)


def _require_function(value: object, role: str, expected: str) -> None:
    if isinstance(value, type) or not callable(value):
        raise SBCError(f"The {role} must be {expected}, but is {value!r:.80}.")


def as_simulation(returned: Any) -> Simulation:
    if isinstance(returned, Simulation):
        return returned
    if isinstance(returned, tuple | list) and len(returned) == 2:
        return Simulation(*returned)
    raise SBCError(
        "A generator must return two dicts, (truth, data), but this one returned "
        f"a {type(returned).__name__}: {returned!r:.80}"
    )


def as_fit(returned: Any) -> Fit:
    if isinstance(returned, Fit):
        return returned
    if isinstance(returned, Mapping):
        return Fit.of_independent(returned)
    raise SBCError(
        "A backend must return a dict of independent draws or an sbcray.Fit, but this one "
        f"returned a {type(returned).__name__}: {returned!r:.80}"
    )


def prepared(plugin: P) -> P:
    """A copy that is ready to run, so that running leaves the user's object as it was."""
    plugin = copy.copy(plugin)
    plugin.prepare()
    return plugin
