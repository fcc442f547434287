"""Ranks of functions of several scalars at once: of pairs, and of whole arrays.

Each scalar is standardised over the kept draws and the truth together. Those rows are exchangeable
for a right model, so any function of a row has a uniform rank.
"""

from functools import lru_cache
from itertools import accumulate, zip_longest
from typing import NamedTuple

import numpy as np

from sbcray.ranking import ranks, rounding
from sbcray.ranking.diagnostics import describe, smaller_ess
from sbcray.ranking.fitted import ScalarDraws
from sbcray.ranking.scalars import Scalars
from sbcray.ranking.stats import Columns
from sbcray.streams import tie_stream
from sbcray.values import Array

PAIR = "pair"
POOLED = "mean", "sd", "slope", "together", "neighbours"
MOST_PAIRED = 10
LARGEST_UNPOOLED = 3

# A sum over many elements magnifies what autocorrelation is left, so this thins twice as much.
_DRAWS_PER_RANK = 2 * ranks.DRAWS_PER_RANK
_RESOLUTION = 1e-5  # where one scalar is a function of another, only rounding would decide


class Members(NamedTuple):
    """What a joint rank is of: a pair's two labels, or an array's name twice.

    `size` counts the scalars. A store keeps these fields, and then the rank's `pit`.
    """

    kind: str
    first: str
    second: str
    size: int

    @property
    def label(self) -> str:
        if self.kind == PAIR:
            return f"{self.first} & {self.second}"
        return f"{self.first}[{self.kind}]"


def joint_ranks(part: ScalarDraws, columns: Columns, seed: int) -> list[tuple[object, ...]]:
    """Of one fit. `columns` are the stats of `part`."""
    if len(part.truth) < 2:
        return []
    pooled = kept_and_truth(part, columns)
    keys, [pits] = joint_pits(part.scalars, pooled[None], tie_stream(seed, part.sim, ""))
    return [(*key, pit) for key, pit in zip(keys, pits.tolist(), strict=True) if pit >= 0]


def joint_pits(
    scalars: list[Scalars], pooled: Array, rng: np.random.Generator
) -> tuple[list[Members], Array]:
    """From `pooled`, shaped ``(fit, scalar, row)``. They are NaN where the members stand still."""
    centres, z = _standardised(pooled)
    moves = np.asarray(z.any(axis=2))
    labels = [label for one in scalars for label in one.labels]
    first, second = _pairs(tuple(_rows(scalars).values()))
    keys = [Members(PAIR, labels[a], labels[b], 2) for a, b in zip(first, second, strict=True)]
    values, known = [_agreement(z[:, first], z[:, second])], [moves[:, first] & moves[:, second]]
    for name, rows in _arrays(scalars).items():
        keys += [Members(kind, name, name, rows.stop - rows.start) for kind in POOLED]
        values.append(_pooled(z[:, rows], centres[:, rows], moves[:, rows]))
        known.append(np.repeat(moves[:, rows].any(axis=1, keepdims=True), len(POOLED), axis=1))

    rounded = np.rint(np.concatenate(values, axis=1) / _RESOLUTION)
    truth = rounded[..., -1:]
    below = np.count_nonzero(rounded < truth, axis=2)
    tied = np.count_nonzero(rounded == truth, axis=2)
    pits = (below + rng.random(below.shape) * tied) / rounded.shape[2]
    return keys, np.where(np.hstack(known), pits, np.nan)


def _rows(scalars: list[Scalars]) -> dict[str, range]:
    ends = accumulate(len(one.labels) for one in scalars)
    return {s.name: range(end - len(s.labels), end) for s, end in zip(scalars, ends, strict=True)}


def _arrays(scalars: list[Scalars]) -> dict[str, slice]:
    rows = _rows(scalars)
    return {k: slice(v.start, v.stop) for k, v in rows.items() if len(v) > LARGEST_UNPOOLED}


def kept_and_truth(part: ScalarDraws, columns: Columns) -> Array:
    """A row for each scalar, with the truth last. All share one thinning."""
    total = part.draws.shape[1] * part.draws.shape[2]
    count = min(ranks.MAX_RANK, total)
    if not part.independent:
        sizes = [smaller_ess(columns)]
        if sums := [_sums(part, columns, rows) for rows in _arrays(part.scalars).values()]:
            sizes.append(smaller_ess(describe(np.concatenate(sums))))
        fewest = np.fmin.reduce(np.concatenate(sizes), initial=np.inf)
        count = int(np.clip(fewest / _DRAWS_PER_RANK, 1, count))
    [positions] = ranks.evenly_spaced(np.array([count]), total)
    kept = part.draws.reshape(len(part.draws), total)[:, positions]
    kept = rounding.with_exact_constants(part.truth, kept, part.epsilon)
    return rounding.comparable(np.column_stack([kept, part.truth]), part.epsilon)


def _sums(part: ScalarDraws, columns: Columns, rows: slice) -> Array:
    """An array's mean or spread may mix far more slowly than any of its elements."""
    mean, sd = (columns[name][rows, None, None] for name in ("mean", "sd"))
    with np.errstate(all="ignore"):
        z = (part.draws[rows] - mean) / sd
    z[~np.isfinite(z)] = 0
    return np.stack([z.sum(axis=0), np.square(z).sum(axis=0)])


def _standardised(pooled: Array) -> tuple[Array, Array]:
    """Means and z-scores along the last axis. Both are 0 where it is constant or not finite."""
    with np.errstate(all="ignore"):
        centres = pooled.mean(axis=-1)
        deviations = pooled - centres[..., None]
        sds = np.sqrt(np.square(deviations).mean(axis=-1))
        usable = np.isfinite(sds) & (sds > 0) & (pooled != pooled[..., :1]).any(axis=-1)
        z = deviations / sds[..., None]
    return np.where(usable, centres, 0), np.where(usable[..., None], z, 0)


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


def _pooled(z: Array, centres: Array, moves: Array) -> Array:
    """The `POOLED` functions of an array's elements, shaped ``(fit, function, row)``."""
    count = np.maximum(moves.sum(axis=1, keepdims=True), 1)
    mean = z.sum(axis=1) / count
    deviations = (z - mean[:, None]) * moves[..., None]
    _, trend = _standardised((centres - centres.sum(axis=1, keepdims=True) / count) * moves)
    spread = np.square(deviations).sum(axis=1) / count
    slope = (z * trend[..., None]).sum(axis=1) / count
    neighbours = (deviations[:, 1:] * deviations[:, :-1]).sum(axis=1) / count
    return np.stack([mean, spread, slope, np.abs(mean), neighbours], axis=1)
