"""The derived simulator as a program to read, edit and keep."""

import textwrap

from sbcray.backends.stan.derived.code import NotForward
from sbcray.backends.stan.derived.flaws import by_mcmc, flaws_of, prior_reading
from sbcray.backends.stan.derived.predictive import StanPredictive
from sbcray.backends.stan.derived.simulator import GIVEN, Simulator
from sbcray.backends.stan.model import StanModel
from sbcray.errors import listed
from sbcray.values import Values


def simulator_text(model: StanModel, data: Values | None, observed: list[str] | None) -> str:
    """With data, it is tried first."""
    reading = prior_reading(model.engine.program, observed)
    simulator = Simulator(reading)
    if data is not None:
        tried = StanPredictive(model.engine, data, observed)
        program = simulator.with_prior if tried.to_sample else simulator.forward
        notes = tried.remarks[1:]
        if tried.redraws:
            notes.append(
                "Some draws break their bounds, which here is an error. Loop until none do."
            )
    else:
        flaws = list(flaws_of(reading, {}))
        notes = list(map(str, flaws))
        try:
            program = simulator.forward
        except NotForward as obstacle:
            program, notes = simulator.with_prior, [by_mcmc(obstacle, flaws)]
        if simulator.is_sequential:
            notes.append("Some draws read earlier ones. Give --data to have their order checked.")
    given = [name for name in reading.responses if name + GIVEN in program.declared("data")]
    notes += [f"{name}{GIVEN} is {name} as the data file has it." for name in given]
    heading = (
        f"A simulator derived by sbcray. Its data are {listed(reading.responses, 50) or 'none'}."
    )
    lines = [line for note in (heading, *notes) for line in textwrap.wrap(note, 96)]
    return "".join(f"// {line}\n" for line in lines) + program.text
