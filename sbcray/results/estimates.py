"""Coverage and contraction: how well posteriors estimate their truths."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from sbcray.errors import SBCError, quoted


def coverage(
    stats: pd.DataFrame, widths: float | Iterable[float], level: float, interval: str
) -> pd.DataFrame:
    """For each width, the share of ranks inside that interval, with a credible interval for it.

    With k of N inside, the limits are quantiles of Beta(k + 1, N - k + 1).
    """
    nominal = np.array(list(widths) if isinstance(widths, Iterable) else [widths], dtype=float)
    if not ((nominal >= 0) & (nominal <= 1)).all() or not 0 < level < 1:
        raise SBCError(f"Widths and the level lie between 0 and 1, but are {widths} and {level}.")
    if interval not in ("central", "leftmost"):
        raise SBCError(f'interval must be "central" or "leftmost", but is {interval!r}.')
    stats = stats[stats["max_rank"] > 0]
    ranks, max_ranks = stats["rank"].to_numpy(), stats["max_rank"].to_numpy()
    groups = stats.groupby(["backend", "variable"], sort=False).indices
    inside, represented = np.empty((2, len(groups), len(nominal)))
    for at, rows in enumerate(groups.values()):
        # An interval holds a whole number of ranks, so it only comes near its nominal width.
        possible = max_ranks[rows] + 1
        held = np.rint(nominal[:, None] * possible)
        first = (possible - held) // 2 if interval == "central" else 0
        inside[at] = ((ranks[rows] >= first) & (ranks[rows] < first + held)).sum(axis=1)
        represented[at] = (held / possible).mean(axis=1)
    count = np.c_[[len(rows) for rows in groups.values()]]
    columns = {"width_represented": represented, "estimate": inside / count}
    for name, share in {"ci_low": (1 - level) / 2, "ci_high": (1 + level) / 2}.items():
        limit = betaincinv(inside + 1, count - inside + 1, share)
        columns[name] = np.where(np.isin(represented, [0, 1]), represented, limit)
    keys = pd.DataFrame(list(groups), columns=["backend", "variable"])
    table = keys.merge(pd.DataFrame({"width": nominal}), how="cross")
    return table.assign(**{name: values.ravel() for name, values in columns.items()})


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
