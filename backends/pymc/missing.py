"""Observed variables with missing entries, which PyMC splits in two and imputes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sbcray.backends.pymc.graph import Expression, initial_values
from sbcray.errors import SBCError
from sbcray.values import NUMBERS, Array


@dataclass(frozen=True, eq=False)
class Gaps:
    """Where the variable `name` is missing.

    Attributes:
        missing: True at each entry that is imputed.
        core: The shape of one element of either part: a row's, where whole rows are missing.
        joint: Missing entries depend on the observed ones, even given the parameters.
    """

    name: str
    missing: Array
    core: tuple[int, ...]
    joint: bool

    @property
    def observed(self) -> str:
        return f"{self.name}_observed"

    @property
    def imputed(self) -> str:
        return f"{self.name}_unobserved"

    def split(self, value: Any) -> tuple[Array, Array]:
        """The entries that the model observes, and those that it imputes."""
        whole = np.asarray(value)
        if whole.shape != self.missing.shape or whole.dtype.kind not in NUMBERS:
            raise SBCError(
                f'The data item "{self.name}" has shape {whole.shape} and dtype {whole.dtype}, but '
                f"the model imputes entries of it, so it must be numbers of shape "
                f"{self.missing.shape}."
            )
        unexpected = np.argwhere(np.isnan(whole) & ~self.missing)
        if unexpected.size:
            raise SBCError(
                f'The data item "{self.name}" has NaN at {unexpected[0].tolist()}, where the model '
                "observes it. PyMC fixes the missing entries when the model is built, so leave the "
                "same ones out of every simulation."
            )
        shape = (-1, *self.core)
        return whole[~self.missing].reshape(shape), whole[self.missing].reshape(shape)

    def with_nan(self, observed: Array) -> Array:
        whole = np.full(self.missing.shape, np.nan, np.promote_types(observed.dtype, np.float32))
        whole[~self.missing] = observed.ravel()
        return whole


def find_gaps(model: Any) -> list[Gaps]:
    found = []
    for joined in model.deterministics:
        observed = model.named_vars.get(f"{joined.name}_observed")
        imputed = model.named_vars.get(f"{joined.name}_unobserved")
        if observed not in model.observed_RVs or imputed not in model.free_RVs:
            continue
        values = initial_values(model)
        for each in model.observed_RVs:
            values[each] = np.zeros_like(model.rvs_to_values[each].eval(mode="FAST_COMPILE"))
        values[imputed] = np.ones_like(values[imputed])
        missing = Expression(model, joined)(values) == 1
        joint = observed.owner is imputed.owner and observed.owner.op.ndim_supp != 0
        found.append(Gaps(joined.name, missing, values[observed].shape[1:], joint))
    return found
