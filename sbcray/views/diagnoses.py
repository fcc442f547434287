"""One diagnosis for each bug: those that a screen stored, or what the fits can say."""

from collections.abc import Iterator
from dataclasses import replace

from sbcray.analysis.findings import Diagnosis, Finding, grouped
from sbcray.analysis.health import Health
from sbcray.screen.directions import without_prior
from sbcray.store.manifest import Screening


def diagnoses_of(
    backend: str,
    findings: list[Finding],
    health: Health,
    screening: Screening | None,
    screened: bool,
) -> Iterator[Diagnosis]:
    """`screened` says that the findings are the screen's own, and not those of fits after it."""
    stored = [Diagnosis(**fields) for fields in screening.diagnoses] if screening else []
    if stored and findings:
        yield from (replace(diagnosis, backend=backend) for diagnosis in stored)
        return
    groups = grouped(findings)
    labels = list(dict.fromkeys(without_prior(f.variable) for group in groups for f in group))
    doubts = health.sampler_doubts(found=bool(findings))
    is_clean = screening and screening.simulations and not (screened or stored)
    if is_clean and doubts and not health.with_nan:
        message = (
            f"The screen found nothing wrong with the model, and the sampler fails: {doubts[0]}"
        )
        yield Diagnosis(labels, "sampler", None, None, "", message, backend)
    elif findings:
        message = f"For {groups[0][0].variable}, {groups[0][0].message}."
        yield Diagnosis(labels, None, None, None, "", message, backend)
