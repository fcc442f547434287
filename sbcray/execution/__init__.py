"""Turning simulation ids into fits, in this process, in forks of it, or on Ray."""
