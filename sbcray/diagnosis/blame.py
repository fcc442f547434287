"""From what a screen found to one diagnosis for each bug.

A wrong statement changes the conditionals of its own variables and of no others. So the prior
alone says which priors are wrong, and what those cannot explain is the likelihood's.
"""

from collections.abc import Sequence
from dataclasses import replace

from sbcray.analysis.findings import Finding
from sbcray.diagnosis import wording
from sbcray.diagnosis.inquiry import Inquiry, Weight
from sbcray.errors import listed
from sbcray.model import Source, Statement
from sbcray.records import Diagnosis, Quantity

# The log likelihood by which one statement must beat another to be named.
_MARGIN = 4
_SAME = 1e-3


def diagnose(inquiry: Inquiry, found: Sequence[Finding]) -> list[Diagnosis]:
    """The screen's own findings, `found`, serve if the inquiry's stricter tests see none."""
    if inquiry.outside:  # the other truths are no longer a fair sample
        return [_of_support(inquiry)]
    findings = inquiry.findings or [f for f in found if f.test != "support"]
    findings = sorted(findings, key=lambda f: f.fault.vague or f.test == "extremes")
    diagnoses, explained = [], set[str]()
    for name, own in _by_parameter(inquiry, [f for f in findings if f.quantity.prior_alone]):
        partners = {finding.fault.partner for finding in own}
        only_partners = all(finding.test == "coordinates" for finding in own)
        if not (name in explained or (only_partners and partners & explained)):
            diagnosis, statement = _of_prior(inquiry, name, own)
            diagnoses.append(diagnosis)
            explained |= statement.reads if statement else set()
        explained.add(name)
    rest = [f for f in findings if not f.quantity.prior_alone and f.name not in explained]
    if rest:
        diagnoses.append(_of_density(inquiry, rest))
    if inquiry.findings:
        return diagnoses
    return [replace(d, message=f"{d.message} {wording.WEAK}") for d in diagnoses]


def _quantities(findings: list[Finding]) -> list[Quantity]:
    return list(dict.fromkeys(finding.quantity for finding in findings))


def _by_parameter(inquiry: Inquiry, findings: list[Finding]) -> list[tuple[str, list[Finding]]]:
    """Lowest in the hierarchy first, since a wrong prior upsets the parameters that it reads."""
    by_name: dict[str, list[Finding]] = {}
    for finding in findings:
        by_name.setdefault(finding.name, []).append(finding)
    screen = inquiry.screen
    priors = [screen.statements[index] for index in screen.parts.prior]

    def order(name: str) -> tuple[int, bool]:
        children = [s for s in priors if name in s.reads - s.variates and s.variates & set(by_name)]
        return len(children), all(finding.test == "coordinates" for finding in by_name[name])

    return [(name, by_name[name]) for name in sorted(by_name, key=order)]


def _of_support(inquiry: Inquiry) -> Diagnosis:
    screen = inquiry.screen
    sim, error = next(iter(inquiry.outside.items()))
    share = f"{len(inquiry.outside):,} of {len(inquiry.simulations):,} simulations"
    if error.name:
        declared = screen.declarations.get(error.name)
        message = f"The truth of {error.name} breaks its constraint in {share}."
        return Diagnosis([error.name], "prior", message, *declared.source if declared else ())
    if not (excluding := inquiry.excluding(sim)):
        return Diagnosis([], None, f"The truth is outside the model's support in {share}.")
    statement, is_prior = screen.statements[excluding[0]], excluding[0] in screen.parts.prior
    names = sorted((statement.variates if is_prior else statement.reads) & screen.parameters)
    subject = "the truth" if is_prior else "the data"
    message = f"This statement gives {subject} no density, or raises an error, in {share}."
    return Diagnosis(names, "prior" if is_prior else "likelihood", message, *statement.source)


def _of_prior(
    inquiry: Inquiry, name: str, findings: list[Finding]
) -> tuple[Diagnosis, Statement | None]:
    screen = inquiry.screen
    quantities = _quantities(findings)
    subject = wording.subject(quantities, screen.model)
    priors = {index: screen.statements[index] for index in screen.parts.prior}
    for prior in priors.values():
        if prior.flaw and name in prior.reads - prior.variates:
            return _diagnosis(quantities, "prior", prior.source, prior.flaw), prior
    own = [index for index, prior in priors.items() if name in (prior.variates or prior.reads)]
    weights = [inquiry.weight(index, quantities) for index in own]
    weights = [weight for weight in weights if weight.labels]
    if not weights:
        return _diagnosis(quantities, "prior", None, wording.no_prior(subject)), None
    best = max(weights, key=_preference)
    statement = screen.statements[best.statement]
    others = [screen.statements[w.statement] for w in weights if w.labels & best.labels]
    others = [other for other in others if other is not statement]
    message = wording.prior(subject, findings, best, statement, others)
    return _diagnosis(quantities, "prior", statement.source, message), statement


def _of_density(inquiry: Inquiry, findings: list[Finding]) -> Diagnosis:
    """For findings that no wrong prior explains."""
    screen = inquiry.screen
    quantities = _quantities(findings)
    names = list(dict.fromkeys(finding.name for finding in findings))
    subject = wording.subject(quantities, screen.model)
    if not screen.statements:
        return _diagnosis(quantities, None, None, wording.symptom(findings[0], screen.model))
    prior_is_clear = screen.parts.screened_alone.issuperset(names)
    suspects = screen.parts.likelihood if prior_is_clear else range(len(screen.statements))
    weights = [
        inquiry.weight(s, quantities) for s in suspects if screen.statements[s].reads & {*names}
    ]
    part = "likelihood" if prior_is_clear else None

    reached = {label for weight in weights for label in weight.labels}
    unjoined = [quantity for quantity in quantities if quantity.label not in reached]
    if prior_is_clear and unjoined:
        return _of_unjoined(inquiry, unjoined, quantities)

    best = _best(weights, certain=prior_is_clear)
    if best is None:
        sources = [screen.statements[weight.statement].source for weight in weights]
        message = wording.unplaced(findings[0], sources, screen.model)
        return _diagnosis(quantities, part, None, message)
    statement = screen.statements[best.statement]
    twins = [screen.statements[w.statement] for w in weights if w is not best]
    twins = [twin for twin in twins if twin.variates & statement.variates]
    if best.statement in screen.parts.prior:
        message = wording.prior(subject, findings, best, statement, twins)
        return _diagnosis(quantities, "prior", statement.source, message)
    part = "likelihood" if best.statement in screen.parts.likelihood else None
    rivals = [weight for weight in weights if weight is not best]
    return _of_likelihood(inquiry, findings, part, best, rivals)


def _of_likelihood(
    inquiry: Inquiry, findings: list[Finding], part: str | None, best: Weight, rivals: list[Weight]
) -> Diagnosis:
    """What is wrong with the statement that `best` singles out."""
    screen = inquiry.screen
    statement = screen.statements[best.statement]
    quantities = _quantities(findings)
    names = list(dict.fromkeys(finding.name for finding in findings))
    for item in sorted(statement.variates & screen.varying):
        ignored, tried = inquiry.ignored_rows(item)
        if ignored:
            message = wording.ignored(item, ignored, tried)
            return _diagnosis(quantities, part, statement.source, message)
    copies = [screen.statements[w.statement] for w in rivals if abs(w.gain - best.gain) < _SAME]
    if miscounted := wording.miscounted(best, statement, copies):
        return _diagnosis(quantities, part, statement.source, miscounted)
    if negated := next(filter(inquiry.is_negated, names), None):
        source = _likeliest_source(statement, {negated}, screen.parameters)
        own = [quantity for quantity in quantities if quantity.name == negated]
        return _diagnosis(own, part, source, wording.negated(negated))
    source = _likeliest_source(statement, set(names), screen.parameters)
    subject = wording.subject(quantities, screen.model)
    message = wording.likelihood(findings[0], subject, statement, source, screen.model)
    if loose := _loose_parameters(inquiry):
        message += f" No statement joins {listed(loose)} to the data."
    return _diagnosis(quantities + [Quantity(name, name) for name in loose], part, source, message)


def _loose_parameters(inquiry: Inquiry) -> list[str]:
    """Those that no chain of statements joins to a likelihood."""
    screen = inquiry.screen
    joined = {name for index in screen.parts.likelihood for name in screen.statements[index].reads}
    for _ in screen.statements:
        for statement in screen.statements:
            if statement.reads & joined & screen.parameters:
                joined |= statement.reads
    return sorted(screen.parameters - joined)


def _of_unjoined(
    inquiry: Inquiry, unjoined: list[Quantity], quantities: list[Quantity]
) -> Diagnosis:
    """The data speak of a parameter that no likelihood reads: a term or a statement is missing."""
    screen = inquiry.screen
    likelihood = [screen.statements[index] for index in screen.parts.likelihood]
    read = {name for statement in screen.statements for name in statement.reads}
    named = {item for finding in inquiry.findings for item in finding.fault.items}
    responses = {name for statement in likelihood for name in statement.variates}
    unread = sorted(named - read) if not named & responses else []
    source = likelihood[0].source if len(likelihood) == 1 and not unread else None
    message = wording.unjoined(wording.subject(unjoined, screen.model), unread)
    return _diagnosis([*unjoined, *quantities], "likelihood", source, message)


def _preference(weight: Weight) -> tuple[bool, float, int]:
    """Of two statements that say the same, the later is the likelier slip."""
    return weight.explains, round(weight.gain, 3), weight.statement


def _best(weights: list[Weight], certain: bool) -> Weight | None:
    """The statement that the evidence singles out. `certain` says that one of them is at fault."""
    explaining = [weight for weight in weights if weight.explains]
    if not (explaining or (certain and weights)):
        return None
    widest = max(len(weight.labels) for weight in explaining or weights)
    rivals = [weight for weight in explaining or weights if len(weight.labels) == widest]
    best, *others = sorted(rivals, key=_preference, reverse=True)
    alike = [other for other in others if best.gain - other.gain < _MARGIN]
    repeated = all(abs(other.gain - best.gain) < _SAME for other in alike) and best.explains
    return best if repeated or not alike else None


def _likeliest_source(statement: Statement, names: set[str], parameters: frozenset[str]) -> Source:
    """The statement, or the assignment that brings in the parameters at fault.

    A fault in the statement itself would upset all of the parameters that it reads directly.
    """
    fed = parameters & {name for feeder in statement.feeders for name in feeder.reads}
    direct = (statement.reads & parameters) - fed
    feeders = [feeder for feeder in statement.feeders if names & fed <= feeder.reads]
    if not (names & fed and feeders) or (direct and direct <= names):
        return statement.source
    return min(feeders, key=lambda feeder: len(feeder.reads)).source


def _diagnosis(
    quantities: list[Quantity], part: str | None, source: Source | None, message: str
) -> Diagnosis:
    variables = list(dict.fromkeys(quantity.shown for quantity in quantities))
    return Diagnosis(variables, part, message, *source or ())
