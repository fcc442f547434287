"""Scheduling jobs: in this process, in worker processes on this machine, or on Ray."""
