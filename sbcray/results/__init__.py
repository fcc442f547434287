"""Reading fits: the results that users hold, and the view of the rows behind them."""
