"""The shapes of expressions, and the elements of those that are vectorised.

A wrong guess at a shape gives code that stanc refuses, and so never a wrong draw.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import ONE, expression

_RETURNING = {
    "real": """sum prod mean sd variance min max dot_product dot_self log_sum_exp log_mix norm1
        norm2 distance squared_distance determinant log_determinant trace size rows cols
        num_elements""",
    "vector": """to_vector rep_vector col sub_col diagonal softmax log_softmax rows_dot_product
        rows_dot_self linspaced_vector zeros_vector ones_vector one_hot_vector uniform_simplex
        csr_matrix_times_vector eigenvalues_sym""",
    "row_vector": """to_row_vector rep_row_vector row sub_row columns_dot_product columns_dot_self
        linspaced_row_vector zeros_row_vector ones_row_vector""",
    "matrix": """to_matrix rep_matrix diag_matrix identity_matrix diag_pre_multiply
        diag_post_multiply gp_exp_quad_cov gp_matern32_cov gp_matern52_cov gp_exponential_cov
        gp_dot_prod_cov gp_periodic_cov""",
}
_KINDS = {function: kind for kind, text in _RETURNING.items() for function in text.split()}
_ELEMENTWISE = """log exp sqrt square inv inv_sqrt inv_square logit inv_logit log1p log1m log10 log2
    expm1 log1p_exp Phi Phi_approx inv_Phi inv_cloglog abs tanh""".split()  # noqa: SIM905
_FLATTENING = "to_vector", "to_row_vector", "to_array_1d"
RESHAPING = *_FLATTENING, "transpose"
PICKING = *RESHAPING, "to_matrix", "col", "row", "head", "tail", "segment", "diagonal"
_AXES = {"vector": 1, "row_vector": 1, "matrix": 2}
_TRANSPOSED = {"vector": "row_vector", "row_vector": "vector"}
_PRODUCTS = {
    ("row_vector", "vector"): "real",
    ("matrix", "vector"): "vector",
    ("row_vector", "matrix"): "row_vector",
    ("vector", "row_vector"): "matrix",
}


class Shape(NamedTuple):
    """An array with `dimensions` axes of elements of a `kind`. An integer counts as real."""

    kind: str = "real"
    dimensions: int = 0

    @classmethod
    def of(cls, declared: stan.Type) -> "Shape":
        kind = declared.unconstrained().name
        return cls(kind if kind in _AXES else "real", len(declared.dimensions))

    @property
    def axes(self) -> int:
        return self.dimensions + _AXES.get(self.kind, 0)


class Shapes:
    """`types` has the variables in scope, and what the user's functions return."""

    def __init__(self, types: dict[str, stan.Type]) -> None:
        self.types = types

    def within(self, body: Iterable[stan.Node]) -> "Shapes":
        """With the variables that these statements declare."""
        own = {node.name: node.type for node in body if isinstance(node, stan.Declaration)}
        return Shapes(self.types | own)

    def of(self, value: stan.Expression) -> Shape:
        match value:
            case stan.Name(name) | stan.Call(name) if name in self.types:
                return Shape.of(self.types[name])
            case stan.Unary("'", operand) | stan.Call("transpose", (operand,)):
                kind = self.of(operand).kind
                return Shape(_TRANSPOSED.get(kind, kind))
            case stan.Unary(_, operand) | stan.Ternary(then=operand):
                return self.of(operand)
            case stan.Binary(left, operator, right):
                shapes = self.of(left), self.of(right)
                product = _PRODUCTS.get((shapes[0].kind, shapes[1].kind))
                is_product = product and operator in ("*", "/", "\\")
                return Shape(str(product)) if is_product else max(shapes, key=lambda s: s.axes)
            case stan.Indexed(base, indices):
                return self._indexed(self.of(base), indices)
            case stan.Container("{}", (first, *_)):
                return Shape(self.of(first).kind, self.of(first).dimensions + 1)
            case stan.Container("[]", items):
                return Shape("matrix" if items and self.of(items[0]).axes else "row_vector")
            case stan.Call():
                return self._returned(value)
        return Shape()

    def _returned(self, call: stan.Call) -> Shape:
        if call.conditional or call.function in _KINDS:
            return Shape(_KINDS.get(call.function, "real"))
        shapes = [self.of(argument) for argument in call.arguments]
        widest = max(shapes, key=lambda shape: shape.axes, default=Shape())
        match call.function:
            case "rep_array":
                return Shape(shapes[0].kind, shapes[0].dimensions + len(shapes) - 1)
            case "to_array_1d" | "linspaced_array":
                return Shape("real", 1)
            case "append_row" if widest.kind != "vector":
                return Shape("matrix")
            case "append_col" if widest.kind != "row_vector":
                return Shape("matrix")
            case "quad_form" | "quad_form_sym" if shapes[1].axes == 1:
                return Shape()
        return widest

    def _indexed(self, base: Shape, indices: tuple[stan.Expression, ...]) -> Shape:
        kept = [self.is_multiple(index) for index in indices]
        kept += [True] * (base.axes - len(kept))
        inner = tuple(kept[base.dimensions :])
        kinds = {(True, True): "matrix", (True, False): "vector", (False, True): "row_vector"}
        kind = base.kind if inner == (True,) else kinds.get(inner, "real")  # type: ignore[arg-type]
        return Shape(kind, sum(kept[: base.dimensions]))

    def is_multiple(self, index: stan.Expression) -> bool:
        return isinstance(index, stan.Range) or self.of(index).axes > 0

    def size(self, value: stan.Expression, axis: int = 0) -> stan.Expression:
        """As it was declared, where that is at hand."""
        match value:
            case stan.Name(name) if name in self.types:
                kind = self.types[name].unconstrained()
                return (kind.dimensions + kind.sizes)[axis]
            case stan.Indexed(base, indices) if not any(map(self.is_multiple, indices)):
                return self.size(base, axis + len(indices))
            case stan.Indexed(_, (stan.Range(stan.Expression() as first, last), *_)) if (
                last and not axis
            ):
                return last if first == ONE else expression("b - a + 1", a=first, b=last)
        if self.of(value).kind == "matrix" and not self.of(value).dimensions:
            return stan.Call(("rows", "cols")[axis], (value,))
        return expression(f"dims(x)[{axis + 1}]" if axis else "size(x)", x=value)

    def element(
        self,
        value: stan.Expression,
        at: stan.Expression,
        stored: Callable[[stan.Expression], stan.Expression] = lambda whole: whole,
    ) -> stan.Expression:
        """Along the first axis. A scalar is its own element.

        `stored` gives a name to a part that can only be computed whole.
        """

        def of(part: stan.Expression, index: stan.Expression = at) -> stan.Expression:
            return self.element(part, index, stored)

        if not self.of(value).axes:
            return value
        match value:
            case stan.Name():
                return stan.Indexed(value, (at,))
            case stan.Indexed(base, indices) if isinstance(base, stan.Name | stan.Indexed):
                return stan.Indexed(base, self._narrowed(indices, at))
            case _ if self.of(value).axes > 1:
                return stan.Indexed(value, (at,))
            case stan.Unary("'", operand) | stan.Call("transpose", (operand,)):
                return of(operand)
            case stan.Unary(operator, operand):
                return stan.Unary(operator, of(operand))
            case stan.Binary(left, operator, right) if self._is_elementwise(value):
                is_promoted = "/" in operator and any(map(_promotes, stan.walk(value)))
                first = expression("1.0 * x", x=of(left)) if is_promoted else of(left)
                return stan.Binary(first, operator.lstrip("."), of(right))
            case stan.Call(function, (operand,)) if function in _ELEMENTWISE:
                return stan.Call(function, (of(operand),))
            case stan.Call(function, (whole,)) if function in _FLATTENING:
                if self.of(whole).axes == 1:
                    return of(whole)
                if self.of(whole) == Shape("matrix") and not isinstance(whole, stan.Call):
                    by_column = "x[(i - 1) % rows + 1, (i - 1) %/% rows + 1]"
                    return expression(by_column, x=whole, i=at, rows=self.size(whole))
            case stan.Call("rep_vector" | "rep_row_vector" | "rep_array", (scalar, _)):
                return scalar
            case stan.Call("col", (whole, column)):
                return stan.Indexed(whole, (at, column))
            case stan.Call("row", (whole, row)):
                return stan.Indexed(whole, (row, at))
            case stan.Call("head", (whole, _)):
                return of(whole)
            case stan.Call("segment", (whole, first, _)):
                return of(whole, _counted_from(first, at))
            case stan.Call("tail", (whole, length)):
                return of(whole, expression("n - k + i", n=self.size(whole), k=length, i=at))
            case stan.Call("append_row" | "append_col" | "append_array", (first, rest)):
                length = self.size(first) if self.of(first).axes else ONE
                later = of(rest, stan.Binary(at, "-", length))
                return stan.Ternary(stan.Binary(at, "<=", length), of(first), later)
        return stan.Indexed(stored(value), (at,))

    def _is_elementwise(self, operation: stan.Binary) -> bool:
        axes = self.of(operation.left).axes, self.of(operation.right).axes
        return operation.operator not in ("*", "/", "\\") or 0 in axes

    def _narrowed(
        self, indices: tuple[stan.Expression, ...], at: stan.Expression
    ) -> tuple[stan.Expression, ...]:
        for place, index in enumerate(indices):
            if self.is_multiple(index):
                is_range = isinstance(index, stan.Range)
                first = getattr(index, "first", None) or ONE
                single = _counted_from(first, at) if is_range else self.element(index, at)
                return (*indices[:place], single, *indices[place + 1 :])
        return (*indices, at)


def picked_from(value: stan.Expression) -> stan.Expression:
    """What a value is made from, by picking and rearranging elements."""
    match value:
        case stan.Indexed(whole) | stan.Unary("'", whole):
            return picked_from(whole)
        case stan.Call(function, (whole, *_)) if function in PICKING:
            return picked_from(whole)
    return value


def _promotes(node: stan.Node) -> bool:
    """Whether it may make reals of integers, which its elements would then be divided as."""
    return isinstance(node, stan.Call) and node.function.startswith(("to_", "rep_", "append_"))


def _counted_from(first: stan.Expression, at: stan.Expression) -> stan.Expression:
    if first == ONE:
        return at
    if isinstance(first, stan.Literal):
        return stan.Binary(at, "+", stan.Literal(str(int(first.text) - 1)))
    return expression("first + i - 1", first=first, i=at)
