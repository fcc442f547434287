"""What a Stan program can add to parameters that were drawn elsewhere."""

import numpy as np

from sbcray.backends.mcmc import library_seed
from sbcray.backends.stan.engine import Bound, Engine, raised
from sbcray.errors import SBCError
from sbcray.model import Forward, improper_prior
from sbcray.values import Array, Values

_MOST_PROBED = 200
_GENERATED = "generated quantities"


class StanForward(Forward):
    """A program, and the data that switch its likelihood off. It draws no data."""

    def __init__(self, engine: Engine, data: Values) -> None:
        self._engine, self._data = engine, data
        self.responses = []
        self._refuse_improper()
        self._generated = engine.program.declared(_GENERATED)
        self._computes = bool(self._generated or engine.program.declared("transformed parameters"))
        # Outputs need no density, which may be zero or fail on the new data.
        self._outputs = engine.without("model")

    def draw(
        self, rng: np.random.Generator, parameters: Values | None = None
    ) -> tuple[Values, Values]:
        truth = parameters or {}
        generated = {name: truth[name] for name in self._generated if name in truth}
        if raised(generated):
            truth = {name: value for name, value in truth.items() if name not in generated}
        return truth, {}

    def given(self, truth: Values, data: Values, rng: np.random.Generator) -> Values:
        """The truth with whatever the program computes from it computed on the new data.

        Generated quantities that raise an error there have no true value, and are left out.
        """
        if not self._computes:
            return truth
        declared = self._engine.program.declared("parameters")
        parameters = {name: truth[name] for name in declared if name in truth}
        seed = library_seed(rng)

        def computed(engine: Engine) -> Values:
            model = engine.bound(self._data | data, seed)
            return model.outputs(seed, model.position_of_draw(parameters))

        try:
            outputs = computed(self._outputs)
            if raised(outputs):
                outputs = computed(self._outputs.without(_GENERATED))
        except (ValueError, RuntimeError, OverflowError) as error:
            raise SBCError(
                "The prior's Stan program cannot compute its transformed parameters and generated "
                f"quantities from this truth and the data that simulate returned: {error}"
            ) from error
        return outputs | parameters

    def _refuse_improper(self) -> None:
        """Look for an axis along which the prior is flat. Other faults show as non-convergence."""
        try:
            model = self._engine.bound(self._data, 1)
        except (RuntimeError, OverflowError) as error:
            raise SBCError(f"The Stan program refuses the prior's data: {error}") from None
        axes = np.linspace(0, model.size - 1, min(model.size, _MOST_PROBED)).astype(int)
        for axis in np.unique(axes):
            step = np.eye(1, model.size, axis)[0]
            near, far = model.density(30 * step), model.density(60 * step)
            if near is None or far is None:
                continue
            # A flat prior on a positive parameter rises with the Jacobian of its log.
            if np.isclose(far - near, [0, 30], atol=1e-6).any():
                name = _moved_by(step, self._engine.of_parameters.bound(self._data, 1))
                raise improper_prior([name], ", outside the part that the data switch off")


def _moved_by(step: Array, model: Bound) -> str:
    """The first parameter that changes with a step on the unconstrained scale."""
    start = np.full(model.size, 0.1)  # a unit vector has no value at the origin
    before, after = model.outputs(1, start), model.outputs(1, start + step / 10)
    return next(name for name in before if not np.array_equal(before[name], after[name]))
