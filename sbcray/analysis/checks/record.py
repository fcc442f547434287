"""What a test is made of."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sbcray.analysis.findings import MISMATCHED, Explanation
from sbcray.analysis.table import RankTable
from sbcray.values import Array


class Statistic(NamedTuple):
    """For each quantity: its p-value, its effect in the test's own terms, and any covariate."""

    p_values: Array
    effects: Array
    covariates: list[tuple[str, str]] | None = None


class Ranks(NamedTuple):
    """Some simulations of a `RankTable`, in the columns that are bet on."""

    cells: Array
    centres: Array
    predicted: Array
    covariates: Array


class Bet(ABC):
    """Wagers on the next ranks, none of which gains on average under a right model."""

    wagers = 1

    def __init__(self, stake: float) -> None:
        self.stake = stake

    def start(self, quantities: int, covariates: int) -> None:  # noqa: B027
        """Runs on a copy for each study, to set up what the bet learns from earlier ranks."""

    @abstractmethod
    def log_gains(self, ranks: Ranks) -> Array:
        """For the next simulations, shaped ``(simulation, quantity, wager)``."""

    def stakes(self) -> Array:
        """What is put on each wager."""
        return np.full(self.wagers, self.stake / self.wagers)


Explain = Callable[[RankTable, int, Statistic], Explanation]


@dataclass(frozen=True)
class Test:
    """
    Attributes:
        share: Its share of the false-alarm level. 0 for a test that a right model never fails.
        statistic: Given a table, and the p-value above which 1 will do, if that saves work.
        explain: The fault behind a rejection in one column of the table.
        explain_density: The same where that column is the log density.
        bets: For stopping early.
    """

    name: str
    share: float
    statistic: Callable[[RankTable, float], Statistic]
    explain: Explain
    explain_density: Explain = lambda *_: Explanation(MISMATCHED)
    bets: tuple[Bet, ...] = ()
