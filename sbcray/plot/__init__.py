"""Plots: results in, a matplotlib `Figure` out. None of them touches pyplot's state.

All but `pairs`, `tarp` and `comparison` take the same arguments after the results:

- ``variables``: names, labels or glob patterns. By default, every quantity.
- ``overlay``: draw the elements of an array in one panel.
- ``most``: the number of panels. With more quantities than that, the worst come first.

All take ``title``, ``caption`` and ``labels``, and all but `pairs` take ``xlabel`` and ``ylabel``.
Text replaces the plot's own, and None leaves it out. ``labels`` is a dict from names to text.
"""

from sbcray.plot.backends import comparison
from sbcray.plot.distances import tarp
from sbcray.plot.estimates import contraction, dependence, recovery
from sbcray.plot.one_fit import pairs
from sbcray.plot.probabilities import reliability
from sbcray.plot.ranks import coverage, coverage_diff, ecdf, ecdf_diff, rank_hist

__all__ = [
    "comparison",
    "contraction",
    "coverage",
    "coverage_diff",
    "dependence",
    "ecdf",
    "ecdf_diff",
    "pairs",
    "rank_hist",
    "recovery",
    "reliability",
    "tarp",
]
