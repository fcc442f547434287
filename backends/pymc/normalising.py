"""Which of a PyMC model's priors have mass 1 as they stand, and a model of the others."""

from typing import Any

from sbcray.backends.evidence.priors import Prior, function_of, improper
from sbcray.backends.pymc.exactness import is_normalised, lacks_constant
from sbcray.backends.pymc.graph import (
    dim_lengths,
    flat_names,
    made_by,
    names_with,
    observed_source,
    read_by,
    rebuilt,
)
from sbcray.backends.pymc.library import pt, transforms, traversal
from sbcray.backends.pymc.snapshot import Snapshot
from sbcray.errors import SBCError, quoted
from sbcray.model import Density, Normalised, Statement
from sbcray.values import Values


class Normaliser:
    """`statements` are those of the model's variables, and then of its Potentials."""

    def __init__(self, snapshot: Snapshot, statements: list[Statement]) -> None:
        model = snapshot.open()
        _refuse_unsuited(model)
        imputed = {gaps.imputed for gaps in snapshot.gaps}
        parameters = [variable for variable in model.free_RVs if variable.name not in imputed]
        prior = Prior(statements, [variable.name for variable in parameters])
        if flat := [name for name in flat_names(model) if name not in prior.hidden]:
            raise improper(flat)
        rest = prior.rest([v.name for v in parameters if is_normalised(model, v)])
        self._responses, self._transformed = prior.responses, set[str]()
        for observed in () if prior.has_jacobian else model.observed_RVs:
            self._transformed |= _transformed_data(model, observed)
        terms = [*model.basic_RVs, *model.potentials]
        kept = [terms[index] for index in prior.with_constants(rest)]
        others = {*terms, *model.deterministics} - set(kept)
        self._rest = rebuilt(model, without=others) if kept else None
        self._needs = _data_of(model, kept)

    def __call__(self, density: Density, data: Values) -> Normalised:
        given = self._responses & data.keys()
        responses = frozenset(function_of(k) if k in self._transformed else k for k in given)
        needs = {name: data[name] for name in self._needs if name in data}
        return Normalised(density, responses, self._rest, needs)


def _refuse_unsuited(model: Any) -> None:
    if discrete := [v.name for v in model.free_RVs if "float" not in v.dtype]:
        raise SBCError(
            f"Bridge sampling needs continuous parameters, but {quoted(discrete)} is discrete. "
            'Sum it out, or use the method "smc", which gives the evidence itself.'
        )
    if partial := [v.name for v in model.observed_RVs if lacks_constant(model, v)]:
        raise SBCError(
            f"PyMC leaves a constant out of the likelihood of {quoted(partial)}, so its "
            "evidence would be wrong. State it with another distribution, such as MvNormal."
        )
    if periodic := names_with(model, transforms.circular):
        raise SBCError(
            f"PyMC samples {quoted(periodic)} on a line where its density repeats without end. "
            "Give it default_transform=pm.distributions.transforms.Interval(-np.pi, np.pi)."
        )


def _transformed_data(model: Any, observed: Any) -> set[str]:
    """The data that it observes through arithmetic, and not as they are."""
    read = read_by([observed_source(model, observed)])
    steps = [each for each in read if made_by(each, pt.elemwise.Elemwise)]
    computed = read_by([step for step in steps if "float" in step.dtype])
    return {data.name for data in model.data_vars if data in computed}


def _data_of(model: Any, terms: list[Any]) -> list[str]:
    """Those that give them values or sizes."""
    read = set(traversal.ancestors(terms))
    sized = {
        data: dim_lengths(model, data.name, data.get_value().shape) for data in model.data_vars
    }
    return [data.name for data in model.data_vars if read & {data, *sized[data]}]
