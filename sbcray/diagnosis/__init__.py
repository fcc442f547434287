"""From findings to the bug behind them. The driver's side."""
