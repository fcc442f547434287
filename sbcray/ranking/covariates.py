"""The few numbers of each data item that ranks are tested against."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from sbcray.store import batch
from sbcray.values import NUMBERS, Array, Values

COVARIATES = ("mean", "sd", "trend", "first_row", "last_row")


def covariates_of(data: Values) -> dict[str, dict[str, float]]:
    """Each item's `COVARIATES`, as far as it has them."""
    return {
        name: dict(zip(COVARIATES, _of_item(np.asarray(item)), strict=False))
        for name, item in data.items()
    }


def covariate_rows(every: Iterable[Values]) -> pa.Table:
    """The rows that a store would give for simulations 0, 1, ... with these data."""
    rows: list[Values] = []
    for sim, data in enumerate(every):
        about: Values = {"sim": sim, "attempts": 1}
        rows.append(about | {"role": "truth"})
        for name, covariates in covariates_of(data).items():
            rows.append(about | {"role": "data", "name": name} | covariates)
    return pa.Table.from_pylist(rows, batch.COVARIATES)


def _of_item(item: Array) -> tuple[float, ...]:
    """The trend is the slope along the first axis, and exposes a fit that skips many rows.

    The first and last rows, less the mean, expose a loop that is off by one. NaN and infinity are
    gaps, which count as the mean.
    """
    if item.dtype.kind not in NUMBERS or not item.size:
        return ()
    if item.size == 1:
        return (float(item.item()),)
    with np.errstate(all="ignore"):
        mean = item.sum(dtype=np.float64) / item.size
        if not np.isfinite(mean) and (known := np.isfinite(item)).any():
            mean = item[known].mean(dtype=np.float64)
            item = np.where(known, item, mean)
        centred = (item - mean).reshape(len(item), -1)
        sd = np.sqrt(np.square(centred).sum() / item.size)
        rows, columns = centred.sum(axis=1), centred.shape[1]
        positions = np.arange(len(item)) - (len(item) - 1) / 2
        trend = (rows * positions).sum() / item.size
        return mean, sd, trend, rows[0] / columns, rows[-1] / columns
