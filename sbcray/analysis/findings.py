"""A rejected test, in the modeller's language."""

from dataclasses import dataclass

import numpy as np

from sbcray.analysis import bands
from sbcray.analysis.ranks import CELLS
from sbcray.analysis.table import RankTable
from sbcray.analysis.uniformity import END_SHARE
from sbcray.quantities import LOG_DENSITY

DEPENDENCE_TESTS = ("shrinkage", "data")


@dataclass(frozen=True)
class Fault:
    """A kind of miscalibration, what tends to cause it, and the plot that shows it."""

    text: str
    causes: str
    plot: str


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

    @property
    def message(self) -> str:
        return self.fault.text + self.size


_BIAS = (
    "a prior centred elsewhere than the generator's, an index or sign error, a missing term, "
    "or a missing Jacobian"
)
TOO_HIGH = Fault("the posterior is too high", _BIAS, "rank_hist")
TOO_LOW = Fault("the posterior is too low", _BIAS, "rank_hist")
TOO_NARROW = Fault(
    "the posterior is too narrow",
    "a prior or data counted twice, a prior tighter than the generator's, noise that the model "
    "leaves out, or an approximate sampler",
    "coverage",
)
TOO_WIDE = Fault(
    "the posterior is too wide",
    "a prior wider than the generator's, a variance given where an sd belongs, or a "
    "down-weighted likelihood",
    "coverage",
)
OFF_CENTRE = Fault("the truth is too often far from the posterior's centre", _BIAS, "rank_hist")
EXTREMES = Fault(
    "the truth is too often beyond nearly all the draws",
    "a mode that some fits miss, tails that are too light, or a bound that the generator lacks",
    "recovery",
)
SHAPE = Fault(
    "the posterior has the wrong shape",
    "a prior or likelihood of another family than the generator's, or an approximate sampler",
    "ecdf_diff",
)
OVER_SHRUNK = Fault(
    "the posterior is pulled toward its centre more than the generator's prior allows",
    "a prior stated twice or tighter than the generator's, or data that count for too little",
    "dependence",
)
UNDER_SHRUNK = Fault(
    "the posterior is pulled toward its centre less than the generator's prior calls for",
    "a prior that is missing or wider than the generator's, or data counted twice",
    "dependence",
)
OUTSIDE_SUPPORT = Fault(
    "the truth is outside the model's support",
    "a bound, ordering or simplex that the generator does not respect, or data that the model "
    "holds impossible for that truth",
    "recovery",
)
_JOINT = "a prior or likelihood that differs from the generator's, or draws with wrong correlations"
IMPLAUSIBLE = Fault(
    "the model finds the truth less plausible than its own draws", _JOINT, "rank_hist"
)
TOO_PLAUSIBLE = Fault(
    "the model finds the truth more plausible than its own draws", _JOINT, "rank_hist"
)
MISMATCHED = Fault(
    "the model's density at the truth is out of line with its draws", _JOINT, "rank_hist"
)


def misused(item: str) -> Fault:
    return Fault(
        f'the fit ignores or misuses the data item "{item}"',
        "a parameter or observations left out of the likelihood, or a prior unlike the generator's",
        "dependence",
    )


def in_words(summary: str) -> str:
    """A data item's summary as findings and plots name it."""
    return summary.replace("_", " ")


def explain(
    table: RankTable, column: int, test: str, effect: float, covariate: tuple[str, str] | None
) -> tuple[Fault, str]:
    """The fault that a rejected test points to, and its size as the end of a sentence.

    `effect` is the correlation of a dependence test, or else has the sign of the statistic.
    """
    counts, errors = table.counts[column], table.errors(column)
    n = counts.sum()
    if test == "support":
        return OUTSIDE_SUPPORT, f" in {effect:,.0f} of {n:,} simulations"
    if table.names[column] == LOG_DENSITY:
        if test != "location":
            return MISMATCHED, ""
        return (TOO_PLAUSIBLE if effect > 0 else IMPLAUSIBLE), ""
    if test == "location":
        bias = errors.mean() * np.sign(effect)
        size = f", by about {bias:.2g} posterior sd" if bias > 0 else ""
        return (TOO_LOW if effect > 0 else TOO_HIGH), size
    if test == "scale":
        spread = errors.std()
        # The statistic is not centred, so a bias alone can raise it.
        if effect > 0 and spread**2 - 1 < min(errors.mean() ** 2, 5 * np.sqrt(2 / n)):
            return OFF_CENTRE, ""
        size = (
            f": the errors are about {spread:.2g} times its sd"
            if (spread > 1) == (effect > 0)
            else ""
        )
        return (TOO_NARROW if effect > 0 else TOO_WIDE), size
    if test == "extremes":
        return EXTREMES, f": in {(counts[0] + counts[-1]) / n:.1%} of fits, not {END_SHARE:.0%}"
    if test == "shape":
        edge = int(bands.tails(counts).argmin()) + 1
        share = counts[:edge].sum() / n
        return SHAPE, f": {share:.0%} of truths are below its {edge / CELLS:.0%} quantile"
    if covariate is None:
        fault = OVER_SHRUNK if effect > 0 else UNDER_SHRUNK
        return fault, f": rank and centre correlate at {effect:.2f}"
    item, summary = covariate
    return misused(item), f": the rank correlates with its {in_words(summary)} at {effect:.2f}"


def grouped(findings: list[Finding]) -> list[list[Finding]]:
    """The findings worth reading, in groups that share a fault, worst first.

    One cause trips several tests, so each quantity keeps its clearest finding about the ranks'
    distribution and its clearest about their dependence. `findings` come worst first.
    """
    vague = (SHAPE, OFF_CENTRE, MISMATCHED)
    clearest: dict[tuple[str, str, bool], Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.fault in vague):
        dependent = finding.test in DEPENDENCE_TESTS and finding.name != LOG_DENSITY
        clearest.setdefault((finding.backend, finding.variable, dependent), finding)
    kept = set(clearest.values())
    groups: dict[tuple[str, Fault], list[Finding]] = {}
    # The log density says that something is wrong; a parameter says what.
    for finding in sorted(findings, key=lambda f: f.name == LOG_DENSITY and f.test != "support"):
        if finding in kept:
            groups.setdefault((finding.backend, finding.fault), []).append(finding)
    return list(groups.values())
