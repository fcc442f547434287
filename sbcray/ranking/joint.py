"""Ranks of functions of several scalars at once: of pairs, and of whole arrays.

Each scalar is standardised over the kept draws and the truth together. Those rows are exchangeable
for a right model, so any function of a row has a uniform rank.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from sbcray.ranking import ranks, rounding
from sbcray.ranking.diagnostics import describe, smaller_ess
from sbcray.ranking.fitted import ScalarDraws
from sbcray.ranking.stats import Columns
from sbcray.streams import tie_stream
from sbcray.values import Array

PAIR = "pair"
POOLED = "mean", "sd", "slope", "together", "neighbours"
MOST_PAIRED = 10
LARGEST_UNPOOLED = 3

# A sum over many elements magnifies what autocorrelation is left, so this thins twice as much.
_DRAWS_PER_RANK = 2 * ranks.DRAWS_PER_RANK
_DECIMALS = 5  # where one scalar is a function of another, only rounding would decide


class Joint(NamedTuple):
    """A pair has two labels, and an array has its name twice. `size` counts the scalars."""

    kind: str
    first: str
    second: str
    size: int
    pit: float


def joint_ranks(part: ScalarDraws, columns: Columns, seed: int) -> list[Joint]:
    """`columns` are the stats of `part`."""
    if len(part.truth) < 2:
        return []
    arrays = {name: rows for name, rows in _rows(part) if len(rows) > LARGEST_UNPOOLED}
    pooled = _kept_and_truth(part, columns, list(arrays.values()))
    centres, z = _standardised(pooled)
    moves = np.asarray(z.any(axis=1))

    labels = [label for scalars in part.scalars for label in scalars.labels]
    pairs = _pairs(tuple(rows for _, rows in _rows(part)))
    first, second = pairs[:, moves[pairs].all(axis=0)]
    keys = [(PAIR, labels[a], labels[b], 2) for a, b in zip(first, second, strict=True)]
    values = [_agreement(z[first], z[second])]
    for name, rows in arrays.items():
        if moves[rows].any():
            keys += [(kind, name, name, len(rows)) for kind in POOLED]
            values.append(_pooled(z[rows][moves[rows]], centres[rows][moves[rows]]))

    rounded = np.vstack(values).round(_DECIMALS)
    truth, noise = rounded[:, -1:], tie_stream(seed, part.sim, "").random(len(keys))
    below, tied = (rounded < truth).sum(axis=1), (rounded == truth).sum(axis=1)
    pits = (below + noise * tied) / rounded.shape[1]
    return [Joint(*key, pit) for key, pit in zip(keys, pits.tolist(), strict=True)]


def _rows(part: ScalarDraws) -> Iterator[tuple[str, range]]:
    end = 0
    for scalars in part.scalars:
        start, end = end, end + len(scalars.labels)
        yield scalars.name, range(start, end)


def _kept_and_truth(part: ScalarDraws, columns: Columns, arrays: list[range]) -> Array:
    """A row for each scalar, with the truth last. All share one thinning."""
    total = part.draws.shape[1] * part.draws.shape[2]
    count = min(ranks.MAX_RANK, total)
    if not part.independent:
        sizes = [smaller_ess(columns), *(_ess_of_sums(part, columns, rows) for rows in arrays)]
        fewest = np.fmin.reduce(np.concatenate(sizes), initial=np.inf)
        count = int(np.clip(fewest / _DRAWS_PER_RANK, 1, count))
    [positions] = ranks.evenly_spaced(np.array([count]), total)
    kept = part.draws.reshape(len(part.draws), total)[:, positions]
    kept = rounding.with_exact_constants(part.truth, kept, part.epsilon)
    return rounding.comparable(np.column_stack([kept, part.truth]), part.epsilon)


def _ess_of_sums(part: ScalarDraws, columns: Columns, rows: range) -> Array:
    """An array's mean or spread may mix far more slowly than any of its elements."""
    mean, sd = (columns[name][rows, None, None] for name in ("mean", "sd"))
    with np.errstate(all="ignore"):
        z = (part.draws[rows.start : rows.stop] - mean) / sd
    z[~np.isfinite(z)] = 0
    return smaller_ess(describe(np.stack([z.sum(axis=0), np.square(z).sum(axis=0)])))


def _standardised(pooled: Array) -> tuple[Array, Array]:
    """Each row's mean, and its z-scores. Those of a constant or infinite row are 0."""
    with np.errstate(all="ignore"):
        centres = pooled.mean(axis=1)
        deviations = pooled - centres[:, None]
        z = deviations / np.sqrt(np.square(deviations).mean(axis=1, keepdims=True))
    usable = np.isfinite(z).all(axis=1) & (pooled != pooled[:, :1]).any(axis=1)
    return centres, np.where(usable[:, None], z, 0)


@lru_cache(maxsize=64)
def _pairs(parameters: tuple[range, ...]) -> Array:
    """Among the first element of every parameter, then the second, and so on."""
    turns = zip_longest(*(rows[:MOST_PAIRED] for rows in parameters))
    in_turn = [row for turn in turns for row in turn if row is not None]
    paired = np.sort(in_turn[:MOST_PAIRED])
    return np.asarray(paired[np.array(np.triu_indices(len(paired), 1))])


def _agreement(a: Array, b: Array) -> Array:
    """From 1 where two z-scores are equal, to -1 where they are opposite.

    It is their product, freed of their distance from the centre. That leaves a wrong scale to the
    other tests, and tells a correlation of 0.9 from one of 0.99.
    """
    return np.asarray(2 * a * b / np.maximum(a * a + b * b, 1e-12))


def _pooled(z: Array, centres: Array) -> Array:
    """The `POOLED` functions of each column of `z`."""
    mean = z.mean(axis=0)
    _, [trend] = _standardised(centres[None])
    slope = (z * trend[:, None]).mean(axis=0)
    deviations = z - mean
    neighbours = (deviations[1:] * deviations[:-1]).sum(axis=0) / len(z)
    return np.array([mean, np.square(deviations).mean(axis=0), slope, np.abs(mean), neighbours])
