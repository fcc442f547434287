"""The diagnoses of a verdict: a screen's, or one for each bug that the ranks can tell apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sbcray.analysis.doubts import sentence
from sbcray.analysis.findings import Finding
from sbcray.analysis.health import MOST_LOST, Health
from sbcray.analysis.table import RankTable
from sbcray.diagnosis import sampler
from sbcray.diagnosis.patterns import patterns, plotted
from sbcray.errors import listed
from sbcray.interfaces import LOG_DENSITY
from sbcray.ranking.joint import PAIR, Members
from sbcray.records import Diagnosis
from sbcray.store.manifest import Screening
from sbcray.values import Array


@dataclass(frozen=True)
class Case:
    """What is known of one backend's fits.

    Attributes:
        findings: Worst first.
        screening: The screen that gave these ranks or came before them. It may be empty.
    """

    backend: str
    table: RankTable
    stats: pd.DataFrame
    fits: pd.DataFrame
    health: Health
    findings: Sequence[Finding]
    screening: Screening

    @cached_property
    def chains_apart(self) -> Diagnosis | None:
        return sampler.chains_apart(self.stats)

    @cached_property
    def _names(self) -> dict[str, str]:
        return {quantity.shown: quantity.name for quantity in self.table.quantities}

    def name(self, label: str) -> str:
        """The array that an element is of. Anything else is its own name."""
        return self._names.get(label, label)

    def members(self, finding: Finding) -> Members | None:
        return self.table.joint.members.get(finding.variable) if self.table.joint else None

    def labels(self, *findings: Finding) -> list[str]:
        """Each quantity's own, a pair's two, or an array's name."""
        labels = []
        for finding in findings:
            members = self.members(finding)
            labels += [members.first, members.second] if members else [finding.quantity.shown]
        return list(dict.fromkeys(labels))


def diagnoses_of(case: Case) -> list[Diagnosis]:
    # Truths from a sampler that failed would have the screen blame an innocent line.
    failed_truths = case.table.stage.failed_truths
    if case.screening.diagnoses and case.findings and not failed_truths:
        found = case.screening.diagnoses
    else:
        found = _of_ranks(case)
    if not any(diagnosis.part == "sampler" for diagnosis in found):
        found = [*(Diagnosis([], "sampler", sentence(doubt)) for doubt in failed_truths), *found]
    return [replace(diagnosis, backend=case.backend) for diagnosis in found]


def _of_ranks(case: Case) -> list[Diagnosis]:
    """Fits cannot tell a second bug from the first one's effects, unless it has its own pattern."""
    found = [_symptom(case, [f], "prior") for f in case.findings if f.test == "support"]
    if not (found or case.table.stage.is_screen):
        found = _recognised(case)
    if case.findings and not found:
        found = [_symptom(case, case.findings)]
    named = {label for diagnosis in found for label in diagnosis.variables}
    covered = {*named, *map(case.name, named), LOG_DENSITY}  # an element stands for its array
    labels = case.labels(*case.findings)
    rest = [label for label in labels if label not in covered and case.name(label) not in named]
    if rest:
        others = f"Other quantities fail too, perhaps for this reason: {listed(rest)}."
        found[0] = replace(found[0], message=f"{found[0].message} {others}")
    return found


def _recognised(case: Case) -> list[Diagnosis]:
    # The estimates of chains that disagree would show patterns that mean nothing.
    has_estimates = case.findings and not case.chains_apart
    if has_estimates and (found := list(patterns(case.table, case.findings))):
        return found
    diagnosis = _of_sampler(case) or _of_some_fits(case)
    return [diagnosis] if diagnosis else []


def _of_sampler(case: Case) -> Diagnosis | None:
    """Where its own diagnostics speak against it."""
    doubts = case.health.sampler_doubts(found=bool(case.findings))
    if not doubts or case.health.with_nan or case.health.may_be_sorted:
        return None
    pattern = case.chains_apart
    diverges = case.health.divergent > MOST_LOST * case.health.fits
    if diverges and not pattern and (region := sampler.divergent_region(case.stats)):
        message = f"The sampler diverges {region}, and may miss the posterior there."
        pattern = plotted([region.variable], message, "pairs")
    if case.screening.simulations and not case.screening.diagnoses:
        labels = case.labels(*case.findings)
        pattern = pattern or plotted(labels, f"The sampler fails: {doubts[0]}", "pairs")
        message = f"{pattern.message} The screen found nothing wrong with the model."
        return replace(pattern, part="sampler", message=message)
    # With no screen, findings about other quantities may well be the model's.
    flagged = [f.variable for f in case.findings if f.name != LOG_DENSITY and not case.members(f)]
    if pattern and (not flagged or flagged[0] in pattern.variables):
        return replace(pattern, part="sampler")
    return None


def _of_some_fits(case: Case) -> Diagnosis | None:
    """Where the ranks alone show that the other fits are right."""
    table = case.table
    columns = {label: column for column, label in enumerate(table.variables)}
    flagged = [columns[f.variable] for f in case.findings if f.variable in columns]
    flagged = [column for column in dict.fromkeys(flagged) if table.names[column] != LOG_DENSITY]
    located = sampler.failing_region(table, flagged[0]) if flagged else None
    if not located:
        return sampler.missed_mode(table, flagged)
    region, inside = located
    label = table.variables[flagged[0]]
    message = f"The fits of {label} go wrong {region}. Elsewhere they look right."
    pattern = plotted(list(dict.fromkeys([label, region.variable])), message)
    return replace(pattern, part="sampler" if _warns_there(case, inside) else None)


def _warns_there(case: Case, inside: Array) -> bool:
    """Whether many fits there diverge or do not mix, and few elsewhere."""
    troubled = set(case.stats["sim"][case.stats["unreliable"]])
    if "divergences" in case.fits:
        troubled |= set(case.fits["sim"][case.fits["divergences"] > 0])
    warned = np.isin(case.table.sims, list(troubled))
    return bool(warned[inside].mean() > max(0.3, 4 * warned[~inside].mean()))


def _symptom(case: Case, findings: Sequence[Finding], part: str | None = None) -> Diagnosis:
    """The clearest finding, with no cause."""
    single = {f.variable for f in findings if not case.members(f)}

    def obscurity(finding: Finding) -> tuple[bool, bool, bool]:
        members = case.members(finding)
        # The log density says only that something is wrong, and one wrong member upsets a pair.
        is_upset = bool(members and members.kind == PAIR and single & {*case.labels(finding)})
        return finding.name == LOG_DENSITY, is_upset, finding.fault.vague

    clearest = min(findings, key=obscurity)
    alike = [
        f for f in findings if f.fault == clearest.fault and obscurity(f) == obscurity(clearest)
    ]
    labels = case.labels(*alike)
    labels = [one for one in labels if case.name(one) == one or case.name(one) not in labels]
    own = case.labels(clearest)
    message = f"For {' and '.join(own)}, {clearest.message}."
    if others := [label for label in labels if label not in own]:
        message += f" Likewise for {listed(others)}."
    plot = clearest.fault.plot, clearest.variable
    return Diagnosis(labels, part, message, plot=plot)
