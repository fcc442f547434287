"""What MCMC backends share: their settings, and the automatic budget."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sbcray.backends.budgets import AUTOMATIC, LIBRARY_DEFAULT, Budget
from sbcray.backends.fits import log_densities
from sbcray.errors import SBCError, quoted, whole_number
from sbcray.interfaces import Backend, Fit
from sbcray.model import Model
from sbcray.values import Array, Values, copied, named_values

Inits = Mapping[str, Any] | Callable[[Values], Mapping[str, Any]]


NUTS_ONLY = ("target_accept", "max_treedepth")
CHAINS_ONLY = ("chains", "warmup", *NUTS_ONLY)

# Other libraries' names for what sbcray spells once, or owns.
_SPELLINGS = {
    "chains": ["num_chains"],
    "warmup": ["iter_warmup", "tune", "num_warmup", "num_tune"],
    "draws": ["iter_sampling", "samples", "num_samples", "num_draws"],
    "target_accept": ["adapt_delta", "delta", "target_accept_prob"],
    "max_treedepth": ["max_depth", "maxdepth", "max_tree_depth"],
    "inits": ["init", "initvals", "initial_points", "init_params"],
    "cpus": ["parallel_chains", "cores"],
    "the study's seed": ["seed", "random_seed", "rng_key"],
    "the study's store": ["output_dir"],
}


class MCMC(Backend):
    """A backend with the common settings.

    Args:
        chains, warmup, draws: Give none, and the budget is automatic. Give any, and the run uses
            exactly those, with the library's defaults for the rest.
        target_accept, max_treedepth: For NUTS.
        inits: Starting values by name, or a function from the dict of data to them.
        cpus: Reserved for each worker. Chains run side by side on that many.
        options: Passed on to the library.
    """

    library_budget = LIBRARY_DEFAULT
    automatic_budgets = AUTOMATIC
    automatic = True
    """False for an approximation, which a longer run would not mend."""

    def __init__(
        self,
        *,
        chains: int | None = None,
        warmup: int | None = None,
        draws: int | None = None,
        target_accept: float | None = None,
        max_treedepth: int | None = None,
        inits: Inits | None = None,
        cpus: float = 1,
        **options: Any,
    ) -> None:
        lengths = {"chains": chains, "warmup": warmup, "draws": draws}
        self.lengths = {
            name: whole_number(value, name, least=0 if name == "warmup" else 1)
            for name, value in lengths.items()
            if value is not None
        }
        if target_accept is not None and not 0 < target_accept < 1:
            raise SBCError(f"target_accept must lie between 0 and 1, but is {target_accept}.")
        if max_treedepth is not None:
            whole_number(max_treedepth, "max_treedepth", least=1)
        if not (inits is None or isinstance(inits, Mapping) or callable(inits)):
            raise SBCError(
                f"inits must be a dict, or a function of the data, but is {inits!r:.80}."
            )
        for ours, theirs in _SPELLINGS.items():
            if misplaced := sorted(options.keys() & theirs):
                raise SBCError(
                    f"{quoted(misplaced)} is not a backend's option. Set {ours} instead."
                )
        self.target_accept, self.max_treedepth = target_accept, max_treedepth
        self.inits, self.cpus, self.options = inits, cpus, options

    @abstractmethod
    def sample(self, data: Values, budget: Budget, seed: int) -> Fit:
        """One run of the sampler."""

    def of_model(self, model: Model) -> "MCMC":
        """A prepared copy with the same settings, for a model that was derived from its own."""
        raise NotImplementedError

    @property
    def budgets(self) -> tuple[Budget, ...]:
        if self.automatic and not self.lengths:
            return self.automatic_budgets
        return (replace(self.library_budget, **self.lengths),)

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def fit(self, data: Values, rng: np.random.Generator) -> Fit:
        return self.sample(data, self.budgets[0], library_seed(rng))

    def refits(self, data: Values, rng: np.random.Generator) -> Iterator[Fit]:
        return (self.sample(data, budget, library_seed(rng)) for budget in self.budgets[1:])

    def log_density(self, data: Values, truth: Values, fit: Fit) -> tuple[float, Array] | None:
        model = self.as_model()
        return log_densities(model, data, truth, fit) if model else None

    def initial_values(self, data: Values) -> Values | None:
        if self.inits is None:
            return None
        return named_values(
            self.inits(copied(data)) if callable(self.inits) else self.inits, "inits"
        )

    def settings(self) -> dict[str, Any]:
        """All that decides the draws, besides the model."""
        given = {
            "target_accept": self.target_accept,
            "max_treedepth": self.max_treedepth,
            "inits": self.inits,
        }
        budgets = [vars(budget) for budget in self.budgets]
        return {"budgets": budgets} | without_none(given) | dict(sorted(self.options.items()))

    def require_method(self, method: str, methods: Mapping[str, Collection[str]]) -> None:
        """`methods` gives, for each, the common settings that mean nothing to it."""
        if method not in methods:
            raise SBCError(f"method must be one of {quoted(methods)}, but is {method!r}.")
        given = self.lengths.keys() | without_none(
            {name: getattr(self, name) for name in NUTS_ONLY}
        )
        if unused := sorted(given & set(methods[method])):
            raise SBCError(f'The method "{method}" has no setting {quoted(unused)}.')

    def check_options(self, known: Collection[str], library: str) -> None:
        if unknown := sorted(self.options.keys() - known):
            raise SBCError(
                f"{library} has no option {quoted(unknown)}. It has {quoted(known, 40)}."
            )


def library_seed(rng: np.random.Generator) -> int:
    """A seed that every library accepts."""
    return int(rng.integers(1, 2**31))


def without_none(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
