"""Reading, evaluating and rearranging the graph of a PyMC model."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from sbcray.values import Array


@contextmanager
def uncompiled() -> Iterator[None]:
    """Run graphs in Python: for what is called once a fit, compiling costs more than it saves."""
    import pytensor

    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def function(inputs: list[Any], outputs: Any, **options: Any) -> Any:
    from pymc.pytensorf import compile

    return compile(inputs, outputs, on_unused_input="ignore", random_seed=0, **options)


def has_dims(variable: Any) -> bool:
    """Whether its axes go by name, as in ``pymc.dims``."""
    return hasattr(variable.type, "dims")


def is_like(transform: Any, *kinds: Any) -> bool:
    """Whether it is one of PyMC's `kinds`. Their twins in ``pymc.dims`` share only the name."""
    return transform is not None and any(transform.name == kind.name for kind in kinds)


def ops_of(model: Any, variable: Any) -> list[Any]:
    """All that make its distribution, such as a random walk's ``init_dist``."""
    others = set(model.basic_RVs) - {variable}
    parts = read_by([variable], stop_at=others) - others
    return [getattr(part.owner.op, "core_op", part.owner.op) for part in parts if part.owner]


def flat_names(model: Any) -> list[str]:
    import pymc as pm

    flat = pm.Flat.rv_type, pm.HalfFlat.rv_type
    return [v.name for v in model.free_RVs if any(isinstance(op, flat) for op in ops_of(model, v))]


def is_dense(variable: Any) -> bool:
    """Whether a shared variable holds an array, and not a sparse matrix or a random generator."""
    return isinstance(variable.get_value(borrow=True), np.ndarray | np.generic)


def is_generator(variable: Any) -> bool:
    """Whether it is a shared random generator. PyMC's own search misses those of ``pymc.dims``."""
    shared = hasattr(variable, "get_value")
    return shared and isinstance(variable.get_value(borrow=True), np.random.Generator)


def generators_in(outputs: list[Any]) -> list[Any]:
    from pytensor.graph.traversal import graph_inputs

    return list(filter(is_generator, graph_inputs(outputs)))


def reseed(variables: list[Any], seed: int) -> None:
    """Give each random generator among `variables` a stream of its own."""
    from pymc.pytensorf import reseed_rngs

    reseed_rngs(list(filter(is_generator, variables)), seed)


def lowered(variables: list[Any]) -> list[Any]:
    """The same values as plain tensors, computed without named axes."""
    from pytensor.graph import FunctionGraph
    from pytensor.graph.rewriting.utils import rewrite_graph
    from pytensor.graph.traversal import ancestors

    if not any(map(has_dims, ancestors(variables))):
        return variables
    tensors = [variable.values if has_dims(variable) else variable for variable in variables]
    graph = FunctionGraph(outputs=tensors, clone=True, copy_inputs=False)
    return list(rewrite_graph(graph, include=["lower_xtensor"]).outputs)


def observed_source(model: Any, observed: Any) -> Any:
    """What was passed as ``observed=``, without the casts that PyMC puts around it."""
    from pytensor.scalar import Cast
    from pytensor.tensor.shape import SpecifyShape

    value = model.rvs_to_values[observed]
    while value.owner:
        op = value.owner.op
        if not (isinstance(op, SpecifyShape) or isinstance(getattr(op, "scalar_op", None), Cast)):
            break
        value = value.owner.inputs[0]
    return value


def read_by(outputs: list[Any], stop_at: Collection[Any] = ()) -> set[Any]:
    """`outputs`, and the variables whose values, and not merely shapes, they depend on."""
    from pytensor.graph.traversal import walk
    from pytensor.tensor.shape import Shape, Shape_i

    def inputs(variable: Any) -> list[Any]:
        node = variable.owner
        if node is None or variable in stop_at or isinstance(node.op, Shape | Shape_i):
            return []
        return list(node.inputs)

    return set(walk(outputs, inputs))


def data_read_by(model: Any, outputs: list[Any]) -> list[Any]:
    read = read_by(outputs)
    return [data for data in model.data_vars if data in read]


def dim_lengths(model: Any, name: str, shape: tuple[int, ...]) -> dict[Any, int]:
    """The shared lengths of a named variable's dims, when it has this shape."""
    lengths = [model.dim_lengths.get(dim) for dim in model.named_vars_to_dims.get(name, ())]
    pairs = zip(lengths, shape, strict=False)
    return {length: size for length, size in pairs if hasattr(length, "set_value")}


class Expression:
    """A variable as a function of the model's random variables and data, which may change size.

    Attributes:
        inputs: Those that it depends on directly.
    """

    def __init__(self, model: Any, variable: Any) -> None:
        from pytensor.compile import SharedVariable
        from pytensor.graph.replace import clone_replace
        from pytensor.graph.traversal import ancestors

        random = set(model.basic_RVs)
        self.inputs = [
            each
            for each in ancestors([variable], blockers=random)
            if each in random or (isinstance(each, SharedVariable) and is_dense(each))
        ]
        stand_ins = {each: each.type() for each in self.inputs}
        for observed in stand_ins.keys() & model.observed_RVs:
            any_size = tuple(1 if size == 1 else None for size in observed.type.shape)
            stand_ins[observed] = observed.type.clone(shape=any_size)()
        output = clone_replace(variable, stand_ins, rebuild_strict=False)
        with uncompiled():
            self._function = function(list(stand_ins.values()), output)

    def __call__(self, values: Mapping[Any, Any]) -> Array:
        """A shared variable that `values` lacks keeps its own value."""
        given = [values[each] if each in values else each.get_value() for each in self.inputs]
        with np.errstate(all="ignore"):
            arrays = [
                np.asarray(v).astype(i.dtype) for v, i in zip(given, self.inputs, strict=True)
            ]
            return np.asarray(self._function(*arrays))


def rebuilt(
    model: Any,
    *,
    without: Collection[Any] = (),
    observed: Mapping[Any, tuple[Any, Any]] | None = None,
    dims: bool = True,
) -> Any:
    """Another model of the same variables, under the names that they have now.

    PyMC's own model transforms refuse an ``initval``, and clone the variables.

    Args:
        without: Variables, deterministics and Potentials that nothing else depends on.
        observed: For an observed variable, the one to stand in its place and that one's value.
        dims: Whether to keep the dims and their coordinates.
    """
    import pymc as pm

    new = pm.Model(model=None, check_bounds=model.check_bounds)
    if dims:
        for dim, length in model.dim_lengths.items():
            new.add_coord(dim, model.coords[dim], length=length)
    for name, variable in model.named_vars.items():
        if variable not in without:
            kept, _ = (observed or {}).get(variable, (variable, None))
            new.add_named_variable(kept, model.named_vars_to_dims.get(name) if dims else None)
    for variable in model.basic_RVs:
        if variable in without:
            continue
        kept, value = (observed or {}).get(variable, (variable, model.rvs_to_values[variable]))
        transform = model.rvs_to_transforms[variable]
        new.create_value_var(kept, value_var=value, transform=transform, default_transform=None)
        if variable in model.free_RVs:
            new.free_RVs.append(kept)
            new.set_initval(kept, model.rvs_to_initial_values.get(variable))
        else:
            new.observed_RVs.append(kept)
    new.deterministics.extend([each for each in model.deterministics if each not in without])
    new.potentials.extend([each for each in model.potentials if each not in without])
    new.data_vars.extend(model.data_vars)
    return new
