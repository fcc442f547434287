"""What a pass covered, and what it did not."""

from collections.abc import Iterator

import numpy as np

from sbcray.analysis.checks.dependence import FEWEST
from sbcray.analysis.table import RankTable, first_varying
from sbcray.analysis.verdict import Verdict
from sbcray.errors import counted, listed
from sbcray.interfaces import LOG_DENSITY
from sbcray.ranking.joint import PAIR
from sbcray.results.view import View


def scope(view: View) -> list[str]:
    tables = [table.tested for table in view.tables.values() if table.tested.variables]
    covered = dict.fromkeys(phrase for table in tables[:1] for phrase in _covered(table))
    missed = dict.fromkeys(phrase for table in tables for phrase in _missed(table))
    has_draws = any(set(table.variables) - table.chances.keys() for table in tables)
    missed["whether the model suits real data"] = None
    return [
        f"Covered: {'; '.join(covered)}.",
        *([_sensitivity(view.verdict)] if has_draws else []),
        f"Not covered: {'; '.join(missed)}.",
    ]


def _covered(table: RankTable) -> Iterator[str]:
    own = "along each direction" if table.stage.is_screen else "of each quantity"
    yield f"the ranks {own}" + (", and their dependence on the data" if _has_data(table) else "")
    if table.stage.is_screen and len(set(table.names)) > 1:
        yield "how each parameter depends on the others"
    if exact := [label for label in table.variables if label in table.chances]:
        yield f"the bias and confidence of the probabilities of {listed(exact)}"
    if pairs := _pairs(table):
        yield f"the correlation of {counted(len(pairs), 'pair')}"
    members = table.joint.members.values() if table.joint else ()
    if arrays := list(dict.fromkeys(one.first for one in members if one.kind != PAIR)):
        yield f"{listed(arrays)} as a whole"


def _missed(table: RankTable) -> Iterator[str]:
    own = [label for label in table.columns(~table.of_prior).variables if label != LOG_DENSITY]
    if table.stage.is_screen:
        if arrays := [each.name for each in table.quantities if each.is_of_whole_array]:
            yield f"single elements of {listed(list(dict.fromkeys(arrays)))}"
    elif len(own) > 1:
        paired = {label for pair in _pairs(table) for label in pair}
        if unpaired := [label for label in own if label not in paired]:
            yield f"pairs with {listed(unpaired, 3)}"
    predicted = (~np.isnan(table.predicted)).sum(axis=0) >= FEWEST
    informed = set(table.columns(predicted).variables)
    if not _has_data(table):
        yield "dependence on the data, which never vary"
    elif uninformed := [label for label in own if label not in informed]:
        yield (
            f"what the data say of {listed(uninformed, 3)} beyond simple summaries, as no "
            "prediction was learned"
        )


def _has_data(table: RankTable) -> bool:
    return bool(len(first_varying(table.covariates)) or table.informants)


def _pairs(table: RankTable) -> list[tuple[str, str]]:
    members = table.joint.members.values() if table.joint else ()
    return [(one.first, one.second) for one in members if one.kind == PAIR]


def _sensitivity(verdict: Verdict) -> str:
    bias, scale = verdict.detectable_bias, verdict.detectable_scale
    if not np.isfinite(bias):
        return "Even a large bias could be missed. Run more simulations, or take more draws."
    if not np.isfinite(scale):
        return (
            f"A bias of {bias:.2g} posterior sd would have been caught four times in five. "
            "A posterior that is too wide takes more simulations or draws to catch."
        )
    return (
        f"A bias of {bias:.2g} posterior sd, or a posterior sd off by a factor of {scale:.3g}, "
        "would have been caught four times in five."
    )
