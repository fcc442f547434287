"""Backends that fit many data sets in one call, and the job that hands them whole blocks."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sbcray.errors import SBCError, quoted, whole_number, within
from sbcray.interfaces import Backend, Fit, FunctionBackend, Simulation, as_backend, as_fit
from sbcray.jobs.job import Job, Outcome, Task, simulate
from sbcray.store.batch import BatchBuilder
from sbcray.streams import Purpose, seeded_stream
from sbcray.usercode.fingerprint import fingerprint
from sbcray.usercode.output import recorded_output
from sbcray.values import Values, named_values

_HOPELESS = 8  # a block whose first simulations all fail alone is not searched further


class batched(FunctionBackend):
    """A backend that fits `size` data sets in each call, as an amortised network does.

    Args:
        function: It gets ``(data, rng)``, with a leading simulation axis on every data item. It
            returns a dict of independent draws, shaped ``(simulation, draw, *shape)``, or a list
            with a `Fit` for each simulation.
        size: Every call gets this many, with the same ids whatever the workers or the study's n.
    """

    def __init__(
        self, function: Callable[[Values, np.random.Generator], Any], size: int = 256
    ) -> None:
        as_backend(function)  # which refuses anything but a function
        super().__init__(function)
        self.size = whole_number(size, "size", least=1)

    def fingerprint(self) -> str:
        return fingerprint(self.function, self.size)

    def describe(self) -> dict[str, Any]:
        return {"size": self.size}

    def fit(self, data: Values, rng: np.random.Generator) -> Fit:
        return self.fit_block([data] * self.size, rng)[0]

    def fit_block(self, data: Sequence[Values], rng: np.random.Generator) -> list[Fit]:
        returned = self.function(_stacked(data), rng)
        if isinstance(returned, list | tuple) and len(returned) == self.size:
            return list(map(as_fit, returned))
        if not isinstance(returned, Mapping):
            raise SBCError(
                f"A batched function must return a dict of draws, or a list of {self.size} fits, "
                f"but this one returned a {type(returned).__name__}: {returned!r:.80}"
            )
        draws = named_values(returned, "draws")
        for name, values in draws.items():
            if np.shape(values)[:1] != (self.size,) or np.ndim(values) < 2:
                raise SBCError(
                    f"A batched function's draws must be shaped ({self.size}, draw, *shape), with "
                    f'the simulations first, but "{name}" has shape {np.shape(values)}.'
                )
        return [
            Fit.of_independent({k: v[row] for k, v in draws.items()}) for row in range(self.size)
        ]


def _stacked(data: Sequence[Values]) -> Values:
    forms = [{name: np.shape(item) for name, item in each.items()} for each in data]
    if odd := next((form for form in forms if form != forms[0]), None):
        names = [name for name in odd | forms[0] if odd.get(name) != forms[0].get(name)]
        raise SBCError(
            f"A batched backend needs data of one shape, but {quoted(names)} differs between "
            "simulations. Pad it to one size, or use a backend that fits one data set at a time."
        )
    return {name: np.array([each[name] for each in data]) for name in data[0]}


@dataclass(frozen=True)
class _Done:
    simulation: Simulation
    fit: Fit | BaseException
    seconds: float


@dataclass(frozen=True)
class BlockJob(Job):
    backend: batched
    _done: dict[int, _Done] = field(default_factory=dict)

    @property
    def block(self) -> int:
        return self.backend.size

    def run(self, tasks: list[Task], seconds: float) -> Outcome:
        """The tasks are of one block."""
        started = time.perf_counter()
        live = [task for task in tasks if not task.failure]
        try:
            done = self._fitted(live) if live else {}
        except SBCError as error:
            return replace(super().run([], seconds), error=error)
        outcome = Job.run(replace(self, _done=done), tasks, seconds)
        return replace(outcome, seconds=time.perf_counter() - started)

    def _fitted(self, tasks: list[Task]) -> dict[int, _Done]:
        """The rest of the block is simulated too, so that no fit depends on which were missing."""
        first = tasks[0].sim // self.block * self.block
        simulations = {task.sim: Job._simulation(self, task) for task in tasks}
        for sim in () if tasks[0].suspect else range(first, first + self.block):
            if sim not in simulations:
                with suppress(SBCError):  # the generator may have no more
                    simulations[sim] = simulate(self.generator, self.seed, sim)
        fits: dict[int, Fit | BaseException] = {}
        started = time.perf_counter()
        with (
            recorded_output(),
            within(f'Simulations {first} to {first + self.block - 1}, backend "{self.name}"'),
        ):
            self._search(sorted(simulations), simulations, fits)
        each = (time.perf_counter() - started) / len(simulations)
        return {sim: _Done(simulations[sim], fit, each) for sim, fit in fits.items()}

    def _search(
        self,
        sims: list[int],
        simulations: dict[int, Simulation],
        fits: dict[int, Fit | BaseException],
    ) -> None:
        """Fit these, each in its own row, with copies in the others. Halve them on an error."""
        if len(fits) >= _HOPELESS and not any(isinstance(fit, Fit) for fit in fits.values()):
            fits |= dict.fromkeys(sims, next(iter(fits.values())))
            return
        first, own = sims[0] // self.block * self.block, set(sims)
        rows = [sim if sim in own else sims[0] for sim in range(first, first + self.block)]
        rng = seeded_stream(self.seed, first, Purpose.FIT)
        try:
            found = self.backend.fit_block([simulations[sim].data for sim in rows], rng)
            fits |= {sim: found[sim - first] for sim in sims}
        except SBCError:
            raise
        except (Exception, SystemExit) as error:
            if len(sims) == 1:
                fits[sims[0]] = error
            for half in np.array_split(sims, 2) if len(sims) > 1 else ():
                self._search(half.tolist(), simulations, fits)

    def _simulation(self, task: Task) -> Simulation:
        done = self._done.get(task.sim)
        return done.simulation if done else super()._simulation(task)

    def _fits(self, task: Task, simulation: Simulation) -> Iterable[Fit]:
        fit = self._done[task.sim].fit
        if isinstance(fit, BaseException):
            raise fit
        return [fit]

    def _work_on(
        self, task: Task, simulation: Simulation, builder: BatchBuilder
    ) -> tuple[dict[str, Any], list[Any]]:
        row, rows = super()._work_on(task, simulation, builder)
        return row | {"seconds": self._done[task.sim].seconds}, rows


def job_for(backend: Backend) -> type[Job]:
    return BlockJob if isinstance(backend, batched) else Job
