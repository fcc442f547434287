"""Keeping the embedded Stan's compiler from repeating a draw.

It inlines functions. Where one reads an argument in one place only, the argument's expression is
put there, so ``f(normal_rng(0, 1))`` draws anew in each turn of a loop in ``f``. An argument that
is read in two places is evaluated once.
"""

from dataclasses import replace

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.program import StanProgram


def with_draws_made_once(program: StanProgram) -> StanProgram:
    """The same program, unless it passes a draw to a function of its own."""
    functions = program.blocks.get("functions", ())
    calls = stan.all_of(stan.Call, tuple(program.blocks.values())) if functions else ()
    given_draws = {call.function for call in calls if stan.draws(call.arguments)}

    def reading_twice(node: stan.Statement) -> list[stan.Statement]:
        if not (isinstance(node, stan.Function) and node.name in given_draws and node.body):
            return [node]
        names = tuple(stan.Name(argument.name) for argument in node.arguments)
        never = stan.If(stan.Literal("0"), (stan.CallStatement(stan.Call("print", 2 * names)),), ())
        return [replace(node, body=(never, *node.body))]

    changed = stan.rewritten(functions, reading_twice)
    mended = program.blocks | {"functions": changed}
    return program if changed == functions else StanProgram.of(mended)
