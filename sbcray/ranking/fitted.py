"""From the named values of fits to rows of stats."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from sbcray.errors import SBCError, quoted
from sbcray.interfaces import LOG_DENSITY, Fit, Simulation
from sbcray.ranking import exact, weights
from sbcray.ranking.derived import Derived, Evaluation
from sbcray.ranking.rounding import DOUBLE, epsilon_of
from sbcray.ranking.scalars import Patterns, Scalars, scalars_of
from sbcray.ranking.stats import Columns, Thinning, summarise, summarise_costly
from sbcray.streams import tie_stream
from sbcray.values import Array

RANKING_VERSION = 1  # raise it when the same draws would give other stats: stores then refit

# Small fits are summarised together, up to this many draws, to share NumPy's overhead.
_POOLED_DRAWS = 400_000


@dataclass(frozen=True)
class Rows:
    """Stats, a row for each scalar. `sims` has an entry for each of `scalars`."""

    sims: list[int]
    scalars: list[Scalars]
    columns: Columns

    def column(self, name: str) -> Array:
        """Blank if these rows have no such column."""
        if name in self.columns:
            return self.columns[name]
        return np.full(len(self.columns["pit"]), None if name == "probabilities" else np.nan)


@dataclass(frozen=True)
class ScalarDraws:
    """Scalars of one fit, ready to summarise. `draws` is shaped ``(scalar, chain, draw)``.

    Of weighted draws it holds those that were accepted, and `weighted` has the summaries of all.
    """

    sim: int
    scalars: list[Scalars]
    truth: Array
    draws: Array
    noise: Array
    epsilon: Array
    independent: bool
    weighted: Columns = field(default_factory=dict)

    def diverging_at(self, diverging: Array | None) -> Columns:
        """Each scalar's median over the draws that diverged, if any did."""
        if diverging is None or np.shape(diverging) != self.draws.shape[1:] or not diverging.any():
            return {}
        with np.errstate(invalid="ignore"):
            return {"diverging_at": np.median(self.draws[:, diverging > 0], axis=1)}


@dataclass(frozen=True)
class FittedSimulation:
    """A simulation and its fit. `seed` and `stream` key its tie-breaking."""

    sim: int
    seed: int
    stream: int
    simulation: Simulation
    fit: Fit

    def scalars(self, patterns: Patterns) -> list[Scalars]:
        """The parts of the truth that `patterns` choose."""
        coords = {**self.fit.coords, **self.simulation.coords}
        every = (
            scalars_of(k, np.shape(v), coords, patterns) for k, v in self.simulation.truth.items()
        )
        return [scalars for scalars in every if scalars.labels]

    def exact(self, scalars: list[Scalars]) -> list[Rows]:
        """The stats of those that the fit gives probabilities of."""
        rows = []
        for one in (s for s in scalars if s.name in self.fit.probabilities):
            truth = np.asarray(self.simulation.truth[one.name])
            chances = self.fit.probabilities[one.name]
            exact.check(one.name, truth, chances)
            chosen = truth.ravel()[one.positions], chances.reshape(truth.size, -1)[one.positions]
            noise = self._noise(one, truth.size)[:, 0]
            rows.append(Rows([self.sim], [one], exact.summarise(*chosen, noise)))
        return rows

    def parameters(self, scalars: list[Scalars]) -> ScalarDraws | None:
        """The truth beside the fit's draws of it, unless all are `exact`.

        Anything that does not line up is an error.
        """
        truth, draws = self.simulation.truth, self.fit.draws
        scalars = [s for s in scalars if s.name not in self.fit.probabilities]
        if not scalars:
            return None
        if lacking := [s.name for s in scalars if s.name not in draws]:
            has = [*draws, *self.fit.probabilities]
            raise SBCError(
                f"The truth has {quoted(lacking)}, but the fit has only {quoted(has)}.\n"
                "Use the model's names in the generator, or choose what to rank with `variables`."
            )
        for name in (s.name for s in scalars):
            if draws[name].shape[2:] != np.shape(truth[name]):
                axes = "draw" if self.fit.independent else "chain, draw"
                raise SBCError(
                    f'The truth "{name}" has shape {np.shape(truth[name])}, but the fit\'s has '
                    f"shape {draws[name].shape[2:]}, after its leading ({axes}).\n"
                    "Check that the generator and the model agree on its size."
                )
        return self._scalar_draws(scalars, truth, draws)

    def log_density(self, truth: float, draws: Array) -> ScalarDraws:
        return self._scalar_draws(
            [scalars_of(LOG_DENSITY, ())], {LOG_DENSITY: truth}, {LOG_DENSITY: draws}
        )

    def derived(self, derived: Derived, thinning: Thinning | None = None) -> ScalarDraws | Rows:
        fit = self.fit if derived.vectorized else self.unweighted
        evaluation = Evaluation(derived, self.simulation, fit)
        name, truth = derived.name, evaluation.truth
        scalars = scalars_of(name, truth.shape)
        if not truth.size:
            empty = np.empty((0, 1, 1))
            return ScalarDraws(self.sim, [scalars], empty, empty, empty, empty, fit.independent)
        if derived.vectorized:
            return self._scalar_draws(
                [scalars], {name: truth}, {name: evaluation.draws()}, evaluation.epsilon
            )
        noise = self._noise(scalars, truth.size)
        columns = summarise_costly(evaluation, noise, fit.independent, thinning)
        return Rows([self.sim], [scalars], columns)

    def _scalar_draws(
        self,
        scalars: list[Scalars],
        truth: Mapping[str, Any],
        draws: Mapping[str, Array],
        finest: float = DOUBLE,
    ) -> ScalarDraws:
        """`finest` is the epsilon of what the values were computed from."""
        true, stacked, epsilon = lined_up(
            scalars,
            [np.asarray(truth[s.name])[None] for s in scalars],
            [draws[s.name][None] for s in scalars],
        )
        epsilon = np.maximum(epsilon, finest)
        noise = np.concatenate([self._noise(s, np.size(truth[s.name])) for s in scalars])
        weighted = {}
        if self.fit.weights is not None:
            flat = stacked.reshape(len(stacked), self.fit.weights.size)
            weighted = weights.describe(true, flat, self.fit.weights.ravel())
            stacked = flat[:, None, self._accepted]
        independent = self.fit.independent
        return ScalarDraws(self.sim, scalars, true, stacked, noise, epsilon, independent, weighted)

    @cached_property
    def _accepted(self) -> Array:
        assert self.fit.weights is not None
        rng = tie_stream(self.seed, self.stream, " weights")
        return weights.accepted(self.fit.weights.ravel(), self.fit.independent, rng)

    @property
    def unweighted(self) -> Fit:
        """The accepted draws alone, as one chain."""
        if self.fit.weights is None:
            return self.fit
        at = np.unravel_index(self._accepted[None], self.fit.weights.shape)
        draws = {name: values[at] for name, values in self.fit.draws.items()}
        return replace(self.fit, draws=draws, weights=None, sample_stats={})

    def _noise(self, scalars: Scalars, size: int) -> Array:
        return tie_stream(self.seed, self.stream, scalars.name).random((size, 2))[scalars.positions]


def lined_up(
    scalars: list[Scalars], truths: list[Array], draws: list[Array]
) -> tuple[Array, Array, Array]:
    """The truth, draws and epsilon of each chosen scalar, fit after fit.

    Each truth is shaped ``(fit, *shape)``, and its draws ``(fit, chain, draw, *shape)``.
    """
    fits, chains, length = draws[0].shape[:3]
    ends = np.cumsum([len(one.positions) for one in scalars]).tolist()
    true, epsilon = np.empty((2, fits, ends[-1]))
    sampled = np.empty((fits, ends[-1], chains, length))
    for one, end, values, its_draws in zip(scalars, ends, truths, draws, strict=True):
        own, size = slice(end - len(one.positions), end), values[0].size
        chosen = one.positions if len(one.positions) < size else slice(None)  # which copies none
        true[:, own] = values.reshape(fits, size)[:, chosen]
        by_scalar = its_draws.reshape(fits, chains, length, size).transpose(0, 3, 1, 2)
        sampled[:, own] = by_scalar[:, chosen]
        epsilon[:, own] = epsilon_of(values, its_draws)
    return true.ravel(), sampled.reshape(true.size, chains, length), epsilon.ravel()


def rows_of(
    items: Iterable[ScalarDraws | Rows], thinning: Thinning | None = None
) -> Iterator[Rows]:
    """Summarise the draws among `items`, in order and in bounded memory."""
    pool: list[ScalarDraws] = []
    size = 0
    for item in items:
        if pool and (
            isinstance(item, Rows) or size > _POOLED_DRAWS or _kind(item) != _kind(pool[0])
        ):
            yield _summarised(pool, thinning)
            pool, size = [], 0
        if isinstance(item, Rows):
            yield item
        elif item.draws.size:
            pool.append(item)
            size += item.draws.size
    if pool:
        yield _summarised(pool, thinning)


def _kind(part: ScalarDraws) -> object:
    return part.draws.shape[1:], part.independent, bool(part.weighted)


def _summarised(parts: list[ScalarDraws], thinning: Thinning | None) -> Rows:
    truth, draws, noise, epsilon = (
        np.concatenate([getattr(part, field) for part in parts])
        for field in ("truth", "draws", "noise", "epsilon")
    )
    weighted = {k: np.concatenate([part.weighted[k] for part in parts]) for k in parts[0].weighted}
    return Rows(
        [part.sim for part in parts for _ in part.scalars],
        [scalars for part in parts for scalars in part.scalars],
        summarise(truth, draws, noise, epsilon, parts[0].independent, thinning) | weighted,
    )


def columns_of(parts: Iterable[Rows]) -> dict[str, Any]:
    """The rows as whole columns, each scalar with its simulation, label, name and index."""
    rows = list(parts)
    if not rows:
        return {}
    every = [scalars for part in rows for scalars in part.scalars]
    sims = [sim for part in rows for sim in part.sims]
    labels = {
        "sim": np.repeat(sims, [len(scalars.labels) for scalars in every]),
        "variable": [label for scalars in every for label in scalars.labels],
        "name": [scalars.name for scalars in every for _ in scalars.labels],
        "index": [index for scalars in every for index in scalars.indices],
    }
    names = dict.fromkeys(name for part in rows for name in part.columns)
    return labels | {name: np.concatenate([part.column(name) for part in rows]) for name in names}
