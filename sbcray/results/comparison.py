"""Backends side by side: which can be trusted, and at what cost."""

import numpy as np
import pandas as pd

from sbcray.analysis.table import RankTable
from sbcray.interfaces import LOG_DENSITY
from sbcray.results import estimates, filters
from sbcray.results.view import View


def compare(view: View, reference: str | None) -> pd.DataFrame:
    reference = view.one_backend(next(iter(view.sets), None) if reference is None else reference)
    parameters = view.stats[view.stats["name"] != LOG_DENSITY]
    theirs = view.of_backend(parameters, reference)
    rows = []
    for backend in view.sets:
        verdict = filters.select(view, None, backend).verdict
        fits, stats = view.of_backend(view.fits, backend), view.of_backend(parameters, backend)
        ok = fits[fits["status"] == "ok"]
        rows.append(
            {"backend": backend, "verdict": verdict.status, "p_value": verdict.p_value}
            | _worst_errors(view.tables[backend].tested)
            | {
                "coverage_90": estimates.coverage(stats, 0.9, 0.95, "central")["estimate"].min(),
                "failed": len(fits) - len(ok),
                "seconds_per_fit": fits["seconds"].mean(),
                "ess_per_second": (ok["min_ess_bulk"] / ok["seconds"]).median(),
                "distance": _distance(stats, theirs),
            }
        )
    return pd.DataFrame(rows)


def _worst_errors(table: RankTable) -> dict[str, float]:
    """The largest bias, in posterior sd, and the posterior sd's largest factor over a right one."""
    columns = [column for column, name in enumerate(table.names) if name != LOG_DENSITY]
    errors = [each for each in map(table.errors, columns) if len(each) > 1]
    bias = max((-each.mean() for each in errors), key=abs, default=np.nan)
    with np.errstate(divide="ignore"):
        scales = [1 / each.std(ddof=1) for each in errors]
        scale = max(scales, key=lambda scale: abs(np.log(scale)), default=np.nan)
    return {"bias": bias, "scale": scale}


def _distance(stats: pd.DataFrame, reference: pd.DataFrame) -> float:
    """The 2-Wasserstein distance between normals with the posteriors' means and sds.

    It is in the reference's sd, and is the median over simulations for the worst quantity.
    """
    both = stats.merge(reference, on=["sim", "variable"], suffixes=("", "_reference"))
    gaps = np.hypot(both["mean"] - both["mean_reference"], both["sd"] - both["sd_reference"])
    distances = pd.Series(gaps / both["sd_reference"].where(both["sd_reference"] > 0))
    return float(distances.groupby(both["variable"]).median().max())
