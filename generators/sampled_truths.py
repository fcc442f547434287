"""Truths that come from a sampler's fit, where they cannot be drawn directly."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from sbcray.backends.budgets import FOR_TRUTHS
from sbcray.backends.mcmc import MCMC, library_seed
from sbcray.errors import SBCError, headline, near
from sbcray.interfaces import Backend, Cached, Fit
from sbcray.jobs.job import set_up
from sbcray.jobs.refitting import final_fit, fits_of
from sbcray.ranking import convergence, ranks
from sbcray.ranking.diagnostics import by_scalar, describe, smaller_ess
from sbcray.ranking.scalars import scalars_of
from sbcray.streams import Purpose, seeded_stream, sim_of
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import Values, copied, plain

_MOST_DIVERGENT = 0.002
_WANTED_ESS = 100
_MOST_PER_FIT = 2000
_TARGET_ACCEPT = 0.95
_SUSPECT_PER_FIT = 500  # no more fits would mend such truths
_PROBLEM = "problem__"


class SampledTruths:
    """Nearly independent draws of `backend` on `data`. Asking for more changes no earlier one.

    Args:
        on_trial: The sampler is what the study checks. So a fit that cannot be trusted is no
            error but a result, which `problem` describes. Only parameters are kept.
    """

    def __init__(self, backend: Backend, data: Values, what: str, on_trial: bool = False) -> None:
        self._backend, self._data, self._what = backend, data, what
        self._on_trial, self.problem = on_trial, ""
        self._compiled: Backend | None = None
        self._truths: list[Values] = []

    @classmethod
    def of_prior(cls, sampler: MCMC, data: Values) -> "SampledTruths":
        sampler.target_accept = sampler.target_accept or _TARGET_ACCEPT
        return cls(sampler, data, "the prior")

    def reserve(
        self, n: int, seed: int, remembered: Cached, usable: Callable[[Values], bool] | None = None
    ) -> None:
        """Of a fit that has a problem, only the `usable` draws are taken."""
        self._truths, number = [], 0
        while len(self._truths) < n:
            key = fingerprint(self._backend.fingerprint(), self._data, seed, number)
            rng = seeded_stream(seed, number, Purpose.TRUTHS)
            draws = dict(remembered(key, partial(self._thinned, rng)))
            problem = str(draws.pop(_PROBLEM, ""))
            self.problem = self.problem or problem
            candidates = filter(usable, _rows(draws)) if problem else _rows(draws)
            taken = list(islice(candidates, n - len(self._truths)))
            if not taken:
                raise self._distrust(problem)
            self._truths += taken
            number += 1
        self._compiled = None  # it would not reach the workers

    def truth(self, rng: np.random.Generator) -> Values:
        return copied(self._truths[sim_of(rng)])

    def _thinned(self, rng: np.random.Generator) -> Values:
        fit, (effective, problem), _, _ = final_fit(self._fits(rng), self._examined)
        if problem and not self._on_trial:
            raise self._distrust(problem)
        effective = _SUSPECT_PER_FIT if problem else effective
        chains, length = _leading_shape(fit)
        total = chains * length
        [kept] = ranks.evenly_spaced(np.array([min(effective, total, _MOST_PER_FIT)]), total)
        rng.shuffle(kept)  # so that a small study has truths from every chain
        at = np.divmod(kept, length)
        draws = {name: values[at] for name, values in self._kept(fit).items()}
        return draws | ({_PROBLEM: np.array(problem)} if problem else {})

    def _distrust(self, problem: str) -> SBCError:
        return SBCError(
            f"The fit of {self._what} cannot be trusted to give the truths: {problem}. Check "
            "that every prior is proper, and that hierarchies are non-centred."
        )

    def _kept(self, fit: Fit) -> Values:
        names = self._backend.sampled_names() if self._on_trial else fit.draws
        return {name: fit.draws[name] for name in names if name in fit.draws}

    def _examined(self, fit: Fit) -> tuple[tuple[int, str | None], bool]:
        effective, problem = self._effective_draws(replace(fit, draws=self._kept(fit)))
        divergences, draws = fit.diagnostics.get("divergences", 0), math.prod(_leading_shape(fit))
        diverges = divergences > _MOST_DIVERGENT * draws
        if diverges and (self._on_trial or not problem):
            problem = f"it had {divergences} divergences in {draws:,} draws"
        is_settled = diverges or bool(fit.diagnostics.get("treedepth_hits"))
        return (effective, problem), problem is None or (is_settled and self._on_trial)

    def _effective_draws(self, fit: Fit) -> tuple[int, str | None]:
        """How many draws can pass for independent; or none, and the worst quantity's symptom."""
        total = math.prod(_leading_shape(fit))
        if fit.independent:
            return total, None
        columns = describe(by_scalar(fit.draws.values()))
        ess = np.nan_to_num(smaller_ess(columns), nan=total)
        if convergence.converged(columns, _WANTED_ESS):
            return int(ess.min() / ranks.DRAWS_PER_RANK), None
        every = (scalars_of(name, values.shape[2:]) for name, values in fit.draws.items())
        worst = int(ess.argmin())
        name, label = [(one.name, label) for one in every for label in one.labels][worst]
        symptom = f"R-hat {columns['rhat'][worst]:.2f} and ESS {ess[worst]:.0f}"
        return 0, f'"{label}"{self._declared(name)} has {symptom}'

    def _declared(self, name: str) -> str:
        model = self._backend.as_model()
        declaration = model.declarations().get(name) if model else None
        if not (declaration and declaration.source.file):
            return ""
        return f" ({near(declaration.source.file)}, line {declaration.source.line})"

    def _fits(self, rng: np.random.Generator) -> Iterator[Fit]:
        if self._compiled is None:
            self._compiled = copy.copy(self._backend)
            set_up(self._compiled.setup, f"the sampler of {self._what}")
        backend = self._compiled
        try:
            if isinstance(backend, MCMC) and backend.automatic and not backend.lengths:
                for budget in FOR_TRUTHS:
                    yield backend.sample(copied(self._data), budget, library_seed(rng))
            else:
                yield from fits_of(backend, self._data, rng)
        except Exception as error:
            raise SBCError(f"Fitting {self._what} raised {headline(error)}") from error


def _rows(draws: Values) -> Iterator[Values]:
    for row in zip(*draws.values(), strict=True):
        yield dict(zip(draws, map(plain, row), strict=True))


def _leading_shape(fit: Fit) -> tuple[int, int]:
    """The number of chains, and of draws in each."""
    chains, length = next(iter(fit.draws.values())).shape[:2]
    return chains, length
