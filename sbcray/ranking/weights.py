"""Weighted draws: some to rank against, and summaries of them all.

Resampling repeats draws, which piles ranks up at the ends. Accepting each draw with a chance in
proportion to its weight repeats none, and leaves draws from the posterior itself. It is exact
where the largest weight is near a bound, and so for even weights.
"""

import numpy as np

from sbcray.ranking.diagnostics import QUANTILES
from sbcray.values import Array

WEIGHTS_ESS = "weights_ess"


def effective_size(weights: Array) -> float:
    """How many draws are accepted, on average."""
    return float((weights / weights.max()).sum())


def accepted(weights: Array, shuffled: bool, rng: np.random.Generator) -> Array:
    """Their positions. A chain's keep their order, for its ESS to be found."""
    positions = np.flatnonzero(rng.random(len(weights)) < weights / weights.max())
    # Evenly spaced ones among draws that came sorted would be more even than chance.
    return rng.permutation(positions) if shuffled else positions


def describe(truth: Array, draws: Array, weights: Array) -> dict[str, Array]:
    """The weighted mean, sd, quantiles and z-score, for draws shaped ``(scalar, draw)``."""
    counted = weights > 0  # a draw of no weight may well be NaN
    draws, shares = draws[:, counted], weights[counted] / weights.max()
    shares /= shares.sum()
    order = np.argsort(draws, axis=1)
    ordered, below = np.take_along_axis(draws, order, axis=1), np.cumsum(shares[order], axis=1)
    rows = np.arange(len(draws))
    columns = {name: ordered[rows, (below < q).sum(axis=1)] for name, q in QUANTILES.items()}
    with np.errstate(all="ignore"):
        constant = ordered[:, 0] == ordered[:, -1]
        mean = np.where(constant, ordered[:, 0], (draws * shares).sum(axis=1))
        squares = (np.square(draws - mean[:, None]) * shares).sum(axis=1)
        sd = np.sqrt(squares / (1 - np.square(shares).sum()))
        return columns | {"mean": mean, "sd": sd, "z_score": (truth - mean) / sd}
