"""The questions that a diagnosis asks of some simulations' lattices."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax

from sbcray.analysis.findings import Finding
from sbcray.analysis.health import Health
from sbcray.analysis.table import RankTable, item_covariates, to_frame
from sbcray.analysis.verdict import Settings, judge
from sbcray.interfaces import Simulation
from sbcray.prediction.predictor import Predictors
from sbcray.ranking.covariates import covariate_rows
from sbcray.records import Quantity, Stage
from sbcray.screen.lattices import Lattices, stats_of_lattices
from sbcray.screen.screen import Screen
from sbcray.screen.support import OutsideSupport, position_of
from sbcray.values import Array, Values

# A second bug that is not there would send the reader astray, so this is stricter than a verdict.
_ALPHA = 0.005
_LEAST_GAIN = 3
_WEIGHTS = np.concatenate([[0], np.geomspace(0.01, 100, 81)])
_PROBED_SIMULATIONS, _PROBED_ROWS = 10, 6


@dataclass(frozen=True)
class Weight:
    """The power of a statement's density that best suits the truths.

    Attributes:
        gain: What it adds to the log likelihood of the truths' places on their lattices.
        explains: With it, nothing more is found along the directions at fault.
        labels: The directions along which the statement's density changes.
    """

    statement: int
    value: float
    gain: float
    explains: bool
    labels: frozenset[str]


class Inquiry:
    """Lattices under the full density and the prior alone, and what the tests find in them.

    Attributes:
        outside: Why each of some truths is outside the support, by simulation.
    """

    def __init__(
        self,
        screen: Screen,
        predictors: Predictors,
        simulations: Sequence[Simulation],
        prior_truths: Sequence[Values],
    ) -> None:
        self.screen, self.simulations = screen, simulations
        self._predictions = predictors.predict(dict(enumerate(s.data for s in simulations)))
        self.outside: dict[int, OutsideSupport] = {}
        found = []
        for sim, simulation in enumerate(simulations):
            try:
                found.append(screen.lattices(sim, simulation))
            except OutsideSupport as error:
                self.outside[sim] = error
            except (ValueError, RuntimeError, OverflowError):  # a failed row of the screen
                continue
        self._full = [lattices for lattices in found if lattices]
        alone = [screen.prior_lattices(sim, truth) for sim, truth in enumerate(prior_truths)]
        self._alone = [lattices for lattices in alone if lattices]
        self._by_item = item_covariates(covariate_rows(s.data for s in simulations))
        self.findings = self._findings_in([*self._full, *self._alone])

    def _findings_in(self, every: list[Lattices]) -> list[Finding]:
        if not every:
            return []
        stats = to_frame(stats_of_lattices(every, self._predictions))
        table = RankTable.of(Stage("screen"), stats, self._by_item)
        return judge({"": table}, {"": Health(len(table.sims))}, Settings(_ALPHA)).details

    def weight(self, statement: int, quantities: Sequence[Quantity]) -> Weight:
        """Along these directions, which are all of the prior alone or all of the full density."""
        alone, labels = quantities[0].prior_alone, {quantity.label for quantity in quantities}
        every = [lattices.only(labels) for lattices in (self._alone if alone else self._full)]
        every = [lattices for lattices in every if lattices.directions]
        terms = self._terms(statement, every, alone)
        if not terms:
            return Weight(statement, 1, 0, explains=False, labels=frozenset())
        term = np.concatenate(terms)
        log_weights = np.concatenate([lattices.log_weights for lattices in every])
        places = np.concatenate([lattices.places for lattices in every])

        def log_likelihood(weight: float) -> float:
            chances = log_softmax(log_weights + (weight - 1) * term, axis=1)
            return float(chances[np.arange(len(places)), places].sum())

        value = float(max(_WEIGHTS, key=log_likelihood))
        mended = [
            replace(lattices, log_weights=lattices.log_weights + (value - 1) * its_term)
            for lattices, its_term in zip(every, terms, strict=True)
        ]
        row_labels = np.array([d.quantity.label for lattices in every for d in lattices.directions])
        changing = frozenset(row_labels[np.abs(term).max(axis=1) > 1e-6].tolist())
        gain = log_likelihood(value) - log_likelihood(1)
        explains = gain > _LEAST_GAIN and not self._findings_in(mended)
        return Weight(statement, value, gain, explains, changing)

    def _terms(self, statement: int, every: list[Lattices], alone: bool) -> list[Array]:
        """The density less the density without the statement, as a change from the truth."""
        screen, terms = self.screen, []
        statements = screen.parts.prior if alone else range(len(screen.statements))
        others = tuple(index for index in statements if index != statement)
        # The prior reads no data that differ between simulations, so it is bound once.
        prior = screen.density(self.simulations[0].data, others) if alone else None
        for lattices in every:
            data = self.simulations[lattices.sim].data
            rest = lattices.weighted_by(prior or screen.density(data, others))
            with np.errstate(invalid="ignore"):
                term = lattices.log_weights - rest.log_weights
                term -= np.take_along_axis(term, lattices.places[:, None], axis=1)
            terms.append(np.where(np.isfinite(term), term, 0))
        return terms

    def is_negated(self, name: str) -> bool:
        """Whether nothing more is found once this parameter's truths change their sign."""
        screen, mended, gain = self.screen, [], 0.0
        for count, lattices in enumerate(self._full):
            truth, data = self.simulations[lattices.sim]
            try:
                negated = Simulation(truth | {name: -truth[name]}, data)
                other = screen.lattices(lattices.sim, negated)
            except (OutsideSupport, ValueError, RuntimeError, OverflowError, TypeError):
                return False
            if other:
                mended.append(other)
                gain += other.at_truth - lattices.at_truth
            if count >= _PROBED_SIMULATIONS and gain < _LEAST_GAIN:
                return False
        return gain > _LEAST_GAIN and not self._findings_in(mended)

    def excluding(self, sim: int) -> list[int]:
        """The statements that alone give this simulation's truth no density."""
        truth, data = self.simulations[sim]
        statements = range(len(self.screen.statements))
        densities = [self.screen.density(data, (statement,)) for statement in statements]
        position = position_of(truth, self.screen.density(data))
        assert position is not None
        return [s for s in statements if not np.isfinite(densities[s].at(position[None])[0])]

    def ignored_rows(self, item: str) -> tuple[list[int], list[int]]:
        """Rows of a data item that do not change the density, and all that were tried.

        The last row is -1.
        """
        ignored: list[int] = []
        tried: list[int] = []
        for lattices in self._full[:_PROBED_SIMULATIONS]:
            data = self.simulations[lattices.sim].data
            values = np.asarray(data.get(item, ()))
            if not (values.ndim and len(values)):
                continue
            before = self.screen.density(data).at(lattices.position[None])
            for row in np.unique(np.linspace(0, len(values) - 1, _PROBED_ROWS).astype(int)):
                differs = (values != values[row]).reshape(len(values), -1).any(axis=1)
                if not differs.any():
                    continue
                changed = values.copy()
                changed[row] = values[differs.argmax()]  # another row's value is valid data
                with suppress(ValueError, RuntimeError):
                    after = self.screen.density(data | {item: changed}).at(lattices.position[None])
                    tried.append(-1 if row == len(values) - 1 else int(row))
                    if after == before:
                        ignored.append(tried[-1])
        return ignored, tried
