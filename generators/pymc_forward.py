"""Forward sampling of a PyMC model, and telling when that is not its prior."""

from typing import Any

import numpy as np

from sbcray.backends.mcmc import library_seed
from sbcray.backends.pymc_model import data_read_by, observed_source, uncompiled
from sbcray.errors import SBCError, quoted
from sbcray.values import Values

_TRIAL_DRAWS = 50


class NotThePriorError(SBCError):
    """Forward sampling would draw from something else than the model's prior."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"Forward sampling is not this model's prior: {reason}. Use PriorDraws, which fits "
            "the prior by MCMC where it must."
        )


def refuse_improper(model: Any) -> None:
    import pymc as pm

    flat = (type(pm.Flat.rv_op), type(pm.HalfFlat.rv_op))
    if names := [v.name for v in model.free_RVs if isinstance(v.owner.op, flat)]:
        raise SBCError(
            f"{quoted(names)} has a flat prior, which is improper, so no truth can be drawn from "
            "it. Give it a proper prior."
        )


class Forward:
    """Draws parameters, deterministics and observed variables together.

    If `conditional`, the parameters are given, and only the rest is drawn.

    Attributes:
        reading_data: The deterministics that depend on the observed variables.
    """

    def __init__(self, model: Any, conditional: bool = False) -> None:
        from pymc.pytensorf import compile, find_rng_nodes
        from pytensor.graph.traversal import ancestors

        placeholders = _placeholders(model)
        if not conditional:
            refuse_improper(model)
            if model.potentials:
                names = quoted(potential.name for potential in model.potentials)
                raise NotThePriorError(f"it ignores the Potential {names}")
        self._given = list(model.free_RVs) if conditional else []
        self._truth = [v.name for v in (*model.free_RVs, *model.deterministics)]
        self.responses = [v.name for v in model.observed_RVs]
        self._fixed = {d.name: d.get_value() for d in model.data_vars if d not in placeholders}
        checks = {} if conditional else _support_checks(model)
        self._checked = list(checks)
        deterministics = _on_new_data(model, placeholders)
        self.reading_data = {
            named.name
            for named, variable in zip(model.deterministics, deterministics, strict=True)
            if set(ancestors([variable])) & set(model.observed_RVs)
        }
        outputs = [*model.free_RVs, *deterministics, *model.observed_RVs, *checks.values()]
        with uncompiled():
            self._draw = compile(self._given, outputs, random_seed=0, on_unused_input="ignore")
        self._rngs = find_rng_nodes(outputs)
        for seed in range(_TRIAL_DRAWS if checks else 0):
            self.draw(np.random.default_rng(seed))

    def draw(
        self, rng: np.random.Generator, parameters: Values | None = None
    ) -> tuple[Values, Values]:
        from pymc.pytensorf import reseed_rngs

        reseed_rngs(self._rngs, library_seed(rng))
        given = [np.asarray((parameters or {})[v.name], v.dtype) for v in self._given]
        with np.errstate(all="ignore"):
            values = iter(self._draw(*given))
        truth, observed, inside = (
            {name: next(values) for name in names}
            for names in (self._truth, self.responses, self._checked)
        )
        if outside := [name for name in inside if not inside[name]]:
            raise NotThePriorError(
                f"it ignores the transform of {quoted(outside)}, such as `ordered`, which rules "
                "some of its draws out"
            )
        return truth, self._fixed | observed


def prior_alone(model: Any) -> Any:
    """`model`, which must be a private copy, without its likelihood."""
    for variables in (model.observed_RVs, model.deterministics):
        list.clear(variables)
    return model


def _placeholders(model: Any) -> dict[Any, Any]:
    """Each ``pm.Data`` that stands for an observed variable, and that variable."""
    placeholders: dict[Any, Any] = {}
    for observed in model.observed_RVs:
        source = observed_source(model, observed)
        if (read := data_read_by(model, [source])) and source not in read:
            raise SBCError(
                f'The model observes "{observed.name}" through a function of '
                f"{quoted(d.name for d in read)}, which cannot be undone to simulate it. Pass the "
                "transformed values as pm.Data."
            )
        placeholders |= dict.fromkeys(read, observed)
    read = data_read_by(model, [*model.basic_RVs, *model.potentials])
    if reused := [data.name for data in read if data in placeholders]:
        raise SBCError(
            f"A distribution's parameters or a Potential read the observed data {quoted(reused)}, "
            "so the model cannot simulate them. Write a generator of your own."
        )
    return placeholders


def _on_new_data(model: Any, placeholders: dict[Any, Any]) -> list[Any]:
    """The deterministics, reading the simulated data where they read a placeholder."""
    from pytensor.graph.replace import clone_replace

    # Random variables stand for themselves, so that they are neither cloned nor resized.
    same = {variable: variable.type() for variable in model.basic_RVs}
    stand_ins = {data: data.type() for data in placeholders}
    cut = clone_replace(list(model.deterministics), same | stand_ins, rebuild_strict=False)
    back = {dummy: variable for variable, dummy in same.items()}
    back |= {
        stand_ins[data]: observed.astype(data.dtype) for data, observed in placeholders.items()
    }
    return list(clone_replace(cut, back, rebuild_strict=False))


def _support_checks(model: Any) -> dict[str, Any]:
    """For each transform that may narrow its variable's support, whether a draw survives it."""
    import pytensor.tensor as pt
    from pymc.distributions.transforms import Interval, _default_transform

    checks = {}
    for variable in model.free_RVs:
        transform, inputs = model.rvs_to_transforms[variable], variable.owner.inputs
        default = _default_transform(variable.owner.op, variable)
        if transform and (type(transform) is not type(default) or isinstance(transform, Interval)):
            returned = transform.backward(transform.forward(variable, *inputs), *inputs)
            checks[variable.name] = pt.allclose(returned, variable)
    return checks
