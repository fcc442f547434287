"""Screening a model: from each simulation to its lattices."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from sbcray.errors import SBCError, headline, quoted
from sbcray.interfaces import LOG_DENSITY, Simulation
from sbcray.model import Density, Layout, Model, NoDensity
from sbcray.ranking.exact import without_draws
from sbcray.ranking.fitted import Rows
from sbcray.ranking.scalars import scalars_of
from sbcray.screen.directions import Direction, directions_of, targets
from sbcray.screen.lattices import Lattices
from sbcray.screen.parts import parts_of
from sbcray.screen.steps import Steps
from sbcray.screen.support import OutsideSupport, parameters_in, position_of
from sbcray.streams import Purpose, stream
from sbcray.values import Coords, Values, varying_items

SCREEN_VERSION = 1
"""Raise it when a change would give a stored screen other ranks."""

PILOTS = 12

# The prior alone needs far fewer simulations, so it sees the first ones and then one in four.
_ALL_ALONE, _THEN_EVERY = 200, 4


class Screen:
    """A model, and what its first simulations show of how to screen it.

    Args:
        pilots: The first simulations.
        prior_truths: Their truths as the prior gave them, before any rejection. Empty if the
            truths are not from the model's prior.
    """

    def __init__(
        self, model: Model, seed: int, pilots: list[Simulation], prior_truths: list[Values]
    ) -> None:
        self.model, self._seed, self._pilot = model, seed, pilots[0]
        self._directions: dict[object, list[Direction]] = {}
        self._steps, self._always_fails = Steps(), False
        layouts = self._learn_steps(pilots)
        self.parameters = frozenset(_parameters(layouts[0]))
        self.statements = model.statements(self._pilot.data)
        self.declarations = model.declarations()
        self.varying = varying_items([pilot.data for pilot in pilots])
        self._require_a_density(pilots)
        self.parts = parts_of(
            self.statements, list(self.declarations.values()), self.parameters, self.varying
        )
        if not (prior_truths and self.statements and len(pilots) > 1):
            self._leave_prior_out("")
        elif any(layout.shapes != layouts[0].shapes for layout in layouts):
            self._leave_prior_out("the parameters' sizes differ between simulations")
        try:
            for sim, truth in enumerate(prior_truths if self.parts.screened_alone else ()):
                self._learn(sim, self.prior, truth, alone=True)
        except (NoDensity, RuntimeError):
            self._leave_prior_out("it cannot be evaluated without the likelihood")

    def _leave_prior_out(self, caveat: str) -> None:
        self.parts = replace(self.parts, screened_alone=frozenset(), caveat=caveat)

    def _require_a_density(self, pilots: list[Simulation]) -> None:
        """One error in evaluating a truth is no proof of a bug, but an error at every truth is."""
        raised = False
        for pilot in pilots:
            try:
                if self.lattices(0, pilot):
                    return
            except OutsideSupport:
                return
            except (ValueError, RuntimeError, OverflowError):
                raised = True
        self._always_fails = raised and bool(self.statements) and len(pilots) == PILOTS
        if not self._always_fails:
            raise NoDensity("Its density cannot be evaluated at the truths.")

    def __getstate__(self) -> dict[str, object]:
        """Without its densities, which are compiled."""
        return {name: value for name, value in vars(self).items() if not isinstance(value, Density)}

    def _learn_steps(self, pilots: list[Simulation]) -> list[Layout]:
        layouts, errors = [], []
        for sim, (truth, data) in enumerate(pilots):
            try:
                density = self.density(data)
                _require_parameters(density, truth)
                self._learn(sim, density, truth, alone=False)
                layouts.append(density.layout)
                self._any_density = density  # any prediction is valid, so its bounds serve all
            except SBCError:
                raise
            except Exception as error:  # as with a fit, it may be only these data
                errors.append(error)
        if not layouts:
            first = errors[0]
            raise NoDensity(f"With the simulated data it raised {headline(first)}") from first
        return layouts

    def _learn(self, sim: int, density: Density, truth: Values, alone: bool) -> None:
        with suppress(OutsideSupport):
            position = position_of(truth, density)
            if position is not None:
                self._steps.add(sim, density, position, self._directions_in(density, alone))

    def density(self, data: Values, statements: tuple[int, ...] | None = None) -> Density:
        return self.model.density(data, statements=statements)

    @cached_property
    def prior(self) -> Density:
        """It reads no data that differ between simulations, so it is bound once."""
        return self.density(self._pilot.data, self.parts.prior)

    def targets_of(self, truth: Values) -> Values:
        """The values of its directions, for predictions to learn."""
        try:
            position = self._any_density.unconstrained(parameters_in(truth, self._any_density))
        except (SBCError, ValueError, RuntimeError):
            return {}
        with np.errstate(all="ignore"):
            return targets(position, self._any_density.layout.coordinates)

    def screens_alone(self, sim: int) -> bool:
        return bool(self.parts.screened_alone) and (sim < _ALL_ALONE or not sim % _THEN_EVERY)

    def lattices(self, sim: int, simulation: Simulation) -> Lattices | None:
        """Under the full density. None for a truth that was rounded onto a bound."""
        return self._lattices(sim, self.density(simulation.data), simulation.truth, False)

    def prior_lattices(self, sim: int, truth: Values) -> Lattices | None:
        if any(np.shape(truth.get(k, ())) != self.prior.layout.shapes[k] for k in self.parameters):
            return None  # a size that none of the first simulations had
        try:
            return self._lattices(sim, self.prior, truth, alone=True)
        except (OutsideSupport, RuntimeError):  # which the full density reports
            return None

    def _lattices(self, sim: int, density: Density, truth: Values, alone: bool) -> Lattices | None:
        position = position_of(truth, density)
        if position is None:
            return None
        directions = self._directions_in(density, alone)
        steps = self._steps.of(sim, directions)
        rng = stream(self._seed, sim, Purpose.SCREEN, int(alone))
        lattices = Lattices.through(sim, position, directions, steps, rng).weighted_by(density)
        if np.isfinite(lattices.at_truth):
            return lattices
        if self._always_fails or density.of_point(parameters_in(truth, density)) == -np.inf:
            raise OutsideSupport
        raise RuntimeError("The density cannot be evaluated at the truth.")

    def _directions_in(self, density: Density, alone: bool) -> list[Direction]:
        key = alone, *density.layout.shapes.values()
        if key not in self._directions:
            coords: Coords = {**self.model.coords, **self._pilot.coords}
            self._directions[key] = [
                replace(direction, quantity=direction.quantity._replace(prior_alone=alone))
                for direction in directions_of(density, coords)
                if not alone or direction.quantity.name in self.parts.screened_alone
            ]
        return self._directions[key]


def outside_support(sim: int) -> Rows:
    """The row that says so, as a fit's would."""
    unknown = np.full(1, np.nan)
    columns = without_draws(np.zeros(1), unknown, unknown) | {"truth": np.array([-np.inf])}
    return Rows([sim], [scalars_of(LOG_DENSITY, ())], columns)


def _parameters(layout: Layout) -> list[str]:
    return [name for name, places in layout.coordinates.items() if len(places)]


def _require_parameters(density: Density, truth: Values) -> None:
    if not (names := _parameters(density.layout)):
        raise NoDensity("It has no parameters.")
    if lacking := [name for name in names if name not in truth]:
        raise NoDensity(
            f"The truth lacks its parameter {quoted(lacking)}: have the generator return that too."
        )
