"""Writing small pieces of Stan, and asking what they read."""

from dataclasses import replace
from functools import lru_cache
from itertools import count

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.printer import expression_text, statement_text
from sbcray.errors import SBCError, near

ZERO, ONE = stan.Literal("0"), stan.Literal("1")


class Underivable(SBCError):
    """A statement stands for no draw that sbcray can make."""

    def __init__(self, statement: stan.Statement, reason: str, advice: str = "") -> None:
        advice = advice or "Write a simulator in Stan or Python, and check against that."
        super().__init__(f"No simulator can be derived. {about(statement, reason)} {advice}")


class NoPriorPredictive(SBCError):
    """Only posterior SBC can check the program. `reason` is a sentence."""

    def __init__(self, statement: stan.Statement, reason: str) -> None:
        self.reason = about(statement, reason)
        super().__init__(
            f"The program cannot be simulated from its prior. {self.reason} Mend that, or check it "
            "around the data with Posterior."
        )


class NotForward(Exception):
    """The prior is no sequence of draws, because of this statement."""

    def __init__(self, statement: stan.Statement, reason: str) -> None:
        super().__init__(about(statement, reason))


def about(statement: stan.Statement, reason: str) -> str:
    """A sentence that starts with the statement's place and text."""
    file, line = statement.place or ("the program", 1)
    text = statement_text(statement).partition("\n")[0].removesuffix(" {").removesuffix(";")
    return f"At {near(file)}, line {line}, `{text}` {reason}."


def statements(template: str, **parts: stan.Expression | stan.Body | str) -> stan.Body:
    """With the parts in place of the names that they are given by.

    A text renames a variable, and a body takes the place of a call such as ``body();``.
    """

    def filled(node: stan.Node) -> stan.Node | None:
        match node:
            case stan.Name(name) if name in parts:
                part = parts[name]
                assert not isinstance(part, tuple)
                return stan.Name(part) if isinstance(part, str) else part
            case stan.Declaration(name=name) if name in parts:
                kind, value = stan.substituted((node.type, node.value), filled)
                return stan.Declaration(kind, str(parts[name]), value)
        return None

    def spliced(node: stan.Statement) -> stan.Body:
        body = parts.get(node.call.function) if isinstance(node, stan.CallStatement) else None
        return body if isinstance(body, tuple) else (node,)

    return stan.rewritten(stan.substituted(_parsed(template), filled), spliced)


@lru_cache(maxsize=512)
def _parsed(text: str) -> stan.Body:
    from sbcray.backends.stan.parser import parse  # which a worker need not load

    body = parse(f"model {{ {text} }}", [stan.Place("", 0)] * (text.count("\n") + 1))["model"]
    return stan.rewritten(body, lambda node: [replace(node, place=None)])


def expression(template: str, **parts: stan.Expression | str) -> stan.Expression:
    [assignment] = statements(f"result = {template};", **parts)
    assert isinstance(assignment, stan.Assignment)
    return assignment.value


def number(value: stan.Expression | None) -> float | None:
    """That of a literal, with its sign."""
    try:
        # A variable may be named `inf` or `nan`, which Python would read as a number.
        return None if value is None or stan.names_in(value) else float(expression_text(value))
    except ValueError:
        return None


def zeros(name: str, kind: stan.Type) -> stan.Declaration:
    kind = kind.unconstrained()
    value: stan.Expression = ZERO if kind.name == "int" else stan.Literal("0.0")
    if kind.sizes:
        value = stan.Call(f"rep_{kind.name}", (value, *kind.sizes))
    for size in reversed(kind.dimensions):
        value = stan.Call("rep_array", (value, size))
    return stan.Declaration(kind, name, value)


class Names:
    """Names that a program does not use."""

    def __init__(self, blocks: stan.Blocks) -> None:
        nodes = list(stan.walk(tuple(blocks.values())))
        self._taken = {getattr(node, key, "") for node in nodes for key in ("name", "variable")}

    def unused(self, name: str) -> str:
        """The same each time, for a variable whose scope holds no other of its kind."""
        numbered = (f"{name}{suffix if suffix > 1 else ''}" for suffix in count(1))
        return next(name for name in numbered if name not in self._taken)

    def new(self, name: str) -> str:
        name = self.unused(name)
        self._taken.add(name)
        return name
