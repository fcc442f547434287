"""The statements of a Stan program that make its prior, for a reader to check."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.cuts import needed
from sbcray.backends.stan.printer import statement_text
from sbcray.backends.stan.program import StanProgram
from sbcray.values import Values

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "&&": lambda left, right: bool(left and right),
    "||": lambda left, right: bool(left or right),
}


def prior_text(program: StanProgram, data: Values) -> str:
    """What adds to the density under these data, what that reads, and the parameters' bounds."""
    body = program.blocks.get("transformed parameters", ()) + program.blocks.get("model", ())
    [statements] = needed({"": stan.rewritten(body, partial(_as_run, data))}).values()
    statements = stan.rewritten(statements, _if_it_has_a_value)
    bounded = {v.name: v for v in program.declarations("parameters") if v.type.is_constrained()}
    # Each declaration leads its first use, since a summary shows only the first lines.
    shown: list[stan.Statement] = []
    for statement in statements:
        shown += [bounded.pop(name) for name in stan.names_in(statement) if name in bounded]
        shown.append(statement)
    lines = [statement_text(statement) for statement in (*bounded.values(), *shown)]
    scalars = [name for name in program.declared("data") if not np.ndim(data[name])]
    switches = ", ".join(f"{name} = {data[name]}" for name in scalars)
    return "\n".join([*lines, f"// with {switches or 'its data'}"])


def _if_it_has_a_value(statement: stan.Statement) -> stan.Body:
    return () if isinstance(statement, stan.Declaration) and not statement.value else (statement,)


def _as_run(data: Values, statement: stan.Statement) -> stan.Body:
    """Without what the data switch off: a branch, a loop with no turns, or a term with no rows."""
    match statement:
        case stan.If(condition, body, otherwise) if _value(condition, data) is not None:
            return body if _value(condition, data) else otherwise
        case stan.For(over=stan.Range(stan.Literal("1"), last)) if _value(last, data) == 0:
            return ()
        case (
            stan.Distribution(variate=stan.Name(name))
            | stan.Assignment(value=stan.Call(arguments=(stan.Name(name), *_), conditional=True))
        ) if name in data and not np.size(data[name]):
            return ()
        case stan.Scope(body):
            return body
    return (statement,)


def _value(expression: stan.Expression | None, data: Values) -> Any:
    """That of a simple condition on the data, and otherwise None."""
    match expression:
        case stan.Name(name) if name in data and not np.ndim(data[name]):
            return data[name]
        case stan.Literal(text) if text.isdigit():
            return int(text)
        case stan.Unary("!", operand):
            value = _value(operand, data)
            return None if value is None else not value
        case stan.Binary(left, symbol, right) if symbol in _OPERATORS:
            first, second = _value(left, data), _value(right, data)
            if first is not None and second is not None:
                return _OPERATORS[symbol](first, second)
    return None
