"""From a failing screen to the statement at fault. The driver's side."""
