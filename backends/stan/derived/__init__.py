"""A simulator derived from a Stan program's own statements."""
