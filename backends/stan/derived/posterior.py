"""Replicating the observed data of a Stan program, for posterior SBC."""

import numpy as np

from sbcray.backends.mcmc import library_seed
from sbcray.backends.stan.derived.code import Underivable, about
from sbcray.backends.stan.derived.flaws import flaws_of, refuse_unread, remarks_on, simulable
from sbcray.backends.stan.derived.predictive import ITSELF
from sbcray.backends.stan.derived.replicate import REPLICATE, doubled, replicating
from sbcray.backends.stan.derived.running import Runner, blamed_in, tally_of
from sbcray.backends.stan.engine import Engine
from sbcray.backends.stan.program import StanProgram
from sbcray.errors import SBCError, listed
from sbcray.model import Derived
from sbcray.values import Values


class StanReplicates(Derived):
    """It takes what `StanPredictive` does."""

    def __init__(self, engine: Engine, data: Values, observed: list[str] | None) -> None:
        reading = simulable(engine.program, observed, as_transformed=True)
        refuse_unread(reading)
        engine = engine.without("generated quantities")
        try:
            engine.bound(data, 1)
        except (RuntimeError, OverflowError) as error:
            raise SBCError(f"The Stan program refuses the data: {error}") from None
        tally = tally_of(reading, data)
        for flaw in flaws_of(reading, tally):  # its posterior would agree with itself
            raise Underivable(*flaw)
        self._data, self._observed, self._blamed = data, observed, blamed_in(reading)
        responses = [name for name in reading.responses if np.any(tally.get(name, 0))]
        if not responses:
            raise Underivable(self._blamed, "is in a program that gives no density to these data")
        self._shapes = {name: np.shape(tally[name]) for name in responses}
        self._runner = Runner(replicating(reading, responses), data, self._blamed)
        self._runner.outputs(1)  # so that what the embedded Stan lacks shows before any fit
        self.to_sample = engine.program
        self.remarks = [
            f"This is posterior SBC: each truth is from the fit of your data, and is fitted to "
            f"those and a replicate of {listed(responses)}.",
            ITSELF,
            *remarks_on(reading, tally),
        ]

    def simulate(
        self, rng: np.random.Generator, parameters: Values | None = None
    ) -> tuple[Values, Values, int]:
        assert parameters
        outputs = self._runner.outputs(library_seed(rng), parameters)
        if outputs is None:
            reason = "overflows, or cannot be drawn from, for a truth from the posterior"
            raise Underivable(self._blamed, reason)
        replicates = {name + REPLICATE: outputs[name + REPLICATE] for name in self._shapes}
        return parameters, self._data | replicates, 1

    def fitted(self, program: StanProgram) -> StanProgram:
        """The program as it fits the observed data and the replicate together."""
        reading = simulable(program, self._observed, as_transformed=True)
        refuse_unread(reading)
        if missing := [name for name in self._shapes if name not in reading.responses]:
            reason = f"is in a program that gives no density to {listed(missing)}"
            raise SBCError(f"The replicate cannot be fitted. {about(blamed_in(reading), reason)}")
        return doubled(reading, self._shapes)
