"""The work itself: simulate, fit and summarise a batch. It knows nothing of Ray."""

import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from sbcray.errors import SBCError, headline, quoted, within
from sbcray.interfaces import (
    LOG_DENSITY,
    Backend,
    Fit,
    Generator,
    Simulation,
    as_simulation,
)
from sbcray.jobs.refitting import Final, final_fit, fits_of
from sbcray.prediction.predictor import Prediction, Predictors, predicted_columns
from sbcray.ranking import convergence
from sbcray.ranking.covariates import covariates_of
from sbcray.ranking.derived import Derived
from sbcray.ranking.diagnostics import describe
from sbcray.ranking.fitted import FittedSimulation, Rows, ScalarDraws, columns_of, rows_of
from sbcray.ranking.joint import joint_ranks
from sbcray.ranking.scalars import Patterns, Scalars, chosen, unmatched
from sbcray.ranking.weights import WEIGHTS_ESS, effective_size
from sbcray.records import Stage
from sbcray.store.batch import Batch, BatchBuilder, check_diagnostics, fits_table, stats_table
from sbcray.streams import Purpose, seeded_stream
from sbcray.usercode.local_code import is_ours
from sbcray.usercode.output import recorded_output, shortened
from sbcray.values import GIB, Array, Values, copied, not_finite, same_values

BATCH_BYTES = 8 * 2**20
MOST_KEPT_BYTES = GIB
MOST_RANKED_BYTES = 4 * GIB
SET_ORDER = "loops over a set, whose order differs between processes (loop over sorted(...))"
_WIDE_PRIOR = "\nA value that large usually comes from a prior that is too wide. Narrow the prior."


class _Ranked(NamedTuple):
    """A fit, what is ranked of it, and those of them that have draws with their rows."""

    fitted: FittedSimulation
    scalars: list[Scalars]
    draws: ScalarDraws | None
    rows: list[Rows]


@dataclass(frozen=True)
class Task:
    """One simulation to fit.

    Attributes:
        simulation: The stored one, if there is one.
        failure: A status and a reason, to be recorded in place of fitting.
        suspect: It may have crashed a worker, so it runs with no others.
    """

    sim: int
    simulation: Simulation | None = None
    failure: tuple[str, str] | None = None
    suspect: bool = False


@dataclass(frozen=True)
class Outcome:
    """The first tasks of a batch, done, with their time in all and their slowest fit's.

    `error` must stop the run.
    """

    batch: Batch
    seconds: float
    slowest: float
    error: SBCError | None = None


@dataclass(frozen=True)
class Job:
    """All that a worker needs to make one set of fits."""

    generator: Generator
    backend: Backend
    name: str
    fit_set: str
    seed: int
    variables: Patterns = None
    derived: tuple[Derived, ...] = ()
    keep_draws: bool = True
    unranked: frozenset[str] = frozenset()
    first: Simulation | None = None  # as the driver drew it, for a worker to check its own against

    compile_seconds: float = 0  # spent outside `setup`, which a worker would spend again
    predictors: Predictors = field(default_factory=Predictors)
    gives_up: bool = False  # once too many fits are unreliable for a pass
    stage: Stage = field(default_factory=Stage)

    unit: ClassVar[str] = "fit"

    @property
    def label(self) -> str:
        return self.name

    @property
    def block(self) -> int:
        """Ids that have the same quotient by this are fitted together, and make one batch."""
        return 1

    @property
    def calls_user_code(self) -> bool:
        """If so, it may read files that no fingerprint covers."""
        model = self.backend.as_model() if is_ours(type(self.backend).__module__) else None
        return bool(self.derived) or not model or model.calls_user_code

    def head_start(self) -> AbstractContextManager[None]:
        return self.backend.head_start()

    def precompile(self) -> None:
        set_up(self.backend.precompile, f'the backend "{self.name}"')

    def setup(self) -> None:
        set_up(self.generator.setup, "the generator")
        set_up(self.backend.setup, f'the backend "{self.name}"')

    def run(self, tasks: list[Task], seconds: float) -> Outcome:
        """No task starts after `seconds`, so that one slow fit holds back no others."""
        self.predictors.predict({})  # so that learning them is no part of a batch's time
        started, builder, error = time.perf_counter(), BatchBuilder(self.fit_set), None
        fits: list[dict[str, Any]] = []
        parts: list[Any] = []
        data: dict[int, Values] = {}
        for task in tasks:
            try:
                simulation = self._simulation(task)
                with within(f'Simulation {task.sim}, backend "{self.name}"'):
                    if task.failure:
                        row, rows = (
                            {"status": task.failure[0], "error": task.failure[1]},
                            list[Any](),
                        )
                    else:
                        row, rows = self._work_on(task, simulation, builder)
            except SBCError as fatal:
                error = fatal
                break
            if task.simulation is None:
                builder.add_simulation(task.sim, simulation, covariates_of(simulation.data))
            fits.append({"sim": task.sim, "seed": self.seed, "stream": task.sim} | row)
            parts += rows
            data[task.sim] = simulation.data
            is_full = time.perf_counter() - started > seconds or builder.size > BATCH_BYTES
            if is_full and self.block == 1:
                break
        batch = builder.batch(self._stats(parts, self.predictors.predict(data)), fits_table(fits))
        slowest = max((row.get("seconds", 0) for row in fits), default=0)
        return Outcome(batch, time.perf_counter() - started, slowest, error)

    def _simulation(self, task: Task) -> Simulation:
        return task.simulation or simulate(self.generator, self.seed, task.sim)

    def _stats(self, parts: list[Any], predictions: Mapping[int, Prediction]) -> pa.Table:
        # The log densities are summarised last and together, which shares NumPy's overhead.
        rows = list(rows_of(sorted(parts, key=lambda part: isinstance(part, ScalarDraws))))
        return stats_table(columns_of(rows) | predicted_columns(rows, predictions))

    def _work_on(
        self, task: Task, simulation: Simulation, builder: BatchBuilder
    ) -> tuple[dict[str, Any], list[Any]]:
        """The fit's row, and what `_stats` turns into its stats."""
        with recorded_output() as output:
            started = time.perf_counter()
            try:
                _, ranked, refits, notice = self._converged_fit(task, simulation)
            except SBCError:
                raise
            except (Exception, SystemExit) as error:
                row: dict[str, Any] = {
                    "status": "error",
                    "error": failure_text(error, simulation.data),
                }
                log = shortened("".join([output.text(), *getattr(error, "__notes__", ())]))
                return row | {"seconds": time.perf_counter() - started, "log": log}, []
        seconds = time.perf_counter() - started

        fitted, scalars, draws, parameters = ranked
        fit, density = fitted.fit, self._log_density(fitted)
        rows: list[ScalarDraws | Rows] = [*parameters, *fitted.exact(scalars)]
        rows += rows_of(map(fitted.derived, self.derived))
        rows += [fitted.log_density(*density)] if density else []
        _check_labels(rows)
        if self.keep_draws:
            names = [s.name for s in scalars if s.name in fit.draws]
            builder.add_draws(task.sim, fit, names, density)
        row = {"status": "ok", "seconds": seconds, "refits": refits, "independent": fit.independent}
        row["log"] = "\n".join(filter(None, [notice, shortened(output.text() + fit.log)]))
        if draws:
            columns = parameters[0].columns
            columns.update(draws.diverging_at(fit.sample_stats.get("diverging")))
            row |= convergence.worst(columns) | {"joint": joint_ranks(draws, columns, self.seed)}
        return row | diagnostics_of(fit), rows

    def _converged_fit(self, task: Task, simulation: Simulation) -> Final[_Ranked]:
        attempts = count()

        def examine(fit: Fit) -> tuple[_Ranked, bool]:
            check_diagnostics(fit)
            fitted = FittedSimulation(task.sim, self.seed, task.sim, simulation, fit)
            scalars = self._ranked(fitted)
            draws = fitted.parameters(scalars)
            rows = list(rows_of([draws] if draws else []))
            is_last = fit.independent or not draws or _has_converged(fit, rows[0])
            if next(attempts) and draws and not is_last:
                is_last = convergence.in_separate_modes(draws.draws, rows[0].columns)
            return _Ranked(fitted, scalars, draws, rows), is_last

        return final_fit(self._fits(task, simulation), examine, simulation.truth)

    def _fits(self, task: Task, simulation: Simulation) -> Iterable[Fit]:
        rng = seeded_stream(self.seed, task.sim, Purpose.FIT)
        return fits_of(self.backend, simulation.data, rng)

    def _ranked(self, fitted: FittedSimulation) -> list[Scalars]:
        truth = fitted.simulation.truth
        unranked = self.unranked | fitted.fit.summed_out
        scalars = [s for s in fitted.scalars(self.variables) if s.name not in unranked]
        # Later simulations may lack an element, where sizes vary.
        if fitted.sim == 0 or not scalars:
            names = [*truth, *(derived.name for derived in self.derived), LOG_DENSITY]
            known = [(s.name, label) for s in scalars for label in s.labels]
            unknown = unmatched(self.variables, [*known, *zip(names, names, strict=True)])
            if unknown or not scalars:
                raise SBCError(
                    f"`variables` has {quoted(unknown or self.variables or ())}, which matches "
                    f"nothing to rank. The truth has {quoted(truth)}."
                )
        size = sum(8 * fitted.fit.draws[s.name].size for s in scalars if s.name in fitted.fit.draws)
        if size > (limit := MOST_KEPT_BYTES if self.keep_draws else MOST_RANKED_BYTES):
            raise SBCError(
                f"One fit's draws take {size / GIB:.1f} GiB, and the limit is {limit // GIB} GiB. "
                "Rank fewer parameters with `variables`, or take fewer draws. With "
                f"keep_draws=False the limit is {MOST_RANKED_BYTES // GIB} GiB."
            )
        return scalars

    def _log_density(self, fitted: FittedSimulation) -> tuple[float, Array] | None:
        truth, data = fitted.simulation
        taken = LOG_DENSITY in truth or any(d.name == LOG_DENSITY for d in self.derived)
        if taken or not chosen(self.variables, LOG_DENSITY, LOG_DENSITY):
            return None
        try:
            return self.backend.log_density(copied(data), copied(truth), fitted.fit)
        except Exception as error:
            raise SBCError(
                f"Evaluating the log density raised {headline(error)}\n"
                "To go without it, name the parameters to rank in `variables`."
            ) from error


def _has_converged(fit: Fit, parameters: Rows) -> bool:
    """The log density counts too: it is often the slowest, and shows too short a warm-up."""
    if not convergence.converged(parameters.columns):
        return False
    lp = fit.sample_stats.get("lp")
    return lp is None or np.ndim(lp) != 2 or convergence.converged(describe(lp[None]))


def diagnostics_of(fit: Fit) -> dict[str, float]:
    """Its own, and those that its weights and evidence give."""
    weighted = {} if fit.weights is None else {WEIGHTS_ESS: effective_size(fit.weights)}
    evidence = {} if fit.log_evidence is None else {"log_evidence": fit.log_evidence}
    return fit.diagnostics | weighted | evidence


def set_up(step: Callable[[], None], role: str) -> None:
    seeded_stream(0, 0, Purpose.SETUP)  # a design that is drawn here is the same in every worker
    try:
        step()
    except SBCError:
        raise
    except Exception as error:
        raise SBCError(f"Setting up {role} raised {headline(error)}") from error


def simulate(generator: Generator, seed: int, sim: int) -> Simulation:
    """A generator's error stops the run: leaving a simulation out would change the prior."""
    with within(f"Simulation {sim}"):
        try:
            return as_simulation(generator.simulate(seeded_stream(seed, sim, Purpose.SIMULATE)))
        except SBCError:
            raise
        except (Exception, SystemExit) as error:
            hint = _WIDE_PRIOR if "too large" in str(error) else ""
            raise SBCError(f"The generator raised {headline(error)}{hint}") from error


def same_simulation(first: Simulation, second: Simulation) -> bool:
    return same_values(first.truth, second.truth) and same_values(first.data, second.data)


def check_worker(job: Job) -> None:
    """The driver's replay vouches for a worker's simulations only if the two agree."""
    if job.first and not same_simulation(simulate(job.generator, job.seed, 0), job.first):
        raise SBCError(
            "The generator gives another simulation 0 in a worker than in this process, so the "
            f"seed would not decide the results. Most likely it {SET_ORDER}. Or it reads a file "
            "or a library's global state that the worker does not share."
        )


def failure_text(error: BaseException, data: Values) -> str:
    """The error in a paragraph of its own, then a likely cause, then the traceback."""
    odd = not_finite(data)
    hint = f"\nThe data item {quoted(odd)} holds NaN or infinity." if odd else ""
    trace = "".join(traceback.format_exception(error))
    return f"{shortened(headline(error))}{hint}\n\n{shortened(trace)}"


def _check_labels(rows: list[ScalarDraws | Rows]) -> None:
    labels = [label for part in rows for scalars in part.scalars for label in scalars.labels]
    if len(set(labels)) < len(labels):
        twice = [label for label, times in Counter(labels).items() if times > 1]
        raise SBCError(f"Two quantities are both called {quoted(twice)}. Rename one.")
