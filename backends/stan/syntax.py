"""The syntax tree of a Stan program.

Nodes are immutable, and equal wherever they stand. Parentheses, and braces round a body, are not
kept: the printer puts in those that are needed.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar, cast

_LOOSEST_FIRST = "||", "&&", "== !=", "< <= > >=", "+ -", "* / % .* ./", "\\ %/%", "prefix", "^ .^"
PRECEDENCE = {
    operator: level
    for level, operators in enumerate(_LOOSEST_FIRST, start=1)
    for operator in operators.split()
}


class Place(NamedTuple):
    file: str
    line: int


class Node:
    """Any part of a program."""


class Expression(Node):
    pass


@dataclass(frozen=True)
class Name(Expression):
    name: str


@dataclass(frozen=True)
class Literal(Expression):
    """A number or a string, as it was written."""

    text: str


@dataclass(frozen=True)
class Call(Expression):
    """`conditional` says that a bar follows the first argument, as in ``normal_lpdf(y | 0, 1)``."""

    function: str
    arguments: tuple[Expression, ...]
    conditional: bool = False


@dataclass(frozen=True)
class Unary(Expression):
    """A sign, ``!``, or the ``'`` that transposes."""

    operator: str
    operand: Expression


@dataclass(frozen=True)
class Binary(Expression):
    left: Expression
    operator: str
    right: Expression


@dataclass(frozen=True)
class Ternary(Expression):
    condition: Expression
    then: Expression
    otherwise: Expression


@dataclass(frozen=True)
class Range(Expression):
    """``first:last``, as an index or in a loop. An index may lack either end, or both."""

    first: Expression | None
    last: Expression | None


@dataclass(frozen=True)
class Indexed(Expression):
    base: Expression
    indices: tuple[Expression, ...]


@dataclass(frozen=True)
class Member(Expression):
    """A member of a tuple, counted from 1."""

    base: Expression
    number: int


@dataclass(frozen=True)
class Container(Expression):
    """By its `brackets`: an array ``{}``, a row vector or matrix ``[]``, or a tuple ``()``."""

    brackets: str
    items: tuple[Expression, ...]


@dataclass(frozen=True)
class Type(Node):
    """``array[dimensions] name<bounds>[sizes]``, or an array of ``tuple(members)``.

    Attributes:
        bounds: Pairs such as ``("lower", 0)``; offsets and multipliers too.
        dimensions: In a function's signature, each is an open `Range`.
    """

    name: str
    bounds: tuple[tuple[str, Expression], ...] = ()
    sizes: tuple[Expression, ...] = ()
    members: tuple["Type", ...] = ()
    dimensions: tuple[Expression, ...] = ()


@dataclass(frozen=True)
class Argument(Node):
    type: Type
    name: str
    data_only: bool


@dataclass(frozen=True)
class Statement(Node):
    """`place` is where it starts in the user's files. One that sbcray made has none."""

    place: Place | None = field(default=None, compare=False, kw_only=True)


Body = tuple[Statement, ...]


@dataclass(frozen=True)
class Declaration(Statement):
    """Of one variable: ``real a, b;`` gives two."""

    type: Type
    name: str
    value: Expression | None = None


@dataclass(frozen=True)
class Assignment(Statement):
    """``target += value`` and ``jacobian += value`` are assignments to those names."""

    left: Expression
    operator: str
    value: Expression


@dataclass(frozen=True)
class Distribution(Statement):
    """``variate ~ family(arguments) T[truncation]``."""

    variate: Expression
    family: str
    arguments: tuple[Expression, ...]
    truncation: Range | None = None


@dataclass(frozen=True)
class CallStatement(Statement):
    """A call for its effect: of a void function, ``print``, ``reject`` or ``fatal_error``."""

    call: Call


@dataclass(frozen=True)
class Jump(Statement):
    """``break``, ``continue`` or ``return``."""

    keyword: str
    value: Expression | None = None


@dataclass(frozen=True)
class If(Statement):
    condition: Expression
    body: Body
    otherwise: Body = ()


@dataclass(frozen=True)
class For(Statement):
    """`over` is a `Range`, or a container."""

    variable: str
    over: Expression
    body: Body


@dataclass(frozen=True)
class While(Statement):
    condition: Expression
    body: Body


@dataclass(frozen=True)
class Scope(Statement):
    """Statements in braces. `profile` is the quoted name, if they are timed."""

    body: Body
    profile: str | None = None


@dataclass(frozen=True)
class Function(Statement):
    """One that is only declared has no body."""

    returns: Type
    name: str
    arguments: tuple[Argument, ...]
    body: Body | None


Blocks = dict[str, Body]
"""A program: the statements of each block that it has, by the block's name."""


def walk(root: object) -> Iterator[Node]:
    """Every node in a node or a tuple of them, in the order of the text."""
    pending = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            yield item
            pending += reversed(vars(item).values())
        elif isinstance(item, tuple):
            pending += reversed(item)


T = TypeVar("T")


def all_of(kind: type[T], root: object) -> list[T]:
    """The nodes of one kind, in the order of the text."""
    return [node for node in walk(root) if isinstance(node, kind)]


def called(root: object) -> set[str]:
    """The functions that are called in it."""
    return {call.function for call in all_of(Call, root)}


def draws(root: object) -> bool:
    """Whether it draws random numbers."""
    return any(function.endswith("_rng") for function in called(root))


def substituted(root: T, change: Callable[[Node], Node | None]) -> T:
    """With each outermost node replaced for which `change` gives another."""
    new: Any = root
    if isinstance(root, Node):
        new = change(root)
        if new is None:
            parts = {name: substituted(part, change) for name, part in vars(root).items()}
            new = type(root)(**parts)
    elif type(root) is tuple:
        new = tuple(substituted(item, change) for item in new)
    return cast(T, new)


def rewritten(body: Body, change: Callable[[Statement], Iterable[Statement]]) -> Body:
    """Each statement replaced by the none, one or several that `change` gives, innermost first."""
    statements: list[Statement] = []
    for statement in body:
        if isinstance(statement, If):
            statement = replace(statement, otherwise=rewritten(statement.otherwise, change))
        if isinstance(statement, If | For | While | Scope | Function) and statement.body:
            statement = replace(statement, body=rewritten(statement.body, change))
        statements += change(statement)
    return tuple(statements)


def adds_density(node: Node) -> bool:
    """Whether this node itself adds to the log density, whatever those inside it do."""
    match node:
        case Distribution() | Assignment(Name("target" | "jacobian"), "+="):
            return True
        case Call(function):
            return function.endswith(("_lp", "_jacobian"))
    return False
