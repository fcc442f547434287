"""A rejected test, in the modeller's language."""

from dataclasses import dataclass
from typing import NamedTuple

from sbcray.records import Quantity


@dataclass(frozen=True)
class Fault:
    """A kind of miscalibration, the plot that shows it, and the data items that it is about.

    A `vague` one is shown only for a quantity that has no other. `partner` is the other parameter
    of a wrong dependence.
    """

    text: str
    plot: str
    vague: bool = False
    items: tuple[str, ...] = ()
    partner: str | None = None


class Explanation(NamedTuple):
    """A fault, and its size as the end of a sentence."""

    fault: Fault
    size: str = ""


@dataclass(frozen=True)
class Finding:
    """One test that one quantity failed. The p-value is corrected for all tests of the verdict."""

    backend: str
    quantity: Quantity
    test: str
    p_value: float
    fault: Fault
    size: str
    covariate: tuple[str, str] | None = None

    @property
    def variable(self) -> str:
        return self.quantity.label

    @property
    def name(self) -> str:
        return self.quantity.name

    @property
    def message(self) -> str:
        text = self.fault.text + self.size
        return text.replace("posterior", "prior") if self.quantity.prior_alone else text


MISMATCHED = Fault(
    "the model's density at the truth is out of line with its draws", "rank_hist", vague=True
)
