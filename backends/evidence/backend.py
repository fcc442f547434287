"""The probabilities of several models, from each one's evidence."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from sbcray.backends.evidence.bridge import ERROR
from sbcray.backends.evidence.choices import (
    MODEL,
    ModelPrior,
    about,
    chances_of,
    each_prepared,
    levels_of,
    libraries_of,
    names_of,
    prefixed,
)
from sbcray.backends.evidence.estimator import Estimator, Evidence
from sbcray.errors import SBCError
from sbcray.interfaces import Backend, BackendLike, Fit, as_backend
from sbcray.ranking.ranks import evenly_spaced
from sbcray.ranking.weights import accepted
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import Values


class BayesFactor(Backend):
    """Fits every model, and gives their probabilities as those of the index ``model``.

    A model's evidence is its fit's `log_evidence`, or else comes from bridge sampling, with every
    constant restored. Its draws are named ``"name.parameter"``.

    Args:
        backends: One for each model, by its name.
        prior: The models' chances, as a list or by name. By default they are equal.
    """

    def __init__(self, backends: Mapping[str, BackendLike], prior: ModelPrior = None) -> None:
        self.prior = chances_of(prior, names_of(backends, "backends"))
        self.backends = {name: as_backend(backend) for name, backend in backends.items()}
        every = self.backends.values()
        self.libraries = libraries_of(self.backends)
        self.cpus, self.gpus = max(each.cpus for each in every), max(each.gpus for each in every)

    @property
    def label(self) -> str:
        return "bayes_factor"

    def prepare(self) -> None:
        self.backends = each_prepared(self.backends)

    def fingerprint(self) -> str:
        each = [(name, b.fingerprint(), self.prior[name]) for name, b in self.backends.items()]
        return fingerprint(type(self), each)

    def describe(self) -> dict[str, Any]:
        models = {name: backend.describe() for name, backend in self.backends.items()}
        return {"models": models, "model_prior": self.prior}

    def levels(self) -> dict[str, str]:
        return levels_of(self.backends)

    def precompile(self) -> None:
        for backend in self.backends.values():
            backend.precompile()

    @contextmanager
    def head_start(self) -> Iterator[None]:
        with ExitStack() as stack:
            for backend in self.backends.values():
                stack.enter_context(backend.head_start())
            yield

    def setup(self) -> None:
        self._estimators = {}
        for name, shared in self.backends.items():
            backend = copy.copy(shared)
            with about(name):
                backend.setup()
            self._estimators[name] = Estimator(backend)

    def fit(self, data: Values, rng: np.random.Generator) -> Fit:
        found = {}
        for name, estimator in self._estimators.items():
            with about(name):
                found[name] = estimator(data, rng)
        _require_same_responses(found)
        logs = {name: evidence.estimate.log for name, evidence in found.items()}
        scores = np.array([logs[name] + np.log(self.prior[name]) for name in found])
        if not np.isfinite(scores.max()):
            raise RuntimeError(f"The log evidences give no probabilities: {logs}.")
        fit = _joined({name: _unweighted(evidence.fit, rng) for name, evidence in found.items()})
        diagnostics = fit.diagnostics | {f"log_evidence_{name}": logs[name] for name in logs}
        diagnostics[ERROR] = np.fmax.reduce([each.estimate.error for each in found.values()])
        probabilities = {MODEL: softmax(scores)}
        for name, evidence in found.items():
            probabilities |= prefixed(name, evidence.fit.probabilities)
        return replace(fit, diagnostics=diagnostics, probabilities=probabilities)


def _require_same_responses(found: dict[str, Evidence]) -> None:
    known = {name: evidence.responses for name, evidence in found.items() if evidence.responses}
    if len(set(known.values())) > 1:
        each = "; ".join(f'"{name}" to {", ".join(sorted(of))}' for name, of in known.items())
        raise SBCError(
            f"A Bayes factor compares densities of the same data, but the models give theirs to "
            f"different ones: {each}. State every likelihood for the same responses, and add the "
            "log Jacobian of any transform of them."
        )


def _unweighted(fit: Fit, rng: np.random.Generator) -> Fit:
    if fit.weights is None:
        return fit
    kept = accepted(fit.weights.ravel(), fit.independent, rng)
    at = np.unravel_index(kept[None], fit.weights.shape)
    draws = {name: values[at] for name, values in fit.draws.items()}
    return replace(fit, draws=draws, weights=None)


def _joined(fits: dict[str, Fit]) -> Fit:
    """All models' draws, thinned to the shape of the fit that has the fewest."""
    drawn = {name: fit for name, fit in fits.items() if fit.draws}
    shapes = {name: next(iter(fit.draws.values())).shape[:2] for name, fit in drawn.items()}
    shape = min(shapes.values(), key=np.prod, default=(1, 1))
    joined = Fit({}, independent=all(fit.independent for fit in drawn.values()))
    for name, fit in drawn.items():
        kept = evenly_spaced(np.array([np.prod(shape)]), int(np.prod(shapes[name])))
        at = np.unravel_index(kept.reshape(shape), shapes[name])
        joined.draws |= prefixed(name, {k: values[at] for k, values in fit.draws.items()})
        joined.coords = {**joined.coords, **prefixed(name, fit.coords)}
        joined.summed_out |= frozenset(prefixed(name, dict.fromkeys(fit.summed_out)))
        joined.log += f"{name}: {fit.log}" if fit.log else ""
    counts = [
        f.diagnostics["divergences"] for f in drawn.values() if "divergences" in f.diagnostics
    ]
    joined.diagnostics = {"divergences": sum(counts)} if counts else {}
    return joined
