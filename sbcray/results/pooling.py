"""Several views of one backend as one."""

from dataclasses import replace

import pandas as pd

from sbcray.analysis.verdict import Settings
from sbcray.errors import SBCError, counted, quoted
from sbcray.interfaces import LOG_DENSITY
from sbcray.results.reranking import in_order
from sbcray.results.view import View
from sbcray.store.manifest import FitSet


def pooled(first: View, second: View) -> View:
    """Simulation ids are kept, unless they clash: then the second's follow the first's."""
    if len(first.sets) == len(second.sets) == 1:
        second = _renamed(second, next(iter(first.sets)))
    _check_alike(first, second)
    _check_distinct(first, second)
    clash = first.fits["sim"].isin(second.fits["sim"]).any()
    shift = int(first.fits["sim"].max()) + 1 if clash else 0

    def both(name: str) -> list[pd.DataFrame]:
        earlier, later = _rows(first, name), _rows(second, name)
        if name == "fits":
            later = later.assign(_reader=later["_reader"] + len(first.readers))
        return [earlier, later.assign(sim=later["sim"] + shift)]

    return View(
        {name: _both_sets(made, second.sets[name]) for name, made in first.sets.items()},
        in_order(first, both("fits")),
        in_order(first, both("stats")),
        pd.concat(both("covariates")),
        first.readers + second.readers,
        first.dropped + second.dropped,
        first.thinning,
        Settings(
            min(first.settings.alpha, second.settings.alpha),
            first.settings.stop_early or second.settings.stop_early,
            min(first.settings.share, second.settings.share),
        ),
        first.generator if _same_generator(first, second) else {},
        first.derived | second.derived,
        screens=second.screens
        | {k: v for k, v in first.screens.items() if v.diagnoses or k not in second.screens},
    )


def _both_sets(first: FitSet, second: FitSet) -> FitSet:
    """A doubt about some of the ranks is a doubt about them all."""
    doubts = tuple(dict.fromkeys(first.stage.doubts + second.stage.doubts))
    stage = replace(first.stage, doubts=doubts)
    return replace(first, keep_draws=first.keep_draws and second.keep_draws, stage=stage)


def _same_generator(first: View, second: View) -> bool:
    return all(
        first.generator.get(k) == second.generator.get(k) for k in ("fingerprint", "settings")
    )


def _rows(view: View, name: str) -> pd.DataFrame:
    """One of its tables, without the simulations that a filter dropped."""
    frame: pd.DataFrame = getattr(view, name)
    return frame[frame["sim"].isin(view.fits["sim"])]


def _renamed(view: View, name: str) -> View:
    [old] = view.sets
    return replace(
        view,
        sets={name: view.sets[old]},
        screens={name: view.screens[old]} if old in view.screens else {},
        fits=view.fits.assign(backend=name),
        stats=view.stats.assign(backend=name),
        dropped=tuple(replace(dropped, backend=name) for dropped in view.dropped),
    )


def _check_alike(first: View, second: View) -> None:
    backends = [
        {name: made.backend for name, made in view.sets.items()} for view in (first, second)
    ]
    if backends[0] != backends[1]:
        raise SBCError(
            "These results come from different backends: the model, its code, its settings or "
            "the versions that ran it differ, so their ranks cannot be pooled."
        )
    if first.thinning != second.thinning:
        raise SBCError("These results are thinned differently. Combine them first, then thin.")
    names = [set(view.stats["name"].unique()) - {LOG_DENSITY} for view in (first, second)]
    if all(names) and names[0] != names[1]:
        raise SBCError(
            f"Only one of these results ranks {quoted(sorted(names[0] ^ names[1]))}. "
            "Select the same quantities in each, or derive after combining."
        )


def _check_distinct(first: View, second: View) -> None:
    repeated = len(_streams(first) & _streams(second))
    repeated = repeated or len(_contents(first) & _contents(second))
    if repeated:
        raise SBCError(
            f"These results have {counted(repeated, 'simulation')} in common, and a repeated "
            "simulation would count twice. To add simulations, run the study with a larger n, "
            "or run another with a different seed."
        )


def _streams(view: View) -> set[tuple[int, int]]:
    return set(zip(view.fits["_seed"], view.fits["_stream"], strict=True))


def _contents(view: View) -> set[int]:
    """A hash of each simulation whose truth is too precise to recur by chance.

    Simulations made elsewhere are the same under every seed.
    """
    truths = view.stats.drop_duplicates(["sim", "variable"])[["sim", "variable", "truth"]]
    precise = truths["sim"][truths["truth"] != truths["truth"].round(9)]
    hashes = pd.concat(
        pd.util.hash_pandas_object(frame.set_index("sim"), index=False)
        for frame in (truths, view.covariates)
    )
    return set(hashes[hashes.index.isin(precise)].groupby(level=0).sum())
