"""Old fits never pass for new ones: the key of a set of fits, and what is announced."""

import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sbcray.errors import logger, quoted
from sbcray.interfaces import Backend, Generator, Plugin
from sbcray.ranking.derived import Derived
from sbcray.ranking.fitted import RANKING_VERSION
from sbcray.ranking.levels import Levels
from sbcray.records import Doubt, Stage
from sbcray.screen.screen import SCREEN_VERSION, Screen
from sbcray.store.manifest import FitSet, Manifest
from sbcray.usercode import settings
from sbcray.usercode.bytecode import reads
from sbcray.usercode.fingerprint import fingerprint, reach
from sbcray.usercode.libraries import versions
from sbcray.usercode.local_code import is_local, is_ours


@dataclass(frozen=True)
class Ranked:
    """What a study ranks and keeps of each fit."""

    variables: list[str] | None
    derived: Sequence[Derived]
    keep_draws: bool
    levels: Levels
    unranked: frozenset[str]


def fit_sets(
    generator: Generator, backends: dict[str, Backend], ranked: Ranked, manifest: Manifest
) -> dict[str, tuple[str, FitSet]]:
    """For each backend's name, the key of its fits and the record of what makes them."""
    derived = {quantity.name: _derived_fingerprint(quantity) for quantity in ranked.derived}
    shared = ranked.variables, derived, ranked.keep_draws, sorted(ranked.unranked)
    identities = {name: _identity(backend) for name, backend in backends.items()}
    counts = Counter(identities.values())
    sets = {}
    for name, backend in backends.items():
        key = fingerprint(identities[name], *shared)
        # Backends that look alike but that the user holds apart are told apart by name.
        named_key = fingerprint(key, name)
        if counts[identities[name]] > 1 or named_key in manifest.sets:
            key = named_key
        libraries = _libraries(backend)
        used = ["sbcray", "numpy", *generator.libraries, *sorted(libraries)]
        record = FitSet(
            backend=identities[name],
            variables=ranked.variables,
            derived=derived,
            keep_draws=ranked.keep_draws,
            settings=backend.describe() | settings.changed(libraries),
            versions=versions(used) | {"ranking": str(RANKING_VERSION)},
            levels=ranked.levels,
            stage=Stage("fits", generator.doubts()),
        )
        sets[name] = key, record
    return sets


def screen_set(generator: Generator, backend: Backend, screen: Screen) -> tuple[str, FitSet]:
    """The key and record of a screen, which no setting of the sampler changes."""
    model = screen.model
    libraries = {*model.libraries, *reach(model).libraries}
    used = versions(sorted(libraries))
    identity = fingerprint(
        "screen", SCREEN_VERSION, model.fingerprint(), used, settings.changed(libraries)
    )
    record = FitSet(
        backend=identity,
        variables=None,
        derived={},
        keep_draws=False,
        settings={k: v for k, v in backend.describe().items() if k == "program"},
        versions=versions(["sbcray", "numpy", *generator.libraries]) | used,
        stage=Stage("screen", (*generator.doubts(), *_innocent_causes(generator, screen))),
    )
    # Rejection changes no simulation that it keeps, but lets the prior alone see the others.
    return fingerprint(identity, generator.unconditioned() is generator, screen.parts.prior), record


def _innocent_causes(generator: Generator, screen: Screen) -> Iterator[Doubt]:
    """What could give this screen a finding although the model is right."""
    if generator.from_mcmc:
        yield Doubt("mcmc_truths", tuple(sorted(screen.parameters)))
    elif screen.model.constrained:
        yield Doubt("jacobian", tuple(sorted(screen.model.constrained)))
    source = generator.unconditioned()
    if not (source and source.keeps_all):
        yield Doubt("discarded_data")


def _identity(backend: Backend) -> str:
    """Fits with the same identity may be pooled."""
    libraries = _libraries(backend)
    parts: list[Any] = [backend.fingerprint(), RANKING_VERSION, settings.changed(libraries)]
    if is_ours(type(backend).__module__):
        return fingerprint(*parts, versions(sorted(backend.libraries)))
    own = type(backend).__name__, _subclass_attributes(backend)
    return fingerprint(*parts, versions(sorted(libraries)), own)


def _libraries(plugin: Plugin) -> set[str]:
    return {*plugin.libraries, *reach(plugin).libraries}


def _subclass_attributes(backend: Backend) -> dict[str, Any]:
    """What a user's subclass of a built-in backend uses, as the inherited fingerprint omits it."""
    method = type(backend).fingerprint
    if method is Plugin.fingerprint or not is_ours(method.__module__):
        return {}
    names: set[str] = set()
    for cls in type(backend).__mro__:
        if is_local(cls.__module__):
            for function in filter(inspect.isfunction, vars(cls).values()):
                names |= reads(inspect.unwrap(function).__code__).names
    return {name: value for name, value in vars(backend).items() if name in names}


def _derived_fingerprint(quantity: Derived) -> str:
    function = quantity.function.function
    if quantity.vectorized:
        function = function.__wrapped__  # type: ignore[attr-defined]
    return fingerprint(function, quantity.vectorized, settings.changed(reach(function).libraries))


def announce_changes(
    manifest: Manifest, sets: dict[str, tuple[str, FitSet]], backends: dict[str, Backend]
) -> None:
    """Say why, for each backend that had fits and now starts anew."""
    before = manifest.last_fitted
    carries_on = any(key in before.values() for key, _ in sets.values())
    for name, (key, record) in sets.items():
        earlier = before.get(name)
        if earlier is None and not carries_on:  # replaced under a new name
            earlier = next(iter(before.values()), None)
        if earlier and key not in manifest.sets:
            twinned = sum(other.backend == record.backend for _, other in sets.values()) > 1
            logger.warning(
                '%s, so "%s" starts a new set of fits on the same simulations. '
                "The earlier fits stay in the store.",
                _cause(manifest.sets[earlier], record, backends[name], twinned),
                name,
            )


def _cause(before: FitSet, now: FitSet, backend: Backend, twinned: bool) -> str:
    if before.versions.get("ranking") != now.versions["ranking"]:
        return "The stored fits were ranked by another version of sbcray"
    if before.backend == now.backend:
        return "Two backends look alike" if twinned else "What is ranked or kept changed"
    hidden = reach(backend).unreadable
    if hidden and backend.fingerprint() != backend.fingerprint():
        return (
            f"The backend holds {quoted(sorted(hidden))}, whose state cannot be read (a Backend "
            "class with its own fingerprint method can say when it changes)"
        )
    upgrades = [
        f"{library} is now {now.versions[library]}, not {before.versions[library]}"
        for library in sorted(_libraries(backend) & before.versions.keys())
        if before.versions[library] != now.versions[library]
    ]
    return f"The backend changed ({'; '.join(upgrades)})" if upgrades else "The backend changed"


def recorded(manifest: Manifest, sets: dict[str, tuple[str, FitSet]]) -> Manifest:
    """The manifest with these as its current sets. One that it has keeps the versions it had."""
    records = dict(manifest.sets)
    for key, record in sets.values():
        records[key] = replace(record, versions=records.get(key, record).versions)
    keys = {name: key for name, (key, _) in sets.items()}
    fitted = {name: key for name, key in keys.items() if not records[key].stage.is_screen}
    return replace(
        manifest, sets=records, backends=keys, last_fitted=fitted or manifest.last_fitted
    )
