"""One model's fit and evidence."""

import copy
from typing import Any, NamedTuple

import numpy as np

from sbcray.backends.budgets import Budget
from sbcray.backends.evidence.bridge import ERROR, FEWEST_DRAWS, Estimate, bridged
from sbcray.backends.evidence.priors import improper
from sbcray.backends.libraries import backend_of
from sbcray.backends.mcmc import MCMC, library_seed
from sbcray.errors import SBCError, quoted
from sbcray.interfaces import Backend, Fit, prepared
from sbcray.jobs.refitting import final_fit, fits_of
from sbcray.model import Density, Normalised
from sbcray.ranking import convergence
from sbcray.ranking.diagnostics import by_scalar, describe
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import Array, Values, copied

_WANTED_ERROR, _MOST_ERROR = 0.1, 1.0

# The error in a prior's mass is the same in every fit, so it must be far smaller than theirs.
_FOR_PRIOR = Budget(4, 1000, 4000), Budget(4, 2000, 20_000)
_WANTED_PRIOR_ERROR, _MOST_PRIOR_ERROR = 0.01, 0.03
_EXTREME = 1e100  # a sampler that gets there has found no end to the prior


class Evidence(NamedTuple):
    """`responses` are the data that it is of, or none where they are unknown."""

    fit: Fit
    estimate: Estimate
    responses: frozenset[str] = frozenset()


class Estimator:
    """Of a backend that is set up."""

    def __init__(self, backend: Backend) -> None:
        self._backend = copy.copy(backend)
        if isinstance(self._backend, MCMC):  # an integral needs more draws than a rank does
            self._backend.automatic_budgets = MCMC.automatic_budgets
        self._samplers: dict[Any, MCMC] = {}
        self._masses: dict[tuple[Any, str], Estimate] = {}

    def __call__(self, data: Values, rng: np.random.Generator) -> Evidence:
        """It refits by itself: the study would refit for the true model, which tells the truth."""

        def examine(fit: Fit) -> tuple[tuple[Evidence, bool], bool]:
            evidence = self._evidence(fit, data, rng)
            is_converged, is_mixed = self._judged(fit)
            is_rough = evidence.estimate.error > _WANTED_ERROR
            return (evidence, is_mixed), is_converged and not is_rough

        evidence, is_mixed = final_fit(fits_of(self._backend, data, rng), examine).learned
        if not is_mixed:
            raise RuntimeError("Its chains did not mix, so its evidence cannot be trusted.")
        if evidence.estimate.error > _MOST_ERROR:
            raise RuntimeError(
                f"The error of its log evidence is {evidence.estimate.error:.2g}, and the limit is "
                f"{_MOST_ERROR:g}. Draw more, or reparameterise."
            )
        return evidence

    def _evidence(self, fit: Fit, data: Values, rng: np.random.Generator) -> Evidence:
        backend, model = self._backend, self._backend.as_model()
        if fit.log_evidence is not None:
            return Evidence(fit, Estimate(fit.log_evidence, fit.diagnostics.get(ERROR, np.nan)))
        if model is None:
            raise SBCError(
                "Its fit has no log_evidence, and its backend has no model to compute that from. "
                "Return an sbcray.Fit with log_evidence, or use a Stan, PyMC or NumPyro backend."
            )
        normalised = model.normalised(copied(data))
        if isinstance(backend, MCMC) and not backend.automatic:
            raise SBCError(
                "Its method gives no evidence for this model, and bridge sampling needs draws from "
                "the posterior itself. Use the backend's default method."
            )
        mass = self._mass(normalised)
        estimate = _integral(normalised.density, fit, rng).over(mass)
        return Evidence(fit, estimate, normalised.responses)

    def _judged(self, fit: Fit) -> tuple[bool, bool]:
        """Whether its chains are long enough, and whether they have mixed at all."""
        names = [name for name in self._backend.sampled_names() or fit.draws if name in fit.draws]
        if fit.independent or fit.weights is not None or not names:
            return True, True
        columns = describe(by_scalar(fit.draws[name] for name in names))
        return convergence.converged(columns), not convergence.unreliable(columns, False).any()

    def _mass(self, normalised: Normalised) -> Estimate:
        rest, data = normalised.rest, dict(normalised.rest_data)
        if rest is None:
            return Estimate(0, 0)
        if rest not in self._samplers:
            sampler = prepared(backend_of(rest))
            sampler.setup()
            self._samplers[rest] = sampler
        key = rest, fingerprint(data)
        if key not in self._masses:
            self._masses[key] = _prior_mass(self._samplers[rest], data)
        return self._masses[key]


def _prior_mass(sampler: MCMC, data: Values) -> Estimate:
    """Its seed is fixed, so that no fit depends on which worker made it."""
    model, rng = sampler.as_model(), np.random.default_rng(0)
    assert model
    density = model.density(data)
    doubtful = density.parameters
    for budget in _FOR_PRIOR:
        try:
            fit = sampler.sample(data, budget, library_seed(rng))
            draws = {name: fit.draws[name] for name in density.parameters if name in fit.draws}
            if extreme := [name for name in draws if _is_extreme(draws[name])]:
                raise improper(extreme, "is improper, or too vague for a float")
            columns = {name: describe(by_scalar([draws[name]])) for name in draws}
            unmixed = [name for name in draws if not convergence.converged(columns[name])]
            doubtful = unmixed or density.parameters
            mass = Estimate(np.nan, np.inf) if unmixed else _integral(density, fit, rng)
        except RuntimeError:
            break
        if mass.error <= (_MOST_PRIOR_ERROR if budget is _FOR_PRIOR[-1] else _WANTED_PRIOR_ERROR):
            return mass
    raise SBCError(
        f"The prior of {quoted(doubtful)} cannot be normalised: its mass has no closed form, and "
        "sampling it alone does not settle. Check that it is proper, and that a hierarchy in it is "
        "non-centred."
    )


def _is_extreme(draws: Array) -> bool:
    sizes = np.abs(draws[draws != 0])
    return not ((sizes < _EXTREME) & (sizes > 1 / _EXTREME)).all()


def _integral(density: Density, fit: Fit, rng: np.random.Generator) -> Estimate:
    draws = {name: fit.draws[name] for name in density.parameters if name in fit.draws}
    if not any(values.size for values in draws.values()):
        return Estimate(float(density.at(np.empty((1, 0)))[0]), 0)
    chains, length = next(iter(draws.values())).shape[:2]
    if chains * length < FEWEST_DRAWS:
        raise SBCError(
            f"Bridge sampling needs {FEWEST_DRAWS} draws, but its fit has {chains * length}."
        )
    pooled = {k: values.reshape(chains * length, *values.shape[2:]) for k, values in draws.items()}
    try:
        positions = density.positions(pooled)
    except ValueError as error:
        raise RuntimeError(f"Bridge sampling failed: a draw was rounded: {error}") from None
    return bridged(density.at, positions.reshape(chains, length, -1), rng)
