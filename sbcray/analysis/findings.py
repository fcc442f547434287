"""A rejected test, in the modeller's language."""

from dataclasses import dataclass
from typing import NamedTuple

from sbcray.screen.directions import is_of_prior


@dataclass(frozen=True)
class Fault:
    """A kind of miscalibration, the plot that shows it, and the data items that it is about.

    A `vague` one is shown only for a quantity that has no other.
    """

    text: str
    plot: str
    vague: bool = False
    items: tuple[str, ...] = ()


class Explanation(NamedTuple):
    """A fault, and its size as the end of a sentence."""

    fault: Fault
    size: str = ""


@dataclass(frozen=True)
class Finding:
    """One test that one quantity failed. The p-value is corrected for all tests of the verdict."""

    backend: str
    variable: str
    name: str
    test: str
    p_value: float
    fault: Fault
    size: str
    covariate: tuple[str, str] | None = None
    of_dependence: bool = False

    @property
    def message(self) -> str:
        text = self.fault.text + self.size
        return text.replace("posterior", "prior") if is_of_prior(self.variable) else text


@dataclass(frozen=True)
class Diagnosis:
    """One bug. `part` is "prior", "likelihood" or "sampler"; None is where the evidence is silent.

    `code` is what stands at that line, and `plot` is the kind and quantity of a plot that shows it.
    """

    variables: list[str]
    part: str | None
    file: str | None
    line: int | None
    code: str
    message: str
    backend: str = ""
    plot: tuple[str, str] | None = None


MISMATCHED = Fault(
    "the model's density at the truth is out of line with its draws", "rank_hist", vague=True
)
