"""The levels of a hierarchical model, which choose what is ranked and never what is drawn."""

from collections.abc import Iterable, Mapping

import numpy as np

from sbcray.errors import SBCError, logger, quoted
from sbcray.ranking.scalars import as_patterns, chosen
from sbcray.values import Values

LEVELS = ("population", "sd", "cor", "subject")
DEFAULT = ("population", "sd")
INTERNAL = "internal"
"""Parameters that only serve the sampler, such as standardised deviations. Never ranked."""

Choice = str | Iterable[str] | Mapping[str, str | Iterable[str]]
"""Some of `LEVELS`, or a dict that also gives each one's names or patterns."""

Levels = dict[str, str]
"""The level of each name. Empty for a model that has none."""

# brms's prefixes, each with its level and the fewest axes that such a parameter has.
_PREFIXES = {
    "sd": ("sd", 0),
    "cor": ("cor", 0),
    "L": ("cor", 2),
    "Cor": ("cor", 2),
    "r": ("subject", 1),
    "z": ("subject", 1),
}


def as_choice(levels: Choice) -> dict[str, tuple[str, ...]]:
    """Each chosen level, with its patterns if they were given."""
    if isinstance(levels, Mapping):
        choice = {level: as_patterns(patterns) or () for level, patterns in levels.items()}
    else:
        choice = dict.fromkeys([levels] if isinstance(levels, str) else levels, ())
    if unknown := [level for level in choice if level not in LEVELS]:
        raise SBCError(f"levels has {quoted(unknown)}, but the levels are {quoted(LEVELS)}.")
    return {"population": ()} | choice


def assign(truth: Values, declared: Levels, choice: Mapping[str, tuple[str, ...]] | None) -> Levels:
    """By the choice's patterns, else as a plug-in declared, else by brms's names.

    Unasked, brms's names count only where there are both ``b_`` and ``sd_`` ones.
    """
    names = list(truth)
    prefixes = {name.partition("_")[0] for name in names if "_" in name}
    if not (declared or choice or {"b", "sd"} <= prefixes):
        return {}
    groups = {name.split("_")[1] for name in names if name.startswith("sd_")}
    levels = {
        name: declared.get(name) or _by_name(name, np.ndim(truth[name]), groups) for name in names
    }
    for level, patterns in (choice or {}).items():
        for pattern in patterns:
            if not (matched := [name for name in names if chosen((pattern,), name, name)]):
                raise SBCError(f'levels has "{pattern}", which matches none of {quoted(names)}.')
            levels |= dict.fromkeys(matched, level)
    return levels


def _by_name(name: str, axes: int, groups: set[str]) -> str:
    """``r_subject`` is a group effect only as an array beside an ``sd_subject``."""
    prefix, *rest = name.split("_")
    level, fewest_axes = _PREFIXES.get(prefix, ("population", 0))
    return level if rest and rest[0] in groups and axes >= fewest_axes else "population"


def left_out(levels: Levels, choice: Mapping[str, tuple[str, ...]] | None) -> frozenset[str]:
    """The names outside the chosen levels. A chosen level that the model lacks is announced."""
    if lacking := [level for level in choice or () if level not in levels.values()]:
        logger.warning("The model has no %s level, so that is dropped.", " or ".join(lacking))
    return frozenset(name for name, level in levels.items() if level not in (choice or DEFAULT))
