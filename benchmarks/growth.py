"""How each verb, plot and command grows with ten times the fits, or ten times the quantities."""

import contextlib
import gc
import io
import itertools
import time

import sbcray
from benchmarks import toys
from sbcray import cli, plot

SIZES = (500, 10), (5000, 10), (500, 100)


def study(quantities, store, seed=1):
    def generator(rng):
        mu = rng.normal(size=quantities)
        return {"mu": mu}, {"y": rng.normal(mu)}

    def backend(data, rng):
        noise = toys.ar1(rng, (quantities, 2, 200), ess=300).transpose(1, 2, 0)
        return sbcray.Fit({"mu": data["y"] / 2 + noise * 0.5**0.5})

    return sbcray.Study(generator, backend, store=store, seed=seed)


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
        cli.main(list(map(str, words)), standalone_mode=False)


def tasks(n, quantities, folder):
    """Each task starts from the store, so that none gains from another's work."""
    store, names = folder / "store", (folder / f"out-{i}" for i in itertools.count())
    inline = {"workers": 0, "progress": False}
    other = study(quantities, None, seed=2).run(n // 10, **inline)

    def load():
        return sbcray.load(store)

    yield "run", lambda: study(quantities, store).run(n, **inline)
    yield "resume", lambda: study(quantities, store).run(n, **inline)
    yield "simulations", lambda: study(quantities, store).simulations(n)
    yield "load", load
    yield "print", lambda: str(load())
    yield "where, by diagnostics", lambda: load().where("max_rhat < 1.02")
    yield "where, by data", lambda: load().where(lambda y: y[0] > 0)
    yield "select", lambda: load().select("mu[1*")
    yield "derive", lambda: load().derive(d=lambda mu: mu[0] * mu[1])
    yield "derive, vectorized", lambda: load().derive(d=sbcray.vectorized(lambda mu: mu.sum(-1)))
    yield "thin", lambda: load().thin(4)
    yield "combine", lambda: sbcray.combine(load(), other)
    for verb in ("coverage", "contraction", "compare", "to_arviz"):
        yield verb, lambda verb=verb: getattr(load(), verb)()
    yield "fit", lambda: load().fit(n - 1).draws
    for verb in ("save", "report"):
        yield verb, lambda verb=verb: getattr(load(), verb)(next(names))
    for kind in sorted(set(plot.__all__) - {"reliability"}):  # which needs a discrete quantity
        yield f"plot.{kind}", lambda kind=kind: getattr(plot, kind)(load()).savefig(io.BytesIO())
    yield "sbcray summary", lambda: command("summary", store)
    yield "sbcray show", lambda: command("show", store, 0)
    yield "sbcray plot", lambda: command("plot", store, "ecdf", "-o", f"{next(names)}.png")
    yield "sbcray report", lambda: command("report", store, "-o", next(names))
    for ending in ("csv", "parquet"):
        yield (
            f"sbcray export, {ending}",
            lambda ending=ending: command("export", store, "-o", f"{next(names)}.{ending}"),
        )


def table(folder):
    """Seconds for each task at each of `SIZES`. A small pass first pays for the imports."""
    seconds = {}
    for n, quantities in [(30, 2), *SIZES]:
        for name, task in tasks(n, quantities, folder / f"{n}-{quantities}"):
            gc.collect()
            started = time.perf_counter()
            task()
            seconds.setdefault(name, []).append(time.perf_counter() - started)
    return {name: each[1:] for name, each in seconds.items()}
