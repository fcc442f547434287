"""What a diagnosis says: what the evidence suggests, and no more."""

from collections.abc import Sequence

from sbcray.analysis.checks.dependence import OVER_SHRUNK, UNDER_SHRUNK
from sbcray.analysis.checks.uniformity import TOO_HIGH, TOO_LOW, TOO_NARROW, TOO_WIDE
from sbcray.analysis.findings import Finding
from sbcray.diagnosis.inquiry import Weight
from sbcray.diagnosis.patterns import opposite
from sbcray.errors import listed, quoted
from sbcray.model import Model, Source, Statement
from sbcray.records import Quantity

WEAK = "The evidence is weak, and may be chance: try another seed."
_MOST_MISCOUNT = 5  # beyond this, a likelihood that is simply wrong looks miscounted too
_TIGHT, _WIDE = "a tighter prior than its truths follow", "a wider prior than its truths follow"
_PRIOR_FAULTS = {
    TOO_HIGH: "a prior centred higher than its truths",
    TOO_LOW: "a prior centred lower than its truths",
    TOO_NARROW: _TIGHT,
    OVER_SHRUNK: _TIGHT,
    TOO_WIDE: _WIDE,
    UNDER_SHRUNK: _WIDE,
}


def subject(quantities: Sequence[Quantity], model: Model) -> str:
    """Parameters by name, or one element by our label and by the program's."""
    names = [quantity.name for quantity in quantities]
    shown = [_element(q, model) if names.count(q.name) == 1 else q.name for q in quantities]
    return listed(list(dict.fromkeys(shown)))


def _element(quantity: Quantity, model: Model) -> str:
    if quantity.kind != "element":
        return quantity.name
    if not (model.first_index and quantity.subscripts):
        return quantity.shown
    own = ",".join(str(at + model.first_index) for at in quantity.subscripts)
    return f"{quantity.shown} ({quantity.name}[{own}] in the program)"


def no_prior(who: str) -> str:
    return f"{who} has no prior, but its truths follow one."


def prior(
    who: str,
    findings: Sequence[Finding],
    weight: Weight,
    statement: Statement,
    others: Sequence[Statement],
) -> str:
    """`others` also give it a prior."""
    fault = next(filter(None, map(_prior_fault, findings)), "a prior that its truths do not follow")
    if weight.explains:
        fault = _TIGHT if weight.value < 1 else _WIDE
    if others:
        effect = "gives it another" if others[0].variates else "also bears on it"
        return f"{who} has {fault}, and {_place(others[0].source, statement)} {effect}."
    # A power of a normal density is a normal of another scale. Other families have no such ratio.
    if weight.explains and weight.value and "normal" in statement.source.code.lower():
        ratio = max(weight.value, 1 / weight.value) ** 0.5
        way = "tight" if weight.value < 1 else "wide"
        return f"{who} has a prior about {_times(ratio)} too {way}."
    if statement.transformed:
        return f"{who} has {fault}. The left side is a transform of it, which needs a Jacobian."
    return f"{who} has {fault}."


def _prior_fault(finding: Finding) -> str | None:
    if finding.quantity.kind == "sd":
        return {TOO_HIGH: _WIDE, TOO_LOW: _TIGHT}.get(finding.fault)
    return None if finding.quantity.kind == "free" else _PRIOR_FAULTS.get(finding.fault)


def miscounted(weight: Weight, statement: Statement, twins: Sequence[Statement]) -> str | None:
    """For a likelihood that is right but for its weight. `twins` are copies of it."""
    if not weight.explains:
        return None
    data = listed(sorted(statement.variates)) or "The data"
    if twins and weight.value < 0.3:
        return f"{data} counts twice: {_place(twins[-1].source, statement)} states it too."
    if 1 / _MOST_MISCOUNT < weight.value < 1:
        return (
            f"{data} counts about {_times(1 / weight.value)} too much, as if its noise were "
            "understated or its rows repeated."
        )
    if 1 < weight.value < _MOST_MISCOUNT:
        return (
            f"{data} counts about {_times(weight.value)} too little, as if its noise were "
            "overstated."
        )
    return None


def ignored(item: str, rows: Sequence[int], tried: Sequence[int]) -> str:
    if set(rows) in ({0}, {-1}):
        return f"The {'last' if rows[0] else 'first'} row of {item} is ignored."
    return f"Rows of {item} are ignored: {len(rows)} of the {len(tried)} that were tried."


def negated(name: str) -> str:
    return f"{opposite(name)}: with its sign changed, nothing more is found."


def unjoined(who: str, unread: Sequence[str]) -> str:
    message = f"{who} learns nothing: the data speak of it, but no statement joins it to the data."
    return f"{message} None reads {quoted(unread)}." if unread else message


def likelihood(worst: Finding, who: str, statement: Statement, source: Source, model: Model) -> str:
    data = listed(sorted(statement.variates))
    whose = f"The likelihood of {data}" if data else "The likelihood"
    message = f"{whose} disagrees with the generator about {who}. {symptom(worst, model)}"
    if source != statement.source:
        return f"{message} The fault is here, or where {_place(statement.source)} uses this."
    if statement.feeders:
        places = [_place(feeder.source, statement) for feeder in statement.feeders]
        return f"{message} The fault is here, or in what this reads: {listed(places)}."
    return message


def unplaced(worst: Finding, sources: Sequence[Source], model: Model) -> str:
    places = listed(list(dict.fromkeys(map(_place, sources))))
    return (
        f"{symptom(worst, model)} The evidence does not choose among {places or 'the statements'}."
    )


def symptom(finding: Finding, model: Model) -> str:
    return f"For {subject([finding.quantity], model)}, {finding.message}."


def _place(source: Source, beside: Statement | None = None) -> str:
    if source.line is None:
        return f"`{source.code}`"
    elsewhere = beside and source.file != beside.source.file
    return f"line {source.line}" + (f" of {source.file}" if elsewhere else "")


def _times(ratio: float) -> str:
    return "twice" if 1.75 < ratio < 2.3 else f"{float(f'{ratio:.2g}'):g} times"
