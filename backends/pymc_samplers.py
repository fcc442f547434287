"""PyMC's samplers, each compiled once and then run on whatever data the model holds.

``pm.sample``, ``pm.fit`` and ``pm.sample_smc`` compile on every call, and after Ctrl-C return
what they have as if it were all. So these drive the same kernels directly.
"""

import copy
import dataclasses
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol
from unittest import mock

import numpy as np
import pyarrow as pa

from sbcray.backends.fits import copies_adjacent
from sbcray.backends.mcmc import MCMC, Budget, library_seed, without_none
from sbcray.backends.pymc_model import uncompiled
from sbcray.backends.pymc_space import Point, Space
from sbcray.values import Array

_NUTS_STATS = {"diverging": "diverging", "tree_depth": "depth", "energy": "energy"}
_PRIOR_TRIES = 10_000


@dataclass(frozen=True)
class Trace:
    """Unconstrained draws, and per-draw statistics under the names that `nuts_fit` reads."""

    points: Point
    stats: dict[str, Array] = dataclasses.field(default_factory=dict)


class Sampler(Protocol):
    def __init__(self, space: Space, settings: MCMC) -> None: ...

    def __call__(self, budget: Budget, seed: int) -> Trace: ...


class Nutpie:
    def __init__(self, space: Space, settings: MCMC) -> None:
        import nutpie

        self._space, self._threads = space, settings.threads
        common = {"target_accept": settings.target_accept, "maxdepth": settings.max_treedepth}
        self._options = without_none(common) | settings.options
        with (
            # nutpie checks draws against coordinates, which go stale when the data change size.
            mock.patch.multiple(space.model, named_vars_to_dims={}, _coords={}),
            uncompiled(),  # for its helpers; the density and gradient still go through Numba
            _plain_shape_errors(),
        ):
            compiled = nutpie.compile_pymc_model(space.model, var_names=[])
        self._compiled = dataclasses.replace(
            compiled, initial_point_func=lambda seed: space.flat(space.start(seed))
        )
        self._shared = {*compiled.logp_func.get_shared(), *compiled.expand_func.get_shared()}

    def __call__(self, budget: Budget, seed: int) -> Trace:
        import nutpie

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

        def column(chains: list[Any], name: str) -> Array:
            values = [pa.array(chain.column(name))[budget.warmup :] for chain in chains]
            flat = [v.flatten() if hasattr(v, "flatten") else v for v in values]
            return np.stack([v.to_numpy(zero_copy_only=False) for v in flat])

        shapes = {
            name: (budget.chains, budget.draws, *self._compiled.shapes[name])
            for name in self._space.names
        }
        names = _NUTS_STATS | {"lp": "logp"}
        return Trace(
            {name: column(draws, name).reshape(shape) for name, shape in shapes.items()},
            {ours: column(stats, theirs) for ours, theirs in names.items()},
        )


def _plain_shape_errors() -> AbstractContextManager[object]:
    """Numba takes two seconds to compile the wording of an error that nutpie never shows."""
    from numba.extending import register_jitable

    @register_jitable  # type: ignore[untyped-decorator]
    def refuse(given: Any, wanted: Any) -> None:
        raise ValueError("An array was assigned to a slice of another shape.")

    return mock.patch("numba.np.arrayobj.raise_with_shape_context", refuse, create=True)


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
        self._untuned = copy.deepcopy(self._step.sampling_state)

    def __call__(self, budget: Budget, seed: int) -> Trace:
        chains = [
            self._chain(budget, rng) for rng in np.random.default_rng(seed).spawn(budget.chains)
        ]
        points = {
            name: np.array([[point[name] for point, _ in chain] for chain in chains])
            for name in self._space.names
        }
        names = _NUTS_STATS if chains[0][0][1] else {}
        return Trace(
            points,
            {
                ours: np.array([[nuts[theirs] for _, nuts in chain] for chain in chains])
                for ours, theirs in names.items()
            },
        )

    def _chain(
        self, budget: Budget, rng: np.random.Generator
    ) -> list[tuple[Point, dict[str, Any]]]:
        step, point = self._step, self._space.finite_start(rng)
        kept: list[tuple[Point, dict[str, Any]]] = []
        step.sampling_state = copy.deepcopy(self._untuned)
        if hasattr(step, "setup_chain"):  # PyMC 6
            step.setup_chain(rng, budget.warmup, budget.draws)
        else:
            step.set_rng(rng)
        for index in range(budget.warmup + budget.draws):
            if index == budget.warmup:
                step.stop_tuning()
            point, stats = step.step(point)
            kept.append((point, next((each for each in stats if "depth" in each), {})))
        return kept[budget.warmup :]


class ADVI:
    """Mean-field ADVI. The option `n` is the number of steps, as in ``pm.fit``."""

    def __init__(self, space: Space, settings: MCMC) -> None:
        import pymc as pm
        from pytensor.graph.traversal import ancestors

        self._space, options = space, dict(settings.options)
        self._steps = options.pop("n", 10_000)
        with space.model:
            inference = pm.ADVI(model=space.model)
            # With score=False, PyMC never advances the random numbers, and the fit is garbage.
            self._step = inference.objective.step_function(score=True, **options)
        self._group = inference.approx.groups[0]
        of_model = set(ancestors([space.model.logp()]))
        own = [variable for variable in self._step.get_shared() if variable not in of_model]
        self._fresh = {variable: copy.deepcopy(variable.get_value()) for variable in own}

    def __call__(self, budget: Budget, seed: int) -> Trace:
        rng, params = np.random.default_rng(seed), self._group.params_dict
        for variable, value in self._fresh.items():  # the optimiser's memory, and its randomness
            random = isinstance(value, np.random.Generator)
            variable.set_value(np.random.default_rng(library_seed(rng)) if random else value)
        order = self._group.ordering
        start = self._space.finite_start(rng)
        params["mu"].set_value(np.concatenate([np.ravel(start[name]) for name in order]))
        for _ in range(self._steps):
            self._step()
        mean, sd = params["mu"].get_value(), np.logaddexp(0, params["rho"].get_value())
        if not np.isfinite(mean + sd).all():
            raise FloatingPointError("ADVI's approximation is not finite.")
        flat = rng.normal(mean, sd, (1, budget.draws, len(mean)))
        return Trace(
            {
                name: flat[..., at].reshape(1, budget.draws, *shape)
                for name, at, shape, _ in order.values()
            }
        )


class SMC:
    """Sequential Monte Carlo. Each chain is a population of `draws` particles."""

    def __init__(self, space: Space, settings: MCMC) -> None:
        from pymc.pytensorf import compile, find_rng_nodes
        from pymc.smc.kernels import IMH

        self._space, options = space, dict(settings.options)
        kernel, model = options.pop("kernel", IMH), space.model
        # PyMC would put every particle at a parameter's initval, where they would stay.
        with mock.patch.object(model, "rvs_to_initial_values", dict.fromkeys(model.free_RVs)):
            self._kernel = kernel(settings.budgets[0].draws, model=model, random_seed=0, **options)
        with uncompiled():
            self._prior = compile([], self._kernel._prior_expression, random_seed=0)
        self._rngs = find_rng_nodes(self._kernel._prior_expression)
        self._untuned = dict(vars(self._kernel))

    def __call__(self, budget: Budget, seed: int) -> Trace:
        populations = [
            self._population(rng) for rng in np.random.default_rng(seed).spawn(budget.chains)
        ]
        return Trace(self._space.split(np.stack(populations)))

    def _population(self, rng: np.random.Generator) -> Array:
        from pymc.pytensorf import reseed_rngs

        kernel = self._kernel
        vars(kernel).update(self._untuned)
        reseed_rngs(self._rngs, library_seed(rng))
        prior = zip(*(self._prior_point() for _ in range(kernel.draws)), strict=True)
        kernel.start, kernel.rng = (
            dict(zip(self._space.names, map(np.array, prior), strict=True)),
            rng,
        )
        kernel._initialize_kernel()  # its `initialize` would link the compiled functions again
        kernel.setup_kernel()
        while kernel.beta < 1:
            kernel.update_beta_and_weights()
            kernel.step()
        particles: Array = kernel.tempered_posterior
        shuffled = particles[rng.permutation(len(particles))]
        return shuffled[copies_adjacent(shuffled)]

    def _prior_point(self) -> list[Array]:
        """Redrawn until it is inside the support, which a transform like `ordered` narrows."""
        with np.errstate(all="ignore"):
            for _ in range(_PRIOR_TRIES):
                point: list[Array] = self._prior()
                if all(np.isfinite(value).all() for value in point):
                    return point
        raise RuntimeError("SMC found no draw from the prior inside the model's support.")
