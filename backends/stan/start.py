"""Finding the statement that leaves a Stan program no start with a finite density."""

from bisect import bisect_left

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.engine import Engine
from sbcray.backends.stan.printer import statement_text
from sbcray.backends.stan.program import StanProgram
from sbcray.errors import near
from sbcray.usercode.output import native_output
from sbcray.values import Values

Inits = Values | None

_SEEDS = range(1, 21)  # where starts are only scarce, some seeds find one


def name_culprit(error: Exception, program: StanProgram, data: Values, inits: Inits) -> None:
    """Lead Stan's message with the statement to blame, where that can be found."""
    try:
        with native_output():
            culprit = _first_failing(program, data, inits)
    except (ValueError, RuntimeError):  # the embedded Stan cannot run it, or not from these inits
        return
    if culprit and culprit.place:
        file, line = culprit.place
        error.args = (
            f"A chain found no start with a finite density, because of `{statement_text(culprit)}` "
            f"({near(file)}, line {line}). Check its arguments and the parameters' bounds, or give "
            f"inits.\n{error}",
        )


def _first_failing(program: StanProgram, data: Values, inits: Inits) -> stan.Statement | None:
    body = program.blocks.get("model", ())
    terms = list(filter(stan.adds_density, stan.all_of(stan.Statement, body)))

    def fails_with_first(count: int) -> bool:
        dropped = set(map(id, terms[count:]))
        kept = stan.rewritten(body, lambda node: () if id(node) in dropped else [node])
        blocks = program.blocks | {"model": kept, "generated quantities": ()}
        model = Engine(StanProgram.of(blocks)).bound(data, seed=1)
        try:
            position = None if inits is None else model.unconstrained(inits)
            for seed in _SEEDS:
                model.outputs(seed, position)
        except RuntimeError:
            return True
        return False

    count = bisect_left(range(len(terms) + 1), True, key=fails_with_first)
    return terms[count - 1] if 0 < count <= len(terms) else None
