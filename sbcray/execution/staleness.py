"""Old fits never pass for new ones: the key of a set of fits, the replay, and what is announced."""

import inspect
import itertools
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow.compute as pc

from sbcray.errors import SBCError, logger, quoted
from sbcray.execution.set_order import under_other_hash_seeds
from sbcray.execution.task import Job, simulate
from sbcray.interfaces import Backend, Generator, Plugin, Simulation
from sbcray.ranking.derived import Derived
from sbcray.ranking.fitted import RANKING_VERSION
from sbcray.ranking.levels import Levels
from sbcray.screen.screen import SCREEN_VERSION, Screen
from sbcray.store.manifest import FitSet, Manifest
from sbcray.store.reader import Reader
from sbcray.store.writer import Writer
from sbcray.usercode import settings
from sbcray.usercode.bytecode import reads
from sbcray.usercode.fingerprint import fingerprint, reach
from sbcray.usercode.libraries import versions
from sbcray.usercode.local_code import is_local, is_ours
from sbcray.values import same_values

# A change to one simulation in ten escapes this many with a chance of 3 in 100,000.
_LEAST_REPLAYED = 100
_LEAST_REPLAY_SECONDS = 2
_REPLAY_SHARE = 0.1  # of the time that the stored fits took

_SET_ORDER = "loops over a set, whose order differs between processes (loop over sorted(...))"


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
        screened=True,
    )
    # Rejection changes no simulation that it keeps, but lets the prior alone see the others.
    return fingerprint(identity, generator.unconditioned() is generator, screen.parts.prior), record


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
    carries_on = any(key in manifest.backends.values() for key, _ in sets.values())
    for name, (key, record) in sets.items():
        earlier = manifest.backends.get(name)
        if earlier is None and not carries_on:  # replaced under a new name
            earlier = next(iter(manifest.backends.values()), None)
        if earlier and key not in manifest.sets and not manifest.sets[earlier].screened:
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
    return replace(manifest, sets=records, backends={name: sets[name][0] for name in sets})


@contextmanager
def adding_versions(writer: Writer, key: str, today: dict[str, str]) -> Iterator[None]:
    """List today's versions beside a set's earlier ones, if the block adds fits to it."""
    before = writer.manifest
    listed = dict(before.sets[key].versions)
    for library, version in today.items():
        earlier = listed.get(library, version).split(", ")
        listed[library] = ", ".join(dict.fromkeys([*earlier, version]))
    extended = replace(before.sets[key], versions=listed)
    writer.manifest = replace(before, sets=before.sets | {key: extended})
    yield
    if writer.manifest.files == before.files:
        writer.manifest = replace(writer.manifest, sets=before.sets)


def first_simulation(generator: Generator, seed: int) -> Simulation:
    """Drawn twice: a generator with randomness of its own would repeat itself in each worker."""
    first = simulate(generator, seed, 0)
    if not _same(first, simulate(generator, seed, 0)):
        raise SBCError(
            "The generator gave two different simulations from one random stream, so its results "
            "could not be repeated or resumed. Draw from its `rng` argument, not from a random "
            "generator of its own, and keep no state between calls."
        )
    return first


def check_set_order(generator: Generator, seed: int) -> None:
    """Refuse now what no other process could resume.

    It takes new processes, so it is only for a generator that has sets and no sampler to import.
    """
    if "PYTHONHASHSEED" in os.environ or generator.libraries or not reach(generator).has_sets:
        return
    simulations = under_other_hash_seeds(generator, seed)
    if not all(_same(*pair) for pair in itertools.pairwise(simulations)):
        raise SBCError(
            f"The generator {_SET_ORDER}, so the seed would not decide its simulations, and the "
            "study could not be repeated or resumed."
        )


def check_worker(job: Job) -> None:
    """The driver's replay vouches for a worker's simulations only if the two agree."""
    if job.first and not _same(simulate(job.generator, job.seed, 0), job.first):
        raise SBCError(
            "The generator gives another simulation 0 in a worker than in this process, so the "
            f"seed would not decide the results. Most likely it {_SET_ORDER}. Or it reads a file "
            "or a library's global state that the worker does not share."
        )


def check_seed(writer: Writer, seed: int) -> None:
    """Refuse a store that no generator could extend with this seed."""
    manifest = writer.manifest
    if manifest.seed is None:
        raise SBCError(
            f"The store at {writer.folder} holds saved results, which cannot be extended. "
            "Read it with sbcray.load, and choose another store for the study."
        )
    if manifest.files["simulations"] and manifest.seed != seed:
        raise SBCError(
            f"The store at {writer.folder} was made with seed {manifest.seed}, not {seed}. "
            "Leave the seed out, or choose a new store."
        )


def check_simulations(
    reader: Reader, generator: Generator, seed: int, generator_fingerprint: str, n: int
) -> None:
    """Refuse a store whose simulations this generator would not give."""
    manifest = reader.manifest
    if not manifest.files["simulations"]:
        return
    edited = generator_fingerprint != manifest.generator["fingerprint"]
    for sim in _to_replay(reader, n, edited):
        beyond = generator.size is not None and sim >= generator.size
        if beyond or not _same(simulate(generator, seed, sim), reader.simulation(sim)):
            unseen = f" Its code is the same, so it reads a file that changed, or {_SET_ORDER}."
            raise SBCError(
                f"The generator has changed: simulation {sim} is no longer the one in the store "
                f"at {reader.folder}.{'' if edited else unseen} Choose a new store, or restore "
                "the generator."
            )


def _to_replay(reader: Reader, n: int, edited: bool) -> Iterator[int]:
    """Every stored simulation, so that tidying a generator costs no fits and no change is missed.

    Only if the code is the same and no new simulation will join them is the time limited.
    """
    sims = reader.sims()
    if edited or not set(sims).issuperset(range(n)):
        yield from sims
        return
    fit_seconds = pc.sum(reader.fits()["seconds"]).as_py() or 0
    deadline = time.monotonic() + max(_LEAST_REPLAY_SECONDS, _REPLAY_SHARE * fit_seconds)
    # Both passes go in the store's order, so that each reads a file once.
    step = max(1, len(sims) // _LEAST_REPLAYED)
    yield from sims[::step]
    for index, sim in enumerate(sims):
        if time.monotonic() > deadline:
            return
        if index % step:
            yield sim


def _same(first: Simulation, second: Simulation) -> bool:
    return same_values(first.truth, second.truth) and same_values(first.data, second.data)
