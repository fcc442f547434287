"""The screen as a job, so that it shares the fits' tasks, workers, store and early stopping."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from time import perf_counter
from typing import Any, ClassVar

import pyarrow as pa

from sbcray.errors import SBCError
from sbcray.interfaces import Backend, Generator, Simulation
from sbcray.jobs.job import Job, Task, failure_text, set_up, simulate
from sbcray.model import NoDensity
from sbcray.prediction.predictor import Prediction
from sbcray.ranking.fitted import Rows
from sbcray.screen.lattices import Lattices, stats_of_lattices
from sbcray.screen.plugin_model import PluginModel
from sbcray.screen.screen import PILOTS, Screen, outside_support
from sbcray.screen.support import OutsideSupport
from sbcray.store.batch import BatchBuilder
from sbcray.values import Values


def screen_of(backend: Backend, name: str, generator: Generator, seed: int) -> Screen:
    """Raises `NoDensity`, with the reason, for a model that cannot be screened."""
    pilots = [
        simulate(generator, seed, sim) for sim in range(min(PILOTS, generator.size or PILOTS))
    ]
    truths = prior_truths(generator, seed, pilots)
    try:
        model = backend.as_model() or PluginModel(backend, pilots)
        return Screen(model, seed, pilots, truths)
    except NoDensity as error:
        raise NoDensity(f'The model of "{name}" cannot be screened. {error}') from error.__cause__


def prior_truths(generator: Generator, seed: int, simulations: list[Simulation]) -> list[Values]:
    """Those of the first simulations. There are none if the truths are not from the prior."""
    truths = [prior_truth(generator, seed, sim, each) for sim, each in enumerate(simulations)]
    return [truth for truth in truths if truth]


def prior_truth(generator: Generator, seed: int, sim: int, simulation: Simulation) -> Values | None:
    """The simulation's truth as the prior gave it, before any rejection, if the prior did."""
    source = generator.unconditioned()
    if source is generator:
        return simulation.truth
    return simulate(source, seed, sim).truth if source else None


@dataclass(frozen=True, kw_only=True)
class ScreenJob(Job):
    screen: Screen
    unit: ClassVar[str] = "sim"

    @property
    def label(self) -> str:
        return f"{self.name} (screen)"

    @property
    def calls_user_code(self) -> bool:
        return self.screen.model.calls_user_code

    def head_start(self) -> AbstractContextManager[None]:
        return nullcontext()

    def precompile(self) -> None:
        """The screen was compiled as it was made."""

    def setup(self) -> None:
        set_up(self.generator.setup, "the generator")

    def _work_on(
        self, task: Task, simulation: Simulation, builder: BatchBuilder
    ) -> tuple[dict[str, Any], list[Any]]:
        sim, started = task.sim, perf_counter()
        row: dict[str, Any] = {"status": "ok", "independent": True}
        parts: list[Lattices | Rows | None] = []
        try:
            parts.append(self.screen.lattices(sim, simulation))
        except OutsideSupport:
            parts.append(outside_support(sim))
        except SBCError:
            raise
        except Exception as error:
            row |= {"status": "error", "error": failure_text(error, simulation.data)}
        if parts and self.screen.screens_alone(sim):
            truth = prior_truth(self.generator, self.seed, sim, simulation)
            parts.append(self.screen.prior_lattices(sim, truth or {}))
        return row | {"seconds": perf_counter() - started}, [part for part in parts if part]

    def _stats(self, parts: list[Any], predictions: Mapping[int, Prediction]) -> pa.Table:
        lattices = [part for part in parts if isinstance(part, Lattices)]
        outside = [part for part in parts if isinstance(part, Rows)]
        return stats_of_lattices(lattices, predictions, outside)
