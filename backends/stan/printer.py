"""From a syntax tree to Stan's text."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sbcray.backends.stan import syntax as stan

_BLOCKS = (
    "functions",
    "data",
    "transformed data",
    "parameters",
    "transformed parameters",
    "model",
    "generated quantities",
)
_PREFIX = stan.PRECEDENCE["prefix"]
_POWER = stan.PRECEDENCE["^"]
_POSTFIX = _POWER + 1


class Line(NamedTuple):
    """`place` is that of the statement which it is a part of."""

    text: str
    place: stan.Place | None = None


def program_lines(blocks: stan.Blocks) -> list[Line]:
    names = sorted(blocks, key=_BLOCKS.index)
    return [line for name in names for line in _braced(name, blocks[name])]


def statement_text(statement: stan.Statement) -> str:
    return "\n".join(line.text for line in _placed_lines(statement))


def expression_text(expression: stan.Expression) -> str:
    return _text(expression)


def _placed_lines(statement: stan.Statement) -> Iterator[Line]:
    for line in _lines(statement):
        text, place = Line(line) if isinstance(line, str) else line
        yield Line(text, place or statement.place)


def _lines(statement: stan.Statement) -> Iterator[str | Line]:
    match statement:
        case stan.Declaration(kind, name, value):
            yield f"{_type(kind)} {name}{' = ' if value else ''}{_text(value)};"
        case stan.Assignment(left, operator, value):
            yield f"{_text(left)} {operator} {_text(value)};"
        case stan.Distribution(variate, family, arguments, limits):
            truncation = f" T[{_text(limits.first)}, {_text(limits.last)}]" if limits else ""
            yield f"{_text(variate)} ~ {family}({_commas(arguments)}){truncation};"
        case stan.CallStatement(call):
            yield f"{_text(call)};"
        case stan.Jump(keyword, value):
            yield f"{keyword} {_text(value)};" if value else f"{keyword};"
        case stan.If():
            yield from _branches(statement)
        case stan.For(variable, over, body):
            yield from _braced(f"for ({variable} in {_text(over)})", body)
        case stan.While(condition, body):
            yield from _braced(f"while ({_text(condition)})", body)
        case stan.Scope(body, profile):
            yield from _braced(f"profile({profile})" if profile else "", body)
        case stan.Function(returns, name, arguments, definition):
            signature = f"{_type(returns)} {name}({', '.join(map(_argument, arguments))})"
            yield from [f"{signature};"] if definition is None else _braced(signature, definition)
        case _:
            raise TypeError(f"{statement!r} is not a Stan statement.")


def _braced(heading: str, body: stan.Body) -> list[Line]:
    inner = [line for statement in body for line in _placed_lines(statement)]
    indented = [Line(f"  {text}", place) for text, place in inner]
    return [Line(f"{heading} {{".lstrip()), *indented, Line("}")]


def _branches(branch: stan.If) -> list[Line]:
    lines = _braced(f"if ({_text(branch.condition)})", branch.body)
    while len(branch.otherwise) == 1 and isinstance(branch.otherwise[0], stan.If):
        branch = branch.otherwise[0]
        lines[-1:] = _braced(f"}} else if ({_text(branch.condition)})", branch.body)
    if branch.otherwise:
        lines[-1:] = _braced("} else", branch.otherwise)
    return lines


def _argument(argument: stan.Argument) -> str:
    return f"{'data ' * argument.data_only}{_type(argument.type)} {argument.name}"


def _type(kind: stan.Type) -> str:
    text = kind.name
    if kind.members:
        text += _tuple([_type(member) for member in kind.members])
    if kind.bounds:
        # A comparison there would close the angle brackets.
        bounds = [f"{name}={_text(value, stan.PRECEDENCE['+'])}" for name, value in kind.bounds]
        text += f"<{', '.join(bounds)}>"
    if kind.sizes:
        text += f"[{_commas(kind.sizes)}]"
    if not kind.dimensions:
        return text
    if isinstance(kind.dimensions[0], stan.Range):
        return f"array[{',' * (len(kind.dimensions) - 1)}] {text}"
    return f"array[{_commas(kind.dimensions)}] {text}"


def _text(expression: stan.Expression | None, least: int = 0) -> str:
    """In parentheses, if it binds more loosely than the precedence `least`."""
    if expression is None:
        return ""
    text = _bare(expression)
    return f"({text})" if _precedence(expression) < least else text


def _precedence(expression: stan.Expression) -> int:
    match expression:
        case stan.Ternary():
            return 0
        case stan.Binary(operator=operator):
            return stan.PRECEDENCE[operator]
        case stan.Unary("-" | "+" | "!"):
            return _PREFIX
    return _POSTFIX


def _bare(expression: stan.Expression) -> str:
    match expression:
        case stan.Name(text) | stan.Literal(text):
            return text
        case stan.Call(function, (first, *rest), conditional=True):
            return f"{function}({_text(first)} | {_commas(rest)})"
        case stan.Call(function, arguments):
            return f"{function}({_commas(arguments)})"
        case stan.Unary("'", operand):
            return f"{_text(operand, _POSTFIX)}'"
        case stan.Unary(operator, operand):
            return operator + _text(operand, _PREFIX)
        case stan.Binary(left, "^" | ".^" as operator, right):
            return f"{_text(left, _POSTFIX)} {operator} {_text(right, _PREFIX)}"
        case stan.Binary():
            return _operations(expression)
        case stan.Ternary(condition, then, otherwise):
            return f"{_text(condition, 1)} ? {_text(then, 1)} : {_text(otherwise)}"
        case stan.Range(first, last):
            return f"{_text(first, 1)}:{_text(last, 1)}"
        case stan.Indexed(stan.Unary("'") as base, indices):
            return f"({_text(base)})[{_commas(indices)}]"
        case stan.Indexed(base, indices):
            return f"{_text(base, _POSTFIX)}[{_commas(indices)}]"
        case stan.Member(base, number):
            return f"{_text(base, _POSTFIX)}.{number}"
        case stan.Container("()", items):
            return _tuple([_text(item) for item in items])
        case stan.Container(brackets, items):
            return brackets[0] + _commas(items) + brackets[1]
    raise TypeError(f"{expression!r} is not a Stan expression.")


def _operations(last: stan.Binary) -> str:
    """In a loop, since a generated program may sum more terms than Python can recurse through."""
    level = _precedence(last)
    left: stan.Expression = last
    text = ""
    while isinstance(left, stan.Binary) and _precedence(left) == level:
        text = f" {left.operator} {_text(left.right, level + 1)}{text}"
        left = left.left
    return _text(left, level) + text


def _commas(expressions: Iterable[stan.Expression]) -> str:
    return ", ".join(map(_text, expressions))


def _tuple(members: list[str]) -> str:
    return f"({', '.join(members)}{',' * (len(members) == 1)})"
