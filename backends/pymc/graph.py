"""Reading, evaluating and rearranging the graph of a PyMC model."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from sbcray.backends.pymc.library import pm, pytensor, shapes, traversal
from sbcray.values import Array


@contextmanager
def uncompiled() -> Iterator[None]:
    """Run graphs in Python: for what is called once a fit, compiling costs more than it saves."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def function(inputs: list[Any], outputs: Any, **options: Any) -> Any:
    return pm.pytensorf.compile(inputs, outputs, on_unused_input="ignore", random_seed=0, **options)


def uncompiled_density(model: Any, density: Any) -> Any:
    """A function of the value variables. Unstabilised, log(1 - sigmoid(40)) would be infinite."""
    with uncompiled():
        stabilised = pytensor.graph.rewrite_graph(density, include=["canonicalize", "stabilize"])
        return function(model.value_vars, stabilised)


def initial_values(model: Any) -> dict[Any, Array]:
    """Where PyMC starts each free variable, on the variable's own scale."""
    start = pm.initial_point.make_initial_point_fn(model=model, return_transformed=False)(0)
    return {variable: start[variable.name] for variable in model.free_RVs}


def round_trip(model: Any, variable: Any) -> tuple[Any, Any]:
    """Its unconstrained value, and that value taken back to its own scale."""
    transform, inputs = model.rvs_to_transforms[variable], variable.owner.inputs
    if not transform:
        return variable, variable
    free = transform.forward(variable, *inputs)
    return free, transform.backward(free, *inputs)


def has_dims(variable: Any) -> bool:
    """Whether its axes go by name, as in ``pymc.dims``."""
    return hasattr(variable.type, "dims")


def is_like(transform: Any, *kinds: Any) -> bool:
    """Whether it is one of PyMC's `kinds`. Their twins in ``pymc.dims`` share only the name."""
    return transform is not None and any(transform.name == kind.name for kind in kinds)


def names_with(model: Any, *kinds: Any) -> list[str]:
    """The variables that have one of these kinds of transform."""
    return [v.name for v, own in model.rvs_to_transforms.items() if is_like(own, *kinds)]


def made_by(variable: Any, kind: Any) -> bool:
    """Whether an Op of this kind computes it, directly or element by element."""
    op = variable.owner.op if variable.owner else None
    return isinstance(op, kind) or isinstance(getattr(op, "scalar_op", None), kind)


def ops_of(model: Any, variable: Any) -> list[Any]:
    """All that make its distribution, such as a random walk's ``init_dist``."""
    others = set(model.basic_RVs) - {variable}
    parts = read_by([variable], stop_at=others) - others
    return [getattr(part.owner.op, "core_op", part.owner.op) for part in parts if part.owner]


def flat_names(model: Any) -> list[str]:
    flat = pm.Flat.rv_type, pm.HalfFlat.rv_type
    return [v.name for v in model.free_RVs if any(isinstance(op, flat) for op in ops_of(model, v))]


def is_shared(variable: Any) -> bool:
    return isinstance(variable, pytensor.compile.SharedVariable)


def is_dense(variable: Any) -> bool:
    """Whether it is a shared array, and not a sparse matrix or a random generator."""
    return _holds(variable, np.ndarray | np.generic)


def is_generator(variable: Any) -> bool:
    """Whether it is a shared random generator. PyMC's own search misses those of ``pymc.dims``."""
    return _holds(variable, np.random.Generator)


def _holds(variable: Any, kind: Any) -> bool:
    return is_shared(variable) and isinstance(variable.get_value(borrow=True), kind)


def generators_in(outputs: list[Any]) -> list[Any]:
    return list(filter(is_generator, traversal.graph_inputs(outputs)))


def reseed(variables: list[Any], seed: int) -> None:
    """Give each random generator among `variables` a stream of its own."""
    pm.pytensorf.reseed_rngs(list(filter(is_generator, variables)), seed)


def lowered(variables: list[Any]) -> list[Any]:
    """The same values as plain tensors, computed without named axes."""
    if not any(map(has_dims, traversal.ancestors(variables))):
        return variables
    tensors = [variable.values if has_dims(variable) else variable for variable in variables]
    graph = pytensor.graph.FunctionGraph(outputs=tensors, clone=True, copy_inputs=False)
    return list(pytensor.graph.rewrite_graph(graph, include=["lower_xtensor"]).outputs)


def observed_source(model: Any, observed: Any) -> Any:
    """What was passed as ``observed=``, without the casts that PyMC puts around it."""
    value = model.rvs_to_values[observed]
    while made_by(value, pytensor.scalar.Cast | shapes.SpecifyShape):
        value = value.owner.inputs[0]
    return value


def read_by(outputs: list[Any], stop_at: Collection[Any] = ()) -> set[Any]:
    """`outputs`, and the variables whose values, and not merely shapes, they depend on."""

    def inputs(variable: Any) -> list[Any]:
        if variable in stop_at or made_by(variable, shapes.Shape | shapes.Shape_i):
            return []
        return list(variable.owner.inputs) if variable.owner else []

    return set(traversal.walk(outputs, inputs))


def data_read_by(model: Any, outputs: list[Any]) -> list[Any]:
    read = read_by(outputs)
    return [data for data in model.data_vars if data in read]


def dim_lengths(model: Any, name: str, shape: tuple[int, ...]) -> dict[Any, int]:
    """The shared lengths of a named variable's dims, when it has this shape."""
    lengths = [model.dim_lengths.get(dim) for dim in model.named_vars_to_dims.get(name, ())]
    pairs = zip(lengths, shape, strict=False)
    return {length: size for length, size in pairs if is_shared(length)}


class Expression:
    """A variable as a function of the model's random variables and data, which may change size.

    Attributes:
        inputs: Those that it depends on directly.
    """

    def __init__(self, model: Any, variable: Any) -> None:
        random = set(model.basic_RVs)
        read = traversal.ancestors([variable], blockers=random)
        self.inputs = [each for each in read if each in random or is_dense(each)]
        stand_ins = {each: each.type() for each in self.inputs}
        for observed in stand_ins.keys() & model.observed_RVs:
            any_size = tuple(1 if size == 1 else None for size in observed.type.shape)
            stand_ins[observed] = observed.type.clone(shape=any_size)()
        output = pytensor.graph.clone_replace(variable, stand_ins, rebuild_strict=False)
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
