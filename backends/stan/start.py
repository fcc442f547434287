"""Finding the statement that leaves a Stan program no start with a finite density."""

from bisect import bisect_left

from sbcray.backends.stan.engine import Engine
from sbcray.backends.stan.printer import statement_text
from sbcray.backends.stan.program import StanProgram
from sbcray.backends.stan.syntax import (
    Assignment,
    Distribution,
    Statement,
    adds_density,
    rewritten,
    walk,
)
from sbcray.errors import near
from sbcray.values import Values

_SEEDS = range(1, 21)  # where starts are only scarce, some seeds find one


def with_culprit(message: str, program: StanProgram, data: Values, inits: Values | None) -> str:
    """Stan's message, led by the statement to blame where that can be found."""
    try:
        culprit = _first_failing(program, data, inits)
    except (ValueError, RuntimeError):  # the embedded Stan cannot run it, or not from these inits
        culprit = None
    if not (culprit and culprit.place):
        return message
    file, line = culprit.place
    return (
        f"A chain found no start with a finite density, because of `{statement_text(culprit)}` "
        f"({near(file)}, line {line}). Check its arguments and the parameters' bounds, or give "
        f"inits.\n{message}"
    )


def _first_failing(program: StanProgram, data: Values, inits: Values | None) -> Statement | None:
    body = program.blocks.get("model", ())
    statements = [node for node in walk(body) if isinstance(node, Distribution | Assignment)]
    terms = [statement for statement in statements if adds_density(statement)]

    def fails_with_first(count: int) -> bool:
        dropped = set(map(id, terms[count:]))
        kept = rewritten(body, lambda statement: () if id(statement) in dropped else [statement])
        blocks = program.blocks | {"model": kept, "generated quantities": ()}
        model = Engine(StanProgram.of(blocks)).bound(data, seed=1)
        try:
            position = None if inits is None else model.position(inits)
            for seed in _SEEDS:
                model.outputs(seed, position)
        except RuntimeError:
            return True
        return False

    count = bisect_left(range(len(terms) + 1), True, key=fails_with_first)
    return terms[count - 1] if 0 < count <= len(terms) else None
