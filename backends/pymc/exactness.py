"""Telling from a PyMC model's structure whether drawing from it gives the model that is fitted."""

from functools import cache
from typing import Any

import numpy as np

from sbcray.backends.pymc.data import DataSlots
from sbcray.backends.pymc.graph import (
    data_read_by,
    flat_names,
    function,
    has_dims,
    is_like,
    lowered,
    made_by,
    observed_source,
    ops_of,
    read_by,
    uncompiled,
)
from sbcray.backends.pymc.internals import default_transform
from sbcray.backends.pymc.library import pm, pt, ptx, pytensor, transforms, traversal
from sbcray.backends.pymc.snapshot import Snapshot, is_custom
from sbcray.backends.pymc.space import Space
from sbcray.errors import SBCError, quoted
from sbcray.model import NotThePrior, improper_prior
from sbcray.usercode.local_code import is_local
from sbcray.values import Values


def not_the_prior(reason: str) -> NotThePrior:
    return NotThePrior(reason, "Use PriorDraws, which fits the prior by MCMC where it must.")


def require_forward_prior(model: Any) -> None:
    if flat := flat_names(model):
        raise improper_prior(flat)
    if model.potentials:
        names = quoted(potential.name for potential in model.potentials)
        raise not_the_prior(f"it ignores the Potential {names}")
    narrowed = [variable.name for variable in model.free_RVs if _is_narrowed(model, variable)]
    if narrowed:
        raise not_the_prior(
            f"it ignores the transform of {quoted(narrowed)}, such as `ordered`, which rules "
            "some of its draws out"
        )


def require_forward_likelihood(model: Any) -> None:
    sources = set()
    for observed in model.observed_RVs:
        source = observed_source(model, observed)
        read = data_read_by(model, [source])
        if read and source not in read:
            raise SBCError(
                f'The model observes "{observed.name}" through a function of '
                f"{quoted(data.name for data in read)}, which cannot be undone to simulate it. "
                "Pass the transformed values as pm.Data."
            )
        sources.update(read)
        if made_by(observed, pm.variational.minibatch_rv.MinibatchRandomVariable):
            raise _unsimulated(f'total_size scales the likelihood of "{observed.name}"')
        if model.rvs_to_transforms[observed]:
            raise _unsimulated(f'The observed variable "{observed.name}" has a transform')
    reused = sources & read_by([*model.basic_RVs, *model.potentials])
    reused |= read_by(model.potentials, stop_at=model.free_RVs) & set(model.observed_RVs)
    if reused:
        names = quoted(sorted(variable.name for variable in reused))
        raise _unsimulated(
            f"A distribution's parameters or a Potential read the observed data {names}"
        )


def require_independent_rows(snapshot: Snapshot, data: Values, doubled: Values) -> None:
    """Appending rows must add their likelihood to the density, and change nothing else."""
    slots = DataSlots(snapshot)
    model, space = slots.model, Space(slots.model)
    slots.set(data)
    space.start_from({})
    point = space.start(0)
    with uncompiled(), np.errstate(all="ignore"):
        likelihood = function(model.value_vars, model.observedlogp)(*point.values())
    expected = space.density(point) + likelihood
    if space.is_noisy or not np.isfinite(expected):
        return
    slots.set(doubled)
    try:
        if np.isclose(space.density(point), expected, rtol=1e-5):
            return
        reason = "its rows depend on each other, or its prior or a Potential reads them"
    except RuntimeError as error:
        reason = f"its size is fixed. {str(error).rstrip('.')}"
    raise SBCError(
        f"Posterior cannot append a second data set to this model's, since {reason}. Make each "
        "covariate a pm.Data, or give `simulate`."
    )


def _unsimulated(reason: str) -> SBCError:
    return SBCError(
        f"{reason}, so the model cannot simulate the data that it fits. Write a generator of your "
        "own."
    )


def declares_support(model: Any, variable: Any) -> bool:
    """Whether its transform is all that is known of its support, as for a ``pm.CustomDist``.

    Drawing the whole model again whenever such a variable falls outside gives the exact prior.
    """
    transform, op = model.rvs_to_transforms[variable], variable.owner.op
    if not (_is_elementwise(transform) or is_like(transform, transforms.simplex)):
        return False
    if _is_users(op):
        return True
    return isinstance(op, pm.Mixture.rv_type) and default_transform(variable) is None


def is_normalised(model: Any, variable: Any) -> bool:
    """Whether its density, on the scale that it is sampled on, is known to have mass 1."""
    transform, ops = model.rvs_to_transforms[variable], ops_of(model, variable)
    if any(map(_is_users, ops)):
        return False
    has_atoms = any(map(_censors, ops))  # which no sampler visits
    if has_atoms or lacks_constant(model, variable) or variable.name in flat_names(model):
        return False
    shaped = is_like(transform, transforms.simplex, transforms.ZeroSumTransform)
    if transform and not (shaped or _is_elementwise(transform)):
        return False
    return not (declares_support(model, variable) or _is_narrowed(model, variable))


def _is_users(op: Any) -> bool:
    return is_custom(op) or is_local(type(op).__module__)


def _censors(op: Any) -> bool:
    """``pymc.dims`` has a Censored of its own, which clips a draw, bare or in an inner graph."""
    inner = [output.owner.op for output in getattr(op, "inner_outputs", ()) if output.owner]
    scalar_ops = [getattr(each, "scalar_op", None) for each in [op, *inner]]
    clips = any(isinstance(each, pytensor.scalar.Clip) for each in scalar_ops)
    return clips or isinstance(op, pm.Censored.rv_type)


def lacks_constant(model: Any, variable: Any) -> bool:
    """Whether PyMC's own density for it does not integrate to 1."""
    return any(isinstance(op, _unnormalised()) for op in ops_of(model, variable))


@cache
def _unnormalised() -> tuple[type, ...]:
    # Its class has no public name.
    factor = pm.LKJCholeskyCov.dist(n=2, eta=1, sd_dist=pm.HalfNormal.dist(), compute_corr=False)
    correlation = pm.distributions.multivariate.LKJCorrRV
    return pm.CAR.rv_type, pm.ICAR.rv_type, correlation, type(factor.owner.op)


def _is_elementwise(transform: Any) -> bool:
    kinds = transforms.log, transforms.log_exp_m1, transforms.logodds, transforms.Interval
    return is_like(transform, *kinds)


def _is_narrowed(model: Any, variable: Any) -> bool:
    """Whether its transform may rule out a part of the distribution's support."""
    transform = model.rvs_to_transforms[variable]
    if transform is None or declares_support(model, variable):
        return False
    distribution = _distribution(variable)
    default = default_transform(distribution)
    if default is None:
        return True
    if _is_elementwise(transform) and _is_elementwise(default):
        return not all(map(_equal, _range(transform, variable), _range(default, distribution)))
    return not is_like(transform, default)


def _distribution(variable: Any) -> Any:
    """The random variable beneath any named axes."""
    if has_dims(variable):
        [variable] = lowered([variable])
        while made_by(variable, pt.elemwise.DimShuffle):
            variable = variable.owner.inputs[0]
    return variable


def _range(transform: Any, variable: Any) -> list[Any]:
    """The least and greatest values of an elementwise transform."""
    ends = [pt.constant(-np.inf), pt.constant(np.inf)]
    if has_dims(variable):
        ends = [ptx.as_xtensor(end) for end in ends]
    return lowered([transform.backward(end, *variable.owner.inputs) for end in ends])


def _equal(first: Any, second: Any) -> bool:
    inputs = traversal.graph_inputs([first, second])
    if all(isinstance(each, pytensor.graph.Constant) for each in inputs):
        with np.errstate(all="ignore"):
            return bool(np.all(first.eval() == second.eval()))
    return bool(pytensor.graph.basic.equal_computations([first], [second]))
