"""Results as one HTML file, which fetches nothing and runs nothing."""

import base64
import json
from collections.abc import Iterator
from html import escape
from importlib import resources

import pandas as pd

from sbcray import plot
from sbcray.errors import counted
from sbcray.plot.style import Figure
from sbcray.results import display
from sbcray.results.comparison import compare
from sbcray.results.narrative import MOST_DIAGNOSES
from sbcray.results.view import View, public

# These keep the file small however many fits and quantities there are.
_MOST_QUANTITIES, _MOST_FINDINGS, _MOST_FITS, _MOST_SOURCE = 4, 30, 10, 50_000


def page(view: View) -> str:
    sections = {
        "In the program": _marked(view),
        "Findings": _findings(view),
        "Plots": _plots(view),
        "Fit health": _health(view),
        "Backends compared": _comparison(view),
        "To reproduce": _reproduce(view),
    }
    bodies = {title: "\n".join(parts) for title, parts in sections.items()}
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
            "img-src data:; style-src 'unsafe-inline'\">",
            f'<title>SBC: {view.verdict.status}</title><link rel="icon" href="data:,">',
            f"<style>{(resources.files(__name__) / 'style.css').read_text()}</style>",
            "<h1>Simulation-based calibration</h1>",
            display.as_html(view),
            *(f"<h2>{title}</h2>\n{body}" for title, body in bodies.items() if body),
            "</html>",
        ]
    )


def _marked(view: View) -> Iterator[str]:
    """Each program that a diagnosis points into, with that statement's lines marked."""
    for backend, screening in view.screens.items():
        diagnoses = [d for d in view.verdict.diagnosed if d.backend == backend and d.line]
        places = {(diagnosis.file, diagnosis.line) for diagnosis in diagnoses}
        if places and screening.listing:
            yield "<pre>"
            for file, line, code in screening.listing:
                text = f"{line:4}  {escape(code)}"
                yield f"<mark>{text}</mark>" if (file, line) in places else text
            yield "</pre>"


def _findings(view: View) -> Iterator[str]:
    if len(findings := view.verdict.findings):
        yield (
            f"<p>{counted(len(findings), 'test')} rejected, worst first. One bug often trips "
            "several.</p>"
        )
        yield _table(findings, _MOST_FINDINGS)


def _plots(view: View) -> Iterator[str]:
    yield from _pointed_to(view)
    ranking = view.verdict.ranking
    if len(ranking) > _MOST_QUANTITIES:
        overview = _image(plot.ecdf_diff(view, overlay=True), "Every parameter's rank ECDF")
        yield f'<div class="scroll wide">{overview}</div>'
        yield f"<p>The {_MOST_QUANTITIES} most suspect of {len(ranking):,} quantities follow.</p>"
    for variable in ranking[:_MOST_QUANTITIES]:
        is_exact = any(variable in table.chances for table in view.tables.values())
        second = plot.reliability if is_exact else plot.rank_hist
        kinds = plot.ecdf_diff, second, plot.recovery, plot.dependence
        images = "".join(
            _image(kind(view, variable, most=1), f"{kind.__name__} of {variable}") for kind in kinds
        )
        yield f'<h3><code>{escape(variable)}</code></h3><div class="grid">{images}</div>'


def _pointed_to(view: View) -> Iterator[str]:
    """The plots that the summary names."""
    diagnoses = view.verdict.diagnosed[:MOST_DIAGNOSES]
    for kind, variable in dict.fromkeys(d.plot for d in diagnoses if d.plot):
        if kind != "pairs":
            yield _image(getattr(plot, kind)(view, variable), f"{kind} of {variable}")
    for backend, made in view.sets.items():
        health = view.health[backend]
        warned = health.sampler_doubts(found=True) and not health.with_nan
        named = any(d.backend == backend and d.plot and d.plot[0] == "pairs" for d in diagnoses)
        if (warned or named) and made.keep_draws:
            yield _image(plot.pairs(view, backend=backend), f"pairs of the worst fit of {backend}")


def _health(view: View) -> Iterator[str]:
    fits = public(view.fits)
    if fits.empty:
        return
    fits = fits.assign(
        error=fits["error"].map(lambda text: text.partition("\n")[0][:300], na_action="ignore")
    )
    by = [column for column in ("error", "divergences", "max_rhat", "seconds") if column in fits]
    yield (
        "<p>Failed fits come first, then those with the most divergences, then the highest "
        "R-hat.</p>"
    )
    yield _table(fits.sort_values(by, ascending=False).dropna(axis=1, how="all"), _MOST_FITS)


def _comparison(view: View) -> Iterator[str]:
    if len(view.sets) > 1 and len(view.stats):
        yield _table(compare(view, None), len(view.sets))
        yield _image(plot.comparison(view), "Each backend's error against its time per fit")


def _reproduce(view: View) -> Iterator[str]:
    seeds = ", ".join(map(str, view.fits["_seed"].unique()))
    early = ", with stop_early" if view.settings.stop_early else ""
    early += f"; alpha = {view.settings.alpha:g}"
    yield f"<p>Seed {seeds}; {counted(view.fits['sim'].nunique(), 'simulation')}{early}.</p>"
    if view.generator:
        yield from _described(
            "Generator", view.generator["settings"], fingerprint=view.generator["fingerprint"]
        )
    for name, made in view.sets.items():
        ranked = {"variables": made.variables, "derived": list(made.derived)}
        extra = {key: value for key, value in ranked.items() if value}
        yield from _described(
            f'Backend "{name}"',
            made.settings,
            fingerprint=made.backend,
            **extra,
            versions=made.versions,
        )


def _described(title: str, settings: dict[str, object], **more: object) -> Iterator[str]:
    yield f"<h3>{escape(title)}</h3><dl>"
    for name, value in (settings | more).items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        tag = "pre" if "\n" in text else "code"
        yield f"<dt>{escape(name)}</dt><dd><{tag}>{escape(text[:_MOST_SOURCE])}</{tag}></dd>"
    yield "</dl>"


def _table(frame: pd.DataFrame, most: int) -> str:
    with pd.option_context("display.max_colwidth", None):
        table = frame.head(most).to_html(index=False, na_rep="", float_format=_number, border=0)
    rest = f"<p>{len(frame) - most:,} more are not shown.</p>" if len(frame) > most else ""
    return f'<div class="scroll">{table}</div>{rest}'


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def _image(figure: Figure, description: str) -> str:
    encoded = base64.b64encode(figure._repr_png_()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{encoded}">'
