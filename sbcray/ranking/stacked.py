"""Ranking many fits at once, whose independent draws are stacked in arrays."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from sbcray.ranking.fitted import Rows, ScalarDraws, lined_up
from sbcray.ranking.joint import Members, joint_pits, kept_and_truth
from sbcray.ranking.scalars import scalars_of
from sbcray.ranking.stats import summarise
from sbcray.store.batch import FITS
from sbcray.values import Array


def ranked_stack(
    sims: range, truth: Mapping[str, Array], draws: Mapping[str, Array], rng: np.random.Generator
) -> tuple[Rows, list[Members], Array]:
    """The stats and joint ranks of these rows of the arrays."""
    count, rows = len(sims), slice(sims.start, sims.stop)
    scalars = [scalars_of(name, values.shape[1:]) for name, values in truth.items() if values.size]
    # All the fits' scalars are ranked as if they were one fit's.
    flat, chains, epsilon = lined_up(
        scalars,
        [truth[one.name][rows] for one in scalars],
        [draws[one.name][rows, None] for one in scalars],
    )
    noise = rng.random((len(flat), 2))
    part = ScalarDraws(sims.start, scalars, flat, chains, noise, epsilon, independent=True)
    columns = summarise(flat, chains, noise, epsilon, independent=True)
    pooled = kept_and_truth(part, columns)
    keys, pits = joint_pits(scalars, pooled.reshape(count, -1, pooled.shape[1]), rng)
    return Rows([sim for sim in sims for _ in scalars], scalars * count, columns), keys, pits


def joint_column(keys: list[Members], pits: Array) -> pa.Array:
    """The fits' column `joint`, with no Python object for each rank."""
    kind, known = FITS.field("joint").type, ~np.isnan(pits)
    members = pa.array([(*key, None) for key in keys], kind.value_type).take(np.nonzero(known)[1])
    ranks = pa.StructArray.from_arrays([*members.flatten()[:-1], pits[known]], type=kind.value_type)
    return pa.ListArray.from_arrays(np.cumsum([0, *known.sum(axis=1)]), ranks)
