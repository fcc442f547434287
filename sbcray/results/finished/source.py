"""What a store would give a view, computed from a user's arrays."""

import math
from collections import defaultdict

import numpy as np
import pyarrow as pa

from sbcray.analysis.verdict import Settings
from sbcray.interfaces import Simulation
from sbcray.jobs.job import Job, Task
from sbcray.prediction.predictor import predicted_columns
from sbcray.ranking.chains import as_sampled
from sbcray.ranking.covariates import covariate_rows
from sbcray.ranking.fitted import columns_of
from sbcray.ranking.stacked import joint_column, ranked_stack
from sbcray.results.finished.arrays import Arrays
from sbcray.store import batch
from sbcray.store.arrays import Roles
from sbcray.store.manifest import FitSet, Manifest
from sbcray.store.reader import joined
from sbcray.streams import tie_stream
from sbcray.study.learning import Teacher
from sbcray.values import Values

_NAME = "draws"
_STACKED_DRAWS = 200_000  # at a time, which stay in the processor's cache
_PROBED = 20


class Finished:
    def __init__(self, arrays: Arrays, seed: int, settings: Settings) -> None:
        self._arrays, self._seed = arrays, seed
        made = FitSet(_NAME, None, {}, keep_draws=True, settings={}, versions={})
        self.manifest = Manifest(
            None, sets={_NAME: made}, backends={_NAME: _NAME}, alpha=settings.alpha
        )
        self._predictors = Teacher(arrays, seed).predictors(arrays.size, dict)

    def simulation(self, sim: int, attempts: int = 1) -> Simulation:
        return self._arrays.simulation(sim)

    def draws(self, fit_set: str, sim: int) -> Roles:
        fit = self._arrays.fit_of(sim)
        weights = {} if fit.weights is None else {"weights": fit.weights}
        return defaultdict(dict, draws=fit.draws, weights=weights)

    def tables(self) -> tuple[pa.Table, pa.Table, pa.Table]:
        arrays = self._arrays
        probed = (arrays.fit_of(sim) for sim in range(min(_PROBED, arrays.size)))
        chains = sum(not as_sampled(fit, fit.draws)[0].independent for fit in probed)
        is_plain = arrays.weights is None and chains <= 1  # one may look like a chain by chance
        data = [arrays.data_of(sim) for sim in range(arrays.size)]
        fits, stats = self._stacked(data) if is_plain else self._one_by_one()
        untimed = pa.nulls(len(fits), pa.float64())
        fits = fits.set_column(fits.column_names.index("seconds"), "seconds", untimed)
        return fits, stats, covariate_rows(data)

    def _one_by_one(self) -> tuple[pa.Table, pa.Table]:
        plugins = self._arrays, self._arrays
        job = Job(*plugins, _NAME, _NAME, self._seed, keep_draws=False, predictors=self._predictors)
        fits: list[pa.Table] = []
        stats: list[pa.Table] = []
        while (done := sum(map(len, fits))) < self._arrays.size:
            outcome = job.run([Task(sim) for sim in range(done, self._arrays.size)], math.inf)
            if outcome.error:
                raise outcome.error
            fits.append(outcome.batch.fits)
            stats.append(outcome.batch.stats)
        return joined(fits), joined(stats)

    def _stacked(self, data: list[Values]) -> tuple[pa.Table, pa.Table]:
        """Many simulations at a time, which is far quicker."""
        arrays, rng = self._arrays, tie_stream(self._seed, 0, _NAME)
        each = sum(values[0].size for values in arrays.draws.values())
        step = max(1, _STACKED_DRAWS // each)
        parts, joint = [], []
        for start in range(0, arrays.size, step):
            sims = range(start, min(start + step, arrays.size))
            rows, keys, pits = ranked_stack(sims, arrays.truth, arrays.draws, rng)
            parts.append(rows)
            joint.append(pits)
        predictions = self._predictors.predict(dict(enumerate(data)))
        stats = batch.stats_table(columns_of(parts) | predicted_columns(parts, predictions))

        count = next(iter(arrays.draws.values())).shape[1]
        same = {"status": "ok", "refits": 0, "independent": True, "log": "", "seed": self._seed}
        same |= {"min_ess_bulk": count, "min_ess_tail": count}
        fits = batch.fits_table([same | {"sim": sim, "stream": sim} for sim in range(arrays.size)])
        fits = fits.set_column(
            fits.column_names.index("joint"), "joint", joint_column(keys, np.vstack(joint))
        )
        return batch.in_set(_NAME, fits), batch.in_set(_NAME, stats)
