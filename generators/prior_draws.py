"""Truths from a model's own prior, and data for a fixed design."""

import copy
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sbcray.backends import Stan, pymc_model
from sbcray.backends.bambi_model import fitted_design, is_bambi
from sbcray.errors import SBCError, quoted
from sbcray.fingerprint import fingerprint
from sbcray.generators.priors import Prior
from sbcray.generators.pymc_prior import PyMCPrior
from sbcray.generators.stan_prior import StanPrior
from sbcray.interfaces import Coords, Generator, Remembered, Simulation
from sbcray.levels import Levels
from sbcray.values import NUMBERS_TEXT_TIMES, Values, copied, named_values


class PriorDraws(Generator):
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
        self.function, self.design = simulate, design
        self.prior: Any
        if isinstance(prior, str | os.PathLike | Stan):
            self.prior = prior if isinstance(prior, Stan) else Stan(prior)
            self.libraries = Stan.libraries
            given = design if data is None else data
            self.data = named_values(
                {} if given is None else given, "prior's data", NUMBERS_TEXT_TIMES
            )
            if simulate is None:
                raise SBCError("A Stan prior needs simulate(draw, design, rng), to make the data.")
            return
        self.prior, self.libraries = pymc_model.require_model(prior), pymc_model.LIBRARIES
        if is_bambi(prior):
            self.design = fitted_design(prior, design)
        elif design is not None and simulate is None:
            raise SBCError(
                "A PyMC model simulates its own design. Another needs a simulate function."
            )
        if data is not None:
            raise SBCError("A PyMC or Bambi model holds its own data, so it takes no `data`.")

    def prepare(self) -> None:
        if isinstance(self.prior, Stan):
            self._prior: Prior = StanPrior(self.prior, self.data)
        else:
            self._prior = PyMCPrior(self.prior, needs_likelihood=self.function is None)
        self.prior, self.by_id = None, self._prior.truths is not None

    def fingerprint(self) -> str:
        return fingerprint(self._prior.fingerprint, self.function, self.design)

    def describe(self) -> dict[str, Any]:
        return {"prior": self._prior.text}

    def levels(self) -> Levels:
        return self._prior.levels

    def reserve(self, n: int, seed: int, remembered: Remembered) -> None:
        if self._prior.truths:
            self._prior.truths.reserve(n, seed, remembered)

    def setup(self) -> None:
        self._prior = copy.copy(self._prior)
        self._prior.setup()

    def simulate(self, rng: np.random.Generator) -> Simulation:
        truth, data = self._prior.draw(rng)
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
            truth = self._prior.given(truth, data, rng)
        return Simulation(truth, data, coords={**self._subject_labels(truth), **self._prior.coords})

    def _as_data(self, returned: Any, from_likelihood: Values) -> Values:
        if not hasattr(returned, "columns") and not isinstance(returned, Mapping):
            responses = self._prior.responses()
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
