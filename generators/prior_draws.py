"""Truths from a model's own prior, and data for a fixed design."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sbcray.backends import backend_of
from sbcray.errors import SBCError, quoted
from sbcray.generators.of_model import OfModel
from sbcray.generators.sampled_truths import SampledTruths
from sbcray.interfaces import Simulation, prepared
from sbcray.model import Forward, NotThePrior
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import NUMBERS_TEXT_TIMES, Coords, Values, copied, named_values


class PriorDraws(OfModel):
    """The truth comes from the model's prior, so there is no prior sampler to write.

    Where forward sampling is not exact, the prior alone is fitted by MCMC, checked, thinned and
    kept in the store.

    Args:
        prior: A Stan program, as a path, text or `Stan`; or a PyMC or Bambi model.
        simulate: ``simulate(draw, design, rng)`` gets every parameter and a copy of the design, and
            returns the backend's data. For PyMC and Bambi it may return the one response alone, or
            be None to use the model's likelihood.
        design: Usually a table of subjects, trials and conditions. By default, Bambi's own.
        data: The Stan program's data, with its likelihood switched off. By default, the design.
    """

    def __init__(
        self,
        prior: Any,
        simulate: Callable[[Values, Any, np.random.Generator], Any] | None = None,
        design: Any = None,
        *,
        data: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(prior, data)
        self.function = simulate
        self.design = self._model.checked_design(design, has_simulate=simulate is not None)
        if simulate is None and not self._model.simulates:
            raise SBCError("This prior needs simulate(draw, design, rng), to make the data.")
        if data is None and design is not None and not self._model.holds_data:
            self.data = named_values(design, "prior's data", NUMBERS_TEXT_TIMES)

    def prepare(self) -> None:
        super().prepare()
        self._truths = None
        try:
            self._new_forward(conditional=False)
        except NotThePrior:
            self._new_forward(conditional=True)  # it may refuse, before the prior is fitted
            alone = self._model.prior_alone()
            sampler = copy.copy(self._backend) if alone is None else prepared(backend_of(alone))
            self._truths = SampledTruths.of_prior(sampler, self.data)
        self.by_id = self.from_mcmc = self._truths is not None

    def _new_forward(self, conditional: bool) -> Forward:
        return self._model.forward(
            self.data, conditional=conditional, needs_likelihood=self.function is None
        )

    def fingerprint(self) -> str:
        return fingerprint(self._backend.fingerprint(), self.data, self.function, self.design)

    def setup(self) -> None:
        self._forward = self._new_forward(conditional=self.by_id)

    def simulate(self, rng: np.random.Generator) -> Simulation:
        truth, data = self._forward.draw(rng, self._truths.truth(rng) if self._truths else None)
        if self.function:
            draw = named_values(truth, "truth")
            try:
                returned = self.function(copied(draw), copy.deepcopy(self.design), rng)
            except (KeyError, AttributeError) as error:
                columns = quoted(self.design) if hasattr(self.design, "keys") else "no columns"
                raise SBCError(
                    f"simulate asked for something that is not there ({error!r}). The draw has "
                    f"{quoted(draw)}, and the design has {columns}."
                ) from error
            data = self._as_data(returned, data)
            truth = self._forward.given(truth, data, rng)
        return Simulation(truth, data, coords={**self._subject_labels(truth), **self._model.coords})

    def _as_data(self, returned: Any, from_likelihood: Values) -> Values:
        if not hasattr(returned, "columns") and not isinstance(returned, Mapping):
            responses = self._forward.responses
            if len(responses) != 1:
                raise SBCError(
                    f"simulate must return a dict of data, but returned {returned!r:.80}."
                )
            returned = from_likelihood | {responses[0]: returned}
        return named_values(returned, "data", NUMBERS_TEXT_TIMES)

    def _subject_labels(self, truth: Values) -> Coords:
        """``r_subject`` takes its labels from the column ``subject``, in category order."""
        if not isinstance(self.design, pd.DataFrame):
            return {}
        coords = {}
        for name, value in truth.items():
            column = name.removeprefix("r_").partition("__")[0]
            if name.startswith("r_") and column in self.design:
                labels = pd.Categorical(self.design[column]).categories
                shape = np.shape(value)
                if len(labels) in shape:
                    coords[name] = [None] * shape.index(len(labels)) + [list(labels)]
        return coords
