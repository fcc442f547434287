"""What the generators that draw from a model share."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from sbcray.backends import MCMC, backend_of
from sbcray.errors import SBCError
from sbcray.generators.sampled_truths import SampledTruths
from sbcray.interfaces import Backend, Cached, Generator, prepared
from sbcray.model import Derived, Model
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import NUMBERS_TEXT_TIMES, named_values

DataOrFile = Mapping[str, Any] | str | os.PathLike[str]


def names_of(responses: str | Iterable[str] | None, derives: bool) -> list[str] | None:
    if responses is not None and not derives:
        raise SBCError("Responses can be named only where a Stan program is its own simulator.")
    return [responses] if isinstance(responses, str) else list(responses or ()) or None


class FromModel(Generator):
    """It may read a Stan program as its own simulator, and may take its truths from a sampler."""

    _derived: Derived | None = None
    _truths: SampledTruths | None = None

    def reserve(self, n: int, seed: int, remembered: Cached) -> None:
        if self._truths:
            self._truths.reserve(n, seed, remembered)

    def adapted(self, backend: Backend) -> Backend:
        model = backend.as_model()
        if self._derived and model and model.derives and isinstance(backend, MCMC):
            return backend.of_model(model.fitting(self._derived))
        return backend


class OfModel(FromModel):
    """It draws from the model's own prior."""

    keeps_all = True

    def __init__(self, model: Any, data: DataOrFile | None) -> None:
        self._backend = backend_of(model)
        self.libraries = self._model.libraries
        data = self._model.given_data(data)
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
