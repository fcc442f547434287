"""emcee. Walkers move by each other's positions, so they are not independent chains."""

import emcee
import numpy as np

import sbcray
from examples.recipes.model import log_posterior, named, simulate

WALKERS, WARMUP, STEPS = 16, 200, 400


def fit(data, rng):
    sampler = emcee.EnsembleSampler(WALKERS, 2, log_posterior, args=[data["y"]], vectorize=True)
    seeded = np.random.RandomState(rng.integers(2**32)).get_state()
    start = emcee.State(rng.normal(0, 0.5, (WALKERS, 2)), random_state=seeded)
    sampler.run_mcmc(start, WARMUP + STEPS)
    walks = sampler.get_chain(discard=WARMUP).swapaxes(0, 1)  # (walker, step, parameter)
    # One chain, walker after walker. Its ESS is that of the ensemble, and no R-hat compares them.
    return sbcray.Fit(named(walks.reshape(1, -1, 2)))


study = sbcray.Study(simulate, fit, seed=1)

if __name__ == "__main__":
    print(study.run(100))
