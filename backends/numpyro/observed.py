"""Which data item each observed site of a NumPyro model reads, and which elements of it."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from sbcray.backends.numpyro.library import jax, jnp, numpyro
from sbcray.backends.numpyro.sites import (
    ModelFunction,
    is_numeric,
    observed_sites,
    trace_of,
    values_of,
)
from sbcray.errors import SBCError, quoted
from sbcray.values import Array, Values, plain


@dataclass(frozen=True)
class Source:
    """A data item, and the flat position in it of each observed value. None is the whole item."""

    item: str
    positions: Array | None = None

    def write(self, value: Any, data: Values) -> Any:
        """The item with a site's new value in its place."""
        if self.positions is None:
            return value
        whole = jnp.asarray(data[self.item], jnp.result_type(data[self.item], value))
        return whole.ravel().at[self.positions].set(value).reshape(whole.shape)


def sources_of(model: ModelFunction, arguments: Values, observed: Values) -> dict[str, Source]:
    """The source of each observed site, whose values at seed 0 are `observed`.

    A site must read an argument, or part of one, as it is. One that reads no argument is given a
    data item of its own name.
    """
    sources = {}
    for name, value in observed.items():
        same = [item for item, argument in arguments.items() if argument is value]
        if len(same) == 1:
            sources[name] = Source(same[0])
    if len(sources) == len(observed):
        return sources

    reseeded = _observed_values(model, arguments, seed=1)
    labels = {item: _labels(value) for item, value in arguments.items() if is_numeric(value)}
    probes = {item: _observed_values(model, arguments | {item: labels[item]}) for item in labels}
    for name, value in observed.items():
        if name not in sources:
            if not _equal(value, reseeded.get(name)):
                raise _computed(name, "the model's parameters")
            found = {item: probe.get(name) for item, probe in probes.items()}
            sources[name] = _source(name, value, labels, found)
    return sources


def _source(site: str, value: Any, labels: Values, found: Values) -> Source:
    """`found` has the site's value with each argument in turn replaced by its `labels`."""
    read = [item for item in found if not _equal(value, found[item])]
    for item in read:
        if np.shape(found[item]) == np.shape(value) and np.isin(found[item], labels[item]).all():
            if _equal(found[item], labels[item]):
                return Source(item)
            return Source(item, np.searchsorted(np.ravel(labels[item]), np.asarray(found[item])))
    if read:
        raise _computed(site, quoted(read))
    return Source(site)


def _computed(site: str, origin: str) -> SBCError:
    return SBCError(
        f'The site "{site}" observes values that are computed from {origin}, so its draws cannot '
        "be turned back into data. Let it observe an argument, or a slice of one, as it is."
    )


def _labels(placeholder: Any) -> Any:
    """A stand-in whose elements differ from each other and from all of the placeholder's."""
    array = np.asarray(placeholder)
    first = int(array[np.isfinite(array)].max(initial=0)) + 2
    labels = first + np.arange(array.size, dtype=float if array.dtype.kind == "f" else int)
    if isinstance(placeholder, jax.Array):
        return jnp.asarray(labels.reshape(array.shape))
    return plain(labels.reshape(array.shape))


def _observed_values(model: ModelFunction, arguments: Values, seed: int = 0) -> Values:
    """Empty if the model cannot run on these arguments, which then count as read by every site."""
    try:
        with numpyro.validation_enabled(False):
            trace = trace_of(functools.partial(model, **arguments), seed)
    except Exception:
        return {}
    return values_of(observed_sites(trace))


def _equal(first: Any, second: Any) -> bool:
    return second is not None and np.array_equal(first, second, equal_nan=True)
