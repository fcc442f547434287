"""A PyMC or Bambi model's prior as a source of truths."""

from collections.abc import Collection
from typing import Any

import numpy as np

from sbcray.backends import PyMC
from sbcray.backends.pymc_graph import read_by, rebuilt
from sbcray.backends.pymc_model import Snapshot
from sbcray.errors import SBCError, quoted
from sbcray.generators.priors import TARGET_ACCEPT
from sbcray.generators.pymc_exactness import NotThePriorError
from sbcray.generators.pymc_forward import Forward
from sbcray.generators.sampled_truths import SampledTruths
from sbcray.interfaces import prepared
from sbcray.values import Values


class PyMCPrior:
    """Forward-sampled where that is exact, and otherwise fitted."""

    def __init__(self, model: Any, needs_likelihood: bool) -> None:
        self._needs_likelihood = needs_likelihood
        self._snapshot = snapshot = Snapshot(model)
        self.fingerprint, self.text = snapshot.fingerprint, snapshot.text
        self.coords, self.levels = snapshot.coords, snapshot.levels
        self.truths: SampledTruths | None = None
        try:
            self._sampler(conditional=False)
        except NotThePriorError:
            self._sampler(conditional=True)  # it may refuse, before the prior is fitted
            backend = PyMC(_prior_alone(snapshot), target_accept=TARGET_ACCEPT)
            self.truths = SampledTruths(prepared(backend), {}, "the prior")

    def _sampler(self, conditional: bool) -> Forward:
        return Forward(
            self._snapshot, conditional=conditional, needs_likelihood=self._needs_likelihood
        )

    def setup(self) -> None:
        self._forward = self._sampler(conditional=self.truths is not None)

    def responses(self) -> list[str]:
        return self._forward.responses

    def draw(self, rng: np.random.Generator) -> tuple[Values, Values]:
        parameters = self.truths.truth(rng) if self.truths else None
        truth, self._drawn = self._forward.draw(rng, parameters)
        return truth, self._drawn

    def given(self, truth: Values, data: Values, rng: np.random.Generator) -> Values:
        """The parameters, and the deterministics that follow from them and these data."""
        parameters = {name: truth[name] for name in self._snapshot.parameters}
        filled = self._filled_gaps(data)
        encoded = self._snapshot.encoded(data)
        self._require_same_prior(parameters.keys() - filled.keys(), encoded)
        parameters |= filled
        return parameters | self._forward.deterministics(parameters, encoded)

    def _filled_gaps(self, data: Values) -> Values:
        """The truth of imputed entries, where they were simulated with the observed ones."""
        filled = {}
        for gaps in self._snapshot.gaps:
            if gaps.name in data:
                _, imputed = gaps.split(data[gaps.name])
                if not np.isnan(imputed).any():
                    filled[gaps.imputed] = imputed
            if gaps.joint and gaps.imputed not in filled:
                raise SBCError(
                    f'The missing entries of "{gaps.name}" depend on its observed ones, so '
                    "simulate must return it whole. The fit sees only the observed entries."
                )
        return filled

    def _require_same_prior(self, parameters: Collection[str], data: Values) -> None:
        """The truth was drawn before these data were, so its prior must not read new ones."""
        model, before = self._forward.model, self._snapshot.encoded(self._drawn)
        read = read_by([*(model[name] for name in parameters), *model.potentials])
        names = [name for name in data if name in before and model[name] in read]
        changed = [name for name in names if not _equal(data[name], before[name])]
        if changed:
            raise SBCError(
                f"simulate returned new values of {quoted(changed)}, which the prior or a "
                "Potential reads, so the truth is not from the prior that is fitted. Keep the "
                "model's values, or write a generator of your own."
            )


def _equal(first: Any, second: Any) -> bool:
    """Up to the rounding of a model in single precision."""
    return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=1e-6, atol=0)


def _prior_alone(snapshot: Snapshot) -> Any:
    """The model without its likelihood, to which imputed entries belong."""
    model = snapshot.open()
    likelihood = {*model.observed_RVs, *(model[gaps.imputed] for gaps in snapshot.gaps)}
    parameters = [variable for variable in model.free_RVs if variable not in likelihood]
    read = likelihood & read_by([*parameters, *model.potentials])
    if read:
        raise SBCError(
            "The prior must be fitted by MCMC, but it depends on the observed variable "
            f"{quoted(sorted(variable.name for variable in read))}. Write a generator of your own."
        )
    return rebuilt(model, without={*likelihood, *model.deterministics})
