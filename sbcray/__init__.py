"""Simulation-based calibration: does a model agree with its simulator and its sampler?"""

from importlib import import_module as _import_module
from os import path as _path
from typing import TYPE_CHECKING, Any

# In a checkout, `backends/` and `generators/` sit beside this package, not inside it.
_checkout = _path.dirname(_path.dirname(_path.abspath(__file__)))
if not _path.isdir(_path.join(_checkout, "sbcray", "backends")):
    __path__.append(_checkout)

if TYPE_CHECKING:
    from sbcray import plot, testing
    from sbcray.analysis.verdict import Verdict
    from sbcray.errors import SBCError
    from sbcray.interfaces import Backend, Fit, Generator, Plugin, Simulation
    from sbcray.jobs.blocks import batched
    from sbcray.ranking.derived import vectorized
    from sbcray.results.finished import from_draws
    from sbcray.results.results import Results, combine, load
    from sbcray.results.stored_fit import StoredFit
    from sbcray.study.study import Study

__version__ = "0.1.0"
__all__ = [
    "Backend",
    "Fit",
    "Generator",
    "Plugin",
    "Results",
    "SBCError",
    "Simulation",
    "StoredFit",
    "Study",
    "Verdict",
    "batched",
    "combine",
    "from_draws",
    "load",
    "plot",
    "testing",
    "vectorized",
]

# Names load on first use: a worker must limit its threads before NumPy is imported, and the
# command line's help needs none of them.
_HOMES = {
    "analysis.verdict": ["Verdict"],
    "ranking.derived": ["vectorized"],
    "jobs.blocks": ["batched"],
    "results.finished": ["from_draws"],
    "errors": ["SBCError"],
    "interfaces": ["Backend", "Fit", "Generator", "Plugin", "Simulation"],
    "results.results": ["Results", "combine", "load"],
    "study.study": ["Study"],
    "results.stored_fit": ["StoredFit"],
}


def __getattr__(name: str) -> Any:
    if name in ("backends", "generators", "plot", "testing"):
        return _import_module(f"sbcray.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(_import_module(f"sbcray.{module}"), name)
    raise AttributeError(f"module 'sbcray' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
