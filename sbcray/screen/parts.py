"""Which of a model's statements make its prior, and which its likelihood."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from sbcray.errors import quoted
from sbcray.model import Statement


@dataclass(frozen=True)
class Parts:
    """Statements, by their place in the model's list.

    Attributes:
        screened_alone: The parameters whose truths must follow the `prior` statements alone.
        caveat: Why some parameter is not among those.
    """

    prior: tuple[int, ...]
    likelihood: tuple[int, ...]
    screened_alone: frozenset[str]
    caveat: str = ""


def parts_of(
    statements: Sequence[Statement],
    declarations: Sequence[Statement],
    parameters: Set[str],
    varying: Set[str],
) -> Parts:
    prior, likelihood, unclear = [], [], set[str]()
    for index, statement in enumerate(statements):
        has_parameter = bool(statement.variates & parameters)
        if statement.variates & varying or (statement.reads & varying and not has_parameter):
            likelihood.append(index)
        elif has_parameter or statement.reads <= parameters:
            prior.append(index)
        else:  # such as `target += -N * log(sigma)`, which could be either
            unclear |= statement.reads & parameters

    with_prior = {name for index in prior for name in statements[index].variates}
    for index in likelihood:
        # Imputed responses have their prior there, and a call of a function may hide one.
        hidden = statements[index].variates or statements[index].reads
        unclear |= (hidden & parameters) - with_prior

    of_prior = [*declarations, *(statements[index] for index in prior)]
    if read := {name for statement in of_prior for name in statement.reads & varying}:
        caveat = f"a prior, bound or size reads the simulated data {quoted(sorted(read))}"
        return Parts(tuple(prior), tuple(likelihood), frozenset(), caveat)
    caveat = f"the prior of {quoted(sorted(unclear))} cannot be told from the likelihood"
    alone = frozenset(parameters - unclear)
    return Parts(tuple(prior), tuple(likelihood), alone, caveat if unclear else "")
