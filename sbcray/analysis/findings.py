"""A rejected test, in the modeller's language."""

from dataclasses import dataclass
from typing import NamedTuple

from sbcray.interfaces import LOG_DENSITY
from sbcray.screen.directions import is_of_prior


@dataclass(frozen=True)
class Fault:
    """A kind of miscalibration, what tends to cause it, and the plot that shows it.

    A `vague` one is shown only for a quantity that has no other.
    """

    text: str
    causes: str
    plot: str
    vague: bool = False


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

    `code` is what stands at that line.
    """

    variables: list[str]
    part: str | None
    file: str | None
    line: int | None
    code: str
    message: str
    backend: str = ""


JOINT_CAUSES = (
    "a prior or likelihood that differs from the generator's, or draws with wrong correlations"
)
MISMATCHED = Fault(
    "the model's density at the truth is out of line with its draws",
    JOINT_CAUSES,
    "rank_hist",
    vague=True,
)


def grouped(findings: list[Finding]) -> list[list[Finding]]:
    """The findings worth reading, in groups that share a fault, worst first.

    One cause trips several tests, so each quantity keeps its clearest finding about the ranks'
    distribution and its clearest about their dependence. `findings` come worst first.
    """
    clearest: dict[tuple[str, str, bool], Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.fault.vague):
        of_dependence = finding.of_dependence and finding.name != LOG_DENSITY
        clearest.setdefault((finding.backend, finding.variable, of_dependence), finding)
    kept = set(clearest.values())
    groups: dict[tuple[str, Fault], list[Finding]] = {}
    # The log density says that something is wrong; a parameter says what.
    for finding in sorted(findings, key=lambda f: f.name == LOG_DENSITY and f.test != "support"):
        if finding in kept:
            groups.setdefault((finding.backend, finding.fault), []).append(finding)
    return list(groups.values())
