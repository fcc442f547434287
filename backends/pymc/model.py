"""A PyMC or Bambi model as a `Model`."""

from functools import cached_property
from typing import Any

from sbcray.backends.pymc.bambi import fitted_design, is_bambi
from sbcray.backends.pymc.data import DataSlots
from sbcray.backends.pymc.density import PyMCDensity, Terms
from sbcray.backends.pymc.exactness import require_independent_rows
from sbcray.backends.pymc.forward import PyMCForward
from sbcray.backends.pymc.graph import read_by, rebuilt
from sbcray.backends.pymc.normalising import Normaliser
from sbcray.backends.pymc.snapshot import Snapshot
from sbcray.backends.pymc.space import Space
from sbcray.errors import SBCError, quoted
from sbcray.model import Model, NoDensity, Normalised, Statement
from sbcray.values import Values


class PyMCModel(Model):
    """Once prepared it holds a snapshot, and no longer the user's own model."""

    libraries = ("pymc", "pytensor")
    holds_data = True

    def __init__(self, given: Any) -> None:
        self._given = given

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("slots", "space", "terms", "_normaliser")
        }

    def prepare(self) -> None:
        self.snapshot, self._given = Snapshot(self._given), None
        self.coords, self.levels = self.snapshot.coords, self.snapshot.levels
        self.calls_user_code = self.snapshot.calls_user_code

    @cached_property
    def slots(self) -> DataSlots:
        return DataSlots(self.snapshot)

    @cached_property
    def space(self) -> Space:
        space = Space(self.slots.model)
        space.start_from({})
        return space

    @cached_property
    def terms(self) -> Terms:
        return Terms(self.slots.model)

    def fingerprint(self) -> str:
        return self.snapshot.fingerprint

    def density(
        self, data: Values, seed: int = 1, statements: tuple[int, ...] | None = None
    ) -> PyMCDensity:
        if self.space.is_noisy:
            raise NoDensity("Its density is itself simulated, as by a pm.Simulator.")
        return PyMCDensity(self.slots, self.space, self.terms, data, statements)

    def statements(self, data: Values) -> list[Statement]:
        return self.terms.statements(self.snapshot)

    @cached_property
    def _normaliser(self) -> Normaliser:
        return Normaliser(self.snapshot, self.statements({}))

    def normalised(self, data: Values) -> Normalised:
        return self._normaliser(self.density(data), data)

    def forward(
        self, data: Values, *, conditional: bool = False, needs_likelihood: bool = True
    ) -> PyMCForward:
        return PyMCForward(self.snapshot, data, conditional, needs_likelihood)

    def prior_text(self, data: Values) -> str:
        return self.snapshot.text

    def prior_alone(self) -> Any:
        """Imputed entries belong to the likelihood."""
        model = self.snapshot.open()
        likelihood = {*model.observed_RVs, *(model[gaps.imputed] for gaps in self.snapshot.gaps)}
        parameters = [variable for variable in model.free_RVs if variable not in likelihood]
        read = likelihood & read_by([*parameters, *model.potentials])
        if read:
            raise SBCError(
                "The prior must be fitted by MCMC, but it depends on the observed variable "
                f"{quoted(sorted(variable.name for variable in read))}. Write a generator of your "
                "own."
            )
        return rebuilt(model, without={*likelihood, *model.deterministics})

    def checked_design(self, design: Any, has_simulate: bool) -> Any:
        if is_bambi(self._given):
            return fitted_design(self._given, design)
        if design is not None and not has_simulate:
            raise SBCError(
                "A PyMC model simulates its own design. Another needs a simulate function."
            )
        return design

    def observed_data(self, given: Values, to_replicate: bool) -> Values:
        gaps = [each.name for each in self.snapshot.gaps]
        if gaps and to_replicate:
            raise SBCError(
                f"The model imputes entries of {quoted(gaps)}, which fixes its size, so "
                "Posterior cannot add to it. Build the model with the complete rows."
            )
        return self.slots.completed(given)

    def require_independent_rows(self, observed: Values, doubled: Values) -> None:
        require_independent_rows(self.snapshot, observed, doubled)
