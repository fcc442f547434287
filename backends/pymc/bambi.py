"""A Bambi model as the PyMC model behind it, with the names and scales that Bambi reports."""

import copy
import re
import sys
from typing import Any

import numpy as np
import pandas as pd

from sbcray.backends.pymc.bambi_response import complete_rows
from sbcray.backends.pymc.graph import flat_names, rebuilt
from sbcray.backends.pymc.library import pm, pt, traversal
from sbcray.errors import SBCError, quoted
from sbcray.ranking.levels import INTERNAL, Levels

_UNSIMULATED = ("censored", "truncated", "constrained", "weighted")


def is_bambi(model: Any) -> bool:
    return "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model)


def fitted_design(formula_model: Any, design: Any) -> Any:
    """The design without the rows that Bambi drops. It must be the one that the model fits."""
    formula, rows = formula_model.formula, complete_rows(formula_model)
    design = formula_model.data if design is None else design
    if not rows.all():
        design = pd.DataFrame(design)
        design = design[rows] if len(design) == len(rows) else design
    own = formula_model.data[rows]
    response, _, predictors = formula.main.partition("~")
    trials = response.partition(",")[2]
    words = re.findall(r"[\w.]+", " ".join([predictors, trials, *formula.additionals]))
    for column in own.columns.intersection(words):
        if column not in design or list(design[column]) != list(own[column]):
            raise SBCError(
                f'The design\'s column "{column}" is missing, or is not the one that the Bambi '
                "model was built with. Build the model with this design."
            )
    return design


def built(formula_model: Any) -> tuple[Any, Levels]:
    """A new PyMC model, and its parameters' levels. Automatic priors stay as Bambi set them."""
    response = formula_model.response_component.term
    kinds = [kind for kind in _UNSIMULATED if getattr(response, f"is_{kind}", False)]
    if kinds:
        raise SBCError(
            f'The response "{response.name}" is {kinds[0]}, and Bambi fixes that part from the '
            "placeholder data, so simulated data would not match the likelihood. Write the model "
            "in PyMC or Stan."
        )
    formula_model = copy.copy(formula_model)
    formula_model.build()
    model = formula_model.backend.model
    [observed] = model.observed_RVs
    successes = re.match(r"(?:p|prop|proportion)\((\w+),", observed.name)
    if successes:
        _rename(model, observed, successes[1])
    dims = model.named_vars_to_dims
    by_row = [each for each in model.deterministics if "__obs__" in dims.get(each.name, ())]
    model = rebuilt(model, without=by_row)
    _refuse_degenerate(model)
    levels = _levels(model)
    if formula_model.center_predictors:
        for component in formula_model.backend.distributional_components.values():
            model, intercepts = _with_uncentred_intercept(model, component)
            levels |= intercepts
    return model, levels


def _with_uncentred_intercept(model: Any, component: Any) -> tuple[Any, Levels]:
    """Bambi samples the intercept at the covariates' means, and reports it at zero."""
    intercept, terms = component.component.intercept_term, component.component.common_terms
    if not (intercept and terms):
        return model, {}
    name = intercept.alias or intercept.name
    centred, dims = model[name], model.named_vars_to_dims.get(name)
    slopes = [model[term.alias or term.name] for term in terms.values()]
    stacked = pt.concatenate([pt.atleast_Nd(slope, n=centred.ndim + 1) for slope in slopes])
    means = component.design_matrix_without_intercept.mean(axis=0)
    _rename(model, centred, f"{name}_centered")
    model = rebuilt(model)
    pm.Deterministic(name, centred - pt.dot(means, stacked), model=model, dims=dims)
    return model, {name: "population", centred.name: INTERNAL}


def _rename(model: Any, variable: Any, name: str) -> None:
    """The model knows it by its old name until it is `rebuilt`."""
    value = model.rvs_to_values[variable]
    if value.name:
        value.name = name + value.name.removeprefix(variable.name)
    variable.name = name


def _levels(model: Any) -> Levels:
    def has_groups(variable: Any) -> bool:
        return any("__factor_dim" in dim for dim in model.named_vars_to_dims.get(variable.name, ()))

    variables = [*model.free_RVs, *model.deterministics]
    group_effects = list(filter(has_groups, variables))
    scales = set(traversal.ancestors(group_effects))
    levels = {variable.name: "sd" if variable in scales else "population" for variable in variables}
    for effect in group_effects:
        levels[effect.name] = INTERNAL if effect.name.endswith("_offset") else "subject"
    return levels


def _refuse_degenerate(model: Any) -> None:
    flat = flat_names(model)
    proper = [variable for variable in model.free_RVs if variable.name not in flat]
    degenerate = []
    with np.errstate(all="ignore"):
        draws = pm.draw(proper, 10, random_seed=0, mode="FAST_COMPILE")
        for variable, values in zip(proper, draws, strict=True):
            if "float" in variable.dtype and not np.all(values.std(axis=0) > 1e-12):
                degenerate.append(variable.name)
    if degenerate:
        raise SBCError(
            f"The prior of {quoted(degenerate)} has no spread. Bambi scales its automatic priors "
            "by the response, and this one is a constant placeholder. Give those priors with "
            "`priors=`, or build the model with a realistic response."
        )
