"""PyMC models, compiled once per worker."""

import threading
from typing import Any

from sbcray.backends import pymc_samplers
from sbcray.backends.bambi_model import is_bambi
from sbcray.backends.fits import nuts_fit, true_density, true_point
from sbcray.backends.mcmc import CHAINS_ONLY, MCMC, NUTS_ONLY, Budget
from sbcray.backends.pymc_data import DataSlots
from sbcray.backends.pymc_model import LIBRARIES, Snapshot, require_model
from sbcray.backends.pymc_space import Space
from sbcray.errors import SBCError
from sbcray.extras import require
from sbcray.fingerprint import fingerprint
from sbcray.interfaces import Fit
from sbcray.values import Array, Values

_SAMPLERS: dict[str, type[pymc_samplers.Sampler]] = {
    "nutpie": pymc_samplers.Nutpie,
    "pymc": pymc_samplers.Steps,
    "advi": pymc_samplers.ADVI,
    "smc": pymc_samplers.SMC,
}
_UNUSED_SETTINGS = {"nutpie": (), "pymc": (), "advi": CHAINS_ONLY, "smc": ("warmup", *NUTS_ONLY)}
_LIBRARY_BUDGETS = {"nutpie": Budget(6, 400, 1000), "smc": Budget(2, 0, 2000)}

# The model that was compiled last, for the next run. It holds a fit's data, so threads share none.
_last_compiled = threading.local()


class PyMC(MCMC):
    """A PyMC model. Data items name its observed variables or its ``pm.Data``.

    Args:
        model: It is left as it is; the data that it was built with are placeholders.
        method: "nutpie", which gives way to "pymc" for discrete parameters or sparse data;
            "pymc" for PyMC's own step methods; "advi"; or "smc".
        settings: Those of `MCMC`. The rest go to the method's sampler.
    """

    libraries = (*LIBRARIES, "nutpie")
    _slots: DataSlots
    _space: Space
    _samplers: dict[object, pymc_samplers.Sampler]

    def __init__(self, model: Any, method: str = "nutpie", **settings: Any) -> None:
        super().__init__(**settings)
        self.require_method(method, _UNUSED_SETTINGS)
        self.model, self.method = require_model(model), method
        if method == "smc" and self.inits is not None:
            raise SBCError('The method "smc" starts from the prior, so it takes no inits.')

    def prepare(self) -> None:
        self.snapshot, self.model = Snapshot(self.model), None
        if self.method == "nutpie" and not self.snapshot.suits_nutpie:
            self.method = "pymc"
        if self.method == "nutpie":
            require("nutpie", extra="pymc")
        self.automatic = self.method in ("nutpie", "pymc")
        self.library_budget = _LIBRARY_BUDGETS.get(self.method, self.library_budget)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"method": self.method}

    def fingerprint(self) -> str:
        return fingerprint(type(self), self.snapshot.fingerprint, self.settings())

    def describe(self) -> dict[str, Any]:
        return self.settings() | {"program": self.snapshot.text}

    def levels(self) -> dict[str, str]:
        return self.snapshot.levels

    def parameters(self) -> list[str]:
        return self.snapshot.parameters

    def setup(self) -> None:
        key = self.fingerprint(), self.threads
        if getattr(_last_compiled, "key", None) != key:
            self._compile()
            _last_compiled.key = key
            _last_compiled.parts = self._slots, self._space, self._samplers
        self._slots, self._space, self._samplers = _last_compiled.parts
        self._slots.start_study()

    def _compile(self) -> None:
        self._slots = DataSlots(self.snapshot)
        self._space = Space(self._slots.model, compiled=self.method != "nutpie")
        self._samplers = {}
        self._space.start_from({})
        self._space.density(self._space.start(0))  # so that no fit's time includes a compile
        self._sampler()

    def _sampler(self) -> pymc_samplers.Sampler:
        """New data need no new compile, unless they change the parameters' shapes."""
        shapes = tuple(value.shape for value in self._space.start(0).values())
        if shapes not in self._samplers:
            self._samplers[shapes] = _SAMPLERS[self.method](self._space, self)
        return self._samplers[shapes]

    def sample(self, data: Values, budget: Budget, seed: int) -> Fit:
        self._slots.set(data)
        self._space.start_from(self.initial_values(data) or {})
        self._space.reseed(seed)
        trace = self._sampler()(budget, seed)
        stats, coords = trace.stats, self.snapshot.coords
        if "lp" not in stats:
            stats = stats | {"lp": self._space.densities(trace.points)}
        draws = self._space.constrained(trace.points)
        if "diverging" in stats:
            return nuts_fit(draws, stats, self.max_treedepth or 10, coords=coords)
        return Fit(draws, sample_stats=stats, independent=self.method == "advi", coords=coords)

    def log_density(self, data: Values, truth: Values, fit: Fit) -> tuple[float, Array] | None:
        point = true_point(self.parameters(), truth, fit)
        if point is None or self._space.is_noisy:
            return None
        self._slots.set(data)
        density = true_density(point, fit, self._space.density_of_parameters)
        return None if density is None else (density, fit.sample_stats["lp"])


class Bambi(PyMC):
    """A Bambi model. The data item is its response, and its design stays as it was built.

    Parameters have the names and scales that Bambi reports. Takes what `PyMC` takes.
    """

    def __init__(self, model: Any, method: str = "nutpie", **settings: Any) -> None:
        require("bambi", extra="bambi")
        if not is_bambi(model):
            raise SBCError(f"A bambi.Model is needed, but this is {model!r:.80}.")
        super().__init__(model, method, **settings)
