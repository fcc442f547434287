"""A seed decides the simulations: the generator must repeat itself, and give the stored ones."""

import itertools
import os
from collections.abc import Iterable, Iterator

from sbcray.errors import SBCError
from sbcray.interfaces import Generator, Simulation
from sbcray.jobs.job import SET_ORDER, same_simulation, simulate
from sbcray.ranking.covariates import covariates_of
from sbcray.store.batch import Batch, BatchBuilder, fits_table, stats_table
from sbcray.store.reader import Reader
from sbcray.store.writer import SMALL_BYTES, Writer
from sbcray.study.set_order import under_other_hash_seeds
from sbcray.usercode.fingerprint import reach

# A change to one simulation in fifty escapes this many with a chance of 4 in 100,000.
_SAMPLED = 500


def first_simulation(generator: Generator, seed: int) -> Simulation:
    """Drawn twice: a generator with randomness of its own would repeat itself in each worker."""
    first = simulate(generator, seed, 0)
    if not same_simulation(first, simulate(generator, seed, 0)):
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
    if not all(same_simulation(*pair) for pair in itertools.pairwise(simulations)):
        raise SBCError(
            f"The generator {SET_ORDER}, so the seed would not decide its simulations, and the "
            "study could not be repeated or resumed."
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
        if beyond or not same_simulation(simulate(generator, seed, sim), reader.simulation(sim)):
            unseen = f" Its code is the same, so it reads a file that changed, or {SET_ORDER}."
            raise SBCError(
                f"The generator has changed: simulation {sim} is no longer the one in the store "
                f"at {reader.folder}.{'' if edited else unseen} Choose a new store, or restore "
                "the generator."
            )


def _to_replay(reader: Reader, n: int, edited: bool) -> list[int]:
    """Every stored simulation, so that tidying a generator costs no fits and no change is missed.

    An even sample does only if the code is the same and no new simulation will join them.
    """
    sims = reader.sims()
    if edited or len(sims) <= _SAMPLED or not set(sims).issuperset(range(n)):
        return sims
    return [sims[index * len(sims) // _SAMPLED] for index in range(_SAMPLED)]


def made_again(generator: Generator, seed: int, sims: Iterable[int]) -> Iterator[Batch]:
    """Those of these simulations that the generator has, as a store would hold them."""
    builder = BatchBuilder("")
    for sim in sims:
        if builder.size > SMALL_BYTES:
            yield builder.batch(stats_table({}), fits_table([]))
            builder = BatchBuilder("")
        if generator.size is None or sim < generator.size:
            simulation = simulate(generator, seed, sim)
            builder.add_simulation(sim, simulation, covariates_of(simulation.data))
    yield builder.batch(stats_table({}), fits_table([]))
