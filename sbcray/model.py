"""What each modelling library offers, so that nothing else need ask which library it holds."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from sbcray.errors import SBCError, quoted
from sbcray.values import Coords, Values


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


class Density(ABC):
    """A model's log density for one data set, as its sampler sees it: with the Jacobian."""

    parameters: list[str]

    @abstractmethod
    def of_point(self, point: Values) -> float | None:
        """At parameters on their own scale: minus infinity outside the support, None if unknown."""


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


class Model(ABC):
    """One library's model. A constructor only records it, and `prepare` reads it.

    Attributes:
        libraries: The distributions that simulating needs.
        holds_data: It was built with data, which serve wherever a simulation gives none.
        simulates: It can draw data from its likelihood.
    """

    libraries: tuple[str, ...]
    holds_data = False
    simulates = True
    coords: Coords = MappingProxyType({})
    levels: Mapping[str, str] = MappingProxyType({})

    def prepare(self) -> None:  # noqa: B027
        """Runs on a copy, in the calling process."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Of the model alone, without a sampler's settings."""

    @abstractmethod
    def density(self, data: Values, seed: int = 1) -> Density:
        """Raises `NoDensity` if it has none. `seed` serves a model that draws data of its own."""

    @abstractmethod
    def forward(
        self, data: Values, *, conditional: bool = False, needs_likelihood: bool = True
    ) -> Forward:
        """Raises `NotThePrior` where only a conditional one would be right."""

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
