"""Truths that come from a sampler's fit, where they cannot be drawn directly."""

import copy
from collections.abc import Iterator
from functools import partial

import numpy as np

from sbcray.backends.budgets import FOR_TRUTHS
from sbcray.backends.mcmc import MCMC, library_seed
from sbcray.errors import SBCError, headline
from sbcray.execution.refitting import final_fit, fits_of
from sbcray.execution.task import set_up
from sbcray.interfaces import Backend, Cached, Fit
from sbcray.ranking import convergence, ranks
from sbcray.ranking.diagnostics import describe, smaller_ess
from sbcray.ranking.scalars import scalars_of
from sbcray.streams import Purpose, seeded_stream, sim_of
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import Values, copied, plain

_MOST_DIVERGENT = 0.002
_MOST_PER_FIT = 2000


class SampledTruths:
    """Nearly independent draws of `backend` on `data`. Asking for more changes no earlier one."""

    def __init__(self, backend: Backend, data: Values, what: str) -> None:
        self._backend, self._data, self._what = backend, data, what
        self._compiled: Backend | None = None
        self._truths: list[Values] = []

    def reserve(self, n: int, seed: int, remembered: Cached) -> None:
        self._truths, number = [], 0
        while len(self._truths) < n:
            key = fingerprint(self._backend.fingerprint(), self._data, seed, number)
            rng = seeded_stream(seed, number, Purpose.TRUTHS)
            draws = remembered(key, partial(self._thinned, rng))
            available = len(next(iter(draws.values())))
            for index in range(min(available, n - len(self._truths))):
                self._truths.append({name: plain(values[index]) for name, values in draws.items()})
            number += 1
        self._compiled = None  # it would not reach the workers

    def truth(self, rng: np.random.Generator) -> Values:
        return copied(self._truths[sim_of(rng)])

    def _thinned(self, rng: np.random.Generator) -> Values:
        fit, (effective, problem), _, _ = final_fit(self._fits(rng), _examined)
        if problem:
            raise SBCError(
                f"The fit of {self._what} cannot be trusted to give the truths: {problem}. Check "
                "that every prior is proper, and that hierarchies are non-centred."
            )
        chains, length = _leading_shape(fit)
        total = chains * length
        [kept] = ranks.evenly_spaced(np.array([min(effective, total, _MOST_PER_FIT)]), total)
        rng.shuffle(kept)  # so that a small study has truths from every chain
        at = np.divmod(kept, length)
        return {name: values[at] for name, values in fit.draws.items()}

    def _fits(self, rng: np.random.Generator) -> Iterator[Fit]:
        if self._compiled is None:
            self._compiled = copy.copy(self._backend)
            set_up(self._compiled, f"the sampler of {self._what}")
        backend = self._compiled
        try:
            if isinstance(backend, MCMC) and backend.automatic and not backend.lengths:
                for budget in FOR_TRUTHS:
                    yield backend.sample(copied(self._data), budget, library_seed(rng))
            else:
                yield from fits_of(backend, self._data, rng)
        except Exception as error:
            raise SBCError(f"Fitting {self._what} raised {headline(error)}") from error


def _leading_shape(fit: Fit) -> tuple[int, int]:
    """The number of chains, and of draws in each."""
    chains, length = next(iter(fit.draws.values())).shape[:2]
    return chains, length


def _examined(fit: Fit) -> tuple[tuple[int, str | None], bool]:
    effective, problem = _effective_draws(fit)
    return (effective, problem), problem is None


def _effective_draws(fit: Fit) -> tuple[int, str | None]:
    """How many draws can pass for independent, or why none can."""
    chains, length = _leading_shape(fit)
    if fit.independent:
        return chains * length, None
    flat = [values.reshape(chains, length, values[0, 0].size) for values in fit.draws.values()]
    by_scalar = np.concatenate(flat, axis=2).transpose(2, 0, 1)
    columns = describe(by_scalar.astype(float))
    ess = np.nan_to_num(smaller_ess(columns), nan=chains * length)
    if not convergence.converged(columns):
        labels: list[str] = []
        for name, values in fit.draws.items():
            labels += scalars_of(name, values.shape[2:]).labels
        worst = int(ess.argmin())
        rhat = columns["rhat"][worst]
        return 0, f'"{labels[worst]}" has R-hat {rhat:.2f} and ESS {ess[worst]:.0f}'
    divergences = fit.diagnostics.get("divergences", 0)
    if divergences > _MOST_DIVERGENT * chains * length:
        return 0, f"it had {divergences} divergences"
    return int(ess.min() / ranks.DRAWS_PER_RANK), None
