"""The stages of a study, screening and fitting, which share its simulations and store."""

import math
import time
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

from sbcray.analysis.findings import Finding
from sbcray.analysis.verdict import Settings
from sbcray.diagnosis.blame import diagnose
from sbcray.diagnosis.inquiry import Inquiry
from sbcray.errors import logger
from sbcray.execution.dispatch import Options
from sbcray.execution.run import fill
from sbcray.interfaces import Backend, Generator, Simulation
from sbcray.jobs.blocks import job_for
from sbcray.jobs.job import Job, simulate
from sbcray.jobs.screening import ScreenJob, prior_truths, screen_of
from sbcray.model import NoDensity
from sbcray.records import Diagnosis
from sbcray.results.view import View
from sbcray.screen.screen import Screen
from sbcray.store.manifest import FitSet, Screening
from sbcray.store.reader import Reader
from sbcray.store.writer import Writer
from sbcray.study import staleness
from sbcray.study.editions import current_edition, of_edition
from sbcray.study.learning import Teacher, outcome_counts
from sbcray.values import Values, size_in_bytes

# A diagnosis takes enough simulations for this much evidence, in nats, within these limits.
_WANTED_EVIDENCE, _FEWEST_FOR_DIAGNOSIS, _MOST_FOR_DIAGNOSIS = 30, 60, 2000

_MOST_SCREENED_BYTES = 256 * 2**20  # of data, since the store keeps every simulation


@dataclass(frozen=True)
class Stages:
    """
    Attributes:
        generator: Prepared, for the workers. `started` is its copy in this process.
        screened: How many simulations a screen may take.
    """

    generator: Generator
    started: Generator
    screened: int
    backends: dict[str, Backend]
    seed: int
    first: Simulation
    ranked: staleness.Ranked
    writer: Writer

    def check(self, n: int, settings: Settings, options: Options) -> View:
        # Truths from a sampler that failed would have the screen blame an innocent line.
        if self.generator.doubts():
            return self.fit(n, settings, options, screens={}, gives_up=True)
        screens = {}
        for name, backend in self.backends.items():
            try:
                screens[name] = self.screen_of(name)
            except NoDensity as error:
                if backend.as_model():  # nobody expects it of a plain function
                    logger.warning("%s Only fits will check it.", error)
        if not screens:
            return self.fit(n, settings, options, screens={})
        settings = replace(settings, share=0.5)
        affordable = max(n, self._affordable)
        view = self.screen(screens, min(self.screened, affordable), settings, options)
        # Fits cannot tell a wrong prior from a generator that discards data either.
        if view.verdict.status == "fail" or "discarded_data" in view.verdict.causes:
            return view
        return self.fit(n, settings, options, view.screens, gives_up=True)

    def fit(
        self,
        n: int,
        settings: Settings,
        options: Options,
        screens: dict[str, Screening],
        gives_up: bool = False,
    ) -> View:
        """
        Args:
            screens: Those that came first and did not decide.
            gives_up: Only the sampler is in question, so enough unreliable fits are the answer.
        """
        ranked, manifest = self.ranked, self.writer.manifest
        sets = staleness.fit_sets(self.generator, self.backends, ranked, manifest)
        staleness.announce_changes(manifest, sets, self.backends)
        # A job must not hold this object, or the workers would need the store's libraries.
        predictors = self._teacher.predictors(n, partial(_without, ranked.unranked))
        jobs = [
            job_for(self.backends[name])(
                **self._basis(name, *sets[name]),
                variables=tuple(ranked.variables) if ranked.variables else None,
                derived=tuple(ranked.derived),
                keep_draws=ranked.keep_draws,
                unranked=ranked.unranked,
                predictors=predictors,
                gives_up=gives_up,
            )
            for name in sets
        ]
        return self._with_outcomes(self._filled(jobs, sets, n, settings, options, screens))

    def _with_outcomes(self, view: View) -> View:
        """Exact probabilities must average to the prior's, which more simulations can tell."""
        exact = view.stats[view.stats["probabilities"].notna()]
        names = list(exact["name"][exact["name"] == exact["variable"]].unique())
        if not (counts := outcome_counts(self.started, self.seed, names, exact["sim"].nunique())):
            return view
        generator = view.generator | {"outcomes": counts}
        self.writer.manifest = replace(self.writer.manifest, generator=generator)
        self.writer.commit()
        return replace(view, generator=generator)

    def screen_of(self, name: str) -> tuple[Screen, float]:
        """A backend's screen, and the seconds that a worker would need to compile it too."""
        started = time.monotonic()
        screen = screen_of(self.backends[name], name, self.started, self.seed)
        return screen, time.monotonic() - started

    def screen(
        self, screens: dict[str, tuple[Screen, float]], n: int, settings: Settings, options: Options
    ) -> View:
        sets = {
            name: staleness.screen_set(self.generator, self.backends[name], screen)
            for name, (screen, _) in screens.items()
        }
        jobs = [
            ScreenJob(
                **self._basis(name, *sets[name]),
                screen=screen,
                compile_seconds=seconds,
                predictors=self._teacher.predictors(n, screen.targets_of),
            )
            for name, (screen, seconds) in screens.items()
        ]
        # Where no finding could decide, there is nothing to stop for.
        settings = replace(
            settings, stop_early=settings.stop_early and not self.generator.from_mcmc
        )
        begun = {job.name: Screening(caveat=job.screen.parts.caveat) for job in jobs}
        view = self._filled(list(jobs), sets, n, settings, options, begun)
        records = {job.name: self._screening(job, view) for job in jobs}
        self.writer.manifest = replace(self.writer.manifest, screens=records)
        self.writer.commit()
        return replace(view, screens=records)

    @cached_property
    def _teacher(self) -> Teacher:
        return Teacher(self.started, self.seed)

    @property
    def _affordable(self) -> int:
        return _MOST_SCREENED_BYTES // (size_in_bytes(self.first.data) + 1)

    def _basis(self, name: str, key: str, made: FitSet) -> dict[str, Any]:
        return {
            "generator": self.generator,
            "backend": self.backends[name],
            "name": name,
            "fit_set": key,
            "seed": self.seed,
            "first": self.first,
            "stage": made.stage,
        }

    def _filled(
        self,
        jobs: list[Job],
        sets: dict[str, tuple[str, FitSet]],
        n: int,
        settings: Settings,
        options: Options,
        screens: dict[str, Screening],
    ) -> View:
        writer = self.writer
        editions = {job.name: current_edition(job, writer.folder, options) for job in jobs}
        sets = {name: of_edition(*sets[name], editions[name]) for name in sets}
        jobs = [replace(job, fit_set=sets[job.name][0]) for job in jobs]
        manifest = staleness.recorded(writer.manifest, sets)
        writer.manifest = replace(manifest, **asdict(settings), screens=screens)
        alpha = settings.alpha_each(len(jobs)) if settings.stop_early else None
        versions = {name: record.versions for name, (_, record) in sets.items()}
        totals = fill(jobs, n, writer, options, alpha, versions)
        writer.commit()
        return View.of(Reader(writer.folder), totals)

    def _screening(self, job: ScreenJob, view: View) -> Screening:
        screen, count = job.screen, len(view.of_backend(view.fits, job.name))
        found = [finding for finding in view.verdict.details if finding.backend == job.name]
        if not found:
            return Screening(count, screen.parts.caveat)
        listing = [list(line) for line in screen.model.listing(screen.statements)]
        return Screening(count, screen.parts.caveat, self._diagnoses(job, found, count), listing)

    def _diagnoses(self, job: ScreenJob, found: list[Finding], count: int) -> list[Diagnosis]:
        evidence = -math.log(max(found[0].p_value, 1e-300))
        wanted = max(count * _WANTED_EVIDENCE / evidence, _FEWEST_FOR_DIAGNOSIS)
        most = min(_MOST_FOR_DIAGNOSIS, max(self._affordable, _FEWEST_FOR_DIAGNOSIS))
        if found[0].test == "support":  # which may be rare
            wanted = most = count
        sims = range(int(min(wanted, most, self.screened if self.generator.by_id else most)))
        simulations = [simulate(self.started, self.seed, sim) for sim in sims]
        has_prior = job.screen.parts.screened_alone
        truths = prior_truths(self.started, self.seed, simulations) if has_prior else []
        inquiry = Inquiry(job.screen, job.predictors, simulations, truths)
        try:
            return diagnose(inquiry, found)
        except (NoDensity, RuntimeError) as error:  # the verdict stands without it
            logger.warning("No line can be named, as a part of the model cannot run: %s", error)
            return []


def _without(names: frozenset[str], truth: Values) -> Values:
    return {name: value for name, value in truth.items() if name not in names}
