"""From Stan's text to its syntax tree.

The grammar takes more than Stan does, since stanc has judged a program before it comes here. That
keeps it small, and its tables quick to build. So does leaving precedence to `_grouped`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any

import lark

from sbcray.backends.stan import syntax as stan
from sbcray.errors import SBCError

_GRAMMAR = r"""
start: block*
block: BLOCK "{" statements "}"
statements: statement*

statement: type variable ("," variable)* ";"                        -> declaration
    | type NAME "(" arguments ")" statement                         -> function
    | expression ASSIGN expression ";"                              -> assignment
    | expression "~" NAME "(" items ")" [truncation] ";"            -> distribution
    | expression ";"                                                -> call_statement
    | JUMP optional ";"                                             -> jump
    | "if" "(" expression ")" statement ["else" statement]          -> if_else
    | "for" "(" NAME "in" index ")" statement                       -> for_loop
    | "while" "(" expression ")" statement                          -> while_loop
    | "profile" "(" STRING ")" "{" statements "}"                   -> profile
    | "{" statements "}"                                            -> scope
    | ";"                                                           -> nothing
variable: NAME [ASSIGN expression]
arguments: (argument ("," argument)*)?
argument: [DATA] type NAME
truncation: "T" "[" optional "," optional "]"

?type: element | "array" indices element                            -> array_type
element: TYPE [bounds] [indices]
    | "tuple" "(" type ("," type?)* ")"                             -> tuple_type
bounds: "<" bound ("," bound)* GREATER
bound: NAME ASSIGN arithmetic

?expression: logic | logic "?" expression ":" expression            -> ternary
?logic: arithmetic ((LOGICAL | GREATER) arithmetic)*                -> operations
?arithmetic: factor ((SIGN | PRODUCT) factor)*                      -> operations
?factor: term
    | term POWER factor                                             -> operations
    | (SIGN | NOT) factor                                           -> prefix
?term: NAME                                                         -> name
    | (NUMBER | STRING)                                             -> literal
    | NAME "(" items ")"                                            -> call
    | NAME "(" expression "|" items ")"                             -> conditional_call
    | "(" expression ")"
    | "(" expression "," items ")"                                  -> tuple_of
    | "{" expression ("," expression)* "}"                          -> array_of
    | "[" items "]"                                                 -> row_of
    | term indices                                                  -> indexed
    | term MEMBER                                                   -> member
    | term "'"                                                      -> transposed
items: (expression ("," expression)*)?
indices: "[" index ("," index)* "]"
index: optional | optional ":" optional                             -> index_range
optional: expression?

BLOCK: /functions|(transformed\s+)?(data|parameters)|model|generated\s+quantities/
TYPE.2: /(void|int|real|complex|(complex_)?(vector|row_vector|matrix)|(positive_)?ordered|simplex
    |unit_vector|sum_to_zero_(vector|matrix)|cholesky_factor_(corr|cov)|(corr|cov)_matrix
    |(row|column)_stochastic_matrix)\b/x
JUMP.2: /(break|continue|return)\b/
DATA: "data"
NAME: /[A-Za-z]\w*/
NUMBER: /(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d[\d_]*)?i?/
MEMBER: /\.\d+/
STRING: /"[^"\n]*"/
ASSIGN.3: /([-+*\/]|\.[*\/])?=(?!=)/
LOGICAL.2: /\|\||&&|[=!<>]=|</
GREATER: ">"
SIGN: /[-+]/
NOT: "!"
PRODUCT: /%\/%|\.?[*\/]|[%\\]/
POWER: /\.?\^/
SKIPPED.4: /\s+|\/\/[^\n]*|\/\*.*?\*\//s
%ignore SKIPPED
"""


def parse(text: str, places: Sequence[stan.Place]) -> stan.Blocks:
    """The tree of a program that stanc accepts. `places` says where each line came from."""
    try:
        tree = _parser().parse(text)
    except lark.UnexpectedInput as error:
        file, line = places[max(error.line, 1) - 1]
        raise SBCError(
            f"sbcray cannot read the Stan code at {file}, line {line}. If stanc accepts it, "
            f"please report this:\n{error.get_context(text)}"
        ) from None
    built: dict[int, Any] = {}
    for node in tree.iter_subtrees():  # children first, with no recursion to limit the depth
        parts = [built[id(c)] if isinstance(c, lark.Tree) else c and str(c) for c in node.children]
        if node.data in _STATEMENTS:
            place = places[node.meta.line - 1]
            statements = _STATEMENTS[node.data](*parts)
            built[id(node)] = tuple(replace(statement, place=place) for statement in statements)
        else:
            built[id(node)] = _PARTS[node.data](*parts)
    return dict(built[id(tree)])


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr", propagate_positions=True)


def _grouped(*parts: Any) -> stan.Expression:
    """Operands with operators between them, grouped by precedence and then from the left."""
    operands: list[stan.Expression] = [parts[0]]
    operators: list[str] = []

    def join_down_to(level: int) -> None:
        while operators and stan.PRECEDENCE[operators[-1]] >= level:
            right = operands.pop()
            operands[-1] = stan.Binary(operands[-1], operators.pop(), right)

    for operator, operand in zip(parts[1::2], parts[2::2], strict=True):
        join_down_to(stan.PRECEDENCE[operator])
        operators.append(operator)
        operands.append(operand)
    join_down_to(0)
    return operands[0]


def _unbraced(body: stan.Body | None) -> stan.Body:
    match body:
        case (stan.Scope(inner, profile=None),):
            return inner
    return body or ()


def _declarations(kind: stan.Type, *variables: Any) -> list[stan.Statement]:
    return [stan.Declaration(kind, name, value) for name, _, value in variables]


def _function(returns: stan.Type, name: str, arguments: Any, body: Any) -> list[stan.Statement]:
    return [stan.Function(returns, name, arguments, _unbraced(body) if body else None)]


def _listed(*parts: Any) -> tuple[Any, ...]:
    return parts


# What each of the grammar's rules builds from its parts.
_STATEMENTS: dict[str, Callable[..., list[stan.Statement]]] = {
    "declaration": _declarations,
    "function": _function,
    "assignment": lambda *parts: [stan.Assignment(*parts)],
    "distribution": lambda *parts: [stan.Distribution(*parts)],
    "call_statement": lambda call: [stan.CallStatement(call)],
    "jump": lambda keyword, value: [stan.Jump(keyword, value)],
    "if_else": lambda condition, *bodies: [stan.If(condition, *map(_unbraced, bodies))],
    "for_loop": lambda name, over, body: [stan.For(name, over, _unbraced(body))],
    "while_loop": lambda condition, body: [stan.While(condition, _unbraced(body))],
    "profile": lambda name, body: [stan.Scope(body, name)],
    "scope": lambda body: [stan.Scope(body)],
    "nothing": list,
}
_PARTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["start", "variable", "arguments", "items", "indices"], _listed),
    "bounds": lambda *parts: parts[:-1],
    "block": lambda name, body: (" ".join(name.split()), body),
    "statements": lambda *bodies: tuple(chain(*bodies)),
    "argument": lambda data, kind, name: stan.Argument(kind, name, data_only=bool(data)),
    "truncation": stan.Range,
    "array_type": lambda dimensions, element: replace(element, dimensions=dimensions),
    "element": lambda name, bounds, sizes: stan.Type(name, bounds or (), sizes or ()),
    "tuple_type": lambda *members: stan.Type("tuple", members=members),
    "bound": lambda name, _, value: (name, value),
    "ternary": stan.Ternary,
    "operations": _grouped,
    "prefix": stan.Unary,
    "name": stan.Name,
    "literal": stan.Literal,
    "call": stan.Call,
    "conditional_call": lambda name, first, rest: stan.Call(name, (first, *rest), conditional=True),
    "tuple_of": lambda first, rest: stan.Container("()", (first, *rest)),
    "array_of": lambda *items: stan.Container("{}", items),
    "row_of": lambda items: stan.Container("[]", items),
    "indexed": stan.Indexed,
    "member": lambda base, number: stan.Member(base, int(number[1:])),
    "transposed": lambda operand: stan.Unary("'", operand),
    "index": lambda index: index or stan.Range(None, None),
    "index_range": stan.Range,
    "optional": lambda expression=None: expression,
}
