"""Forward sampling of a PyMC model."""

from collections.abc import Collection
from typing import Any

import numpy as np

from sbcray.backends.mcmc import library_seed
from sbcray.backends.pymc import exactness
from sbcray.backends.pymc.data import DataSlots
from sbcray.backends.pymc.deterministics import Deterministics
from sbcray.backends.pymc.graph import (
    function,
    generators_in,
    initial_values,
    is_dense,
    is_like,
    observed_source,
    read_by,
    reseed,
    round_trip,
    uncompiled,
)
from sbcray.backends.pymc.library import pt, transforms
from sbcray.backends.pymc.snapshot import Snapshot
from sbcray.errors import SBCError, headline, quoted
from sbcray.model import Forward
from sbcray.values import Values

_MOST_REDRAWS = 10_000


class PyMCForward(Forward):
    """Draws parameters and observed variables together, and computes the deterministics of both.

    Args:
        conditional: The parameters are given, and only the rest is drawn.
        data: Values to put in place of the model's own.
        needs_likelihood: If not, a response that cannot be drawn keeps its placeholder.
    """

    def __init__(
        self, snapshot: Snapshot, data: Values, conditional: bool, needs_likelihood: bool
    ) -> None:
        self._snapshot = snapshot
        self.model = model = _opened(snapshot, data)
        imputed = [model[gaps.imputed] for gaps in snapshot.gaps]
        self._given = [v for v in model.free_RVs if conditional and v not in imputed]
        sources = [observed_source(model, observed) for observed in model.observed_RVs]
        covariates = [each for each in model.data_vars if each not in sources and is_dense(each)]
        self._covariates = {each.name: each.get_value() for each in covariates}
        whole = {gaps.observed: gaps.name for gaps in snapshot.gaps}
        self.responses = [whole.get(each.name, each.name) for each in model.observed_RVs]
        self.deterministics = Deterministics(model, snapshot.gaps)
        with uncompiled():
            exactness.require_forward_likelihood(model)
            if not conditional:
                exactness.require_forward_prior(model)
        # This order decides which stream each variable gets, so stored studies depend on it.
        bounded = [] if conditional else [v for v in model.free_RVs if _is_bounded(model, v)]
        order = [*model.free_RVs, *model.deterministics, *model.observed_RVs, *bounded]
        self._rngs = generators_in(order)
        with uncompiled():
            self._compile(conditional, needs_likelihood)

    def _compile(self, conditional: bool, needs_likelihood: bool) -> None:
        model = self.model
        outputs = {variable.name: variable for variable in model.basic_RVs}
        for variable in self._undrawable():
            if variable in model.free_RVs:
                raise exactness.not_the_prior(f'PyMC cannot draw "{variable.name}"')
            if needs_likelihood:
                raise SBCError(
                    f'PyMC cannot draw the observed variable "{variable.name}". Give its '
                    "distribution a `random` function, or "
                    "give PriorDraws or Posterior a `simulate`."
                )
            outputs[variable.name] = model.rvs_to_values[variable]
        checked = [] if conditional else model.free_RVs
        checked = [v for v in checked if exactness.declares_support(model, v)]
        inside = {}
        for variable in checked:
            _, returned = round_trip(model, variable)
            inside[variable.name] = pt.allclose(returned, variable, atol=1e-6)
        self._names, self._checked = list(outputs), list(inside)
        self._draw = function(self._given, [*outputs.values(), *inside.values()])

    def draw(
        self, rng: np.random.Generator, parameters: Values | None = None
    ) -> tuple[Values, Values]:
        given = {v: np.asarray((parameters or {})[v.name], v.dtype) for v in self._given}
        seed = library_seed(rng)
        reseed(self._rngs, seed)
        try:
            values = self._draw_inside_support(given)
        except SBCError:
            raise
        except Exception:
            self._name_fault(given, seed)
            raise
        truth = {variable.name: values[variable.name] for variable in self.model.free_RVs}
        data = self._covariates | {v.name: values[v.name] for v in self.model.observed_RVs}
        self._drawn = self._snapshot.decoded(data)
        return truth | self.deterministics(truth, data), self._drawn

    def given(self, truth: Values, data: Values, rng: np.random.Generator) -> Values:
        """The parameters, and the deterministics that follow from them and these data."""
        parameters = {name: truth[name] for name in self._snapshot.parameters}
        filled = self._filled_gaps(data)
        encoded = self._snapshot.encoded(data)
        self._require_same_prior(parameters.keys() - filled.keys(), encoded)
        parameters |= filled
        return parameters | self.deterministics(parameters, encoded)

    def _filled_gaps(self, data: Values) -> Values:
        """The truth of imputed entries, where they were simulated with the observed ones."""
        filled = {}
        for gaps in self._snapshot.gaps:
            if gaps.name in data:
                _, imputed = gaps.split(data[gaps.name])
                if not np.isnan(imputed).any():
                    filled[gaps.imputed] = imputed
            if gaps.joint and gaps.imputed not in filled:
                raise SBCError(
                    f'The missing entries of "{gaps.name}" depend on its observed ones, so '
                    "simulate must return it whole. The fit sees only the observed entries."
                )
        return filled

    def _require_same_prior(self, parameters: Collection[str], data: Values) -> None:
        """The truth was drawn before these data were, so its prior must not read new ones."""
        model, before = self.model, self._snapshot.encoded(self._drawn)
        read = read_by([*(model[name] for name in parameters), *model.potentials])
        names = [name for name in data if name in before and model[name] in read]
        changed = [name for name in names if not _equal(data[name], before[name])]
        if changed:
            raise SBCError(
                f"simulate returned new values of {quoted(changed)}, which the prior or a "
                "Potential reads, so the truth is not from the prior that is fitted. Keep the "
                "model's values, or write a generator of your own."
            )

    def _undrawable(self) -> list[Any]:
        """The variables that have a density and no way to draw, such as ``pm.ICAR``."""
        start = initial_values(self.model) if self._given else {}
        given = {variable: start[variable] for variable in self._given}

        def lacks_draws(variables: list[Any]) -> bool:
            return isinstance(self._error_in(variables, given, seed=0), NotImplementedError)

        drawn = [variable for variable in self.model.basic_RVs if variable not in given]
        if not lacks_draws(drawn):
            return []
        return [variable for variable in drawn if lacks_draws([variable])]

    def _error_in(self, variables: list[Any], given: dict[Any, Any], seed: int) -> Exception | None:
        """What drawing these alone raises, from the streams that the seed gives a whole draw."""
        with uncompiled():
            draw = function(self._given, variables)
        reseed(self._rngs, seed)
        try:
            with np.errstate(all="ignore"):
                draw(*given.values())
        except Exception as error:
            return error
        return None

    def _name_fault(self, given: dict[Any, Any], seed: int) -> None:
        """Raise for the first variable that cannot be drawn."""
        for variable in self.model.basic_RVs:
            if error := self._error_in([variable], given, seed):
                raise SBCError(
                    f'Drawing "{variable.name}" raised {headline(error).splitlines()[0]}. Check '
                    "that the priors keep its parameters in range."
                ) from error

    def _draw_inside_support(self, given: dict[Any, Any]) -> Values:
        count = len(self._names)
        for _ in range(_MOST_REDRAWS):
            with np.errstate(all="ignore"):
                outputs = self._draw(*given.values())
            if all(outputs[count:]):
                return dict(zip(self._names, outputs[:count], strict=True))
        raise SBCError(
            f"In {_MOST_REDRAWS:,} draws, {quoted(self._checked)} never fell inside the range of "
            "its transform. Make its distribution draw from that range."
        )


def _equal(first: Any, second: Any) -> bool:
    """Up to the rounding of a model in single precision."""
    return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=1e-6, atol=0)


def _opened(snapshot: Snapshot, data: Values) -> Any:
    if not data:
        return snapshot.open()
    slots = DataSlots(snapshot)
    slots.set(data)
    return slots.model


def _is_bounded(model: Any, variable: Any) -> bool:
    is_interval = is_like(model.rvs_to_transforms[variable], transforms.Interval)
    return is_interval or exactness.declares_support(model, variable)
