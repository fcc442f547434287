"""How often the zoo's right models fail. Run with `make false-alarms`."""

import re
from collections import Counter

from scipy.stats import binom

import sbcray
from benchmarks import zoo

SEED = 2027
STUDIES, N = 10, 100


def verdicts(name, model, studies=STUDIES):
    """Of studies that share no simulation, and then of all their simulations together."""
    store = "runs/zoo/" + name.replace(" ", "-")
    results = sbcray.Study(*model(), seed=SEED, store=store, keep_draws=False).run(studies * N)
    parts = [results.where(f"sim // {N} == {index}").verdict for index in range(studies)]
    return parts, results.verdict


def rows(pattern=""):
    yield "| Model | Quantities | Studies | Fail | Inconclusive | P-value of all together |"
    yield "|---" * 6 + "|"
    total = Counter()
    for library in zoo.LIBRARIES:
        for name, model in zoo.models(library).items():
            if not re.search(pattern, name):
                continue
            parts, whole = verdicts(name, model)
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
