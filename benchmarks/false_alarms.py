"""How often a right model fails, with and without stop_early.

The draws of the closed-form models go through sbcray's thinning, ranking and verdict in whole
arrays, without the store. Run with `make false-alarms`; ARGS may be "exact", "others", "nuts",
"zoo" or "screen".
"""

import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy.special import expit

import sbcray
from benchmarks import scorecard, toys
from benchmarks.zoo.study import rows as zoo
from benchmarks.zoo.study import screen_rows
from sbcray.analysis.health import Health
from sbcray.analysis.table import RankTable
from sbcray.analysis.verdict import Settings, judge
from sbcray.generators import Rejection
from sbcray.interfaces import Simulation
from sbcray.prediction.examples import Examples
from sbcray.prediction.predictor import Predictors, predicted_columns
from sbcray.ranking import ranks, rounding
from sbcray.ranking.covariates import COVARIATES
from sbcray.ranking.fitted import Rows, ScalarDraws
from sbcray.ranking.joint import joint_pits, joint_ranks
from sbcray.ranking.scalars import scalars_of
from sbcray.ranking.stacked import joint_column
from sbcray.ranking.stats import summarise
from sbcray.store.batch import FITS

STUDIES = 1000
NUTS_FITS = 30_000
OTHER_FITS = 20_000
OTHERS = {
    "even weights": (toys.normal, toys.evenly_weighted),
    "uneven weights": (toys.normal, toys.importance(2)),
    "two models": (toys.counts, toys.bayes_factor()),
    "three models, unequal priors": (toys.three_models, toys.three_exact),
    "the same, with rejection": (Rejection(toys.three_models, lambda y: y > 0.5), toys.three_exact),
}
ROWS = 10
HEADER = "| Model | N | Quantities | Studies | Fixed N | `stop_early` |\n" + "|---" * 6 + "|"


def normal(rng, n, noise=None):
    truth = rng.normal(size=n)
    y = truth[:, None] + rng.normal(size=(n, ROWS))
    noise = rng.normal(size=(n, 1, 99)) if noise is None else noise
    return truth, (y.sum(axis=1)[:, None, None] + np.sqrt(ROWS + 1) * noise) / (ROWS + 1), y


def nine_draws(rng, n):
    """The normal model at a tenth of the cost, for the largest studies."""
    return normal(rng, n, rng.normal(size=(n, 1, 9)))


def ties(rng, n):
    """A binary parameter that the data all but reveal."""
    truth = rng.binomial(1, 0.5, n)
    y = 1.5 * truth[:, None] + rng.normal(size=(n, ROWS))
    chance = expit((1.5 * y - 1.125).sum(axis=1))
    return truth, rng.uniform(size=(n, 1, 99)) < chance[:, None, None], y


def heavy_tails(rng, n):
    """A variance with an inverse-gamma(1/2) prior, so that the data are Cauchy."""
    truth = 0.5 / rng.gamma(0.5, size=n)
    y = rng.normal(size=(n, 2)) * np.sqrt(truth)[:, None]
    return (
        truth,
        (0.5 + np.square(y).sum(axis=1) / 2)[:, None, None] / rng.gamma(1.5, size=(n, 1, 99)),
        y,
    )


def skewed_counts(rng, n):
    """Poisson counts, mostly zero, with a gamma(0.3) prior on the rate."""
    truth = rng.gamma(0.3, size=n)
    y = rng.poisson(truth[:, None], (n, 3))
    return truth, rng.gamma((0.3 + y.sum(axis=1))[:, None, None], 1 / 4, (n, 1, 99)), y


def slow_chains(rng, n):
    """AR(1) chains with an ESS of 50."""
    return normal(rng, n, toys.ar1(rng, (n, 2, 200), ess=50))


def filtered(rng, n):
    """Kept only where the data's mean is high, as by `where` or `Rejection`."""
    truth = rng.normal(size=8 * n + 200)
    y = truth[:, None] + rng.normal(size=(len(truth), ROWS))
    kept = np.flatnonzero(y.mean(axis=1) > 0.8)[:n]
    mean = y[kept].sum(axis=1)[:, None, None] / (ROWS + 1)
    return truth[kept], mean + rng.normal(size=(n, 1, 99)) / np.sqrt(ROWS + 1), y[kept]


MODELS = normal, ties, heavy_tails, skewed_counts, slow_chains, filtered
KINDS = {model.__name__: model for model in (*MODELS, nine_draws)}


def study(kind, rng, n, quantities):
    """Quantities are independent, which is the hardest case for Bonferroni's correction.

    They are the elements of one array. The first one's data are the covariates, and its
    prediction is learned from the study's own earlier simulations, which is the harder case too.
    """
    parts = [KINDS[kind](rng, n) for _ in range(quantities)]
    truth, draws = (np.stack([part[at] for part in parts], axis=1).astype(float) for at in (0, 1))
    data = [{"y": y} for y in parts[0][2]]
    scalars = scalars_of("x", (quantities,))
    epsilon, independent = np.full(truth.size, rounding.DOUBLE), kind != "slow_chains"
    flat = truth.ravel(), draws.reshape(truth.size, *draws.shape[2:])
    noise = rng.uniform(size=(truth.size, 2))
    if independent:  # all draws are kept, so there is nothing to describe
        columns = ranks.rank(flat[0], flat[1][:, 0], noise, epsilon)
    else:
        columns = summarise(*flat, noise, epsilon, independent)

    earlier = (Simulation({"x": truth[sim, :1]}, data[sim]) for sim in range(n))
    predictions = Predictors(
        lambda: Examples(earlier, are_earlier=True).predictors(n, dict)
    ).predict(dict(enumerate(data)))
    firsts = {name: values[::quantities] for name, values in columns.items()}
    first = Rows(list(range(n)), [scalars_of("x", (1,))] * n, firsts)
    predicted = np.full((n, quantities), np.nan)
    predicted[:, 0] = predicted_columns([first], predictions)["predicted"]

    y = parts[0][2]
    position = np.arange(y.shape[1]) - (y.shape[1] - 1) / 2
    ends = y[:, [0, -1]] - y.mean(axis=1, keepdims=True)
    cells = ranks.cells_of(columns["pit"]).reshape(n, -1)
    table = replace(
        RankTable.of_cells(np.arange(n), scalars.labels, cells),
        names=["x"] * quantities,
        truths=truth,
        max_ranks=columns["max_rank"].reshape(n, -1),
        centres=columns["centre"].reshape(n, -1),
        predicted=predicted,
        informants={"x[0]": ("y",)},
        covariates=np.column_stack([y.mean(axis=1), y.std(axis=1), y @ position, ends]),
        covariate_labels=[("y", summary) for summary in COVARIATES],
    )
    if quantities == 1:
        return table
    if independent:
        pooled = np.concatenate([draws[:, :, 0], truth[..., None]], axis=2)
        return table.with_joint(np.arange(n), joint_column(*joint_pits([scalars], pooled, rng)))
    seed, joint = int(rng.integers(2**62)), []
    for sim in range(n):
        own = slice(sim * quantities, (sim + 1) * quantities)
        fit = ScalarDraws(
            sim, [scalars], truth[sim], draws[sim], noise[own], epsilon[own], independent
        )
        joint.append(joint_ranks(fit, {k: v[own] for k, v in columns.items()}, seed))
    return table.with_joint(np.arange(n), pa.array(joint, FITS.field("joint").type))


def failures(table):
    """Whether the study fails at a fixed N, and with stop_early."""
    health = {"": Health(len(table.sims))}
    return [
        judge({"": table}, health, Settings(stop_early=early)).status == "fail"
        for early in (False, True)
    ]


def false_alarms(kind, n, quantities, studies=STUDIES):
    key = zlib.crc32(kind.encode()), n, quantities
    streams = (np.random.default_rng([*key, seed]) for seed in range(studies))
    return np.sum([failures(study(kind, rng, n, quantities)) for rng in streams], axis=0)


def row(model, n, quantities, studies, failed):
    fixed, early = failed / studies
    return f"| {model} | {n:,} | {quantities} | {studies:,} | {fixed:.1%} | {early:.1%} |"


def exact_row(case):
    return row(case[0].replace("_", " "), *case[1:], STUDIES, false_alarms(*case))


def exact():
    cases = [("nine_draws", 5000, 100), ("normal", 200, 100), ("normal", 20, 100)]
    cases += [(model, 200, 12) for model in ("slow_chains", "ties", "heavy_tails")]
    cases += [(model.__name__, n, 1) for model in MODELS for n in (20, 200, 5000)]
    yield HEADER
    with ProcessPoolExecutor() as pool:
        yield from pool.map(exact_row, cases)


def nuts():
    """Real fits, split into studies that share none."""
    table = scorecard.pool(name := "Logistic regression, NUTS", NUTS_FITS)
    yield HEADER
    for n in (20, 200):
        failed = [failures(study) for study in scorecard.studies(table, n, NUTS_FITS // n)]
        yield row(name, n, len(table.variables), len(failed), np.sum(failed, axis=0))


def others():
    """Weights and probabilities, through whole studies that are then split."""
    yield HEADER
    for name, (generator, backend) in OTHERS.items():
        study = sbcray.Study(generator, backend, seed=2027, keep_draws=False)
        [table] = study.run(OTHER_FITS, workers=0, progress=False).view.tables.values()
        for n in (20, 200, 10_000):
            failed = [failures(part) for part in scorecard.studies(table, n, OTHER_FITS // n)]
            yield row(name, n, 1, len(failed), np.sum(failed, axis=0))


if __name__ == "__main__":
    sections = {"exact": exact, "others": others, "nuts": nuts, "zoo": zoo, "screen": screen_rows}
    for section in sys.argv[1:] or sections:
        for line in sections[section]():
            print(line, flush=True)
