"""What is timed: each is a whole program, run in a new process as `programs NAME ARGUMENTS`.

Each prints one line of JSON. A baseline gives its own `seconds`, which leave out start-up.
"""

import json
import logging
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks import workloads

COMPILED = Path("runs/bench/compiled")


def script_baseline(workload, n):
    """cmdstanpy at its defaults in a process pool, with arviz-stats. The compile is left out."""
    import arviz_stats.base  # noqa: F401 - before the clock starts
    import cmdstanpy

    logging.getLogger("cmdstanpy").disabled = True
    COMPILED.mkdir(parents=True, exist_ok=True)
    simulate, program, _ = workloads.named(workload)
    source, text = COMPILED / program.name, program.read_text()
    if not source.exists() or source.read_text() != text:
        source.write_text(text)
    model = cmdstanpy.CmdStanModel(stan_file=source)
    started = time.perf_counter()
    with ProcessPoolExecutor() as pool:
        fits = list(pool.map(_baseline_fit, [model] * n, [simulate] * n, range(n)))
    return {
        "seconds": time.perf_counter() - started,
        "ess": float(np.median([fit["ess"] for fit in fits])),
    }


def _baseline_fit(model, simulate, seed):
    from arviz_stats.base import array_stats

    truth, data = simulate(np.random.default_rng(seed))
    fit = model.sample(data, seed=seed + 1, show_progress=False)
    flat = np.column_stack([fit.stan_variable(name).reshape(4000, -1) for name in truth])
    draws = flat.T.reshape(-1, 4, 1000)
    return {
        "ranks": (flat[::10] < np.hstack([np.ravel(value) for value in truth.values()])).sum(
            axis=0
        ),
        "rhat": array_stats.rhat(draws).max(),
        "ess": array_stats.ess(draws).min(),
        "tail": array_stats.ess(draws, method="tail", prob=(0.05, 0.95)).min(),
    }


def simuk_baseline(name, n):
    import simuk

    model, options = getattr(workloads, name), {}
    if name.startswith("numpyro"):
        from numpyro.infer import NUTS

        model, options = NUTS(model), {"data_dir": {key: workloads.LOGISTIC[key] for key in "Xy"}}
    else:
        model = model()
    # Other simulations first, so that what it compiles only once is not scaled up with the rest.
    simuk.SBC(model, num_simulations=1, seed=2, **options).run_simulations()
    started = time.perf_counter()
    simuk.SBC(model, num_simulations=n, seed=1, **options).run_simulations()
    return {"seconds": time.perf_counter() - started}


def _clocked(kind):
    """A backend's class, made to note how long each worker has been sampling, and since when."""

    class Clocked(kind):
        first, sampling = None, 0

        def fit(self, data, rng):
            self.first = self.first or time.time()
            return self.clocked(partial(super().fit, data, rng))

        def refits(self, data, rng):
            return iter(partial(self.clocked, partial(next, super().refits(data, rng), None)), None)

        def clocked(self, sample):
            started = time.time()
            if fit := sample():
                self.sampling += (ended := time.time()) - started
                clock = {"sampling": self.sampling, "working": ended - self.first}
                fit.diagnostics |= clock | {"pid": os.getpid(), "first": self.first}
            return fit

    return Clocked


def _study(generator, backend, model, n, **settings):
    import sbcray

    backend = _clocked(getattr(sbcray.backends, backend))(model, **settings)
    results = sbcray.Study(generator, backend, seed=1).run(n, progress=False)
    str(results)
    [health] = results.view.health.values()
    clocks = results.fits.groupby("pid")[["sampling", "working"]].max().sum()
    return {
        "status": results.verdict.status,
        "ess": results.fits["min_ess_bulk"].median(),
        "unreliable": (health.unreliable + health.failed) / n,
        "first": results.fits["first"].min(),
        "each": clocks["sampling"] / n,
        "share": clocks["sampling"] / clocks["working"],
    }


def stan(backend, workload, settings):
    generator, program, n = workloads.named(workload)
    return _study(generator, backend, program, n, **settings)


def stopping():
    """From the call to the verdict, for nine seeds, in a process that has run another study."""
    import sbcray
    from sbcray.backends import Stan

    generator, program, _ = workloads.STAN["logistic"]
    sbcray.Study(generator, Stan(program), seed=1).run(20, progress=False)
    generator, program, _ = workloads.TWO_PRIORS
    times, counts = [], []
    for seed in range(1, 10):
        started, study = time.perf_counter(), sbcray.Study(generator, Stan(program), seed=seed)
        results = study.run(1000, stop_early=True, progress=False)
        assert results.verdict.status == "fail"
        times.append(time.perf_counter() - started)
        counts.append(len(results.fits))
    return {"times": times, "counts": counts}


def self_checking(name, n, settings):
    from sbcray import generators

    model = getattr(workloads, name)
    if name.startswith("numpyro"):
        data = {key: workloads.LOGISTIC[key] for key in "Xy"}
        return _study(generators.PriorPredictive(model, data), "NumPyro", model, n)
    return _study(generators.PriorPredictive(model := model()), "PyMC", model, n, **settings)


def exact(n, store, draws=200):
    """Three quantities with exact posteriors. Gives the driver's peak memory and its CPU time."""
    import sbcray
    from sbcray.results.view import View

    def generator(rng):
        mu = rng.normal(size=3)
        return {"mu": mu}, {"y": rng.normal(mu)}

    def backend(data, rng):
        return {"mu": rng.normal(data["y"] / 2, 0.5**0.5, (draws, 3))}

    def loading(*arguments):
        peaks["fitting"] = peak()
        return load(*arguments)

    def peak():
        # Not getrusage, whose peak starts at that of the parent process.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024

    peaks, load = {}, View.of
    with mock.patch.object(View, "of", loading):
        sbcray.Study(generator, backend, seed=1, store=store).run(n, progress=False)
    return peaks | {"loaded": peak(), "cpu": time.process_time(), "ray": "ray" in sys.modules}


def sleeping(n, workers, slow_share):
    """Fits on Ray that sleep 100 ms, a share of them 100 times as long. Gives the share busy."""
    import sbcray
    from benchmarks import toys

    def backend(data, rng):
        started = time.time()
        time.sleep(10 if rng.uniform() < slow_share else 0.1)
        times = {"started": started, "ended": time.time(), "pid": os.getpid()}
        return sbcray.Fit.of_independent(toys.exact(data, rng), diagnostics=times)

    study = sbcray.Study(toys.normal, backend, seed=1)
    fits = study.run(n, workers=workers, address="local", progress=False).fits
    # From when the last worker began until no work was left waiting.
    start, end = fits.groupby("pid")["started"].min().max(), fits["started"].max()
    busy = (fits["ended"].clip(start, end) - fits["started"].clip(start, end)).sum()
    return {"busy": busy / (workers * (end - start)), "workers": fits["pid"].nunique()}


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
