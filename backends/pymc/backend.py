"""PyMC models, compiled once per worker."""

import copy
import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sbcray.backends.budgets import BY_METHOD, SHORT, Budget
from sbcray.backends.evidence.bridge import ERROR
from sbcray.backends.fits import nuts_fit
from sbcray.backends.mcmc import CHAINS_ONLY, MCMC, NUTS_ONLY
from sbcray.backends.pymc import samplers
from sbcray.backends.pymc.bambi import is_bambi
from sbcray.backends.pymc.model import PyMCModel
from sbcray.backends.pymc.snapshot import require_model
from sbcray.backends.pymc.space import Space
from sbcray.errors import SBCError
from sbcray.extras import require
from sbcray.interfaces import Fit
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import Values

_SAMPLERS: dict[str, type[samplers.Sampler]] = {
    "nutpie": samplers.Nutpie,
    "pymc": samplers.Steps,
    "advi": samplers.ADVI,
    "smc": samplers.SMC,
}
_UNUSED_SETTINGS = {"nutpie": (), "pymc": (), "advi": CHAINS_ONLY, "smc": ("warmup", *NUTS_ONLY)}

# The model that was compiled last, for the next run. It holds a fit's data, so threads share none.
_last_compiled = threading.local()


@contextmanager
def _without_collection() -> Iterator[None]:
    """Numba makes millions of lasting objects, and searching them for garbage takes a second."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class PyMC(MCMC):
    """A PyMC model. Data items name its observed variables or its ``pm.Data``.

    Args:
        model: It is left as it is; the data that it was built with are placeholders.
        method: "nutpie", which gives way to "pymc" for discrete parameters or sparse data;
            "pymc" for PyMC's own step methods; "advi"; or "smc".
        settings: Those of `MCMC`. The rest go to the method's sampler.
    """

    libraries = (*PyMCModel.libraries, "nutpie")
    _samplers: dict[object, samplers.Sampler]

    def __init__(self, model: Any, method: str = "nutpie", **settings: Any) -> None:
        super().__init__(**settings)
        self.require_method(method, _UNUSED_SETTINGS)
        self._model, self.method = PyMCModel(require_model(model)), method
        if method == "smc" and self.inits is not None:
            raise SBCError('The method "smc" starts from the prior, so it takes no inits.')

    def prepare(self) -> None:
        self._model = copy.copy(self._model)
        self._model.prepare()
        if self.method == "nutpie" and not self._model.snapshot.suits_nutpie:
            self.method = "pymc"
        if self.method == "nutpie":
            require("nutpie", extra="pymc")
        self.automatic = self.method in ("nutpie", "pymc")
        self.automatic_budgets = SHORT.get(self.method, self.automatic_budgets)
        self.library_budget = BY_METHOD.get(self.method, self.library_budget)

    def as_model(self) -> PyMCModel:
        return self._model

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"method": self.method}

    def fingerprint(self) -> str:
        return fingerprint(type(self), self._model.snapshot.fingerprint, self.settings())

    def describe(self) -> dict[str, Any]:
        return self.settings() | {"program": self._model.snapshot.text}

    def levels(self) -> dict[str, str]:
        return self._model.snapshot.levels

    def sampled_names(self) -> list[str]:
        return self._model.snapshot.parameters

    def setup(self) -> None:
        key = self.fingerprint(), self.threads
        if getattr(_last_compiled, "key", None) != key:
            self._compile()
            _last_compiled.key = key
            _last_compiled.parts = self._model, self._samplers
        self._model, self._samplers = _last_compiled.parts
        self._model.slots.start_study()

    @_without_collection()
    def _compile(self) -> None:
        self._model = copy.copy(self._model)
        space = self._model.space = Space(self._model.slots.model)
        self._samplers = {}
        space.start_from({})
        start = space.start(0)
        space.density(start)
        if self.method != "nutpie":  # so that no fit's time includes a compile
            space.densities({name: value[None, None] for name, value in start.items()}, seed=0)
        self._sampler()

    def _sampler(self) -> samplers.Sampler:
        """New data need no new compile, unless they change the parameters' shapes."""
        shapes = tuple(value.shape for value in self._model.space.start(0).values())
        if shapes not in self._samplers:
            self._samplers[shapes] = _SAMPLERS[self.method](self._model.space, self)
        return self._samplers[shapes]

    def sample(self, data: Values, budget: Budget, seed: int) -> Fit:
        self._model.slots.set(data)
        self._model.space.start_from(self.initial_values(data) or {})
        self._model.space.reseed(seed)
        trace = self._sampler()(budget, seed)
        stats, coords = trace.stats, self._model.snapshot.coords
        if "lp" not in stats:
            stats = stats | {"lp": self._model.space.densities(trace.points, seed)}
        draws = self._model.space.constrained(trace.points)
        if "diverging" in stats:
            return nuts_fit(draws, stats, self.max_treedepth or 10, coords=coords)
        fit = Fit(draws, sample_stats=stats, independent=self.method == "advi", coords=coords)
        if trace.evidence:
            fit.log_evidence, fit.diagnostics[ERROR] = trace.evidence
        return fit


class Bambi(PyMC):
    """A Bambi model. The data item is its response, and its design stays as it was built.

    Parameters have the names and scales that Bambi reports. Takes what `PyMC` takes.
    """

    def __init__(self, model: Any, method: str = "nutpie", **settings: Any) -> None:
        require("bambi", extra="bambi")
        if not is_bambi(model):
            raise SBCError(f"A bambi.Model is needed, but this is {model!r:.80}.")
        super().__init__(model, method, **settings)
