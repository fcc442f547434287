"""Coverage and contraction: how well posteriors estimate their truths."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from sbcray.analysis import intervals
from sbcray.errors import SBCError, quoted


def coverage(
    stats: pd.DataFrame, widths: float | Iterable[float], level: float, interval: str
) -> pd.DataFrame:
    nominal = np.array(list(widths) if isinstance(widths, Iterable) else [widths], dtype=float)
    if not ((nominal >= 0) & (nominal <= 1)).all() or not 0 < level < 1:
        raise SBCError(f"Widths and the level lie between 0 and 1, but are {widths} and {level}.")
    if interval not in ("central", "leftmost"):
        raise SBCError(f'interval must be "central" or "leftmost", but is {interval!r}.')
    stats = stats[stats["max_rank"] > 0]
    ranks, max_ranks = stats["rank"].to_numpy(), stats["max_rank"].to_numpy()
    groups = stats.groupby(["backend", "variable"], sort=False).indices
    parts = [
        intervals.coverage(ranks[rows], max_ranks[rows], nominal, level, interval == "central")
        for rows in groups.values()
    ]
    keys = pd.DataFrame(list(groups), columns=["backend", "variable"])
    columns = {name: np.ravel([part[name] for part in parts]) for name in intervals.COLUMNS}
    return keys.loc[keys.index.repeat(len(nominal))].reset_index(drop=True).assign(**columns)


def contraction(stats: pd.DataFrame, prior_sd: Mapping[str, float] | None) -> pd.DataFrame:
    given = dict(prior_sd or {})
    if unknown := given.keys() - {*stats["name"].unique(), *stats["variable"].unique()}:
        raise SBCError(f"prior_sd has {quoted(sorted(unknown))}, which names no quantity.")
    with np.errstate(all="ignore"):
        of_truths = stats.groupby(["backend", "variable"])["truth"].transform("std")
    by_label, by_name = (stats[column].map(given).astype(float) for column in ("variable", "name"))
    prior = by_label.fillna(by_name).fillna(of_truths)
    ratio = stats["sd"] / prior
    return stats[["backend", "sim", "variable", "mean", "sd", "z_score"]].assign(
        prior_sd=prior, contraction_sd=1 - ratio, contraction_var=1 - ratio**2
    )
