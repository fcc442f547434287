"""PyMC's samplers, each compiled once and then run on whatever data the model holds.

``pm.sample``, ``pm.fit`` and ``pm.sample_smc`` compile on every call, and after Ctrl-C return
what they have as if it were all. So these drive the same kernels directly.
"""

import copy
import dataclasses
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from sbcray.backends.budgets import Budget
from sbcray.backends.evidence.bridge import Estimate, pooled
from sbcray.backends.fits import copies_adjacent
from sbcray.backends.mcmc import MCMC, library_seed, without_none
from sbcray.backends.pymc import faults, internals
from sbcray.backends.pymc.exactness import lacks_constant
from sbcray.backends.pymc.graph import function, generators_in, rebuilt, reseed, uncompiled
from sbcray.backends.pymc.space import Point, Space
from sbcray.errors import SBCError, quoted
from sbcray.values import Array, not_finite

_NUTS_STATS = {"diverging": "diverging", "tree_depth": "depth", "energy": "energy"}
_PRIOR_TRIES = 10_000


@dataclass(frozen=True)
class Trace:
    """Unconstrained draws, and per-draw statistics under the names that `nuts_fit` reads."""

    points: Point
    stats: dict[str, Array] = dataclasses.field(default_factory=dict)
    evidence: Estimate | None = None


class Sampler(Protocol):
    def __init__(self, space: Space, settings: MCMC) -> None: ...

    def __call__(self, budget: Budget, seed: int) -> Trace: ...


class Nutpie:
    def __init__(self, space: Space, settings: MCMC) -> None:
        nutpie = internals.import_nutpie()
        self._space, self._threads = space, settings.threads
        common = {"target_accept": settings.target_accept, "maxdepth": settings.max_treedepth}
        self._options = without_none(common) | settings.options
        # nutpie checks draws against coordinates, which go stale when the data change size.
        model = rebuilt(space.model, dims=False)
        # Uncompiled for its helpers; the density and gradient still go through Numba.
        with uncompiled(), internals.plain_shape_errors():
            try:
                compiled = nutpie.compile_pymc_model(model, var_names=[])
            except Exception as error:
                fault = faults.in_gradient(model, space.start(0))
                if fault is None:
                    raise
                raise SBCError(
                    f'nutpie needs gradients, but {fault}. Use the method "pymc" or "smc".'
                ) from error
        self._compiled = dataclasses.replace(
            compiled, initial_point_func=lambda seed: space.flat(space.start(seed))
        )
        self._shared = {*compiled.logp_func.get_shared(), *compiled.expand_func.get_shared()}

    def __call__(self, budget: Budget, seed: int) -> Trace:
        import nutpie

        # Compiled code checks no index, and nutpie's errors name no variable.
        start = self._space.finite_start(np.random.default_rng(seed))
        data = {variable.name: variable.get_value() for variable in self._shared if variable.name}
        running = nutpie.sample(
            self._compiled.with_data(**data),
            chains=budget.chains,
            tune=budget.warmup,
            draws=budget.draws,
            cores=self._threads,
            seed=seed,
            progress_bar=False,
            return_raw_trace=True,
            blocking=False,
            **self._options,
        )
        try:
            draws, stats = running.wait().get_arrow_trace()
        except KeyboardInterrupt:
            running.cancel()
            raise
        except RuntimeError as error:
            fault = faults.in_gradient(self._space.model, start)
            if fault is None:
                raise
            raise RuntimeError(f"nutpie could not start, since {fault}.") from error

        points = {}
        for name in self._space.names:
            shape = (budget.chains, budget.draws, *self._compiled.shapes[name])
            points[name] = _column(draws, name, budget).reshape(shape)
        names = _NUTS_STATS | {"lp": "logp"}
        return Trace(points, {ours: _column(stats, name, budget) for ours, name in names.items()})


def _column(chains: list[Any], name: str, budget: Budget) -> Array:
    """One column of nutpie's Arrow tables after the warm-up, with a flat row for each chain."""
    rows = []
    for chain in chains:
        values = pa.array(chain.column(name))[-budget.draws :]
        flat = values.flatten() if hasattr(values, "flatten") else values
        rows.append(flat.to_numpy(zero_copy_only=False))
    return np.stack(rows)


class Steps:
    """PyMC's own step methods, as it assigns them: NUTS, and others for discrete parameters."""

    def __init__(self, space: Space, settings: MCMC) -> None:
        import pymc as pm
        from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers

        self._space, options = space, dict(settings.options)
        given, assigned = assign_step_methods(space.model)
        common = {"target_accept": settings.target_accept, "max_treedepth": settings.max_treedepth}
        if pm.NUTS in assigned:
            options["nuts"] = without_none(common) | options.get("nuts", {})
        with space.model:
            steps = instantiate_steppers(
                space.model, given, assigned, step_kwargs=options, initial_point=space.start(0)
            )
        self._step = pm.CompoundStep(steps) if isinstance(steps, list) else steps
        self._initial = copy.deepcopy(self._step.sampling_state)

    def __call__(self, budget: Budget, seed: int) -> Trace:
        rngs = np.random.default_rng(seed).spawn(budget.chains)
        chains = [self._chain(budget, rng) for rng in rngs]
        points = _stacked([chain.points for chain in chains])
        return Trace(points, _stacked([chain.stats for chain in chains]))

    def _chain(self, budget: Budget, rng: np.random.Generator) -> Trace:
        """One chain, with no chain axis."""
        step, point = self._step, self._space.finite_start(rng)
        step.sampling_state = copy.deepcopy(self._initial)
        if hasattr(step, "setup_chain"):  # PyMC 6
            step.setup_chain(rng, budget.warmup, budget.draws)
        else:
            step.set_rng(rng)
        for _ in range(budget.warmup):
            point, _ = step.step(point)
        step.stop_tuning()
        points, stats = [], []
        for _ in range(budget.draws):
            point, by_method = step.step(point)
            nuts = next((each for each in by_method if "depth" in each), None)
            points.append(point)
            stats.append({ours: nuts[name] for ours, name in _NUTS_STATS.items()} if nuts else {})
        return Trace(_stacked(points), _stacked(stats))


def _stacked(rows: list[dict[str, Any]]) -> dict[str, Array]:
    """For each name, its values along a new first axis."""
    stacked = {}
    for name in rows[0]:
        stacked[name] = np.array([row[name] for row in rows])
    return stacked


class ADVI:
    """Mean-field ADVI. The option `n` is the number of steps, as in ``pm.fit``."""

    def __init__(self, space: Space, settings: MCMC) -> None:
        import pymc as pm
        from pytensor.graph.traversal import ancestors

        self._space, options = space, dict(settings.options)
        self._step_count = options.pop("n", 10_000)
        with space.model:
            inference = pm.ADVI(model=space.model)
            # With score=False, PyMC never advances the random numbers, and the fit is garbage.
            self._step = inference.objective.step_function(score=True, **options)
        self._group = inference.approx.groups[0]
        of_model = set(ancestors([space.model.logp()]))
        own = [variable for variable in self._step.get_shared() if variable not in of_model]
        self._initial = {variable: copy.deepcopy(variable.get_value()) for variable in own}

    def __call__(self, budget: Budget, seed: int) -> Trace:
        rng, params = np.random.default_rng(seed), self._group.params_dict
        for variable, value in self._initial.items():  # the optimiser's memory, and its randomness
            random = isinstance(value, np.random.Generator)
            variable.set_value(np.random.default_rng(library_seed(rng)) if random else value)
        order = self._group.ordering
        start = self._space.finite_start(rng)
        params["mu"].set_value(np.concatenate([np.ravel(start[name]) for name in order]))
        for _ in range(self._step_count):
            self._step()
        mean, sd = params["mu"].get_value(), np.logaddexp(0, params["rho"].get_value())
        if not np.isfinite(mean + sd).all():
            raise FloatingPointError("ADVI's approximation is not finite.")
        flat = rng.normal(mean, sd, (1, budget.draws, len(mean)))
        points = {}
        for name, columns, shape, _ in order.values():
            points[name] = flat[..., columns].reshape(1, budget.draws, *shape)
        return Trace(points)


class SMC:
    """Sequential Monte Carlo. Each chain is a population of `draws` particles."""

    def __init__(self, space: Space, settings: MCMC) -> None:
        from pymc.initial_point import make_initial_point_expression
        from pymc.smc.kernels import IMH

        self._space, options = space, dict(settings.options)
        kernel, model = options.pop("kernel", IMH), space.model
        self._kernel = kernel(settings.budgets[0].draws, model=model, random_seed=0, **options)
        prior = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies={},  # every particle would start at an initval, and stay there
            default_strategy="prior",
            return_transformed=True,
        )
        with uncompiled():
            self._prior = function([], prior)
        self._rngs = generators_in(prior)
        self._initial = dict(vars(self._kernel))
        # SMC counts every Potential as likelihood, and a Simulator's is only a kernel.
        self._has_evidence = not (model.potentials or space.is_noisy)
        self._has_evidence &= not any(lacks_constant(model, v) for v in model.observed_RVs)

    def __call__(self, budget: Budget, seed: int) -> Trace:
        rngs = np.random.default_rng(seed).spawn(budget.chains)
        populations, evidences = zip(*map(self._population, rngs), strict=True)
        evidence = pooled(np.array(evidences)) if self._has_evidence else None
        return Trace(self._space.split(np.stack(populations)), evidence=evidence)

    def _population(self, rng: np.random.Generator) -> tuple[Array, float]:
        """Its particles, and their estimate of the log evidence."""
        kernel = self._kernel
        vars(kernel).update(self._initial)
        seed = library_seed(rng)
        reseed(self._rngs, seed)
        reseed(kernel.likelihood_logp_func.get_shared(), seed + 1)  # a pm.Simulator's draws
        points = [self._prior_point() for _ in range(kernel.draws)]
        self._space.density(points[0])  # the kernel's own errors name no variable
        internals.start_smc(kernel, _stacked(points), rng)
        if not np.isfinite(kernel.likelihood_logp).any():
            fault = faults.in_density(self._space.model, points[0])
            raise RuntimeError(f"No particle has a finite likelihood. At the first, {fault}.")
        while kernel.beta < 1:
            kernel.update_beta_and_weights()
            kernel.step()
        particles: Array = kernel.tempered_posterior
        shuffled = particles[rng.permutation(len(particles))]
        return shuffled[copies_adjacent(shuffled)], float(kernel.log_marginal_likelihood)

    def _prior_point(self) -> Point:
        """Redrawn until it is inside the support, which a transform like `ordered` narrows."""
        with np.errstate(all="ignore"):
            for _ in range(_PRIOR_TRIES):
                point = dict(zip(self._space.names, self._prior(), strict=True))
                outside = not_finite(point)
                if not outside:
                    return point
        raise RuntimeError(f"SMC found no draw from the prior in the support of {quoted(outside)}.")
