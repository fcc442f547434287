"""What each modelling library offers, so that nothing else need ask which library it holds."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from sbcray.errors import SBCError, quoted
from sbcray.values import Array, Coords, Values


class NoDensity(SBCError):
    """The model has no density that a truth can be put into. The message says why."""


class NotThePrior(SBCError):
    """Forward sampling would draw from something other than the model's prior."""

    def __init__(self, reason: str, advice: str) -> None:
        super().__init__(f"Forward sampling is not this model's prior: {reason}. {advice}")


def improper_prior(names: list[str], advice: str = "") -> SBCError:
    return SBCError(
        f"The prior of {quoted(names)} is improper, so no truth can be drawn from it. "
        f"Give it a proper prior{advice}."
    )


class Source(NamedTuple):
    """Where something is written in the user's model, as far as that is known."""

    file: str | None
    line: int | None
    code: str


@dataclass(frozen=True)
class Statement:
    """One term of a log density. Its names are those of parameters and data items.

    Attributes:
        variates: What it gives a density to.
        reads: All that it depends on.
        feeders: The assignments that compute what it reads from parameters.
        transformed: It gives a density to a function of a parameter.
        flaw: A likely bug that its text shows, and that would upset the parameters it reads.
    """

    source: Source
    variates: frozenset[str]
    reads: frozenset[str]
    feeders: tuple["Statement", ...] = ()
    transformed: bool = False
    flaw: str = ""


class Layout(NamedTuple):
    """Each parameter's shape, and its places in a position, in the order of its elements."""

    shapes: dict[str, tuple[int, ...]]
    coordinates: dict[str, Array]

    @classmethod
    def of(cls, shapes: dict[str, tuple[int, ...]], sizes: list[int]) -> "Layout":
        """For parameters that follow each other, with these numbers of coordinates."""
        places = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        return cls(shapes, dict(zip(shapes, places, strict=False)))


class Density(ABC):
    """A model's log density for one data set, as its sampler sees it: with the Jacobian.

    A *point* has parameters on their own scale, and a *position* is their unconstrained vector.
    """

    parameters: list[str]
    discrete: Collection[str] = ()
    ordered: Collection[str] = ()

    @cached_property
    @abstractmethod
    def layout(self) -> Layout: ...

    @abstractmethod
    def of_point(self, point: Values) -> float | None:
        """Minus infinity outside the support, and None where it cannot tell."""

    @abstractmethod
    def unconstrained(self, point: Values) -> Array:
        """Raises a ValueError that names a parameter which breaks its constraint."""

    def positions(self, draws: Values) -> Array:
        """A row for each of a sampler's draws, which have one leading axis."""
        points = (dict(zip(draws, row, strict=True)) for row in zip(*draws.values(), strict=True))
        return np.array([self.unconstrained(point) for point in points])

    @abstractmethod
    def at(self, positions: Array) -> Array:
        """At each row. Not finite where it cannot be evaluated."""

    @abstractmethod
    def inside(self) -> Values:
        """Some point that keeps every constraint."""


class Forward(ABC):
    """Simulates from a model. `responses` are the data items that its likelihood draws."""

    responses: list[str]

    @abstractmethod
    def draw(
        self, rng: np.random.Generator, parameters: Values | None = None
    ) -> tuple[Values, Values]:
        """A truth and its data. A conditional one is given the parameters."""

    def given(self, truth: Values, data: Values, rng: np.random.Generator) -> Values:
        """The last truth, with what follows from it computed on data that were made elsewhere."""
        raise NotImplementedError


class Normalised(NamedTuple):
    """A density whose integral, divided by that of `rest`, is the evidence for the model.

    Attributes:
        density: With every constant that has a closed form.
        responses: What its likelihood gives a density to. Empty if that is unknown.
        rest: A model of the library's own: the part of the prior whose mass has no closed form.
        rest_data: What `rest` needs and no more, since its mass is kept for as long as they repeat.
    """

    density: Density
    responses: frozenset[str]
    rest: Any = None
    rest_data: Mapping[str, Any] = MappingProxyType({})


class Derived(ABC):
    """Simulates from a model that states only a density, by reading its statements as draws.

    Attributes:
        remarks: What a verdict should say of it.
        sampled: The model whose MCMC draws are to be the truths. None if it draws its own.
        draws_prior: It has `prior_truth`.
    """

    remarks: list[str]
    sampled: "Model | None" = None
    draws_prior = False

    @abstractmethod
    def simulate(
        self, rng: np.random.Generator, parameters: Values | None = None
    ) -> tuple[Values, Values, int]:
        """A truth, its data, and the attempts that they took."""

    def prior_truth(self, rng: np.random.Generator) -> Values:
        """One that was not drawn again for its data's sake."""
        raise NotImplementedError


class Model(ABC):
    """One library's model. A constructor only records it, and `prepare` reads it.

    Attributes:
        libraries: The distributions that simulating needs.
        first_index: What its own language counts elements from.
        holds_data: It was built with data, which serve wherever a simulation gives none.
        calls_user_code: Its density may run Python of the user's, which may read files.
        simulates: It can draw data from its likelihood.
        derives: It simulates through `derived`, and not through `forward`.
        constrained: Parameters that it leaves on their own scale, though they look bounded.
    """

    libraries: tuple[str, ...]
    first_index = 0
    holds_data = False
    calls_user_code = True
    simulates = True
    derives = False
    constrained: Collection[str] = ()
    coords: Coords = MappingProxyType({})
    levels: Mapping[str, str] = MappingProxyType({})

    def prepare(self) -> None:  # noqa: B027
        """Runs on a copy, in the calling process."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Of the model alone, without a sampler's settings."""

    @abstractmethod
    def density(
        self, data: Values, seed: int = 1, statements: tuple[int, ...] | None = None
    ) -> Density:
        """Of all its statements, or only these and the Jacobian. Raises `NoDensity` if it has none.

        `seed` serves a model that draws data of its own.
        """

    def statements(self, data: Values) -> list[Statement]:
        """The density's terms. Empty if they cannot be told apart."""
        return []

    def listing(self, statements: list[Statement]) -> list[Source]:
        """The lines to show around a diagnosis."""
        return sorted({s.source for s in statements if s.source.line}, key=lambda s: s[:2])

    def declarations(self) -> dict[str, Statement]:
        """For a language that declares each parameter: what its sizes and bounds read."""
        return {}

    def forward(
        self, data: Values, *, conditional: bool = False, needs_likelihood: bool = True
    ) -> Forward:
        """Raises `NotThePrior` where only a conditional one would be right."""
        raise NotImplementedError

    def derived(self, data: Values, responses: list[str] | None, replicates: bool) -> Derived:
        """From the prior, or else `replicates` of the data. By default it finds the responses."""
        raise NotImplementedError

    def fitting(self, derived: Derived) -> "Model":
        """For one that `derives`: itself as it fits these simulations, with any replicates."""
        raise NotImplementedError

    def normalised(self, data: Values) -> Normalised:
        """For bridge sampling. Raises an `SBCError` that names what cannot be normalised."""
        raise NotImplementedError

    def given_data(self, data: Any) -> Any:
        """The data that a user gave, read if they are a file of the library's own."""
        return data

    def prior_text(self, data: Values) -> str | None:
        """The prior, for a reader to check."""
        return None

    def prior_alone(self) -> Any:
        """A model of the library's own without the likelihood; None if data switch that off."""
        return None

    def checked_design(self, design: Any, has_simulate: bool) -> Any:
        """The design that `PriorDraws` simulates over."""
        return design

    def observed_data(self, given: Values, to_replicate: bool) -> Values:
        """The real data for posterior SBC, completed by those that the model holds."""
        return given

    def require_independent_rows(self, observed: Values, doubled: Values) -> None:  # noqa: B027
        """Refuse a model for which appending rows is not the same as replicating the data."""
