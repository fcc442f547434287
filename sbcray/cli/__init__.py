"""The command line. It imports the library inside each command, so that help is quick."""

import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import sbcray
from sbcray.errors import SBCError

if TYPE_CHECKING:
    from sbcray.results.results import Results

EXIT_CODES = {"pass": 0, "fail": 1, "error": 2, "inconclusive": 3}
STAN_BACKENDS = "stan cmdstan pathfinder laplace meanfield fullrank"

# How the library's messages name a setting, and how a command line does.
_OPTIONS = {
    "retry_failed=True": "--retry-failed",
    "workers=0": "--workers 0",
    "study.screen()": "sbcray check",
}
_STAN_OPTIONS = {
    "`variables`": "--variable",
    "observed has": "--observed has",
    "`observed`": "--observed",
    "with Posterior": "with `sbcray check --posterior`",
    "Write a simulator in Stan or Python, and check against that": (
        "Write a simulator in Stan, and give it as --simulator"
    ),
    "sbcray.backends.CmdStan": "--backend cmdstan",
}

_IN_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUT_FILE = click.Path(dir_okay=False, path_type=Path)
_store = click.argument("store", type=click.Path())
_output = click.option("-o", "--output", type=_OUT_FILE, required=True, help="The file to write.")
_json = click.option(
    "--json", "as_json", is_flag=True, help="Print the verdict as one JSON object."
)
_backend = click.option("--backend", help="Which backend, where the study has several.")
_data = click.option("--data", type=_IN_FILE, help="Stan: the data, as JSON or an R dump.")
_observed = click.option(
    "--observed", multiple=True, help="Stan: a data item that is simulated. Repeatable."
)


class _Command(click.Command):
    """Python exits with 1 on any error, and here that would mean a miscalibrated model."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            sys.exit(130)
        except (SBCError, OSError, ImportError) as error:
            message = "\n".join([str(error), *getattr(error, "__notes__", ())])
        except Exception:
            message = f"sbcray itself failed.\n{traceback.format_exc()}"
        click.echo(f"Error: {message}", err=True)
        if ctx.params.get("as_json"):
            empty: dict[str, Any] = {"diagnoses": [], "p_value": None, "findings": []}
            click.echo(json.dumps({"status": "error"} | empty | {"error": message}))
        sys.exit(EXIT_CODES["error"])


class _PlotKind(click.ParamType):  # type: ignore[type-arg]
    """A choice among the plots, which are imported only for the command that needs them."""

    name = "kind"

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str | None:
        return click.Choice(sbcray.plot.__all__).get_metavar(param, ctx)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return click.Choice(sbcray.plot.__all__).convert(value, param, ctx)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(sbcray.__version__)
def main() -> None:
    """Simulation-based calibration: does a model agree with its simulator and its sampler?

    A verdict exits with 0 for a pass, 1 for a fail, 2 for an error and 3 for inconclusive.
    """


main.command_class = _Command


_STUDY_OPTIONS = [
    click.argument("source"),
    click.option(
        "--alpha", type=float, default=0.05, show_default=True, help="The false-alarm level."
    ),
    click.option(
        "--store", type=click.Path(), help="A folder, or s3://bucket/prefix, to keep the fits in."
    ),
    click.option(
        "--workers", type=click.IntRange(0), help="0 runs in this process.  [default: every CPU]"
    ),
    click.option("--address", help="A Ray cluster to run on."),
    click.option("--timeout", type=float, help="Seconds after which a fit is killed."),
    click.option("--retry-failed", is_flag=True, help="Fit again where a stored fit failed."),
    click.option("--report", type=_OUT_FILE, help="Also write an HTML report."),
    _json,
    click.option(
        "--simulator",
        type=_IN_FILE,
        help="Stan: a program that generates truth and data.  [default: derived from the model]",
    ),
    _data,
    _observed,
    click.option(
        "--posterior", is_flag=True, default=None, help="Stan: use posterior SBC around the data."
    ),
    click.option(
        "--variable", "variables", multiple=True, help="Stan: rank only this. Repeatable."
    ),
    click.option("--seed", type=click.IntRange(0), help="Stan: the study's seed."),
    click.option(
        "--backend",
        type=click.Choice(STAN_BACKENDS.split()),
        help="Stan: the sampler.  [default: stan]",
    ),
    click.option(
        "--chains", type=int, help="Stan: give none of these three for an automatic budget."
    ),
    click.option("--warmup", type=int),
    click.option("--draws", type=int),
    click.option("--target-accept", type=float, help="Stan: adapt_delta."),
    click.option("--max-treedepth", type=int),
    click.option("--cpus", type=float, help="Stan: CPUs for each worker."),
]


def _study_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_STUDY_OPTIONS):
        command = option(command)
    return command


@main.command()
@click.option("-n", type=click.IntRange(1), default=200, show_default=True, help="Fits at most.")
@_study_options
def check(**options: Any) -> None:
    """Screen the model for a bug and its line, then fit it to check the sampler.

    SOURCE is FILE.py[:NAME], which has a Study, or MODEL.stan with its --data.
    """
    _carry_out(sbcray.Study.check, **options)


@main.command()
@click.option("-n", type=click.IntRange(1), required=True, help="Simulations in total.")
@click.option("--stop-early", is_flag=True, help="Stop as soon as a fault is evident.")
@_study_options
def run(stop_early: bool, **options: Any) -> None:
    """Fit n simulations, with no screen. SOURCE is as for check."""
    _carry_out(partial(sbcray.Study.run, stop_early=stop_early), **options)


def _carry_out(
    method: Callable[..., "Results"],
    source: str,
    store: str | None,
    report: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    from sbcray.cli.studies import python_study, stan_study

    running = {
        name: options.pop(name)
        for name in ("n", "alpha", "workers", "address", "timeout", "retry_failed")
    }
    for_stan = {name: value for name, value in options.items() if value not in (None, ())}
    if report and not report.parent.is_dir():  # found now, and not after the run
        raise SBCError(f"There is no folder {report.parent} for the report.")
    is_stan = source.lower().endswith(".stan")
    with _at_the_command_line(_OPTIONS | (_STAN_OPTIONS if is_stan else {})):
        study = stan_study(Path(source), **for_stan) if is_stan else python_study(source, for_stan)
        results = method(study.stored_in(store) if store else study, **running)
    if report:
        results.report(report)
    _conclude(results, as_json)


@main.command()
@click.argument("model", type=_IN_FILE)
@_data
@_observed
def simulator(model: Path, data: Path | None, observed: tuple[str, ...]) -> None:
    """Print the simulator that is derived from a Stan program, to read, edit and keep."""
    from sbcray.cli.studies import derived_simulator

    with _at_the_command_line(_STAN_OPTIONS):
        text = derived_simulator(model, data, observed)
    click.echo(text, nl=False)


@main.command()
@_store
@_json
def summary(store: str, as_json: bool) -> None:
    """Print a store's verdict."""
    _conclude(sbcray.load(store), as_json)


@main.command()
@_store
@click.argument("sim", type=int)
@_backend
def show(store: str, sim: int, backend: str | None) -> None:
    """Print one fit: its truth, data, diagnostics, ranks and log."""
    results = sbcray.load(store)
    fit = results.fit(sim, backend)
    stats = results.stats.query("sim == @sim and backend == @fit.backend").iloc[:, 2:]
    table = stats.to_string(index=False, float_format="{:.4g}".format) if len(stats) else ""
    click.echo("\n\n".join(filter(None, [repr(fit), table, fit.log])))


@main.command()
@_store
@click.argument("kind", type=_PlotKind())
@_output
@click.option(
    "--variable", "variables", multiple=True, help="Only this name or pattern. Repeatable."
)
@click.option("--overlay", is_flag=True, help="Draw an array's elements in one panel.")
@click.option("--sim", type=int, help="For pairs.  [default: the worst fit]")
@_backend
def plot(
    store: str,
    kind: str,
    output: Path,
    variables: tuple[str, ...],
    overlay: bool,
    sim: int | None,
    backend: str | None,
) -> None:
    """Save a plot, in the format of the file's ending."""
    draw = getattr(sbcray.plot, kind)
    takes = inspect.signature(draw).parameters
    given = {"overlay": overlay or None, "sim": sim}
    options = {name: value for name, value in given.items() if value is not None}
    for name in options:
        if name not in takes:
            raise SBCError(f"The plot {kind} has no option --{name}.")
    results = sbcray.load(store).select(backend=backend)
    if "variables" in takes:
        figure = draw(results, variables=variables or None, **options)
    else:
        figure = draw(results.select(variables or None), **options)
    _require_ending(output, list(figure.canvas.get_supported_filetypes()))
    figure.savefig(output)


@main.command()
@_store
@_output
def report(store: str, output: Path) -> None:
    """Write an HTML report."""
    sbcray.load(store).report(output)


@main.command()
@_store
@_output
@click.option("--table", type=click.Choice(["stats", "fits"]), default="stats", show_default=True)
def export(store: str, output: Path, table: str) -> None:
    """Write a table as .csv or .parquet."""
    ending = _require_ending(output, ["csv", "parquet"])
    frame = getattr(sbcray.load(store), table)
    if ending == "parquet":
        frame.to_parquet(output, index=False)
        return
    texts = {
        name: frame[name].map(_inert, na_action="ignore")
        for name in frame.select_dtypes(exclude="number")
    }
    frame.assign(**texts).rename(columns=_inert).to_csv(output, index=False)


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{text}" if text.lstrip(" ")[:1] in tuple("=+-@\t\r\n") else text


def _require_ending(path: Path, endings: list[str]) -> str:
    if (ending := path.suffix[1:].lower()) not in endings:
        raise SBCError(f"{path} must end in one of: {', '.join(endings)}.")
    return ending


def _conclude(results: "Results", as_json: bool) -> None:
    verdict = results.verdict
    if as_json:
        counts = {"fits": len(results.fits), "failed": int((results.fits["status"] != "ok").sum())}
        fields = {
            "status": verdict.status,
            "diagnoses": json.loads(verdict.diagnoses.to_json(orient="records")),
            "p_value": verdict.p_value,
            "findings": verdict.findings.to_dict("records"),
        }
        click.echo(json.dumps(fields | {"doubts": verdict.doubts} | counts, allow_nan=False))
    else:
        click.echo(_respelled(str(results), _OPTIONS))
    sys.exit(EXIT_CODES[verdict.status])


def _respelled(text: str, options: dict[str, str]) -> str:
    for setting, option in options.items():
        text = text.replace(setting, option)
    return text


@contextmanager
def _at_the_command_line(options: dict[str, str]) -> Iterator[None]:
    """Keep standard output for the verdict alone, and have errors name these options."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SBCError as error:
        error.args = (_respelled(str(error), options),)
        raise
    finally:
        os.dup2(saved, 1)
        os.close(saved)
