"""What the generators that draw from a model's own prior share."""

from collections.abc import Mapping
from typing import Any

from sbcray.backends import backend_of
from sbcray.errors import SBCError
from sbcray.interfaces import Generator, prepared
from sbcray.model import Model
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import NUMBERS_TEXT_TIMES, named_values


class OfModel(Generator):
    def __init__(self, model: Any, data: Mapping[str, Any] | None) -> None:
        self._backend = backend_of(model)
        self.libraries = self._model.libraries
        self.data = named_values({} if data is None else data, "data", NUMBERS_TEXT_TIMES)
        if self.data and self._model.holds_data:
            raise SBCError("This model holds its own data, so it takes no `data`.")

    @property
    def _model(self) -> Model:
        model = self._backend.as_model()
        assert model
        return model

    def prepare(self) -> None:
        self._backend = prepared(self._backend)

    def fingerprint(self) -> str:
        return fingerprint(self._model.fingerprint(), self.data)

    def describe(self) -> dict[str, Any]:
        text = self._model.prior_text(self.data)
        return {"prior": text} if text else {}

    def levels(self) -> dict[str, str]:
        return dict(self._model.levels)
