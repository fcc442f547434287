"""Derived simulators beside the zoo's written ones. Run with `python -m benchmarks.zoo.derived`."""

import time
from collections import Counter

import sbcray
from benchmarks import mutants
from benchmarks.zoo import stan_models
from sbcray.backends import Stan
from sbcray.generators import PriorPredictive
from sbcray.interfaces import prepared
from sbcray.screen.screen import Screen

SEED, SCREENED, TIMED = 2027, 500, 100


def derived_generators():
    """For each program that has a prior predictive, with the written simulator's first data."""
    for model in [*stan_models.MODELS, *stan_models.HELD_OUT]:
        written, backend = model()
        [first] = sbcray.Study(written, backend, seed=SEED).simulations(1)
        started = time.process_time()
        try:
            generator = prepared(PriorPredictive(backend, first.data))
        except sbcray.SBCError as error:
            print(f"{model.__name__}: {error}")
            continue
        yield model.__name__, generator, backend, time.process_time() - started


def cost_ratio(generator, backend):
    """The CPU time of a simulation, over that of screening it."""
    study, model = sbcray.Study(generator, backend, seed=SEED), prepared(backend).as_model()
    started = time.process_time()
    simulations = study.simulations(TIMED)
    simulating = time.process_time() - started
    screen = Screen(model, SEED, simulations[:12], [])
    started = time.process_time()
    for sim, simulation in enumerate(simulations):
        screen.lattices(sim, simulation)
    return simulating / (time.process_time() - started)


def is_noticed(generator, mutant):
    study = sbcray.Study(generator, Stan(mutant.text), seed=SEED)
    verdict = study.screen(SCREENED, stop_early=True, workers=0, progress=False).verdict
    return bool(verdict.details)


def main():
    derived = {}
    for name, generator, backend, seconds in derived_generators():
        derived[name] = generator
        ratio = cost_ratio(generator, backend)
        print(f"{name}: derived in {seconds:.2f} s; simulating costs {ratio:.2f} of screening")
    counts = Counter()
    for written, mutant in mutants.mutants():
        if mutant.model in derived:
            found = is_noticed(written, mutant), is_noticed(derived[mutant.model], mutant)
            counts[found] += 1
            if found[0] != found[1]:
                print(f"{mutant.model}, {mutant.rule}: (written, derived) = {found}", flush=True)
    print("Mutants by (written, derived) noticing them:", dict(counts))


if __name__ == "__main__":
    main()
