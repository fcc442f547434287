"""The derived simulator as a program to read, edit and keep."""

import textwrap

from sbcray.backends.stan.derived.code import Underivable
from sbcray.backends.stan.derived.flaws import flaws_of
from sbcray.backends.stan.derived.predictive import StanPredictive, prior_reading
from sbcray.backends.stan.derived.simulator import GIVEN, NotForward, Simulator
from sbcray.backends.stan.model import StanModel
from sbcray.errors import listed
from sbcray.values import Values

_NO_PROGRAM = (
    "A simulator in Stan can only draw forward. `sbcray check` needs none: it takes this prior's "
    "truths from MCMC."
)


def simulator_text(model: StanModel, data: Values | None, observed: list[str] | None) -> str:
    """With data, it is tried first."""
    reading = prior_reading(model.engine.program, observed)
    simulator = Simulator(reading)
    notes = [str(flaw) for flaw in flaws_of(reading, {})]
    try:
        program = simulator.forward
        if data is not None:
            tried = StanPredictive(model.engine, data, observed, lambda _: model)
            notes = tried.remarks[1:]
            if tried.obstacle:
                raise tried.obstacle
    except NotForward as obstacle:
        raise Underivable(obstacle.statement, obstacle.reason, _NO_PROGRAM) from None
    if data is None and simulator.is_sequential:
        notes.append("Some draws read earlier ones. Give --data to have their order checked.")
    given = [name for name in reading.responses if name + GIVEN in program.declared("data")]
    notes += [f"{name}{GIVEN} is {name} as the data file has it." for name in given]
    heading = (
        f"A simulator derived by sbcray. Its data are {listed(reading.responses, 50) or 'none'}."
    )
    lines = [line for note in (heading, *notes) for line in textwrap.wrap(note, 96)]
    return "".join(f"// {line}\n" for line in lines) + program.text
