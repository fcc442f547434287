"""What there is to say about some results, as sentences. Text, notebook and report all show it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbcray.analysis.health import chain_ess, noticed
from sbcray.errors import counted, error_kind, listed, near
from sbcray.interfaces import LOG_DENSITY
from sbcray.ranking.chains import NOTICES
from sbcray.ranking.convergence import LOWEST_ESS, RHAT_LIMIT
from sbcray.ranking.levels import LEVELS
from sbcray.records import Diagnosis
from sbcray.results.reranking import too_little_thinning
from sbcray.results.scope import scope
from sbcray.results.view import View

MOST_DIAGNOSES, _MOST_ERRORS = 6, 3
_LOW_BFMI = 0.3
_CHANCE_NOTICES = 0.05  # independent draws look autocorrelated in the odd fit
_AUTOMATIC = "Warm-up and lengths were sbcray's. To check the library's own, set chains."


@dataclass(frozen=True)
class Point:
    """A diagnosis at its place, and notes on it."""

    subject: str
    sentence: str
    notes: list[str]


@dataclass(frozen=True)
class Narrative:
    status: str
    headline: str
    cautions: list[str]
    """Doubts that could explain the diagnoses, and so come before them."""

    diagnoses: list[Point]
    remarks: list[str]
    fits: list[tuple[str, list[str]]]
    """For each backend, a count of its fits and the warnings about them."""

    prior: str | None

    @classmethod
    def of(cls, view: View) -> "Narrative":
        verdict = view.verdict
        shown = verdict.diagnosed[:MOST_DIAGNOSES]
        doubts = [d for d in verdict.doubts if not any(d in each.message for each in shown)]
        remarks = []
        if _suspect_samplers(view) and not any(diagnosis.part for diagnosis in shown):
            cautions = ["The sampler may be the cause of these findings.", *doubts]
        else:
            cautions, remarks = [], doubts
        if verdict.status == "pass" and verdict.ranking:
            remarks += scope(view)
        if len(verdict.details) > len(shown):
            remarks.append(
                f"results.verdict.findings has the {len(verdict.details):,} tests that rejected."
            )
        remarks += view.generator.get("settings", {}).get("remarks", ())
        return cls(
            verdict.status,
            _headline(view),
            cautions,
            [_diagnosed(diagnosis, view) for diagnosis in shown],
            [*remarks, *_about_screens(view), *_unranked_levels(view), *_constants(view)],
            [_about_fits(view, backend) for backend in view.sets],
            view.prior,
        )


def p_text(p_value: float) -> str:
    if p_value < 1e-99:
        return "p < 1e-99"
    return f"p = {p_value:.2g}" if p_value >= 0.001 else f"p = {p_value:.0e}"


def left_out(view: View) -> list[str]:
    """The fits behind no rank, in few words."""
    failed = sum(health.failed for health in view.health.values())
    notes = [note for backend in view.sets for note in _dropped(view, backend)]
    return list(dict.fromkeys([*notes, *([f"{counted(failed, 'fit')} failed."] if failed else [])]))


def _headline(view: View) -> str:
    verdict = view.verdict
    simulations = counted(view.fits["sim"].nunique(), "simulation")
    p_value = p_text(verdict.p_value)
    if view.stage.is_screen:
        disagrees = "disagrees" if verdict.status == "fail" else "may disagree"
        found = f"the model {disagrees} with the generator" if verdict.details else "nothing found"
        return f"{found} ({simulations} screened, no fits; {p_value})"
    found = "miscalibration found" if verdict.details else "no miscalibration found"
    if verdict.status == "inconclusive":
        found = "nothing was rejected"
    return f"{found} in {simulations} of {counted(len(verdict.ranking), 'quantity')} ({p_value})"


def _diagnosed(diagnosis: Diagnosis, view: View) -> Point:
    several_backends = len(view.sets) > 1
    if diagnosis.line and diagnosis.file:
        place = f"{near(diagnosis.file)}:{diagnosis.line}"
    elif diagnosis.line:
        place = f"line {diagnosis.line}"
    elif diagnosis.part:
        place = f"The {diagnosis.part}"
    else:
        place = listed(diagnosis.variables) or "The model"
    subject = f"{diagnosis.backend}: {place}" if several_backends else place
    notes = [diagnosis.message]
    if diagnosis.plot:
        kind, variable = diagnosis.plot
        chosen = f", {variable!r}"
        if kind == "pairs":
            chosen = f", backend={diagnosis.backend!r}" if several_backends else ""
        if kind != "pairs" or view.sets[diagnosis.backend].keep_draws:
            notes.append(f"See: sbcray.plot.{kind}(results{chosen})")
    return Point(subject, diagnosis.code, notes)


def _about_screens(view: View) -> Iterator[str]:
    status, screens = view.verdict.status, [view.screens[b] for b in view.sets if b in view.screens]
    has_cause = any(d.part for d in view.verdict.diagnosed) or any(s.diagnoses for s in screens)
    if view.stage.is_screen:
        if status == "pass":
            yield "A screen says nothing about the sampler. study.check() tests that too."
    elif screens and not has_cause:
        simulations = counted(screens[0].simulations, "simulation")
        yield f"First, a screen of {simulations} found nothing wrong with the model."
    elif status == "fail" and not screens and _could_be_screened(view):
        yield "study.screen() will tell whether the model is at fault, and name the line."
    for caveat in dict.fromkeys(screen.caveat for screen in screens if screen.caveat):
        yield f"The prior was not screened by itself where {caveat}."


def _could_be_screened(view: View) -> bool:
    has_density = (view.stats["name"] == LOG_DENSITY).any()
    return bool(has_density) and not view.stage.failed_truths


def _suspect_samplers(view: View) -> set[str]:
    """The backends whose health could explain their findings. No sampler moves the support."""
    at_fault = {finding.backend for finding in view.verdict.details if finding.test != "support"}
    return {backend for backend in at_fault if view.health[backend].sampler_doubts(found=True)}


def _unranked_levels(view: View) -> list[str]:
    levels = {name: level for made in view.sets.values() for name, level in made.levels.items()}
    had = {levels.get(name) for name in view.stats["name"].unique()}
    unranked = [level for level in LEVELS if level in levels.values() and level not in had]
    if not (unranked and had):
        return []
    names = [name for name, level in levels.items() if level in unranked]
    return [f"Levels not ranked: {', '.join(unranked)} ({listed(names)})."]


def _constants(view: View) -> list[str]:
    tested = set(view.verdict.ranking)
    labels = [label for table in view.tables.values() for label in table.variables]
    constants = [label for label in dict.fromkeys(labels) if label not in tested]
    if not constants:
        return []
    return [f"Equal to the truth in every draw, and so not tested: {listed(constants)}."]


def _about_fits(view: View, backend: str) -> tuple[str, list[str]]:
    fits, stats = view.of_backend(view.fits, backend), view.of_backend(view.stats, backend)
    health = view.health[backend]
    done = counted(health.fits, "fit")
    if view.stage.is_screen:
        done = f"{counted(health.fits, 'simulation')} screened"
    count = f'Backend "{backend}": {done}, {health.failed:,} failed'
    if fits["seconds"].notna().any():
        count += f", {1000 * fits['seconds'].mean():,.1f} ms each"
    notes = [*_unread(view, backend), *_dropped(view, backend), *_failures(fits)]
    notes += [*_notices(fits), *_warnings(fits, stats)]
    if view.thinning and (note := too_little_thinning(stats)):
        notes.append(note)
    if len(view.sets[backend].settings.get("budgets", ())) > 1:
        notes.append(_AUTOMATIC)
    if (attempts := fits["_attempts"].sum()) > len(fits):
        notes.append(f"The generator's acceptance rate was {100 * len(fits) / attempts:.3g}%.")
    return count + ".", notes


def _dropped(view: View, backend: str) -> Iterator[str]:
    for dropped in view.dropped:
        if dropped.backend == backend:
            failed = f" ({dropped.failed:,} with a failed fit)" if dropped.failed else ""
            yield (
                f"Dropped {counted(dropped.count, 'simulation')}{failed} by the rule: "
                f"{dropped.rule}"
            )


def _failures(fits: pd.DataFrame) -> Iterator[str]:
    failed = fits[fits["status"] != "ok"]
    kinds = sorted(
        (rows for _, rows in failed.groupby(failed["error"].map(error_kind))), key=len, reverse=True
    )
    for rows in kinds[:_MOST_ERRORS]:
        first = rows.iloc[0]
        error = " ".join(first["error"].partition("\n\n")[0].split())
        yield (
            f"{counted(len(rows), 'fit')} failed ({first['status']}), such as simulation "
            f"{first['sim']}: {error:.400}"
        )
    if rest := sum(map(len, kinds[_MOST_ERRORS:])):
        yield f"{counted(rest, 'fit')} failed in other ways; see results.fits."


def _warnings(fits: pd.DataFrame, stats: pd.DataFrame) -> Iterator[str]:
    def column(name: str) -> "pd.Series[float]":
        return fits[name].astype(float) if name in fits else pd.Series(np.nan, index=fits.index)

    def per_fit(values: "pd.Series[float]") -> "pd.Series[float]":
        return fits["sim"].map(values.groupby(stats["sim"]).max()).astype(float)

    excesses = {  # each is positive where the warning applies, and largest for the worst fit
        "had divergences": column("divergences"),
        "hit the maximum tree depth": column("treedepth_hits"),
        f"had an E-BFMI below {_LOW_BFMI}": _LOW_BFMI - column("min_bfmi"),
        f"had an R-hat above {RHAT_LIMIT}": per_fit(stats["rhat"]) - RHAT_LIMIT,
        f"had an ESS below {LOWEST_ESS}": per_fit(LOWEST_ESS - chain_ess(stats)),
        "had NaN draws": per_fit(stats["nan_draws"]),
    }
    for text, excess in excesses.items():
        if count := int((excess > 0).sum()):
            worst = fits["sim"].iloc[excess.argmax()]
            yield (
                f"Warning: {counted(count, 'fit')} ({count / len(fits):.1%}) {text}; the worst is "
                f"simulation {worst}."
            )
    if count := int((column("refits") > 0).sum()):
        yield f"{counted(count, 'fit')} needed a longer run."


def _notices(fits: pd.DataFrame) -> Iterator[str]:
    for notice in NOTICES:
        if (count := noticed(fits, notice)) > _CHANCE_NOTICES * len(fits):
            yield f"Notice, for {counted(count, 'fit')}: {notice}"


def _unread(view: View, backend: str) -> Iterator[str]:
    # After an early stop the store holds a few fits more, which change nothing.
    stopped = view.settings.stop_early and view.verdict.status == "fail"
    if (count := view.unread.get(backend)) and not (stopped or view.stage.is_screen):
        yield (
            f"These are the simulations that the run asked for. The store has {count:,} more, "
            "which sbcray.load reads too, so its verdict may differ."
        )
