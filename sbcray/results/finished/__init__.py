"""Results from fits that were made elsewhere, and are held as arrays."""

import secrets
from typing import Any

from sbcray.analysis.verdict import ALPHA, Settings
from sbcray.errors import whole_number
from sbcray.results.finished.arrays import Arrays
from sbcray.results.finished.source import Finished
from sbcray.results.results import Results
from sbcray.results.view import View
from sbcray.streams import global_state_kept


def from_draws(
    truth: Any,
    draws: Any,
    data: Any = None,
    *,
    weights: Any = None,
    seed: int | None = None,
    alpha: float = ALPHA,
) -> Results:
    """Results for finished fits. Each of the first three is a dict of arrays, or one bare array.

    A bare truth is named "theta", and bare data "x". The draws are not copied, so leave them as
    they are while the results are in use, or `save` those.

    Args:
        truth: Shaped ``(sim, *shape)``.
        draws: Shaped ``(sim, draw, *shape)``. Autocorrelated ones are thinned as one chain.
        data: Shaped ``(sim, ...)``. Without them, a fit that ignores its data passes.
        weights: Shaped ``(sim, draw)``.
        seed: For breaking ties.
        alpha: The share of studies in which right fits may fail.
    """
    seed = secrets.randbits(48) if seed is None else whole_number(seed, "seed", least=0)
    arrays = Arrays(truth, draws, data, weights)
    with global_state_kept():
        return Results(View.of(Finished(arrays, seed, Settings(alpha))))
