"""How far one backend's fits can be trusted, and the doubts that go with its verdict."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbcray.errors import counted, quoted
from sbcray.ranking.chains import AUTOCORRELATED
from sbcray.ranking.convergence import LOWEST_ESS
from sbcray.ranking.diagnostics import smaller_ess
from sbcray.ranking.weights import WEIGHTS_ESS

FEWEST_FITS = 20
MOST_LOST = 0.05
MOST_DIVERGENT = 0.5
_FEWEST_WEIGHTED = 10
_MAY_BE_SORTED = (
    "The draws were given as independent, but are not in a random order. If they are sorted, as by "
    "their likelihood, shuffle them. If they are a Markov chain, it mixes too slowly: draw more."
)


@dataclass(frozen=True)
class Health:
    """Counts of fits.

    Attributes:
        with_nan: The quantities that have NaN draws.
        typical_ess: The median ESS over fits, for the quantity where that is lowest.
        weights_ess: The median over fits of their weights' effective size.
        may_be_sorted: Most fits gave their draws as independent, but had them read as a chain.
        dropped: Fits that a filter left out, unless it was meant to leave out the failed ones.
        dropped_failed: How many of those had failed.
    """

    fits: int
    failed: int = 0
    unreliable: int = 0
    divergent: int = 0
    with_nan: tuple[str, ...] = ()
    typical_ess: float = np.inf
    weights_ess: float = np.inf
    may_be_sorted: bool = False
    dropped: int = 0
    dropped_failed: int = 0

    @classmethod
    def of(
        cls, fits: pd.DataFrame, stats: pd.DataFrame, dropped: int = 0, dropped_failed: int = 0
    ) -> "Health":
        return cls(
            fits=len(fits),
            failed=int((fits["status"] != "ok").sum()),
            unreliable=stats["sim"][stats["unreliable"]].nunique(),
            divergent=int((fits["divergences"] > 0).sum()) if "divergences" in fits else 0,
            with_nan=tuple(stats["name"][stats["nan_draws"] > 0].unique()),
            typical_ess=float(chain_ess(stats).groupby(stats["variable"]).median().min()),
            weights_ess=float(fits[WEIGHTS_ESS].median()) if WEIGHTS_ESS in fits else np.inf,
            may_be_sorted=2 * noticed(fits, AUTOCORRELATED) > (fits["status"] == "ok").sum(),
            dropped=dropped,
            dropped_failed=dropped_failed,
        )

    def doubts(self, found: bool) -> list[str]:
        """Why the fits prove little, and what to do. `found` says whether a test rejected."""
        doubts = self.sampler_doubts(found) + self._failures()
        usable = self.fits - self.failed - self.unreliable
        if usable < FEWEST_FITS and not (found or doubts):
            count = counted(usable, "usable fit")
            doubts.append(f"There are too few fits to tell: {count}. Run at least {FEWEST_FITS}.")
        return doubts

    def sampler_doubts(self, found: bool) -> list[str]:
        """The doubts that could explain a finding."""
        doubts = []
        finished = self.fits - self.failed
        # Right models often diverge in some fits, so fewer than half matter only to a finding.
        if self.divergent > (MOST_LOST if found else MOST_DIVERGENT) * finished:
            doubts.append(
                f"{self.divergent:,} of {counted(finished, 'fit')} had divergences, so the sampler "
                "may miss a part of the posterior. Look at one with plot.pairs, then "
                "reparameterise or raise target_accept."
            )
        many_unreliable = self.unreliable and self._many_lost
        mixes_badly = (many_unreliable or self.typical_ess < LOWEST_ESS) and not self.with_nan
        if mixes_badly and self.may_be_sorted:
            doubts.append(_MAY_BE_SORTED)
        elif many_unreliable:
            cause = (
                f"draws of {quoted(self.with_nan)} are NaN. See a fit's log for the error behind "
                "that, or leave the quantity out with `variables`."
                if self.with_nan
                else "their chains did not mix. Look at one with plot.pairs, then reparameterise "
                "or draw more."
            )
            doubts.append(
                f"{self.unreliable:,} of {counted(self.fits, 'fit')} cannot be trusted: {cause}"
            )
        elif self.typical_ess < LOWEST_ESS:
            doubts.append(
                f"A typical fit has an ESS of {self.typical_ess:.0f}, and ranks need "
                f"{LOWEST_ESS}. Draw more, or reparameterise."
            )
        if self.weights_ess < (needed := max(_FEWEST_WEIGHTED, finished**0.5)):
            doubts.append(
                f"A typical fit's weights are worth {self.weights_ess:.0f} draws, and "
                f"{counted(finished, 'simulation')} need {needed:.0f}, or the error of so few "
                "could show. Draw more, or from a closer proposal."
            )
        return doubts

    @property
    def _many_lost(self) -> bool:
        return self.failed + self.unreliable > MOST_LOST * self.fits

    def _failures(self) -> list[str]:
        failed, fits = self.failed + self.dropped_failed, self.fits + self.dropped
        if not ((self.failed and self._many_lost) or failed > MOST_LOST * fits):
            return []
        if not self.dropped_failed:
            fits = self.fits
        doubt = (
            f"{failed:,} of {counted(fits, 'fit')} failed, and they may be the ones that hold the "
            "bug. Mend the cause, then run again with retry_failed=True."
        )
        if self.dropped_failed:
            doubt += " Only a rule that names status, such as \"status == 'ok'\", sets them aside."
        return [doubt]


def chain_ess(stats: pd.DataFrame) -> "pd.Series[float]":
    """Each row's smaller ESS. A few independent draws rank well, so theirs counts as infinite."""
    return pd.Series(smaller_ess(stats), stats.index).mask(stats["rhat"].isna(), np.inf)


def noticed(fits: pd.DataFrame, notice: str) -> int:
    """How many fits have one of the `NOTICES`."""
    return int(fits["_log"].str.startswith(notice, na=False).sum())
