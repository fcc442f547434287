"""Noticing a change that no fingerprint shows, as in a file of weights, by making a fit again.

One key then stands for several editions of a backend, each with its own set of fits.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from itertools import count, takewhile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sbcray.errors import logger
from sbcray.execution.backlog import Backlog
from sbcray.execution.dispatch import Options, run_jobs
from sbcray.execution.signals import raise_if_interrupted
from sbcray.jobs.job import Job
from sbcray.prediction.predictor import Predictors
from sbcray.store.aside import ASIDE
from sbcray.store.folder import Folder
from sbcray.store.manifest import FitSet
from sbcray.store.reader import Reader
from sbcray.usercode.fingerprint import fingerprint

_COMPARED = ["truth", "mean", "sd", "q5", "q95"]
_ROUNDING = 1e-3  # of a posterior's sd, which leaves room for another order of summing
_BEYOND_NOISE = 6

_CHANGED = (
    'A simulation no longer gives its stored fit, although the code of "%s" is the same. Most '
    "likely a file that it reads has changed, or it loops over a set. So it starts a new set of "
    "fits on the same simulations. The earlier fits stay in the store."
)
_FAILED = (
    'Simulation %d has a stored fit, but "%s" now fails on it, so sbcray cannot tell whether a '
    "file that it reads has changed. The stored fits are kept, and describe it as it was."
)
_NOT_REPRODUCIBLE = (
    'Two fits of one simulation by "%s" differ, so sbcray would notice only a large change in a '
    "file that it reads. Its stored fits are kept. To make it reproducible, seed it from `rng`."
)


def of_edition(key: str, made: FitSet, edition: int) -> tuple[str, FitSet]:
    return _numbered(key, edition), replace(made, backend=_numbered(made.backend, edition))


def _numbered(key: str, edition: int) -> str:
    return fingerprint(key, edition) if edition else key


def current_edition(job: Job, folder: Folder, options: Options) -> int:
    """The edition whose stored fits the job would make again, or else the first that has none."""
    if not job.calls_user_code:
        return 0
    reader = Reader(folder)
    keys = (_numbered(job.fit_set, edition) for edition in count())
    stored = list(takewhile(reader.manifest.sets.__contains__, keys))
    if not stored:
        return 0
    fits, stats, _ = reader.tables()
    refit = cache(partial(_refit, job, reader, options))
    # Fits that were set aside may have returned to a set that has gained others since.
    may_be_mixed = bool(folder.sizes(ASIDE))
    unused, has_changed = len(stored), False
    for edition, key in reversed(list(enumerate(stored))):
        is_ours = pc.field("set") == key
        sims = sorted(fits.filter(is_ours & (pc.field("status") == "ok"))["sim"].to_pylist())
        trials = [sims[:2], sims[-2:]] if may_be_mixed else [sims[:2]]
        if not sims:
            unused = edition
        elif all(_repeats(job.name, stats.filter(is_ours), tuple(t), refit) for t in trials):
            return edition
        else:
            has_changed = True
    if has_changed and unused == len(stored):
        logger.warning(_CHANGED, job.name)
    return unused


def _repeats(
    name: str,
    stats: pa.Table,
    sims: tuple[int, ...],
    refit: Callable[[tuple[int, ...]], pd.DataFrame],
) -> bool:
    """Whether the stored fit of the last of these simulations could be the backend's today."""
    old, first = _summaries(stats, sims[-1]), refit(sims[-1:])
    # The second follows another fit, which shows a random stream that the backend keeps.
    if _are_equal(old, first) or _are_equal(old, second := refit(sims)):
        return True
    if first.empty and second.empty:  # a timeout or a lost licence shows no change
        logger.warning(_FAILED, sims[-1], name)
        return True
    noise = max(1, _distance(second, first))
    if _are_equal(second, first) or _distance(old, first) >= _BEYOND_NOISE * noise:
        return False
    logger.warning(_NOT_REPRODUCIBLE, name)
    return True


def _refit(job: Job, reader: Reader, options: Options, sims: tuple[int, ...]) -> pd.DataFrame:
    """The last one's summaries, of which a failed fit has none. Nothing is stored."""
    job = replace(job, keep_draws=False, predictors=Predictors())
    for_one_worker = job.block if job.block > 1 else sims[-1] + 1
    backlog = Backlog(sims, reader.simulation, may_stop=False, block=for_one_worker)
    tables = []
    with closing(run_jobs(iter([(job, backlog)]), options, [job.backend])) as steps:
        for outcomes in steps:
            raise_if_interrupted()
            for _, outcome in outcomes:
                if outcome.error:
                    raise outcome.error
                tables.append(outcome.batch.stats)
    return _summaries(pa.concat_tables(tables), sims[-1])


def _summaries(stats: pa.Table, sim: int) -> pd.DataFrame:
    rows = stats.filter(pc.field("sim") == sim).select(["variable", "ess_bulk", *_COMPARED])
    frame: pd.DataFrame = rows.to_pandas().set_index("variable").sort_index()
    return frame


def _are_equal(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    if not one.index.equals(other.index):
        return False
    slack = _ROUNDING * np.nan_to_num(one[["sd"]].to_numpy(), posinf=0)
    return np.allclose(one[_COMPARED], other[_COMPARED], rtol=1e-9, atol=slack, equal_nan=True)


def _distance(one: pd.DataFrame, other: pd.DataFrame) -> float:
    """How far apart the means and the sds typically are, in Monte Carlo errors."""
    if not one.index.equals(other.index):
        return np.inf
    error = np.sqrt(one["sd"] ** 2 / one["ess_bulk"] + other["sd"] ** 2 / other["ess_bulk"])
    gaps = (one[["mean", "sd"]] - other[["mean", "sd"]]).div(error, axis=0)
    return float(np.sqrt((gaps**2).mean().fillna(0).max()))
