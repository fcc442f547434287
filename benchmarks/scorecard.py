"""How many simulations the verdict needs to find each planted bug. Run with `make scorecard`.

Each case is fitted once to a large pool of simulations, which is kept in runs/. A study of size N
is a random N of the pool, and both methods judge the same studies.
"""

import re
import sys

import numpy as np

import sbcray
from benchmarks import mutants
from benchmarks.planted import CASES, Case
from sbcray.analysis import bands
from sbcray.analysis.health import Health
from sbcray.analysis.stopping import SequentialTest
from sbcray.analysis.verdict import Settings, judge
from sbcray.backends import Stan

SIZES = [2, 3, 4, 5, 7, 9, 10, 12, 15, 20, 25, 30, 40, 50, 70, 100, 140, 200, 300, 450, 700, 1000]
SHOWN = [20, 100, 1000]
STUDIES, STOPPED_STUDIES = 400, 100
NEVER = 1000
MUTANT_POOLS = 40, 160, 800


def pool(name, n=None):
    case = CASES[name]
    n = n or (3000 if isinstance(case.backend, sbcray.Backend) else 10_000)
    store = "runs/scorecard/" + re.sub(r"\W+", "-", name.lower())
    study = sbcray.Study(
        case.generator, case.backend, derived=case.derived, keep_draws=False, store=store, seed=2027
    )
    [table] = study.run(n, progress=False).view.tables.values()
    return table


def studies(table, n, count):
    """Disjoint as far as the pool allows; it is reshuffled when it runs out."""
    rng, each = np.random.default_rng(n), len(table.sims) // n
    for index in range(count):
        if index % each == 0:
            order = rng.permutation(len(table.sims))
        yield table.rows(order[index % each * n :][:n])


def by_verdict(study, blames):
    findings = judge({"": study}, {"": Health(len(study.sims))}).details
    return any(blames in (None, finding.variable) for finding in findings)


def by_gamma(study, blames):
    """Gamma with Bonferroni's correction, on what other tools would rank: no log density."""
    names = np.array(study.variables)
    lower, upper = bands.band(len(study.sims), 1 - 0.05 / (names != "log_density").sum())
    below = np.cumsum(study.counts, axis=1)
    outside = ((below < lower[1:]) | (below > upper[1:])).any(axis=1)
    return any(blames in (None, name) for name in names[outside] if name != "log_density")


def power(table, method, case, sizes=SIZES, most=STUDIES):
    """The share of studies that fail at each size, and the size at which it reaches 80%."""
    shares, needed, last = {}, None, None
    for n in SHOWN if case.right else sizes:
        if needed and n not in SHOWN:
            continue
        count = most if shares.get(last, 0) < 1 else most // 10
        shares[n] = np.mean([method(study, case.blames) for study in studies(table, n, count)])
        if not needed and shares[n] >= 0.8:
            needed = (
                np.exp(np.interp(0.8, [shares[last], shares[n]], np.log([last, n]))) if last else n
            )
        last = n
    return shares, needed


def stop(table):
    """The median number of simulations after which stop_early ends a study."""
    counts = []
    for study in studies(table, NEVER, STOPPED_STUDIES):
        (watch := SequentialTest(Settings(stop_early=True).alpha_each(1))).feed(study)
        counts.append(np.inf if watch.stop is None else list(study.sims).index(watch.stop) + 1)
    return np.median(counts)


def main():
    sizes = " | ".join(f"N = {n:,}" for n in SHOWN)
    print(
        f"| Case | {sizes} | N for 80% | Gamma's N | Stops at |\n|---"
        + "|---" * (len(SHOWN) + 3)
        + "|"
    )
    needed = {}
    for name, case in CASES.items():
        if not re.search(" ".join(sys.argv[1:]), name):
            continue
        table = pool(name)
        (ours, n), (theirs, gamma_n) = (power(table, m, case) for m in (by_verdict, by_gamma))
        cells = [f"{ours[size]:.0%} ({theirs[size]:.0%})" for size in SHOWN]
        for size in (n or np.inf, gamma_n or np.inf, np.inf if case.right else stop(table)):
            cells.append(
                "" if case.right else f"{np.ceil(size - 1e-9):.0f}" if size < np.inf else "never"
            )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        if not case.right:
            needed[name] = n, gamma_n
    print(f"\n{against_gamma(needed)}")


def against_gamma(needed):
    """From our N and gamma's for each bug, which are None where it is never found."""
    ratios = {name: (n or NEVER) / gamma for name, (n, gamma) in needed.items() if gamma}
    worst = max(ratios, key=ratios.get, default=None)
    missed = [n for n, gamma in needed.values() if not gamma]
    mean = np.exp(np.mean(np.log(list(ratios.values())))) if ratios else np.nan
    return (
        f"Over the {len(ratios)} that gamma finds, N over gamma's N has a geometric mean of "
        f"{mean:.2f}, and is {ratios.get(worst, np.nan):.2f} at worst ({worst}). Of the "
        f"{len(missed)} that it never finds, {sum(map(bool, missed))} are found."
    )


def of_mutant(generator, mutant, index):
    """Our N and gamma's. The pool grows until both are at most a quarter of it, or it is full."""
    store, case = f"runs/mutants/{index}", Case(generator, Stan(mutant.text))
    study = sbcray.Study(generator, case.backend, keep_draws=False, store=store, seed=2027)
    for size in MUTANT_POOLS:
        [table] = study.run(size, progress=False, timeout=10).view.tables.values()
        sizes = [n for n in SIZES if n <= len(table.sims) / 4]
        needed = [power(table, method, case, sizes, 100)[1] for method in (by_verdict, by_gamma)]
        if all(needed):
            break
    return needed


def mutants_by_fits(half="unseen"):
    needed = {}
    for index, (generator, mutant) in enumerate(mutants.mutants()):
        if half == ("tuned" if mutant.model in mutants.TUNED else "unseen"):
            name = f"{index}, {mutant.model}, {mutant.rule}"
            try:
                needed[name] = of_mutant(generator, mutant, index)
            except sbcray.SBCError as error:  # no fit runs, so neither method has a rank
                print(f"{name}: {error!s:.100}", flush=True)
                continue
            print(f"{name}: {[n and round(n) for n in needed[name]]}", flush=True)
    print(against_gamma(needed))


if __name__ == "__main__":
    sections = {"mutants": mutants.main, "fits": mutants_by_fits}
    section = sys.argv[1] if sys.argv[1:] else None
    if section not in sections:
        main()
    for name, function in sections.items():
        if section in (None, name):
            function(*sys.argv[2:])
