"""A Bambi model's response: between the data frame's rows and labels, and the model's codes."""

from typing import Any

import numpy as np

from sbcray.errors import SBCError, quoted
from sbcray.values import NUMBERS, Array, Values


def complete_rows(formula_model: Any) -> Array:
    """True for each row of the data frame that is fitted: ``dropna=True`` leaves others out."""
    from formulae import model_description

    frame = formula_model.data
    used = frame.columns.intersection(model_description(formula_model.formula.main).var_names)
    return np.asarray(frame[used].notna().all(axis=1))


class Response:
    """Where the labels are numbers, a number always means a label. Beside text, it is a code.

    Ratings of 1 to 3 could be either, so the reading must not depend on the simulation.
    """

    def __init__(self, formula_model: Any, name: str) -> None:
        self._name = name
        self._rows = complete_rows(formula_model)
        self._codes = _codes(formula_model.response_component.term)
        self._numeric = np.array(list(self._codes)).dtype.kind in NUMBERS

    def encoded(self, data: Values) -> Values:
        if self._name not in data:
            return dict(data)
        values = np.asarray(data[self._name])
        if values.shape[:1] == self._rows.shape:
            values = values[self._rows]
        return data | {self._name: self._as_codes(values) if self._codes else values}

    def decoded(self, data: Values) -> Values:
        if not (self._codes and self._numeric):
            return data
        labels = {code: label for label, code in self._codes.items()}
        by_code = np.array([labels[code] for code in sorted(labels)])
        return data | {self._name: by_code[data[self._name]]}

    def _as_codes(self, values: Array) -> Array:
        codes = self._codes
        if values.dtype.kind in NUMBERS and not self._numeric:
            codes = {code: code for code in codes.values()}
        labels = values.ravel().tolist()
        unknown = [label for label in labels if label not in codes]
        if unknown:
            raise SBCError(
                f'The response "{self._name}" holds {unknown[0]!r}, but its levels in the Bambi '
                f"model are {quoted(self._codes)}. Give it as the data frame holds it, and build "
                "the model with every level."
            )
        return np.reshape([codes[label] for label in labels], values.shape)


def _codes(response: Any) -> dict[Any, int]:
    """The number that the likelihood sees for each label. Empty for a numeric response."""
    if not response.categorical:
        return {}
    labels = response.term.components[0].levels
    if response.success is None:
        return {label: code for code, label in enumerate(labels)}
    return {label: int(str(label) == str(response.success)) for label in labels}
