"""From rows of stats to a verdict. The driver's side."""
