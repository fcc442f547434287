"""The facts that steer a verdict, as a store keeps them. Their wording is elsewhere."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Kind = Literal["element", "free", "any", "mean", "sd"]
Cause = Literal["failed_truths", "mcmc_truths", "jacobian", "discarded_data"]


class Quantity(NamedTuple):
    """What one column of ranks is of. For fits, that is always an element.

    Attributes:
        name: The parameter that it is a part of.
        shown: What a user calls it, such as ``beta[1]`` or ``z[sd]``.
        kind: One element; a "free" coordinate of a constrained type; or, for a large array, "any"
            one coordinate, their "mean" or their "sd".
        subscripts: Those of an element that a screen ranked, from 0.
        prior_alone: A screen ranked it under the prior alone.
    """

    name: str
    shown: str
    kind: Kind = "element"
    subscripts: tuple[int, ...] = ()
    prior_alone: bool = False

    @property
    def label(self) -> str:
        return f"{self.shown} (prior)" if self.prior_alone else self.shown

    @property
    def is_of_whole_array(self) -> bool:
        return self.kind in ("any", "mean", "sd")


@dataclass(frozen=True)
class Doubt:
    """Something other than the model that could be behind the ranks.

    Attributes:
        cause: With "failed_truths", the fit that gave the truths cannot be trusted, so nothing
            passes. The other causes only keep some findings from failing: the truths are a
            sampler's, a density may hold a Jacobian, or the generator may discard data.
        names: The parameters whose findings it could explain.
        detail: What went wrong, to be shown.
    """

    cause: Cause
    names: tuple[str, ...] = ()
    detail: str = ""


@dataclass(frozen=True)
class Stage:
    """How one backend's ranks were made. The job, the early stop and the verdict all read this."""

    kind: Literal["fits", "screen"] = "fits"
    doubts: tuple[Doubt, ...] = ()

    @property
    def is_screen(self) -> bool:
        return self.kind == "screen"

    @property
    def failed_truths(self) -> list[Doubt]:
        return [doubt for doubt in self.doubts if doubt.cause == "failed_truths"]

    def excuse(self, quantity: Quantity) -> Doubt | None:
        """The doubt that keeps a finding about this quantity from failing the verdict."""
        for doubt in self.doubts:
            is_of_prior = doubt.cause == "discarded_data" and quantity.prior_alone
            if is_of_prior or quantity.name in doubt.names:
                return doubt
        return None


@dataclass(frozen=True)
class Diagnosis:
    """One bug. `part` is "prior", "likelihood" or "sampler"; None is where the evidence is silent.

    `code` is what stands at that line, and `plot` is the kind and quantity of a plot that shows it.
    """

    variables: list[str]
    part: str | None
    message: str
    file: str | None = None
    line: int | None = None
    code: str = ""
    backend: str = ""
    plot: tuple[str, str] | None = None
