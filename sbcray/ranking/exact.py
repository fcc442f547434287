"""Stats of discrete quantities whose posterior is given exactly, as the chances of 0, 1, ..."""

import numpy as np

from sbcray.errors import SBCError
from sbcray.ranking.diagnostics import QUANTILES
from sbcray.ranking.ranks import MAX_RANK, cells_of
from sbcray.values import Array


def check(name: str, truth: Array, chances: Array) -> None:
    if chances.shape[:-1] != truth.shape:
        raise SBCError(
            f'The truth "{name}" has shape {truth.shape}, so its probabilities need that shape and '
            f"a last axis for its values, but they have shape {chances.shape}."
        )
    if not np.isin(truth, np.arange(chances.shape[-1])).all():
        raise SBCError(
            f'The probabilities of "{name}" are for the values 0 to {chances.shape[-1] - 1}, but '
            f"its truth is {truth!s:.80}. Count from 0, and give a chance for every value."
        )


def summarise(truth: Array, chances: Array, noise: Array) -> dict[str, Array]:
    """The rank is the chance below the truth, plus a uniform share of its own."""
    rows, values = np.arange(len(truth)), np.arange(chances.shape[1])
    at_most = np.cumsum(chances, axis=1)
    own = rows, truth.astype(int)
    pit = at_most[own] - noise * chances[own]
    mean = (chances * values).sum(axis=1)
    sd = np.sqrt((chances * np.square(values - mean[:, None])).sum(axis=1))
    with np.errstate(all="ignore"):
        z_score = (truth - mean) / sd
    quantiles = {name: (at_most < q).sum(axis=1).astype(float) for name, q in QUANTILES.items()}
    listed = np.fromiter(chances.tolist(), dtype=object, count=len(truth))
    own_columns = {"truth": truth.astype(float), "z_score": z_score, "probabilities": listed}
    return without_draws(pit, mean, sd) | quantiles | own_columns


def without_draws(pit: Array, mean: Array, sd: Array) -> dict[str, Array]:
    """The columns of ranks that come from a whole distribution, whose mean ignores the truth."""
    count = len(pit)
    return (
        {"pit": pit, "rank": cells_of(pit), "max_rank": np.full(count, MAX_RANK)}
        | {"mean": mean, "sd": sd, "centre": mean, "middle": mean, "spread": sd}
        | {"nan_draws": np.zeros(count, int), "unreliable": np.zeros(count, bool)}
    )
