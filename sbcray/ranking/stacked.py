"""Ranking many fits at once, whose independent draws are stacked in arrays."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from sbcray.ranking.fitted import Rows, ScalarDraws
from sbcray.ranking.joint import Key, joint_pits, kept_and_truth
from sbcray.ranking.rounding import epsilon_of
from sbcray.ranking.scalars import scalars_of
from sbcray.ranking.stats import summarise
from sbcray.store.batch import FITS
from sbcray.values import Array


def ranked_stack(
    sims: range, truth: Mapping[str, Array], draws: Mapping[str, Array], rng: np.random.Generator
) -> tuple[Rows, list[Key], Array]:
    """The stats and joint ranks of these rows of the arrays."""
    count, rows = len(sims), slice(sims.start, sims.stop)
    scalars = [scalars_of(name, values.shape[1:]) for name, values in truth.items() if values.size]
    true, sampled, epsilon = [], [], []
    for one in scalars:
        true.append(truth[one.name][rows].reshape(count, -1))
        sampled.append(draws[one.name][rows].reshape(count, -1, len(one.labels)).swapaxes(1, 2))
        epsilon.append(np.full(true[-1].shape, epsilon_of(true[-1], sampled[-1])))

    # All the fits' scalars are ranked as if they were one fit's.
    flat = np.hstack(true, dtype=np.float64).ravel()
    chains = np.empty((len(flat), 1, sampled[0].shape[2]))
    np.concatenate(sampled, axis=1, out=chains.reshape(count, -1, chains.shape[2]))
    noise = rng.random((len(flat), 2))
    part = ScalarDraws(sims.start, scalars, flat, chains, noise, np.hstack(epsilon).ravel(), True)
    columns = summarise(flat, chains, noise, part.epsilon, independent=True)
    pooled = kept_and_truth(part, columns)
    keys, pits = joint_pits(scalars, pooled.reshape(count, -1, pooled.shape[1]), rng)
    return Rows([sim for sim in sims for _ in scalars], scalars * count, columns), keys, pits


def joint_column(keys: list[Key], pits: Array) -> pa.Array:
    """The fits' column `joint`, with no Python object for each rank."""
    kind, known = FITS.field("joint").type, ~np.isnan(pits)
    members = pa.array([(*key, None) for key in keys], kind.value_type).take(np.nonzero(known)[1])
    ranks = pa.StructArray.from_arrays([*members.flatten()[:-1], pits[known]], type=kind.value_type)
    return pa.ListArray.from_arrays(np.cumsum([0, *known.sum(axis=1)]), ranks)
