"""From one fit to rows of stats: scalars, diagnostics and ranks. The workers' side."""
