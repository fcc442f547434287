"""Speed, as ratios to baselines that run beside it. Run with `make bench` on an idle machine.

`make bench ARGS="stan analysis"` runs only those sections.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import toys, workloads

BASELINE_SIMULATIONS = {
    "logistic": 200,
    "two_priors": workloads.TWO_PRIORS[2],
    "mixture": 40,
    "hierarchical": 40,
}
SIMUK_SIMULATIONS = 20
SIMUK_SETTINGS = {"chains": 2, "warmup": 400, "draws": 1000}  # those of PyMC 6 on two cores


def timed(function):
    started = time.perf_counter()
    return function(), time.perf_counter() - started


def best_of(count, function):
    return min(timed(function)[1] for _ in range(count))


def python(*arguments, cache=None):
    """A new process, whose compile caches are empty unless `cache` has served before."""
    with tempfile.TemporaryDirectory() as empty:
        cache = cache or empty
        caches = {"SBCRAY_CACHE": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=os.environ | caches,
            capture_output=True,
            text=True,
        )
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        raise RuntimeError(done.stderr[-3000:])
    return done.stdout


def program(name, *arguments, cache=None):
    started = time.time()
    output = python("-m", "benchmarks.programs", name, json.dumps(arguments), cache=cache)
    clock = {"started": started, "seconds": time.time() - started}
    return clock | json.loads(output.splitlines()[-1])


def cold_and_again(name, *arguments):
    with tempfile.TemporaryDirectory() as cache:
        for label in ("cold", "again"):
            yield label, program(name, *arguments, cache=cache)


def say(text):
    print(text, flush=True)


@functools.cache
def baseline(workload):
    """Seconds per simulation, and the median fit's smallest ESS."""
    found = program("script_baseline", workload, n := BASELINE_SIMULATIONS.get(workload, 20))
    say(
        f"script baseline, {workload}: {found['seconds'] / n * 1000:.0f} ms a simulation, "
        f"{found['ess'] * n / found['seconds']:,.0f} ESS/s"
    )
    return found["seconds"] / n


def against(label, found, n, per_simulation):
    say(
        f"{label}: {found['seconds']:.1f} s, {per_simulation * n / found['seconds']:.2f} times "
        f"the baseline, first fit after {found['first'] - found['started']:.1f} s, "
        f"{found['ess'] * n / found['seconds']:,.0f} ESS/s, {found['unreliable']:.1%} unreliable, "
        f"{found['share']:.0%} of the time in the sampler at {found['each'] * 1000:.0f} ms a fit, "
        f"{found['status']}"
    )


def stan_section(settings, models=workloads.STAN):
    ratios = []
    for workload, (_, _, n) in models.items():
        per_simulation, found = baseline(workload), program("stan", "Stan", workload, settings)
        against(f"Stan {settings or 'defaults'}, {workload}", found, n, per_simulation)
        ratios.append(per_simulation * n / found["seconds"])
    say(f"geometric mean: {np.exp(np.mean(np.log(ratios))):.1f}")


def cmdstan_section():
    for workload, (_, _, n) in workloads.STAN.items():
        for label, found in cold_and_again("stan", "CmdStan", workload, {}):
            against(f"CmdStan {label}, {workload}", found, n, baseline(workload))


STUDY = """
import sbcray
from benchmarks import workloads
generator, program, _ = workloads.named({!r})
study = sbcray.Study(generator, sbcray.backends.Stan(program), seed=1)
"""
IN_NOTEBOOK = """
import nbclient, nbformat.v4 as format, sys
nbclient.execute(format.new_notebook(cells=[format.new_code_cell(sys.argv[1])]))
"""


def interfaces():
    """One study that may stop early, as a whole process through each interface."""
    for workload, n in (("zoo item_response", 200), ("many_rows", 50)):
        with tempfile.TemporaryDirectory() as folder:
            study, file = STUDY.format(workload), Path(folder, "test_study.py")
            file.write_text(f"{study}def test(): sbcray.testing.assert_calibrated(study, {n})")
            run = f"{study}print(study.run({n}, stop_early=True))"
            commands = {
                "Python": ["-c", run],
                "notebook": ["-c", IN_NOTEBOOK, run],
                "command line": ["-m", "sbcray", "run", file, "-n", n, "--stop-early"],
                "pytest": ["-m", "pytest", "-p", "no:cacheprovider", file],
            }
            for name, command in commands.items():
                say(f"{workload}, {name}: {timed(functools.partial(python, *command))[1]:.1f} s")


def stopping():
    expected, found = baseline("two_priors") * workloads.TWO_PRIORS[2], program("stopping")
    times = np.array(found["times"])
    say(
        f"stop_early: median {np.median(times):.2f} s ({times.min():.2f} to {times.max():.2f}) and "
        f"{np.median(found['counts']):.0f} fits, {expected / np.median(times):.1f} times the "
        f"baseline's {expected:.1f} s"
    )


def screening():
    """The seconds that a simulation takes to screen and to fit, with neither verdict counted."""
    import sbcray
    from benchmarks import diagnoses
    from sbcray.backends import Stan

    cases = {name: workloads.ALL[name][:2] for name in (*workloads.STAN, "many_rows")}
    cases["epidemic"] = diagnoses.epidemic, diagnoses.EPIDEMIC
    options = {"workers": 0, "progress": False}
    for name, (generator, model) in cases.items():
        screens, fits = {"many_rows": (100, 6), "epidemic": (1000, 4)}.get(name, (2000, 30))
        studies = [sbcray.Study(generator, Stan(model), seed=1) for _ in range(2)]
        screened = studies[0].screen(screens, **options).fits["seconds"].mean()
        fitted = studies[1].run(fits, **options).fits["seconds"].mean()
        say(
            f"{name}: {screened * 1000:.2f} ms screened, {fitted * 1000:.0f} ms fitted, "
            f"{fitted / screened:.0f} times"
        )
    stan = workloads.simulators.STAN
    command = [stan / "logistic_two_priors.stan", "--simulator", stan / "logistic_simulator.stan"]
    command += ["--data", stan / "logistic_sizes.json", "--observed", "X,y", "--seed", 1]
    for verb in (["check"], ["run", "-n", 20]):
        seconds = best_of(3, functools.partial(python, "-m", "sbcray", *verb, *command))
        say(f"sbcray {verb[0]}, doubled prior, from a cold process: {seconds:.2f} s")
    bug = diagnoses.edited(diagnoses.epidemic, "1 / phi_inv", "1.6 / phi_inv", diagnoses.EPIDEMIC)
    for verb, settings in (("check", {}), ("run", {"n": 200, "stop_early": True})):
        call = getattr(sbcray.Study(*bug, seed=1), verb)
        results, seconds = timed(functools.partial(call, progress=False, **settings))
        say(f"epidemic, {verb}: {results.verdict.status} at {len(results.fits)} in {seconds:.1f} s")


def growing():
    from benchmarks import growth

    with tempfile.TemporaryDirectory() as folder:
        for name, (usual, longer, wider) in growth.table(Path(folder)).items():
            say(
                f"{name}: {usual:.3f} s; times {longer / usual:.1f} with ten times the fits, "
                f"{wider / usual:.1f} with ten times the quantities"
            )


def against_simuk(*names):
    for name in names:
        per_simulation = (
            program("simuk_baseline", name, SIMUK_SIMULATIONS)["seconds"] / SIMUK_SIMULATIONS
        )
        say(f"simuk, {name}: {per_simulation * 1000:.0f} ms a simulation")
        for label, found in cold_and_again("self_checking", name, 200, {}):
            against(f"{name}, {label}", found, 200, per_simulation)
        if name.startswith("pymc"):
            found = program("self_checking", name, 200, SIMUK_SETTINGS)
            against(f"{name}, cold, at simuk's settings", found, 200, per_simulation)


def workflow():
    expected = sum(baseline(name) * n for name, (_, _, n) in workloads.WORKFLOW.items())
    expected += baseline("logistic") * (20 + 200 + 200) + baseline("mixture") * 500
    seconds = timed(lambda: python("-m", "examples.workflow"))[1]
    say(f"workflow: {seconds:.0f} s, {seconds / expected:.2f} of the baseline's {expected:.0f} s")


def start_up():
    bare, libraries = (
        best_of(5, lambda c=c: python("-c", c)) for c in ("", "import numpy, pandas, pyarrow")
    )
    for code in ("import sbcray", "import sbcray; sbcray.Study"):
        say(
            f"{code}: {best_of(5, lambda c=code: python('-c', c)) / libraries:.2f} times numpy, "
            "pandas and pyarrow"
        )
    ray = "from sbcray.execution.on_ray import local_ray; local_ray.start()"
    for label, code in (("import pymc", "import pymc"), ("Ray's import, start and end", ray)):
        say(f"{label}: {best_of(3, lambda c=code: python('-c', c)):.1f} s")
    say(
        f"sbcray --help: {best_of(5, lambda: python('-m', 'sbcray', '--help')):.3f} s; bare "
        f"Python: {bare:.3f} s"
    )


def scale():
    with tempfile.TemporaryDirectory() as folder:
        cpu = {}
        for n, draws in (
            (1000, 4000),
            (10_000, 4000),
            (30_000, 4000),
            (10_000, 200),
            (100_000, 200),
        ):
            found = program("exact", n, store := f"{folder}/{n}-{draws}", draws)
            files, cpu[n] = list(Path(store).glob("*/*")), found["cpu"]
            say(
                f"{n:,} fits of {draws} draws: {n / found['seconds']:,.0f} fits/s, driver "
                f"{found['fitting']:.0f} MB while fitting, {found['loaded']:.0f} MB with results, "
                f"{len(files)} files of {sum(file.stat().st_size for file in files) / 1e6:,.0f} MB"
            )
            if draws == 200:
                commands(store, f"{n:,} fits")
        say(f"driver CPU: {(cpu[100_000] - cpu[10_000]) / 90:.3f} ms a fit")
        found = program("exact", n, store, draws)
        say(f"resume with nothing to do: {found['seconds']:.1f} s, Ray imported: {found['ray']}")
        for quantities in (100, 1000):
            wide(200, quantities, store := f"{folder}/wide-{quantities}")
            commands(store, f"200 fits of {quantities:,} quantities")


def commands(store, label):
    summary = timed(lambda: python("-m", "sbcray", "summary", store))[1]
    report = timed(lambda: python("-m", "sbcray", "report", store, "-o", f"{store}.html"))[1]
    say(
        f"  {label}: summary {summary:.1f} s; report {report:.1f} s, "
        f"{os.path.getsize(f'{store}.html') / 1e6:.1f} MB"
    )


def wide(n, quantities, store):
    import sbcray

    def generator(rng):
        return {"z": rng.normal(size=quantities)}, {"y": rng.normal(size=10)}

    def backend(data, rng):
        return {"z": rng.normal(size=(99, quantities))}

    sbcray.Study(generator, backend, seed=1, store=store, keep_draws=False).run(
        n, workers=0, progress=False
    )


def scheduling():
    for label, arguments in {
        "100 ms fits": (16_000, 32, 0),
        "one fit in 50 takes 10 s": (600, 8, 0.02),
    }.items():
        found = program("sleeping", *arguments)
        say(f"{found['workers']} workers, {label}: busy {found['busy']:.1%} of the time")


def analysis():
    import pyarrow.dataset
    from arviz_stats.base import array_stats

    import sbcray
    from sbcray.ranking.diagnostics import describe

    def with_arviz(draws):
        (
            array_stats.rhat(draws),
            array_stats.ess(draws),
            array_stats.ess(draws, method="tail", prob=(0.05, 0.95)),
        )

    for count in (100, 5000):
        draws = toys.ar1(np.random.default_rng(0), (count, 2, 500), ess=500)
        ours, theirs = (
            best_of(2 if count < 1000 else 1, lambda f=f, d=draws: f(d))
            for f in (describe, with_arviz)
        )
        say(f"R-hat and ESS of {count:,} quantities: {theirs / ours:.1f} times arviz-stats")

    with tempfile.TemporaryDirectory() as store:
        wide(10_000, 100, store)
        read = best_of(
            3,
            lambda: (
                pyarrow.dataset.dataset(f"{store}/stats", format="ipc")
                .to_table()
                .drop_columns("index")
                .to_pandas()
            ),
        )
        say(
            "verdict on 10,000 x 100, loading included: "
            f"{timed(lambda: sbcray.load(store).verdict)[1]:.2f} s; reading the stats: {read:.2f} s"
        )

    derive("independent draws", toys.exact)
    derive("chains", toys.chains(1000, (2, 500)))


def derive(label, backend):
    import sbcray

    study = sbcray.Study(toys.normal, backend, seed=1)
    fit = study.run(n := 10_000, workers=0, progress=False).fit(0)

    def read():
        view = sbcray.load(study.store).view
        return sum(
            view.fitted(origin)[0].fit.draws["mu"].size for origin in view.origins(view.fits)
        )

    def function():
        return [toys.normal_log_lik(fit.draws["mu"].ravel(), fit.data["y"]).size for _ in range(n)]

    def whole():
        return sbcray.load(study.store).derive(d=sbcray.vectorized(toys.normal_log_lik))

    seconds = [best_of(3, part) for part in (whole, read, function)]
    say("derive on {}: {:.2f} s; reading {:.2f} s; the function {:.2f} s".format(label, *seconds))


SECTIONS = {
    "start-up": start_up,
    "analysis": analysis,
    "scale": scale,
    "growth": growing,
    "store": lambda: say(python("-m", "benchmarks.storage").rstrip()),
    "arrays": lambda: say(python("-m", "benchmarks.arrays").rstrip()),
    "scheduling": scheduling,
    "stan": lambda: stan_section({}),
    "zoo": lambda: stan_section({}, workloads.zoo()),
    "screen": screening,
    "stopping": stopping,
    "workflow": workflow,
    "stan-same": lambda: stan_section({"chains": 4}),
    "cmdstan": cmdstan_section,
    "pymc": lambda: against_simuk("pymc_logistic", "pymc_hierarchical"),
    "others": lambda: against_simuk("bambi_logistic", "numpyro_logistic"),
    "untuned": lambda: stan_section({}, workloads.UNTUNED),
    "interfaces": interfaces,
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
