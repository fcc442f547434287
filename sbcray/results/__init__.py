"""Reading fits: the results that users hold, and the view of the rows behind them."""

from sbcray.results.results import Results, combine, load

__all__ = ["Results", "combine", "load"]
