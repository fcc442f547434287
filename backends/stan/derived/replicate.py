"""Programs for posterior SBC: one draws a replicate of the data, and one fits both.

Each replicated response has the distribution that its statement gives it at the observed data. So
sizes, covariates, constants that were computed from the data, and a series' past all stay as they
were observed, and the parameters mean what they did.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import Underivable, statements, zeros
from sbcray.backends.stan.derived.cuts import cut, local, program_of
from sbcray.backends.stan.derived.nodes import Draw, Term
from sbcray.backends.stan.derived.reading import Reading
from sbcray.backends.stan.derived.sums import distribution_of
from sbcray.backends.stan.derived.writing import NO_LIMITS, code_of, moved
from sbcray.backends.stan.program import StanProgram

REPLICATE = "_replicate"
TALLY = "_tally"

# The embedded Stan unrolls loops outside a `while`, which for a tally takes quadratic time.
_ONCE = "{ int turns = 0; while (turns < 1) { turns += 1; body(); } }"


def replicating(reading: Reading, responses: list[str]) -> StanProgram:
    """It has the parameters, and generates a replicate of each response."""

    def code(draw: Draw) -> stan.Body:
        name = draw.solution.name
        kind = reading.declared[name].type
        return code_of(draw, name + REPLICATE, name, kind, NO_LIMITS, reading.names)

    replicates = {name: zeros(name + REPLICATE, _type(reading, name)) for name in responses}
    return _generating(reading, replicates, code)


def tallying(reading: Reading, names: list[str]) -> StanProgram:
    """It generates how many times each element of these variables is drawn."""

    def code(draw: Draw) -> stan.Body:
        element = moved(draw.solution.element, draw.solution.name + TALLY)
        if not draw.shape.dimensions:
            return statements("x = x + 1;", x=element)
        if draw.shape.axes == 1:
            return statements("x = to_array_1d(to_vector(x) + 1);", x=element)
        return ()

    tallies = {}
    for name in names:
        kind = reading.declared[name].type
        kind = replace(kind, name="real") if kind.name == "int" else kind
        tallies[name] = zeros(name + TALLY, kind)
    return _generating(reading, tallies, code, _ONCE)


def _generating(
    reading: Reading,
    outputs: dict[str, stan.Declaration],
    code: Callable[[Draw], stan.Body],
    frame: str = "body();",
) -> StanProgram:
    source, wanted = reading.program, [variable.name for variable in outputs.values()]
    body = cut(reading.body, lambda term: term.drawing(outputs, code), wanted=wanted)
    body = statements(frame, body=local(body), turns=reading.names.unused("turns"))
    generated = (*outputs.values(), *body)
    blocks = {"parameters": source.blocks["parameters"], "generated quantities": generated}
    for name in ("transformed data", "data"):  # a response may be missing, where it is not read
        read = stan.names_in(tuple(blocks.values()))
        blocks[name] = cut(source.blocks.get(name, ()), wanted=read)
    return program_of(source, blocks)


def doubled(reading: Reading, shapes: Mapping[str, tuple[int, ...]]) -> StanProgram:
    """The program with the likelihood of these responses' replicates too."""
    source, replicates = reading.program, []
    for name, shape in shapes.items():
        kind = _type(reading, name)
        sizes = tuple(stan.Literal(str(size)) for size in shape)
        outer = len(kind.dimensions)
        kind = replace(kind, dimensions=sizes[:outer], sizes=sizes[outer:])
        replicates.append(stan.Declaration(kind, name + REPLICATE))

    def again(term: Term) -> stan.Body:
        if reading.is_jacobian_of(term, shapes):
            return term.stated
        return _twin(term, set(shapes)) if term.names & shapes.keys() else ()

    second = cut(reading.body, again, known=source.declared("transformed parameters"))
    blocks = {name: body for name, body in source.blocks.items() if name != "generated quantities"}
    blocks["data"] = (*blocks.get("data", ()), *replicates)
    blocks["model"] = local(blocks.get("model", ())) + local(second)
    return StanProgram.of(blocks)


def _twin(term: Term, responses: set[str]) -> stan.Body:
    """The term's density for the replicate: in its own words, where they name the response."""

    def replicated(element: stan.Expression) -> stan.Expression:
        return moved(element, f"{stan.root_of(element)}{REPLICATE}")

    def of_draw(draw: Draw) -> stan.Body:
        change = {draw.solution.element: replicated(draw.solution.element)}
        if draw.mass:
            return stan.with_parts(term.stated, change)
        return (replace(draw.law, variate=stan.with_parts(draw.law.variate, change)),)

    def of_density(node: stan.Node) -> stan.Node | None:
        law = distribution_of(node)
        if law is None:
            return None
        variate = stan.substituted(law.variate, of_variate)
        if isinstance(node, stan.Call):
            return replace(node, arguments=(variate, *law.arguments))
        return replace(law, variate=variate)

    def of_variate(node: stan.Node) -> stan.Node | None:
        if isinstance(node, stan.Name | stan.Indexed) and stan.root_of(node):
            return replicated(node) if stan.root_of(node) in term.names & responses else node
        return None

    stated = stan.substituted(term.stated, of_density)
    is_direct = stated != term.stated and term.names <= responses
    if is_direct and not any(draw.mass for draw in term.draws):
        return stated
    if term.is_mixture:
        raise Underivable(term.written, "is a mixture whose responses have no replicate")
    return term.drawing(responses, of_draw)


def _type(reading: Reading, name: str) -> stan.Type:
    """A replicate has no bounds, and is real wherever its distribution is."""
    kind = reading.declared[name].type.unconstrained()
    draws = [draw for term in reading.terms_of(name) for draw in term.draws]
    is_real = any(draw.variate == "r" and draw.solution.name == name for draw in draws)
    return replace(kind, name="real") if kind.name == "int" and is_real else kind
