"""Right models of the kinds that people fit, each checked through the public interface.

Each library's module has `MODELS`, functions that return a generator and a backend. Those in its
`HELD_OUT` were written last, and the code was not changed to suit them.
"""

import importlib

LIBRARIES = "stan", "pymc", "bambi", "numpyro"


def models(library):
    module = importlib.import_module(f"benchmarks.zoo.{library}_models")
    return {f"{library} {model.__name__}": model for model in [*module.MODELS, *module.HELD_OUT]}
