"""Simulations, fits and stats as the store's tables, and back."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sbcray.errors import SBCError, quoted
from sbcray.interfaces import LOG_DENSITY, Fit, Simulation
from sbcray.store.arrays import ArrayRows, Roles, SharedArrays
from sbcray.values import Array, Coords, Values

_FLOAT = pa.float64()
_JOINT = pa.struct(
    dict.fromkeys(["kind", "first", "second"], pa.string()) | {"size": pa.int32(), "pit": _FLOAT}
)
FITS = pa.schema(
    {"set": pa.string(), "sim": pa.int64(), "status": pa.string(), "error": pa.large_string()}
    | dict.fromkeys(["seconds", "max_rhat", "min_ess_bulk", "min_ess_tail"], _FLOAT)
    | {"refits": pa.int64(), "independent": pa.bool_(), "log": pa.large_string()}
    | {"seed": pa.int64(), "stream": pa.int64(), "joint": pa.list_(_JOINT)}
)
STATS = pa.schema(
    {"set": pa.string(), "sim": pa.int64(), "variable": pa.string(), "name": pa.string()}
    | {"index": pa.list_(pa.int32()), "truth": _FLOAT, "rank": pa.int64(), "max_rank": pa.int64()}
    | dict.fromkeys(["z_score", "mean", "sd", "q5", "median", "q95"], _FLOAT)
    | dict.fromkeys(["rhat", "ess_bulk", "ess_tail", "pit", "centre"], _FLOAT)
    | {"nan_draws": pa.int64(), "unreliable": pa.bool_()}
    | {"predicted": _FLOAT, "informants": pa.list_(pa.string()), "diverging_at": _FLOAT}
    | {"probabilities": pa.list_(_FLOAT)}
)
_COVARIATE_NAMES = "mean", "sd", "trend", "first_row", "last_row"
COVARIATES = pa.schema(
    {"sim": pa.int64(), "role": pa.string(), "name": pa.string(), "attempts": pa.int64()}
    | dict.fromkeys(_COVARIATE_NAMES, _FLOAT)
)


@dataclass(frozen=True)
class Batch:
    """New rows for each of the store's tables."""

    arrays: pa.Table
    simulations: pa.Table
    draws: pa.Table
    stats: pa.Table
    fits: pa.Table

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickled as they are, tables go column by column through Python, at ten times the cost.
        return _from_streams, tuple(map(_stream, vars(self).values()))


def _stream(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _from_streams(*streams: bytes) -> Batch:
    return Batch(*(pa.ipc.open_stream(stream).read_all() for stream in streams))


class BatchBuilder:
    """Collects the simulations and draws of a batch of one set of fits."""

    def __init__(self, fit_set: str) -> None:
        self._set = fit_set
        self._shared = SharedArrays()
        self._simulations, self._draws = ArrayRows(self._shared), ArrayRows(self._shared)
        self._attempts: dict[int, int] = {}
        self._covariates: dict[int, dict[str, dict[str, float]]] = {}

    @property
    def size(self) -> int:
        return self._shared.size + self._simulations.size + self._draws.size

    def add_simulation(
        self, sim: int, simulation: Simulation, covariates: dict[str, dict[str, float]]
    ) -> None:
        roles = {"truth": simulation.truth, "data": simulation.data}
        self._simulations.add(sim, roles | {"coords": _flat(simulation.coords)})
        self._attempts[sim], self._covariates[sim] = simulation.attempts, covariates

    def add_draws(
        self, sim: int, fit: Fit, names: Iterable[str], density: tuple[float, Array] | None
    ) -> None:
        draws = {name: fit.draws[name] for name in names if name in fit.draws}
        labelled = [name for name in (*draws, *fit.probabilities) if name in fit.coords]
        roles: Roles = {
            "draws": draws,
            "sample_stats": fit.sample_stats,
            "exact": fit.probabilities,
            "weights": {} if fit.weights is None else {"weights": fit.weights},
            "coords": _flat({name: fit.coords[name] for name in labelled}),
        }
        if density:
            roles[LOG_DENSITY] = dict(zip(("truth", "draws"), density, strict=True))
        self._draws.add(sim, roles)

    def batch(self, stats: pa.Table, fits: pa.Table) -> Batch:
        simulations = self._simulations.table()
        keys = self._simulations.keys
        attempts = [self._attempts[sim] for sim, _, _ in keys]
        simulations = simulations.append_column("attempts", pa.array(attempts, pa.int64()))
        by_row = [self._covariates[sim][name] if role == "data" else {} for sim, role, name in keys]
        for column in _COVARIATE_NAMES:
            values = [row.get(column, np.nan) for row in by_row]
            simulations = simulations.append_column(column, pa.array(values, _FLOAT))
        of_set = (in_set(self._set, table) for table in (self._draws.table(), stats, fits))
        return Batch(self._shared.table(), simulations, *of_set)


def in_set(fit_set: str, table: pa.Table) -> pa.Table:
    return table.add_column(0, "set", pa.repeat(fit_set, len(table)))


def stats_table(columns: dict[str, Any]) -> pa.Table:
    """The `STATS` columns but for the set. Those that are not given are null."""
    schema, count = STATS.remove(0), len(columns.get("sim", ()))
    blank = {
        field.name: pa.nulls(count, field.type) for field in schema if field.name not in columns
    }
    return pa.table(blank | columns, schema)


def fits_table(rows: list[dict[str, Any]]) -> pa.Table:
    """The `FITS` columns but for the set, and one more for each diagnostic."""
    table = pa.Table.from_pylist(rows, FITS.remove(0))
    for name in dict.fromkeys(name for row in rows for name in row if name not in FITS.names):
        table = table.append_column(name, pa.array([row.get(name) for row in rows]))
    return table


def check_diagnostics(fit: Fit) -> None:
    reserved = {*FITS.names, "backend"}
    if taken := [
        n for n in fit.diagnostics if not isinstance(n, str) or n in reserved or n[:1] == "_"
    ]:
        raise SBCError(f"A diagnostic cannot be called {quoted(taken)}: sbcray uses that name.")


def simulation_of(roles: Roles, attempts: int = 1) -> Simulation:
    coords = _nested(roles["coords"])
    return Simulation(roles["truth"], roles["data"], attempts=attempts, coords=coords)


def fit_of(roles: Roles, independent: bool) -> tuple[Fit, tuple[float, Array] | None]:
    """A fit's stored draws, and its log density at the truth and the draws."""
    coords, density = _nested(roles["coords"]), roles[LOG_DENSITY]
    fit = Fit(
        roles["draws"],
        sample_stats=roles["sample_stats"],
        independent=independent,
        coords=coords,
        weights=roles["weights"].get("weights"),
        probabilities=roles["exact"],
    )
    return fit, (density["truth"], density["draws"]) if density else None


def _flat(coords: Coords) -> Values:
    return {
        f"{axis}:{name}": np.array([str(label) for label in labels], dtype=str)
        for name, axes in coords.items()
        for axis, labels in enumerate(axes)
        if labels is not None
    }


def _nested(flat: Values) -> Coords:
    coords: dict[str, list[list[str] | None]] = {}
    for key, labels in flat.items():
        axis, name = key.split(":", 1)
        axes = coords.setdefault(name, [])
        axes += [None] * (int(axis) - len(axes)) + [labels.tolist()]
    return coords
