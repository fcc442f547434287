"""A few cheap iterations that find each parameter's scale, ahead of Stan's own warm-up."""

from typing import Any

import numpy as np

from sbcray.values import Array

_ITERATIONS, _MEASURED, _DEPTH = 30, 10, 5


def scouted(model: Any, parameters: list[str], seed: int, **settings: Any) -> dict[str, Array]:
    """Each chain's start and first metric, as stanli takes them; nothing if they cannot be had.

    The variance is nutpie's estimate, sd(position) / sd(gradient). For independent normals that is
    exact, however far out the chain still is.
    """
    # Under one seed, since another would draw other random numbers in transformed data.
    settings |= {"max_depth": _DEPTH, "seed": seed}
    scout = model.sample(warmup=_ITERATIONS, samples=1, save_warmup=True, **settings)
    draws = {name: scout.draws(name) for name in parameters if name in scout.variables}
    empty = dict.fromkeys(parameters, np.empty(0))  # Stan's output leaves out an array of size 0

    def position(chain: int, draw: int) -> Any:
        return model.unconstrain(empty | {name: v[chain, draw] for name, v in draws.items()})

    chains, late = range(scout.n_chains), range(1 - 2 * _MEASURED, 0, 2)
    try:
        positions = np.array([[position(chain, draw) for draw in late] for chain in chains])
        gradients = np.array([[model.log_prob_grad(at)[1] for at in chain] for chain in positions])
    except (ValueError, RuntimeError):  # a draw has been rounded onto its bound
        return {}
    if not np.isfinite(positions + gradients).all():
        return {}
    with np.errstate(all="ignore"):  # differences, so that what stood still gives exactly 0
        variances = np.divide(*((x - x[:, :1]).std(axis=1) for x in (positions, gradients)))
    usable = np.isfinite(variances) & (variances > 0)
    return {"inits": positions[:, -1], "inv_metric": np.where(usable, variances, 1)}
