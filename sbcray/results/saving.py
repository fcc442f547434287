"""Writing a view as a store of its own."""

from dataclasses import asdict, astuple, replace

import pandas as pd
import pyarrow as pa

from sbcray.errors import SBCError
from sbcray.ranking.covariates import covariates_of
from sbcray.results.view import HIDDEN, View
from sbcray.store.batch import FITS, STATS, BatchBuilder, fits_table, stats_table
from sbcray.store.folder import Folder
from sbcray.store.manifest import Manifest
from sbcray.store.writer import SMALL_BYTES, Writer, writing


def save(view: View, folder: Folder) -> None:
    keys = {name: f"saved-{index}" for index, name in enumerate(view.sets)}
    manifest = Manifest(
        seed=None,
        generator=view.generator,
        sets={keys[name]: made for name, made in view.sets.items()},
        backends=keys,
        **asdict(view.settings),
        screens=view.screens,
        dropped=list(view.dropped),
        thinning=list(astuple(view.thinning)) if view.thinning else None,
        saving=True,  # so that half of the results never passes for all of them
    )
    with writing(folder, manifest) as writer:
        if not writer.manifest.saving:
            raise SBCError(f"There is already a store at {folder}. Choose a new or empty folder.")
        writer.manifest = manifest  # in place of an earlier attempt's
        written: set[int] = set()
        for name, key in keys.items():
            _write_backend(view, name, key, writer, written)
        writer.manifest = replace(writer.manifest, saving=False)
        writer.commit()


def _write_backend(view: View, name: str, key: str, writer: Writer, written: set[int]) -> None:
    fits, builder = view.of_backend(view.fits, name), BatchBuilder(key)
    for origin, status in zip(view.origins(fits), fits["status"], strict=True):
        if origin.sim not in written:
            written.add(origin.sim)
            simulation = view.simulation(origin)
            builder.add_simulation(origin.sim, simulation, covariates_of(simulation.data))
        if status == "ok" and view.sets[name].keep_draws:
            fitted, density = view.fitted(origin)
            builder.add_draws(origin.sim, fitted.fit, fitted.fit.draws, density)
        if builder.size > SMALL_BYTES:
            writer.add(builder.batch(stats_table({}), fits_table([])))
            builder = BatchBuilder(key)
    fits = fits.rename(columns={f"_{column}": column for column in HIDDEN})
    writer.add(builder.batch(_table(view.of_backend(view.stats, name), STATS), _table(fits, FITS)))


def _table(frame: pd.DataFrame, schema: pa.Schema) -> pa.Table:
    """The schema's columns but for the set, then the diagnostics."""
    own = {field.name: field.type for field in schema.remove(0)}
    others = [
        name for name in frame if name not in (*schema.names, "backend") and str(name)[0] != "_"
    ]
    return pa.table({name: pa.array(frame[name], own.get(name)) for name in [*own, *others]})
