"""How one backend's part of the false-alarm level is divided among its ranks and tests."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sbcray.analysis.checks import OF_ARRAYS, OF_PAIRS, OF_PROBABILITIES, OF_SCREENS, TESTS
from sbcray.analysis.checks.record import Test
from sbcray.analysis.table import RankTable
from sbcray.ranking.joint import LARGEST_UNPOOLED, PAIR
from sbcray.values import Array

# Beside 1 for all of the quantities, and however many pairs or arrays there are.
_PAIRS_WEIGHT = _ARRAYS_WEIGHT = 0.125

# Each stage's tests, and the most quantities that one array counts for. A screen has only a few
# directions for any array.
_BY_STAGE = {"fits": (TESTS, LARGEST_UNPOOLED), "screen": (OF_SCREENS, math.inf)}


class Family(NamedTuple):
    """Columns that get the same tests. The `weights` of all families' columns sum to 1."""

    table: RankTable
    tests: Sequence[Test]
    weights: Array

    @property
    def unit_shares(self) -> Array:
        """Each column's part of the level, for a test whose share is 1."""
        return np.asarray(self.weights / math.fsum(test.share for test in self.tests))


def families(table: RankTable) -> list[Family]:
    if not table.variables:
        return []
    tests, most = _BY_STAGE[table.stage.kind]
    is_exact, weights = np.isin(table.variables, list(table.chances)), _weights(table, most)
    found = [Family(table, tests, weights)]
    if is_exact.any():
        parts = (~is_exact, tests), (is_exact, OF_PROBABILITIES)
        found = [Family(table.columns(k), its, weights[k]) for k, its in parts if k.any()]
    if joint := table.joint:
        is_pair = np.array([joint.members[label].kind == PAIR for label in joint.variables], bool)
        kinds = (is_pair, OF_PAIRS, _PAIRS_WEIGHT), (~is_pair, OF_ARRAYS, _ARRAYS_WEIGHT)
        for kept, its_tests, weight in kinds:
            if count := kept.sum():
                found.append(Family(joint.columns(kept), its_tests, np.full(count, weight / count)))
    total = math.fsum(family.weights.sum() for family in found)
    return [family._replace(weights=family.weights / total) for family in found]


def _weights(table: RankTable, most: float) -> Array:
    """A large array counts as a small one, so that it takes no power from the other parameters."""
    sizes = Counter(table.names)
    weights = np.array([min(1, most / sizes[name]) for name in table.names])
    return np.asarray(weights / weights.sum())
