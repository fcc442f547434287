"""A study: its stages, what it learns of its generator, and which stored fits still hold."""

from sbcray.study.study import Study

__all__ = ["Study"]
