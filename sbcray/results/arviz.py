"""Fits and ranks in the containers that ArviZ's plots take."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sbcray.extras import optional
from sbcray.values import Coords, Values


def inference_data(groups: Mapping[str, Values], coords: Coords) -> Any:
    arviz = optional("arviz", extra="arviz")
    groups = {group: values for group, values in groups.items() if values}
    labels = {
        f"{name}_dim_{axis}": list(ticks)
        for name, axes in coords.items()
        for axis, ticks in enumerate(axes)
        if ticks is not None
    }
    if arviz.__version__.startswith("0."):  # the newest for Python 3.11
        return arviz.from_dict(**groups, coords=labels)
    return arviz.from_dict(groups, coords=labels)


def rank_tree(stats: pd.DataFrame) -> Any:
    """Ranks spread over (0, 1): ArviZ would rescale whole ranks by the largest that it sees."""
    ranks = stats[stats["max_rank"] > 0].groupby("variable", sort=False)["pit"]
    length = int(ranks.size().max())
    # Each quantity is a variable of its own, since their sizes may differ between simulations.
    padded = {
        label: np.pad(pit, (0, length - len(pit)), constant_values=np.nan)[np.newaxis]
        for label, pit in ranks
    }
    return optional("arviz_base", extra="arviz").from_dict({"prior_sbc": padded})
