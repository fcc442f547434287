"""The study that a command line describes."""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from sbcray.backends import CmdStan, Stan
from sbcray.backends.mcmc import NUTS_ONLY
from sbcray.backends.stan.data_file import read_data
from sbcray.backends.stan.derived.code import NoPriorPredictive
from sbcray.backends.stan.derived.listing import simulator_text
from sbcray.backends.stan.engine import Engine
from sbcray.backends.stan.program import StanSource
from sbcray.errors import SBCError, quoted
from sbcray.generators import Posterior, PriorPredictive, StanSimulator
from sbcray.interfaces import Generator, prepared
from sbcray.study.study import Study
from sbcray.values import named_values


def python_study(source: str, stan_options: dict[str, Any]) -> Study:
    file, _, name = source.rpartition(":") if ".py:" in source else (source, "", "")
    if not (file.endswith(".py") and Path(file).is_file()):
        raise SBCError(f"{file} is neither a Python file that exists, nor a .stan file.")
    if stan_options:
        raise SBCError(
            f"{quoted(stan_options)} can be given only with a Stan model. Set it in {file}."
        )
    sys.path.insert(0, str(Path(file).absolute().parent))  # as `python FILE` does
    try:
        names = runpy.run_path(file, run_name="sbcray_study")
    except SBCError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [f for f in frames if f.filename != __file__ and "runpy" not in f.filename]
        lines = [*traceback.format_list(theirs), *traceback.format_exception_only(error)]
        raise SBCError(f"Running {file} failed:\n{''.join(lines).rstrip()}") from None
    studies = {key: value for key, value in names.items() if isinstance(value, Study)}
    if not name and len(set(studies.values())) == 1:
        return next(iter(studies.values()))
    if name not in studies:
        advice = f"Choose one as {file}:NAME." if studies else "Define one at its top level."
        raise SBCError(f"The studies in {file} are: {quoted(studies)}. {advice}")
    return studies[name]


def stan_study(
    model: Path,
    simulator: Path | None = None,
    data: Path | None = None,
    observed: tuple[str, ...] = (),
    posterior: bool = False,
    variables: tuple[str, ...] | None = None,
    seed: int | None = None,
    backend: str = "stan",
    **settings: Any,
) -> Study:
    method = "sample" if backend == "cmdstan" else backend
    sampler = Stan(model, **settings) if backend == "stan" else CmdStan(model, method, **settings)
    if simulator and posterior:
        raise SBCError(
            "--posterior takes its truths from the data's fit, so it has no --simulator."
        )
    if simulator:
        generator = _written(model, simulator, data, _names(observed))
    else:
        nuts = Stan(model, **{name: settings[name] for name in NUTS_ONLY if name in settings})
        generator = _derived(nuts, data, _names(observed), posterior)
    return Study(generator, {backend: sampler}, seed=seed, variables=variables)


def derived_simulator(path: Path, data: Path | None, observed: tuple[str, ...]) -> str:
    model = prepared(Stan(path)).as_model()
    items = named_values(model.given_data(data), "data") if data else None
    return simulator_text(model, items, _names(observed))


def _names(options: tuple[str, ...]) -> list[str] | None:
    return [name.strip() for listed in options for name in listed.split(",")] or None


def _written(
    model: Path, simulator: Path, data: Path | None, observed: list[str] | None
) -> Generator:
    fitted, drawing = StanSource.of(model).read(), StanSource.of(simulator).read()
    if observed is None:
        Engine(drawing)  # so that a syntax error is in stanc's words
        generated = drawing.declared("generated quantities")
        observed = [name for name in fitted.declared("data") if name in generated]
    items = read_data(data, fitted.words | drawing.words) if data else {}
    return StanSimulator(simulator, items, observed)


def _derived(
    nuts: Stan, data: Path | None, observed: list[str] | None, posterior: bool
) -> Generator:
    """The program's prior predictive, or else posterior SBC around the data."""
    around = Posterior(nuts, data or {}, responses=observed)
    if posterior:
        return around
    predictive = PriorPredictive(nuts, around.observed, observed=observed)
    try:
        return prepared(predictive)
    except NoPriorPredictive as error:
        around.reason = f"The program cannot be simulated from its prior. {error.reason}"
        return around
