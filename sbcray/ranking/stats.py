"""From the truths and draws of some scalars to their columns of `Results.stats`."""

from dataclasses import dataclass

import numpy as np

from sbcray.ranking import ranks
from sbcray.ranking.convergence import unreliable
from sbcray.ranking.derived import Evaluation
from sbcray.ranking.diagnostics import describe, smaller_ess
from sbcray.ranking.rounding import with_exact_constants
from sbcray.values import Array

Columns = dict[str, Array]

# Enough draws that a chain which mixes well shows the ESS that earns all 99 ranks.
_PROBE = 400


@dataclass(frozen=True)
class Thinning:
    """Keep every n-th draw of each chain, instead of thinning by ESS."""

    every: int
    divisor: int


def summarise(
    truth: Array,
    draws: Array,
    noise: Array,
    epsilon: Array,
    independent: bool,
    thinning: Thinning | None = None,
) -> Columns:
    """Draws are shaped ``(scalar, chain, draw)``. `noise` and `epsilon` are as `rank` has them."""
    draws = with_exact_constants(truth, draws, epsilon)
    described = describe(draws, independent)
    positions = _positions(described, draws.shape[1:], independent, thinning)
    ranked = ranks.rank(truth, ranks.take(draws, positions), noise, epsilon)
    return _columns(truth, ranked, described, independent)


def summarise_costly(
    evaluation: Evaluation, noise: Array, independent: bool, thinning: Thinning | None
) -> Columns:
    """Like `summarise`, for draws that are computed one at a time.

    Thinning lowers ESS, so a thinned probe that earns every rank settles the matter.
    """
    truth, shape = evaluation.truth.ravel(), evaluation.shape
    epsilon = np.full(truth.size, evaluation.epsilon)

    def draws_at(positions: Array) -> Array:
        return with_exact_constants(truth, evaluation.at(positions), epsilon)

    grid = np.arange(shape[0] * shape[1]).reshape(shape)
    if independent:
        probe = ranks.evenly_spaced(np.array([min(ranks.MAX_RANK, grid.size)]), grid.size)
    else:
        probe = grid[:, :: thinning.every if thinning else max(1, grid.size // _PROBE)]
    described = describe(draws_at(probe), independent)
    if independent:
        described["ess_bulk"][:] = described["ess_tail"][:] = grid.size
    enough = smaller_ess(described) >= ranks.DRAWS_PER_RANK * ranks.MAX_RANK
    if not (independent or thinning or enough.all()):
        described = describe(draws_at(grid))
    positions = _positions(described, shape, independent, thinning)
    needed, where = np.unique(np.maximum(positions, positions[:, :1]), return_inverse=True)
    where = np.where(positions == ranks.UNUSED, ranks.UNUSED, where.reshape(positions.shape))
    ranked = ranks.rank(truth, ranks.take(draws_at(needed), where), noise, epsilon)
    return _columns(truth, ranked, described, independent)


def _positions(
    described: Columns, shape: tuple[int, ...], independent: bool, thinning: Thinning | None
) -> Array:
    chains, length = shape
    if thinning:
        kept = ranks.every_nth(chains, length, thinning.every, thinning.divisor)
        return np.broadcast_to(kept, (len(described["sd"]), len(kept)))
    counts = ranks.kept_counts(
        smaller_ess(described), described["sd"], chains * length, independent
    )
    return ranks.evenly_spaced(counts, chains * length)


def _columns(truth: Array, ranked: Columns, described: Columns, independent: bool) -> Columns:
    with np.errstate(all="ignore"):
        z_score = (truth - described["mean"]) / described["sd"]
    own = {"truth": truth, "z_score": z_score, "unreliable": unreliable(described, independent)}
    return own | ranked | described
