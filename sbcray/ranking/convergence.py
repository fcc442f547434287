"""When a fit's chains are long enough, and when they cannot be trusted."""

import numpy as np

from sbcray.ranking.diagnostics import describe, smaller_ess
from sbcray.values import Array

RHAT_LIMIT = 1.05
"""At a few hundred draws a chain, noise alone often passes the usual 1.01."""

WANTED_ESS = 75
"""For a fit's worst quantity. Most then have several times as much."""

LOWEST_ESS = 40
"""Automatic thinning keeps false alarms at their level down to this ESS."""

# One fit's ESS and R-hat are noisy. Right chains with a true ESS of 40 pass these limits in under
# 5% of fits, with 1, 2 or 4 chains; they would pass 40 and 1.05 themselves in half or more.
UNRELIABLE_ESS = 10
UNRELIABLE_RHAT = 1.2
_SLOWEST = 3
APART_RHAT = 1.4  # one chain of four, far from the rest, gives 1.53


def converged(columns: dict[str, Array], wanted_ess: int = WANTED_ESS) -> bool:
    """Whether a longer fit would be wasted. Undefined values are no reason for one."""
    return not ((smaller_ess(columns) < wanted_ess) | (columns["rhat"] > RHAT_LIMIT)).any()


def lowest_ess(draws: Array) -> float:
    """Among the few scalars that move least. `draws` are shaped ``(scalar, chain, draw)``."""
    with np.errstate(all="ignore"):
        moves = np.square(np.diff(draws)).mean(axis=(1, 2)) / draws.var(axis=(1, 2))
    ess = smaller_ess(describe(draws[np.argsort(moves)[:_SLOWEST]]))
    return float(np.fmin.reduce(ess, initial=np.inf))


def in_separate_modes(draws: Array, columns: dict[str, Array]) -> bool:
    """Whether chains disagree though each mixes well by itself, which no longer fit would mend.

    `draws` are shaped ``(scalar, chain, draw)``.
    """
    apart = draws[columns["rhat"] > APART_RHAT]
    alone = describe(apart.reshape(-1, 1, draws.shape[2]))
    return bool(len(apart) and (alone["ess_bulk"] > 2 * UNRELIABLE_ESS).all())


def unreliable(columns: dict[str, Array], independent: bool) -> Array:
    """Which scalars have NaN draws, or chains that are stuck, apart or too short to judge."""
    ess = smaller_ess(columns)
    unmixed = (ess < UNRELIABLE_ESS) | (columns["rhat"] > UNRELIABLE_RHAT)
    unmixed |= np.isnan(ess) & (columns["sd"] > 0)
    return np.asarray((columns["nan_draws"] > 0) | (unmixed & (not independent)))


def worst(columns: dict[str, Array]) -> dict[str, float]:
    """A fit's worst R-hat and ESS among the scalars that have one."""
    return {
        "max_rhat": float(np.fmax.reduce(columns["rhat"], initial=np.nan)),
        "min_ess_bulk": float(np.fmin.reduce(columns["ess_bulk"], initial=np.nan)),
        "min_ess_tail": float(np.fmin.reduce(columns["ess_tail"], initial=np.nan)),
    }
