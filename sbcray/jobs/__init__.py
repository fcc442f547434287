"""What a worker does with a simulation: fit it or screen it, and rank its truth."""
