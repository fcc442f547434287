"""Solving the left side of a distribution statement for the variable that it draws."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import expression, number

DRAWN = stan.Name("drawn__")
"""In a solution, what the distribution gave."""

_INVERSES = {
    "log": "exp(x)",
    "log2": "2 ^ x",
    "log10": "10 ^ x",
    "log1p": "expm1(x)",
    "log1m": "-expm1(x)",
    "exp": "log(x)",
    "expm1": "log1p(x)",
    "logit": "inv_logit(x)",
    "inv_logit": "logit(x)",
    "Phi": "inv_Phi(x)",
    "inv_Phi": "Phi(x)",
    "tanh": "atanh(x)",
    "atanh": "tanh(x)",
    "inv": "inv(x)",
    # These give only positive values, and a negative draw must not pass for one.
    "sqrt": "square(sqrt(x)) ^ 2",
    "inv_sqrt": "inv_sqrt(x) ^ 4",
}
# These lose a sign, and so are inverted only for a variable that is positive.
_OF_POSITIVES = {"square": "sqrt(x)", "inv_square": "inv_sqrt(x)"}
_FOR_LEFT = {"+": "x - y", "-": "x + y", "*": "x / y", "/": "x * y"}
_FOR_RIGHT = {"+": "x - y", "-": "y - x", "*": "x / y", "/": "y / x"}


class Solution(NamedTuple):
    """``element = value``, where the value is an expression of `DRAWN`.

    Attributes:
        bent: The transform is not linear.
        scales: What it multiplies or divides by.
        unsigned: It holds only if the element is positive.
    """

    name: str
    element: stan.Expression
    value: stan.Expression = DRAWN
    bent: bool = False
    scales: tuple[stan.Expression, ...] = ()
    unsigned: bool = False


def solutions(
    left: stan.Expression, defined: Callable[[stan.Expression], stan.Expression | None]
) -> Iterator[Solution]:
    """One for each variable that it can be solved for. `defined` gives a computed one's formula."""

    def solve(side: stan.Expression, so_far: Solution) -> Iterator[Solution]:
        def undone(template: str, other: stan.Expression = DRAWN) -> Solution:
            return so_far._replace(value=expression(template, x=so_far.value, y=other))

        name = stan.root_of(side)
        match side:
            case _ if name and (formula := defined(side)):
                yield from solve(formula, so_far)
            case _ if name:
                yield so_far._replace(name=name, element=side)
            case stan.Unary("-", operand):
                yield from solve(operand, undone("-x"))
            case stan.Call(function, (operand,)) if function in _INVERSES:
                yield from solve(operand, undone(_INVERSES[function])._replace(bent=True))
            case stan.Call(function, (operand,)) if function in _OF_POSITIVES and stan.root_of(
                operand
            ):
                inverse = _OF_POSITIVES[function]
                yield from solve(operand, undone(inverse)._replace(bent=True, unsigned=True))
            case stan.Binary(base, "^", power) | stan.Call("pow", (base, power)):
                if number(power) and stan.root_of(base):
                    root = undone("x ^ (1.0 / y)", power)
                    yield from solve(base, root._replace(bent=True, unsigned=True))
            case stan.Binary(first, "+" | "-" as operator, second):
                yield from solve(first, undone(_FOR_LEFT[operator], second))
                yield from solve(second, undone(_FOR_RIGHT[operator], first))
            case stan.Binary(first, "*" | "/" as operator, second):
                scaled = undone(_FOR_LEFT[operator], second)
                yield from solve(first, scaled._replace(scales=(*so_far.scales, second)))
                scaled = undone(_FOR_RIGHT[operator], first)
                bent = so_far.bent or operator == "/"
                yield from solve(second, scaled._replace(scales=(*so_far.scales, first), bent=bent))

    return solve(left, Solution("", left))
