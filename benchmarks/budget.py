"""What `Stan`'s first chain length buys. Run with `python -m benchmarks.budget`.

Each fault is fitted to one pool of simulations at each length, and the pool is split into studies.
"""

from dataclasses import replace

import sbcray
from benchmarks import diagnoses
from benchmarks.planted import CASES, program
from examples import simulators
from sbcray.backends import Stan

DRAWS = 100, 200, 400, 1000
BENT = program("real y;", "real a, b;", "a ~ normal(0, 2); b ~ normal(a^2, 0.3); y ~ normal(b, 5);")


def bent(rng):
    b = rng.normal((a := rng.normal(0, 2)) ** 2, 0.3)
    return {"a": a, "b": b}, {"y": rng.normal(b, 5)}


def planted(name):
    return CASES[name].generator, CASES[name].backend


FAULTS = {  # the generator and backend, the size of a study, and the number of studies
    "Funnel": (diagnoses.schools, Stan(diagnoses.CENTRED_SCHOOLS), 20, 15),
    "Missed mode": (simulators.mixture, Stan(simulators.STAN / "mixture_unordered.stan"), 20, 15),
    "Slow mixing": (bent, Stan(BENT, max_treedepth=3), 20, 15),
    "Too narrow": (*planted("Likelihood counted twice"), 40, 100),
    "Shifted": (*planted("Jacobian forgotten"), 80, 50),
    "Doubled prior": (*planted("Intercept given two priors"), 20, 100),
}


def row(generator, backend, size, studies, draws):
    """The share of studies that do not pass, and the seconds of fitting that one takes."""
    first, *later = Stan.automatic_budgets
    backend.automatic_budgets = replace(first, draws=draws), *later
    study = sbcray.Study(generator, backend, seed=2027, keep_draws=False)
    results = study.run(size * studies, progress=False)
    parts = (results.where(f"sim // {size} == {index}") for index in range(studies))
    found = sum(part.verdict.status != "pass" for part in parts)
    return found / studies, results.fits["seconds"].sum() / studies


if __name__ == "__main__":
    for name, fault in FAULTS.items():
        cells = ["{:.0%} in {:.2f} s".format(*row(*fault, draws)) for draws in DRAWS]
        print(f"{name}, N = {fault[2]}: {', '.join(cells)}", flush=True)
