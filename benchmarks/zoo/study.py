"""How often the zoo's right models fail. Run with `make false-alarms`."""

import itertools
import multiprocessing
import re
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from scipy.stats import binom

import sbcray
from benchmarks import zoo
from benchmarks.zoo import hard_to_screen

SEED = 2027
STUDIES, N = 10, 100
FEWER_STUDIES = {"pymc change_point": 4}  # its fits take ten times as long as the others'
SCREEN_SIZES = 2000, 20_000


def verdicts(name, model, studies=STUDIES):
    """Of studies that share no simulation, and then of all their simulations together."""
    store = "runs/zoo/" + name.replace(" ", "-")
    results = sbcray.Study(*model(), seed=SEED, store=store, keep_draws=False).run(studies * N)
    parts = [results.where(f"sim // {N} == {index}").verdict for index in range(studies)]
    return parts, results.verdict


def _screen_row(name):
    """The verdicts of `check` and of the screens. Each has a seed of its own."""
    hard = {model.__name__: model for model in hard_to_screen.MODELS}
    model = hard.get(name) or zoo.models(name.split()[0])[name]
    studies = (sbcray.Study(*model(), seed=SEED + index) for index in itertools.count(1))
    options = {"workers": 0, "progress": False}
    results = [next(studies).check(100, **options)]
    results += [next(studies).screen(n, **options) for n in SCREEN_SIZES]
    return name, [each.verdict.status for each in results]


def screen_rows():
    names = [name for library in zoo.LIBRARIES for name in zoo.models(library)]
    names += [model.__name__ for model in hard_to_screen.MODELS]
    yield f"| Model | check | {' | '.join(f'screen({n})' for n in SCREEN_SIZES)} |"
    yield "|---" * (2 + len(SCREEN_SIZES)) + "|"
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for name, statuses in pool.map(_screen_row, names):
            yield f"| {name.replace('_', ' ')} | {' | '.join(statuses)} |"


def rows(pattern=""):
    yield "| Model | Quantities | Studies | Fail | Inconclusive | P-value of all together |"
    yield "|---" * 6 + "|"
    total = Counter()
    for library in zoo.LIBRARIES:
        for name, model in zoo.models(library).items():
            if not re.search(pattern, name):
                continue
            parts, whole = verdicts(name, model, FEWER_STUDIES.get(name, STUDIES))
            counts = Counter(verdict.status for verdict in parts)
            total += counts
            yield (
                f"| {name.replace('_', ' ')} | {len(whole.ranking)} | {len(parts)} "
                f"| {counts['fail']} | {counts['inconclusive']} | {whole.p_value:.2g} |"
            )
    studies, fails = total.total(), total["fail"]
    yield f"| All | | {studies} | {fails} | {total['inconclusive']} | |"
    chance = binom.sf(fails - 1, studies, 0.05)
    yield f"\nAt 5%, {fails} fails or more have a chance of {chance:.2g}."
