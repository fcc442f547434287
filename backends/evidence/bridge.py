"""The integral of a density, from draws of it, by bridge sampling.

This is Meng and Wong's optimal bridge to a normal proposal, with the density made symmetric about
its mean first (their "Warp-III"). The error is that of Gronau and others, arXiv 1703.05984.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from sbcray.ranking.diagnostics import describe
from sbcray.values import Array

ERROR = "evidence_error"
FEWEST_DRAWS = 100
_WIDEST = 1e6  # no draw is this many nats from the answer and still counts


class Estimate(NamedTuple):
    """The log of an integral, and the standard error of that log."""

    log: float
    error: float

    def over(self, other: "Estimate") -> "Estimate":
        return Estimate(self.log - other.log, float(np.hypot(self.error, other.error)))


def pooled(logs: Array) -> Estimate:
    """From independent runs, each unbiased for the integral. One alone has no known error."""
    error = logs.std(ddof=1) / np.sqrt(len(logs)) if len(logs) > 1 else np.nan
    return Estimate(float(special.logsumexp(logs) - np.log(len(logs))), float(error))


def bridged(
    log_density: Callable[[Array], Array], positions: Array, rng: np.random.Generator
) -> Estimate:
    """`positions` is shaped ``(chain, draw, coordinate)``, and `log_density` takes rows of it.

    The first half of each chain fits the proposal, since using a draw twice biases the result.
    """
    chains, length, size = positions.shape
    if not np.isfinite(positions).all():
        raise RuntimeError("Bridge sampling failed: a draw was rounded onto a bound.")
    fitting, held = (half.reshape(-1, size) for half in np.array_split(positions, 2, axis=1))
    centre, factor = fitting.mean(axis=0), _covariance_factor(fitting)
    log_scale = np.log(np.diag(factor)).sum() + size / 2 * np.log(2 * np.pi)

    def log_ratios(standard: Array) -> Array:
        offsets = standard @ factor.T
        mirrored = np.array([log_density(centre + offsets), log_density(centre - offsets)])
        mirrored[~np.isfinite(mirrored)] = -np.inf  # a sampler rejects such a point too
        symmetric = np.logaddexp(*mirrored) - np.log(2)
        return np.asarray(symmetric + np.square(standard).sum(axis=1) / 2 + log_scale)

    at_draws = log_ratios(linalg.solve_triangular(factor, (held - centre).T, lower=True).T)
    at_proposals = log_ratios(rng.standard_normal(held.shape))
    if not (np.isfinite(at_draws).all() and np.isfinite(at_proposals).any()):
        raise RuntimeError("Bridge sampling failed: the density is not finite around the draws.")
    return _solved(at_draws.reshape(chains, length // 2), at_proposals)


def _covariance_factor(rows: Array) -> Array:
    """Correlations shrink toward 0 by their share of noise, which a short run has much of."""
    count, size = rows.shape
    scales = rows.std(axis=0)
    if not (scales > 0).all():
        raise RuntimeError("Bridge sampling failed: the draws of a parameter never move.")
    standard = (rows - rows.mean(axis=0)) / scales
    correlation = standard.T @ standard / count
    apart = correlation[~np.eye(size, dtype=bool)]
    noise = np.square(1 - np.square(apart)).sum() / count
    share = min(1, noise / np.square(apart).sum()) if apart.any() else 1
    shrunk = (1 - share) * correlation + share * np.eye(size)
    return np.asarray(scales[:, None] * np.linalg.cholesky(shrunk))


def _solved(at_draws: Array, at_proposals: Array) -> Estimate:
    """From the log ratios of the density to the proposal. `at_draws` has a row for each chain."""
    effective = np.fmin(describe(at_draws[None])["ess_bulk"][0], at_draws.size)
    log_odds = np.log(effective / at_proposals.size)

    def sides(log_integral: float) -> tuple[Array, Array]:
        """Each point's chance of having come from the other sample."""
        shift = log_odds - log_integral
        return special.expit(-at_draws - shift), special.expit(at_proposals + shift)

    def imbalance(log_integral: float) -> float:
        of_draws, of_proposals = sides(log_integral)
        return float(effective * of_draws.mean() - of_proposals.sum())

    middle = np.median(at_draws)
    from scipy.optimize import brentq  # a tenth of every study's start-up

    log_integral = brentq(imbalance, middle - _WIDEST, middle + _WIDEST, maxiter=500)
    of_draws, of_proposals = sides(log_integral)
    overlap = of_proposals.sum()  # the number of points that either sample could have given
    if overlap < 1:
        return Estimate(log_integral, np.inf)
    variance = (effective * of_draws.var() + of_proposals.size * of_proposals.var()) / overlap**2
    unseen = 1 / effective  # a tail of this mass may hold no draw, and so add nothing to that
    return Estimate(log_integral, float(np.sqrt(variance + unseen**2)))
