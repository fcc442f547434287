"""For users' own test suites: a calibration test, and the contracts that plug-ins must keep."""

import copy
from typing import Any

import numpy as np

from sbcray.analysis.verdict import ALPHA
from sbcray.interfaces import (
    BackendLike,
    Fit,
    GeneratorLike,
    P,
    as_backend,
    as_fit,
    as_generator,
    prepared,
)
from sbcray.jobs.job import same_simulation, simulate
from sbcray.ranking.fitted import FittedSimulation
from sbcray.results.results import Results
from sbcray.store.batch import check_diagnostics
from sbcray.streams import Purpose, global_state_kept, seeded_stream
from sbcray.study.study import Study
from sbcray.usercode.shipping import pack, unpack
from sbcray.values import copied, same_values

_SEED = 0


def assert_calibrated(
    study: Study, n: int, *, alpha: float = ALPHA, stop_early: bool = True, **options: Any
) -> Results:
    """Run the study, and fail with its summary unless the verdict is a pass.

    Give the study a seed: a right model fails for a share `alpha` of seeds, but then does so
    every time. `options` go to `Study.run`.
    """
    __tracebackhide__ = True
    options.setdefault("progress", False)
    results = study.run(n, alpha=alpha, stop_early=stop_early, **options)
    _require(results.verdict.status == "pass", f"{results}\n\nThe study's seed is {study.seed}.")
    return results


def check_generator(generator: GeneratorLike) -> None:
    """Check that a generator can reach a worker, and depends on its random stream alone."""
    with global_state_kept():
        ready = prepared(as_generator(generator))
        ready.reserve(min(10, ready.size or 10), _SEED, lambda key, compute: compute())
        worker = _in_a_worker(ready, as_generator(generator))
        count = min(10, worker.size or 10)
        forward = [simulate(worker, _SEED, sim) for sim in range(count)]
        backward = [simulate(worker, _SEED, sim) for sim in reversed(range(count))][::-1]
    repeats = all(map(same_simulation, forward, backward))
    _require(repeats, "The generator's simulations depend on more than its rng.")
    _require(
        count == 1 or not all(map(same_simulation, forward, forward[1:])),
        "The generator ignores its rng: its simulations are all alike.",
    )


def check_backend(backend: BackendLike, generator: GeneratorLike) -> None:
    """Check that a backend can reach a worker, fits the generator's data, and keeps no state.

    This does not check that its posterior is right. `assert_calibrated` does.
    """
    with global_state_kept():
        worker = _in_a_worker(prepared(as_backend(backend)), as_backend(backend))
        simulations = Study(generator, backend, seed=_SEED).simulations(2)

        def fit(sim: int, seed: int) -> Fit:
            rng = seeded_stream(seed, sim, Purpose.FIT)
            return copy.deepcopy(as_fit(worker.fit(copied(simulations[sim].data), rng)))

        first, _, again, reseeded = fit(0, _SEED), fit(1, _SEED), fit(0, _SEED), fit(0, _SEED + 1)
        fitted = FittedSimulation(0, _SEED, 0, simulations[0], reseeded)
        density = worker.log_density(simulations[0].data, simulations[0].truth, reseeded)
    check_diagnostics(first)
    scalars = fitted.scalars(None)
    fitted.exact(scalars)
    has_draws = fitted.parameters(scalars) is not None
    _require(
        same_values(first.draws | first.probabilities, again.draws | again.probabilities),
        "The same data and rng gave other draws: the backend keeps state, or has randomness of "
        "its own.",
    )
    if not has_draws:
        return
    _require(not same_values(first.draws, reseeded.draws), "The backend ignores its rng.")
    _require(
        density is None or np.shape(density[1]) == next(iter(reseeded.draws.values())).shape[:2],
        "log_density must give the draws' densities shaped (chain, draw).",
    )


def _in_a_worker(ready: P, plugin: P) -> P:
    worker: P = unpack(pack(ready))
    _require(isinstance(ready.fingerprint(), str), "fingerprint must return a string.")
    _require(
        ready.fingerprint() == prepared(plugin).fingerprint(),
        "The fingerprint changes from run to run, so stored work would never be reused.",
    )
    worker.setup()
    return worker


def _require(condition: bool, message: str) -> None:
    __tracebackhide__ = True
    if not condition:
        raise AssertionError(message)
