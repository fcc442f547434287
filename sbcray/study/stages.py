"""The stages of a study, screening and fitting, which share its simulations and store."""

import copy
import math
import time
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from sbcray.analysis.findings import Finding
from sbcray.analysis.table import THE_PRIOR
from sbcray.analysis.verdict import PRIOR_ALONE, Settings
from sbcray.diagnosis.blame import diagnose
from sbcray.diagnosis.inquiry import Inquiry
from sbcray.errors import logger
from sbcray.execution.run import Options, fill
from sbcray.interfaces import Backend, Generator, Simulation
from sbcray.jobs.blocks import job_for
from sbcray.jobs.job import Job, simulate
from sbcray.jobs.screening import ScreenJob, prior_truths, screen_of
from sbcray.model import NoDensity
from sbcray.prediction.predictor import Predictors
from sbcray.results.view import View
from sbcray.screen.screen import Screen
from sbcray.store.manifest import FitSet, Screening
from sbcray.store.reader import Reader
from sbcray.store.writer import Writer
from sbcray.study import staleness
from sbcray.study.learning import Teacher, outcome_counts
from sbcray.values import Values, size_in_bytes

# A diagnosis takes enough simulations for this much evidence, in nats, within these limits.
_WANTED_EVIDENCE, _FEWEST_FOR_DIAGNOSIS, _MOST_FOR_DIAGNOSIS = 30, 60, 2000

_MOST_SCREENED_BYTES = 256 * 2**20  # of data, since the store keeps every simulation
_SMALL_SCREEN_SECONDS = 0.002  # a model that quick to screen is quick to fit

_FROM_MCMC = (
    "The truths were drawn by MCMC, so they are only nearly exact, and the screen may have found "
    "their error. Fits can confirm it: use run or check."
)
_MAY_HAVE_JACOBIAN = (
    "This parameter looks bounded, and a Jacobian in the backend's log_density would give this "
    "finding too. Fits can confirm it: use run or check."
)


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
        if self.generator.describe().get("doubts"):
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
        inline = replace(options, small_inline=True)
        view = self.screen(screens, min(self.screened, affordable), settings, inline)
        if view.verdict.status == "fail" or PRIOR_ALONE in view.verdict.doubts:
            return view
        is_small = view.fits["seconds"].mean() < _SMALL_SCREEN_SECONDS
        return self.fit(n, settings, inline if is_small else options, view.screens, gives_up=True)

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
        variables = tuple(ranked.variables) if ranked.variables else None
        kept = variables, tuple(ranked.derived), ranked.keep_draws, ranked.unranked
        predictors = self._teacher.predictors(n, self._ranked_part)
        jobs = [
            job_for(self.backends[name])(
                *self._basis(name, key),
                *kept,
                self.first,
                predictors=predictors,
                gives_up=gives_up,
            )
            for name, (key, _) in sets.items()
        ]
        return self._with_outcomes(self._filled(jobs, sets, n, settings, options, screens))

    def _with_outcomes(self, view: View) -> View:
        """Exact probabilities must average to the prior's, which more simulations can tell."""
        exact = view.stats[view.stats["probabilities"].notna()]
        names = list(exact["name"][exact["name"] == exact["variable"]].unique())
        if not (counts := outcome_counts(self.started, self.seed, names)):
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
        records = {name: self._record(screen) for name, (screen, _) in screens.items()}
        predictors = {
            name: self._teacher.predictors(n, screen.targets_of)
            for name, (screen, _) in screens.items()
        }
        jobs: list[Job] = [
            ScreenJob(
                *self._basis(name, sets[name][0]),
                first=self.first,
                screen=screen,
                compile_seconds=seconds,
                predictors=predictors[name],
                provisional=records[name].provisional,
            )
            for name, (screen, seconds) in screens.items()
        ]
        # Where no finding could decide, there is nothing to stop for.
        settings = replace(
            settings, stop_early=settings.stop_early and not self.generator.from_mcmc
        )
        view = self._filled(jobs, sets, n, settings, options, records)
        for name, (screen, _) in screens.items():
            count = len(view.of_backend(view.fits, name))
            found = [finding for finding in view.verdict.details if finding.backend == name]
            diagnoses = self._diagnoses(screen, predictors[name], found, count) if found else []
            listing = (
                [list(line) for line in screen.model.listing(screen.statements)] if found else []
            )
            records[name] = replace(
                records[name], simulations=count, diagnoses=diagnoses, listing=listing
            )
        self.writer.manifest = replace(self.writer.manifest, screens=records)
        self.writer.commit()
        return replace(view, screens=records)

    @cached_property
    def _teacher(self) -> Teacher:
        return Teacher(self.started, self.seed)

    @property
    def _affordable(self) -> int:
        return _MOST_SCREENED_BYTES // (size_in_bytes(self.first.data) + 1)

    def _ranked_part(self, truth: Values) -> Values:
        return {name: value for name, value in truth.items() if name not in self.ranked.unranked}

    def _basis(self, name: str, key: str) -> tuple[Generator, Backend, str, str, int]:
        # A copy, as each job sets its generator up.
        return copy.copy(self.generator), self.backends[name], name, key, self.seed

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
        manifest = staleness.recorded(writer.manifest, sets)
        writer.manifest = replace(manifest, **asdict(settings), screens=screens)
        alpha = settings.alpha_each(len(jobs)) if settings.stop_early else None
        versions = {name: record.versions for name, (_, record) in sets.items()}
        totals = fill(jobs, n, writer, options, alpha, versions)
        writer.commit()
        return View.of(Reader(writer.folder), totals)

    def _record(self, screen: Screen) -> Screening:
        provisional = dict.fromkeys(screen.model.constrained, _MAY_HAVE_JACOBIAN)
        if self.generator.from_mcmc:
            provisional = dict.fromkeys(screen.parameters, _FROM_MCMC)
        source = self.generator.unconditioned()
        if not (source and source.keeps_all):
            provisional[THE_PRIOR] = PRIOR_ALONE
        return Screening(caveat=screen.parts.caveat, provisional=provisional)

    def _diagnoses(
        self, screen: Screen, predictors: Predictors, found: list[Finding], count: int
    ) -> list[dict[str, Any]]:
        evidence = -math.log(max(found[0].p_value, 1e-300))
        wanted = max(count * _WANTED_EVIDENCE / evidence, _FEWEST_FOR_DIAGNOSIS)
        most = min(_MOST_FOR_DIAGNOSIS, max(self._affordable, _FEWEST_FOR_DIAGNOSIS))
        if found[0].test == "support":  # which may be rare
            wanted = most = count
        sims = range(int(min(wanted, most, self.screened if self.generator.by_id else most)))
        simulations = [simulate(self.started, self.seed, sim) for sim in sims]
        has_prior = screen.parts.screened_alone
        truths = prior_truths(self.started, self.seed, simulations) if has_prior else []
        inquiry = Inquiry(screen, predictors, simulations, truths)
        try:
            return [asdict(diagnosis) for diagnosis in diagnose(inquiry, found)]
        except (NoDensity, RuntimeError) as error:  # the verdict stands without it
            logger.warning("No line can be named, as a part of the model cannot run: %s", error)
            return []
