"""Bugs planted by rule in the zoo's Stan programs, and how well `check` names them.

Run with `make scorecard ARGS=mutants`. The seed fixes the list. The method was tuned on `TUNED`
alone, and the other models are reported apart.
"""

import random
import re
import time
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

import sbcray
from benchmarks.zoo import stan_models
from sbcray.backends import Stan
from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.printer import statement_text
from sbcray.interfaces import prepared
from sbcray.screen.support import position_of

SEED, EACH = 2027, 6
TUNED = {model.__name__ for model in stan_models.MODELS} | {"item_response", "varying_slopes"}
_SCALE_AT = {"normal": 1, "lognormal": 1, "student_t": 2, "gamma": 1, "exponential": 0, "beta": 1}
_OTHER_FAMILY = {
    "normal": "cauchy",
    "lognormal": "normal",
    "gamma": "inv_gamma",
    "weibull": "gamma",
    "ordered_logistic": "ordered_probit",
    "multi_normal": "multi_normal_prec",
}


@dataclass(frozen=True)
class Mutant:
    """`lines` are those that count as right: none for a dropped statement."""

    model: str
    rule: str
    text: str
    part: str
    lines: tuple[int, ...]


def changed(node, old, new):
    """The tree with `new` in place of the very node `old`."""
    if node is old:
        return new
    if isinstance(node, tuple) and not isinstance(node, stan.Place):
        return tuple(changed(item, old, new) for item in node)
    if isinstance(node, stan.Node):
        return replace(node, **{k: changed(v, old, new) for k, v in vars(node).items()})
    return node


def densities_in(statement):
    """Each use of a distribution: its node, family, and the place of its first argument."""
    for node in stan.walk(statement):
        if isinstance(node, stan.Distribution):
            yield node, node.family, 0
        elif isinstance(node, stan.Call) and node.conditional:
            yield node, node.function.rpartition("_")[0], 1


def with_arguments(node, changes):
    arguments = tuple(changes.get(index, old) for index, old in enumerate(node.arguments))
    return replace(node, arguments=arguments)


def edits(statement):
    """Each rule's name, and the node that it replaces with another."""
    for node, family, first in densities_in(statement):
        arguments = node.arguments
        if family in _SCALE_AT:
            at = first + _SCALE_AT[family]
            for rule, operator in (("scale doubled", "*"), ("scale halved", "/")):
                scaled = stan.Binary(arguments[at], operator, stan.Literal("2.0"))
                yield rule, node, with_arguments(node, {at: scaled})
        if family in ("normal", "lognormal"):
            moved = stan.Binary(arguments[first], "+", arguments[first + 1])
            yield "centre moved", node, with_arguments(node, {first: moved})
        if len(arguments) == first + 2:
            swapped = {first: arguments[first + 1], first + 1: arguments[first]}
            yield "arguments swapped", node, with_arguments(node, swapped)
        if other := _OTHER_FAMILY.get(family):
            field = "function" if first else "family"
            renamed = getattr(node, field).replace(family, other)
            yield "another family", node, replace(node, **{field: renamed})
    for node in stan.walk(statement):
        if isinstance(node, stan.Binary) and node.operator in "+-":
            yield "term dropped", node, node.left
            yield "sign swapped", node, replace(node, operator="+-"[node.operator == "+"])


def candidates(name, program):
    lines = program.text.split("\n")
    body = program.blocks.get("transformed parameters", ()) + program.blocks["model"]

    def mutant(rule, statement, new, right):
        line = statement.place.line
        sides = [
            node.arguments[0] if at else node.variate for node, _, at in densities_in(statement)
        ]
        names = {name for side in sides for name in stan.names_in(side)[:1]}
        is_prior = names and names <= set(program.declared("parameters"))
        text = "\n".join([*lines[: line - 1], *new, *lines[line:]])
        return Mutant(name, rule, text, "prior" if is_prior else "likelihood", right)

    for statement in stan.walk(body):
        if not isinstance(statement, stan.Statement) or isinstance(statement, stan.If):
            continue
        line = statement.place.line
        own = lines[line - 1]
        if isinstance(statement, stan.For):
            inside = [s.place.line for s in stan.walk(statement) if isinstance(s, stan.Statement)]
            shorter = re.sub(r":(\w+)\)", r":(\1 - 1))", own)
            yield mutant("bound off by one", statement, [shorter], tuple(inside))
            continue
        if stan.adds_density(statement):
            yield mutant("statement dropped", statement, [], ())
            yield mutant("statement doubled", statement, [own, own], (line, line + 1))
        for rule, old, new in edits(statement):
            yield mutant(rule, statement, [statement_text(changed(statement, old, new))], (line,))


def changes_the_posterior(right, mutant, simulations):
    """Whether stanc takes it, and its density differs from the right one's, constants aside."""
    try:
        wrong = prepared(Stan(mutant.text)).as_model()
        gaps = []
        for truth, _ in simulations:
            densities = [model.density(simulations[0].data) for model in (right, wrong)]
            position = position_of(truth, densities[0])[None]
            gaps.append(densities[0].at(position)[0] - densities[1].at(position)[0])
    except (sbcray.SBCError, RuntimeError):
        return False
    return not np.allclose(gaps, gaps[0])


def mutants():
    for model in [*stan_models.MODELS, *stan_models.HELD_OUT]:
        generator, backend = model()
        right = prepared(backend).as_model()
        simulations = sbcray.Study(generator, backend, seed=SEED).simulations(5)
        every = list(candidates(model.__name__, right.program))
        random.Random(f"{SEED} {model.__name__}").shuffle(every)
        real = (m for m in every if changes_the_posterior(right, m, simulations))
        for _, mutant in zip(range(EACH), real, strict=False):
            yield generator, mutant


def outcome(generator, mutant):
    started = time.perf_counter()
    study = sbcray.Study(generator, Stan(mutant.text), seed=SEED)
    try:
        verdict = study.check(workers=0, progress=False).verdict
    except sbcray.SBCError as error:  # which is no verdict, and counts as not noticed
        return Counter(mutants=1), f"error: {error!s:.200}"
    said = "; ".join(f"{d.part} {d.line}: {d.message}" for d in verdict.diagnosed)
    said = f"{verdict.status} in {time.perf_counter() - started:.1f} s. {said}"
    first = verdict.diagnosed[0] if verdict.diagnosed else None
    noticed = verdict.status == "fail" or (first is not None and first.part == "prior")
    line = first.line if noticed else None
    scores = {
        "mutants": 1,
        "noticed": noticed,
        "right part": noticed and first.part == mutant.part,
        "have a line": noticed and bool(mutant.lines),
        "right line": line in mutant.lines,
        "wrong line": line is not None and line not in mutant.lines,
        "one diagnosis": noticed and len(verdict.diagnosed) == 1,
    }
    return Counter({name: int(score) for name, score in scores.items()}), said


def main(half=""):
    totals = {"tuned": Counter(), "unseen": Counter()}
    for generator, mutant in mutants():
        its_half = "tuned" if mutant.model in TUNED else "unseen"
        if half not in its_half:
            continue
        scores, said = outcome(generator, mutant)
        totals[its_half] += scores
        print(f"{mutant.model}, {mutant.rule}, {mutant.part} {mutant.lines}: {said}", flush=True)
    for name, counts in totals.items():
        print(name, dict(counts))
