"""The private parts of stanli that sbcray uses. `pyproject.toml` caps its version for them.

Every call of its sampler names and groups each column of output anew, in Python. For a simulator
with a thousand rows, that takes ten times as long as the simulation.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import stanli

_group_variables = stanli._group_variables


class Model(stanli.Model):  # type: ignore[misc]
    _named: Any = None

    def _column_names(self) -> Any:
        # stanli makes that list again whenever it builds the model again.
        if self._named is not self.constrained_names:
            self._named, self._names = self.constrained_names, super()._column_names()
        return self._names

    def sample(self, **settings: Any) -> Any:
        with _groups_remembered():
            return super().sample(**settings)


@lru_cache(maxsize=8)
def _groups(names: tuple[str, ...]) -> Any:
    return _group_variables(names)


@contextmanager
def _groups_remembered() -> Iterator[None]:
    stanli._group_variables = lambda names: _groups(tuple(names))
    try:
        yield
    finally:
        stanli._group_variables = _group_variables
