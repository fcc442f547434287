"""dynesty. Nested sampling gives weighted draws, and the evidence."""

import dynesty
import numpy as np
from scipy.special import ndtri

import sbcray
from examples.recipes.model import log_likelihood, named, simulate


def from_unit_cube(u):
    return ndtri(u) * [1, 0.5]


def fit(data, rng):
    def likelihood(position):
        return float(log_likelihood(*position[:, None], data["y"])[0])

    sampler = dynesty.NestedSampler(likelihood, from_unit_cube, 2, nlive=50, rstate=rng)
    sampler.run_nested(dlogz=0.5, print_progress=False)
    found = sampler.results
    weights = np.exp(found.logwt - found.logz[-1])
    return sbcray.Fit.of_independent(
        named(found.samples), weights=weights, log_evidence=found.logz[-1]
    )


study = sbcray.Study(simulate, fit, seed=1)

if __name__ == "__main__":
    print(study.run(100))
