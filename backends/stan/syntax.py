"""The syntax tree of a Stan program, and how to search and change it.

Nodes are immutable, and equal wherever they stand. Parentheses, and braces round a body, are not
kept: the printer puts in those that are needed.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar, cast, dataclass_transform

_LOOSEST_FIRST = "||", "&&", "== !=", "< <= > >=", "+ -", "* / % .* ./", "\\ %/%", "prefix", "^ .^"
PRECEDENCE = {
    operator: level
    for level, operators in enumerate(_LOOSEST_FIRST, start=1)
    for operator in operators.split()
}
_VECTORS = "simplex", "ordered", "positive_ordered", "unit_vector", "sum_to_zero_vector"
_BOUNDED = "simplex", "unit_vector", "corr_matrix", "cholesky_factor_corr"
_SIZES = "size", "rows", "cols", "num_elements", "dims"


class Place(NamedTuple):
    file: str
    line: int


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Node:
    """Any part of a program. Each kind is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class Expression(Node):
    pass


class Name(Expression):
    name: str


class Literal(Expression):
    """A number or a string, as it was written."""

    text: str


class Call(Expression):
    """`conditional` says that a bar follows the first argument, as in ``normal_lpdf(y | 0, 1)``."""

    function: str
    arguments: tuple[Expression, ...]
    conditional: bool = False


class Unary(Expression):
    """A sign, ``!``, or the ``'`` that transposes."""

    operator: str
    operand: Expression


class Binary(Expression):
    left: Expression
    operator: str
    right: Expression


class Ternary(Expression):
    condition: Expression
    then: Expression
    otherwise: Expression


class Range(Expression):
    """``first:last``, as an index or in a loop. An index may lack either end, or both."""

    first: Expression | None
    last: Expression | None


class Indexed(Expression):
    base: Expression
    indices: tuple[Expression, ...]


class Member(Expression):
    """A member of a tuple, counted from 1."""

    base: Expression
    number: int


class Container(Expression):
    """By its `brackets`: an array ``{}``, a row vector or matrix ``[]``, or a tuple ``()``."""

    brackets: str
    items: tuple[Expression, ...]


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

    def unconstrained(self) -> "Type":
        """The type that a local variable would have."""
        if self.name in _VECTORS:
            return replace(self, name="vector", bounds=())
        if self.name.endswith(("_matrix", "_corr", "_cov")):
            return replace(self, name="matrix", bounds=(), sizes=(self.sizes * 2)[:2])
        return replace(self, bounds=())

    def is_constrained(self) -> bool:
        return self != self.unconstrained()

    def is_plain(self) -> bool:
        """Whether it has no constraint but its bounds, if it has any."""
        return self.name == self.unconstrained().name

    def is_bounded(self) -> bool:
        """Whether a flat prior on it is proper."""
        return self.name in _BOUNDED or {"lower", "upper"} <= dict(self.bounds).keys()


class Argument(Node):
    type: Type
    name: str
    data_only: bool


class Statement(Node):
    """`place` is where it starts in the user's files. One that sbcray made has none."""

    place: Place | None = field(default=None, compare=False, kw_only=True)


Body = tuple[Statement, ...]


class Declaration(Statement):
    """Of one variable: ``real a, b;`` gives two."""

    type: Type
    name: str
    value: Expression | None = None


class Assignment(Statement):
    """``target += value`` and ``jacobian += value`` are assignments to those names."""

    left: Expression
    operator: str
    value: Expression


class Distribution(Statement):
    """``variate ~ family(arguments) T[truncation]``."""

    variate: Expression
    family: str
    arguments: tuple[Expression, ...]
    truncation: Range | None = None


class CallStatement(Statement):
    """A call for its effect: of a void function, ``print``, ``reject`` or ``fatal_error``."""

    call: Call


class Jump(Statement):
    """``break``, ``continue`` or ``return``."""

    keyword: str
    value: Expression | None = None


class If(Statement):
    condition: Expression
    body: Body
    otherwise: Body = ()


class For(Statement):
    """`over` is a `Range`, or a container."""

    variable: str
    over: Expression
    body: Body


class While(Statement):
    condition: Expression
    body: Body


class Scope(Statement):
    """Statements in braces. `profile` is the quoted name, if they are timed."""

    body: Body
    profile: str | None = None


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


def names_in(root: object) -> list[str]:
    return [node.name for node in all_of(Name, root)]


def values_in(root: object, indices: bool = True, elements: bool = True) -> Iterator[str]:
    """The names whose values are read, and not only their sizes.

    Without `indices`, what only picks an element is left out. Without `elements`, what is indexed.
    """
    match root:
        case Name(name):
            yield name
        case Call(function) if function in _SIZES:
            return
        case Indexed(base) if not indices:
            yield from values_in(base, indices, elements)
        case Indexed(Name(), inner) if not elements:
            yield from values_in(inner, indices, elements)
        case Node():
            yield from values_in(tuple(vars(root).values()), indices, elements)
        case tuple():
            for part in root:
                yield from values_in(part, indices, elements)


def assigned_by(statement: Statement) -> str | None:
    """The variable that a statement declares or changes."""
    match statement:
        case Declaration(name=name) | For(variable=name):
            return name
        case Assignment(left):
            return names_in(left)[0]
    return None


def root_of(value: Expression) -> str | None:
    """The variable that this is, or is a part of."""
    while isinstance(value, Indexed):
        value = value.base
    return value.name if isinstance(value, Name) else None


def bodies(node: Statement) -> dict[str, Body]:
    """Those that it holds and that have statements, by the names of their fields."""
    return {name: body for name in ("body", "otherwise") if (body := getattr(node, name, ()))}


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


def with_parts(root: T, changes: Mapping[Expression, Expression]) -> T:
    kinds = tuple({type(old) for old in changes})
    return substituted(root, lambda n: changes.get(n) if isinstance(n, kinds) else None)


def renamed(root: T, names: Mapping[str, str]) -> T:
    return with_parts(root, {Name(old): Name(new) for old, new in names.items()})


def with_bodies(node: Statement, change: Callable[..., Body], *arguments: Any) -> Statement:
    """With ``change(body, *arguments)`` in place of each body that it holds."""
    changed: Any = {name: change(body, *arguments) for name, body in bodies(node).items()}
    return replace(node, **changed) if changed else node


def rewritten(body: Body, change: Callable[[Statement], Iterable[Statement]]) -> Body:
    """Each statement replaced by the none, one or several that `change` gives, innermost first."""
    return tuple(new for old in body for new in change(with_bodies(old, rewritten, change)))


def adds_density(node: Node) -> bool:
    """Whether this node itself adds to the log density, whatever those inside it do."""
    match node:
        case Distribution() | Assignment(Name("target" | "jacobian"), "+="):
            return True
        case Call(function):
            return function.endswith(("_lp", "_jacobian"))
    return False
