"""What the two Stan backends share."""

import copy
import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sbcray.backends.budgets import AUTOMATIC, MOST_DRAWS, MOST_GRADIENTS, Budget
from sbcray.backends.fits import nuts_fit
from sbcray.backends.mcmc import MCMC, library_seed
from sbcray.backends.stan.data import part_names
from sbcray.backends.stan.model import StanModel
from sbcray.backends.stan.program import StanProgram, StanSource
from sbcray.errors import SBCError
from sbcray.interfaces import Fit, prepared
from sbcray.model import Model
from sbcray.ranking.convergence import WANTED_ESS, lowest_ess
from sbcray.ranking.diagnostics import by_scalar
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import Array, Values

STAN_STATS = {
    "diverging": "divergent__",
    "tree_depth": "treedepth__",
    "energy": "energy__",
    "lp": "lp__",
}
_MARGIN, _LEAST_GROWTH = 1.3, 1.6  # an ESS is noisy, and each look at it has a cost


@dataclass(frozen=True)
class Run:
    """One call of NUTS: its output, shaped ``(chain, draw, *shape)``, and its tuning.

    Stan takes one step size for all chains, and the smallest suits each.
    """

    columns: dict[str, Array]
    inv_metric: Any
    step_size: float
    log: str = ""

    def point(self, chain: int, draw: int) -> Values:
        return {name: values[chain, draw] for name, values in self.columns.items()}


class StanBackend(MCMC):
    runs: list[Run]
    """The stretches that make up the last fit's chains, which `refits` continues."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        include_paths: Sequence[str | os.PathLike[str]] = (),
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self._model = StanModel(StanSource.of(model, include_paths))

    def prepare(self) -> None:
        self._model = copy.copy(self._model)
        self._model.prepare()
        if self.options.get("save_warmup"):
            raise SBCError("save_warmup would mix warm-up into the draws that are ranked.")

    def as_model(self) -> StanModel:
        return self._model

    def of_model(self, model: Model) -> "StanBackend":
        assert isinstance(model, StanModel)
        backend = copy.copy(self)
        backend._model = model
        return prepared(backend)

    @property
    def program(self) -> StanProgram:
        return self._model.program

    def fingerprint(self) -> str:
        return fingerprint(type(self), self.program.code, self.settings())

    def describe(self) -> dict[str, Any]:
        return self.settings() | {"program": self.program.text}

    def sampled_names(self) -> list[str]:
        return part_names(self.program.declarations("parameters"))

    @property
    def _is_plain(self) -> bool:
        """Stretches take seeds of their own, under which transformed data would be drawn anew."""
        return bool(self.options or self.program.draws_data)

    @property
    def budgets(self) -> tuple[Budget, ...]:
        budgets = super().budgets
        return AUTOMATIC if len(budgets) > 1 and self._is_plain else budgets

    def adapts_metric_early(self, budget: Budget) -> bool:
        """Whether to leave the unit metric early.

        Stan keeps it for a hundred iterations, and where scales differ their deep trees cost more
        than the rest of a short fit. The last budget gets Stan's own warm-up.
        """
        return budget in self.budgets[:-1] and not self._is_plain

    def refits(self, data: Values, rng: np.random.Generator) -> Iterator[Fit]:
        """The middle budget is for chains that got stuck, so slow or costly ones skip it."""
        first, *later = self.budgets
        if self.adapts_metric_early(first):
            yield from self._continued(data, rng)
            middle = later.pop(0)
            if len(self.runs) == 1 and self._affords(MOST_DRAWS):
                yield self.sample(data, middle, library_seed(rng))
                yield from self._continued(data, rng)
        for budget in later:
            yield self.sample(data, budget, library_seed(rng))
        if self.adapts_metric_early(first):
            yield from self._continued(data, rng)

    def _continued(self, data: Values, rng: np.random.Generator) -> Iterator[Fit]:
        """The last fit's chains, grown to the length that their ESS calls for, if within reach."""
        chains, length = self.runs[0].columns["lp__"].shape
        while True:
            needed = int(length * max(_MARGIN * WANTED_ESS / self._lowest_ess(), _LEAST_GROWTH))
            if not self._affords(chains * needed):
                return
            more = Budget(chains, 0, needed - length)
            run = self.continue_run(self.runs[-1], data, more, library_seed(rng))
            if run is None:
                return
            self.runs.append(run)
            length = needed
            yield self.fit_of(self.runs)

    def _affords(self, draws: int) -> bool:
        """Counted in gradients and not in seconds, so that the seed decides every number."""
        gradients = np.exp2(self.runs[-1].columns["treedepth__"]).mean() * draws
        return bool(draws <= MOST_DRAWS and gradients <= MOST_GRADIENTS)

    def _lowest_ess(self) -> float:
        names = [name for name in (*self.sampled_names(), "lp__") if name in self.runs[0].columns]
        joined = [np.hstack([run.columns[name] for run in self.runs]) for name in names]
        return lowest_ess(by_scalar(joined))

    @abstractmethod
    def continue_run(self, run: Run, data: Values, budget: Budget, seed: int) -> Run | None:
        """More draws from where a run ended, if that point can be recovered."""

    def fit_of(self, runs: list[Run]) -> Fit:
        columns = {name: np.hstack([run.columns[name] for run in runs]) for name in runs[0].columns}
        stats = {ours: columns[theirs] for ours, theirs in STAN_STATS.items()}
        log = "".join(run.log for run in runs)
        return nuts_fit(program_outputs(columns), stats, self.max_treedepth or 10, log=log)


def program_outputs(columns: dict[str, Array]) -> dict[str, Array]:
    """Without the algorithm's own columns."""
    return {name: values for name, values in columns.items() if not name.endswith("__")}
