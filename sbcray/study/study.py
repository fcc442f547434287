"""A study: a generator, the backends to check against it, and where the fits are kept."""

import copy
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from sbcray.analysis.verdict import ALPHA, Settings
from sbcray.errors import SBCError, logger, whole_number
from sbcray.execution.dispatch import Options, start_workers
from sbcray.execution.signals import terminating_cleanly
from sbcray.interfaces import (
    Backend,
    BackendLike,
    Generator,
    GeneratorLike,
    Simulation,
    as_backend,
    as_generator,
    prepared,
)
from sbcray.jobs.job import set_up, simulate
from sbcray.ranking.derived import as_derived
from sbcray.ranking.levels import Choice, as_choice, assign, left_out
from sbcray.ranking.scalars import as_patterns
from sbcray.results.results import Results
from sbcray.results.view import View
from sbcray.screen.screen import PILOTS
from sbcray.store.cache import Cache
from sbcray.store.folder import Temporary
from sbcray.store.location import folder_at
from sbcray.store.manifest import Manifest, find_manifest
from sbcray.store.mending import mend
from sbcray.store.reader import Reader
from sbcray.store.writer import writing
from sbcray.streams import global_state_kept
from sbcray.study import replay, staleness
from sbcray.study.stages import Stages

SCREENED = 2000
_SEEDS = 2**63
_STOPPED = "Stopped. Finished fits are kept in {store}; the same call resumes."
_STOPPED_WITH_NO_STORE = (
    "Stopped. No store was given, so the finished fits are lost when this process ends or its "
    "Study is discarded. Give a store to keep them."
)


class Study:
    """Simulation-based calibration of one or more backends.

    Args:
        generator: A `Generator`, or a function ``rng -> (truth, data)``.
        backend: A `Backend`, a function ``(data, rng) -> draws``, or a dict of named ones, all
            fitted to the same simulations.
        store: The folder for the fits, or ``"s3://bucket/prefix"``. Without one, a temporary
            folder lasts as long as the study and its results.
        seed: Decides every number. Without one, the store's is used, or one is drawn and stored.
        variables: Names or glob patterns to rank and keep. By default, everything in the truth.
        levels: The levels of a hierarchical model to rank: "population" always, and any of "sd",
            "cor" and "subject". A dict also gives each level's names or patterns. By default the
            first two, where the model has levels.
        derived: More quantities to rank, computed in the workers; see `Results.derive`.
        keep_draws: Store the draws, for `Results.derive`, `thin` and `fit`.
    """

    def __init__(
        self,
        generator: GeneratorLike,
        backend: BackendLike | Mapping[str, BackendLike],
        *,
        store: str | os.PathLike[str] | None = None,
        seed: int | None = None,
        variables: str | Iterable[str] | None = None,
        levels: Choice | None = None,
        derived: Mapping[str, Callable[..., Any]] | None = None,
        keep_draws: bool = True,
    ) -> None:
        self.generator = as_generator(generator)
        self.backends = _named(backend)
        self.variables = as_patterns(variables)
        self.levels = None if levels is None else as_choice(levels)
        self.derived = as_derived(derived)
        self.keep_draws = bool(keep_draws)
        if seed is not None and whole_number(seed, "seed", least=0) >= _SEEDS:
            raise SBCError(f"seed must be below 2**63, but is {seed}.")
        self._given_seed = None if seed is None else int(seed)
        self._drawn_seed = secrets.randbits(48)
        self._use_store(store)

    def _use_store(self, store: str | os.PathLike[str] | None) -> None:
        self._folder = Temporary() if store is None else folder_at(store)
        self.store = self._folder.location
        find_manifest(self._folder)  # a wrong folder is best reported where it was named
        self._cache = Cache(self._folder)

    def stored_in(self, store: str | os.PathLike[str]) -> "Study":
        """The same study with another store."""
        study = copy.copy(self)
        study._use_store(store)
        return study

    @property
    def seed(self) -> int:
        """The one given, else the store's, else one drawn for this study."""
        if self._given_seed is not None:
            return self._given_seed
        manifest = find_manifest(self._folder)
        return manifest.seed if manifest and manifest.seed is not None else self._drawn_seed

    def simulations(self, n: int) -> list[Simulation]:
        """The first `n` simulations, unfitted."""
        with global_state_kept():
            seed = self.seed
            generator = prepared(self.generator)
            self._reserve(generator, whole_number(n, "n", least=0), seed)
            generator = _started(generator)
            return [simulate(generator, seed, sim) for sim in range(n)]

    def run(
        self,
        n: int,
        *,
        alpha: float = ALPHA,
        workers: int | None = None,
        address: str | None = None,
        timeout: float | None = None,
        stop_early: bool = False,
        retry_failed: bool = False,
        progress: bool = True,
    ) -> Results:
        """Results for simulations 0..n-1, fitting those that the store lacks.

        Args:
            n: A total, so the same call starts, resumes and extends a study.
            alpha: The share of studies in which a right model may fail.
            workers: By default, one for each free CPU. 0 runs the fits in this process, where a
                debugger works.
            address: A Ray cluster to use, in place of the one in use or this machine.
            timeout: Seconds after which a fit is killed and recorded as failed.
            stop_early: Stop as soon as the evidence of a fault suffices. `n` is then a ceiling,
                and is cut to a generator's size.
            retry_failed: Fit again the simulations whose stored fit failed.
            progress: Show a progress bar.
        """
        settings = Settings(alpha, bool(stop_early))
        options = Options(workers, address, timeout, retry_failed, progress)
        with self._stages(options, whole_number(n, "n", least=1), exactly=not stop_early) as stages:
            n = _available(stages.generator, n)
            return self._results(stages.fit(n, settings, options, screens={}))

    def screen(
        self,
        n: int = SCREENED,
        *,
        alpha: float = ALPHA,
        workers: int | None = None,
        address: str | None = None,
        timeout: float | None = None,
        stop_early: bool = False,
        retry_failed: bool = False,
        progress: bool = True,
    ) -> Results:
        """Test each model's density against the generator, with no sampling, and name any bug.

        It takes what `run` takes, and says nothing about the sampler. Every parameter is screened.
        `n` is cut to a generator's size, and to 500 or fewer where truths come from MCMC.
        """
        settings = Settings(alpha, bool(stop_early))
        options = Options(workers, address, timeout, retry_failed, progress, may_stay=True)
        with self._stages(options, screened=whole_number(n, "n", least=1)) as stages:
            screens = {name: stages.screen_of(name) for name in self.backends}
            return Results(stages.screen(screens, stages.screened, settings, options))

    def check(
        self,
        n: int = 200,
        *,
        alpha: float = ALPHA,
        workers: int | None = None,
        address: str | None = None,
        timeout: float | None = None,
        retry_failed: bool = False,
        progress: bool = True,
    ) -> Results:
        """Screen the model; if nothing is found, make up to `n` fits, to check the sampler too.

        Both stages stop early, and share `alpha`. The results are those of the stage that decided.
        A model that cannot be screened goes straight to the fits. Options are as for `run`.
        """
        settings = Settings(alpha, stop_early=True)
        options = Options(workers, address, timeout, retry_failed, progress, may_stay=True)
        with self._stages(options, whole_number(n, "n", least=1), SCREENED) as stages:
            return self._results(stages.check(_available(stages.generator, n), settings, options))

    def _results(self, view: View) -> Results:
        return Results(replace(view, derived={derived.name: derived for derived in self.derived}))

    @contextmanager
    def _stages(
        self, options: Options, fitted: int = 0, screened: int = 0, exactly: bool = False
    ) -> Iterator[Stages]:
        """Ready to fit and to screen that many simulations, with the store checked and held.

        A generator that has fewer is an error only if they are wanted `exactly`.
        """
        with global_state_kept(), terminating_cleanly():
            start_workers(options, self.generator, [*self.backends.values()], fitted or screened)
            seed, backends = self.seed, {name: prepared(b) for name, b in self.backends.items()}
            generator = prepared(self.generator)
            pilots = PILOTS if screened else 0
            if generator.from_mcmc:
                screened = min(screened, generator.most_screened)
            screened = _available(generator, screened)
            n = fitted if exactly else _available(generator, max(fitted, screened, pilots))
            self._reserve(generator, n, seed)
            backends = {name: generator.adapted(backend) for name, backend in backends.items()}
            code = generator.fingerprint()
            about = {"fingerprint": code, "settings": generator.describe()}
            started = _started(generator)
            first = replay.first_simulation(started, seed)
            if not find_manifest(self._folder):
                replay.check_set_order(generator, seed)
            ranked = self._ranked(generator, backends, first)
            try:
                with writing(self._folder, Manifest(seed)) as writer:
                    replay.check_seed(writer, seed)
                    mend(writer, partial(replay.made_again, started, seed))
                    replay.check_simulations(Reader(self._folder), started, seed, code, n)
                    self._cache.save()
                    writer.manifest = replace(writer.manifest, seed=seed, generator=about)
                    yield Stages(
                        generator,
                        started,
                        screened,
                        backends,
                        seed,
                        first,
                        ranked,
                        writer,
                    )
            except KeyboardInterrupt:
                lasts = not isinstance(self._folder, Temporary)
                logger.warning(
                    _STOPPED.format(store=self.store) if lasts else _STOPPED_WITH_NO_STORE
                )
                raise

    def _reserve(self, generator: Generator, n: int, seed: int) -> None:
        if generator.size is not None and n > generator.size:
            raise SBCError(f"The generator has {generator.size:,} simulations, but n is {n:,}.")
        if generator.by_id and find_manifest(self._folder):  # stored simulations will be replayed
            n = max([n, *(sim + 1 for sim in Reader(self._folder).sims())])
        generator.reserve(n, seed, self._cache)

    def _ranked(
        self, generator: Generator, backends: dict[str, Backend], first: Simulation
    ) -> staleness.Ranked:
        variables = list(self.variables) if self.variables else None
        declared = {
            k: v for plugin in (*backends.values(), generator) for k, v in plugin.levels().items()
        }
        levels = assign(first.truth, declared, self.levels)
        # Names that were asked for by `variables` alone are ranked, whatever their level.
        unranked = frozenset() if variables and not self.levels else left_out(levels, self.levels)
        return staleness.Ranked(variables, self.derived, self.keep_draws, levels, unranked)


def _named(backend: BackendLike | Mapping[str, BackendLike]) -> dict[str, Backend]:
    if not isinstance(backend, Mapping):
        only = as_backend(backend)
        backend = {only.label: only}
    if not backend or not all(isinstance(name, str) for name in backend):
        raise SBCError("A dict of backends must hold one or more, each named by a string.")
    backends = {name: as_backend(value) for name, value in backend.items()}
    for name, one in backends.items():
        sizes: tuple[Any, Any] = one.cpus, one.gpus
        if not all(isinstance(size, Real) for size in sizes) or min(sizes) < 0 or not any(sizes):
            raise SBCError(
                f'The backend "{name}" must reserve some cpus or gpus, but asks for {sizes}.'
            )
    return backends


def _available(generator: Generator, n: int) -> int:
    return n if generator.size is None else min(n, generator.size)


def _started(generator: Generator) -> Generator:
    """A copy that is set up, for use in this process."""
    generator = copy.copy(generator)
    set_up(generator.setup, "the generator")
    return generator
