"""A small network learns a normal for mu and one for log sigma, and then fits in no time."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import sbcray
from examples.recipes.model import ROWS, named, simulate


def network(layers, y):
    summaries = jnp.stack([y.mean(-1), jnp.log(y.std(-1)), jnp.ones(len(y))], -1)
    return jnp.split(jax.nn.gelu(summaries @ layers[0]) @ layers[1], 2, -1)  # means, log sds


def loss(layers, key):
    position = jax.random.normal(key, (512, 2 + ROWS)) * jnp.array([1, 0.5] + [1] * ROWS)
    mean, log_sd = network(layers, position[:, :1] + jnp.exp(position[:, 1:2]) * position[:, 2:])
    return (((position[:, :2] - mean) / jnp.exp(log_sd)) ** 2 / 2 + log_sd).mean()


def trained(steps):
    optimiser, rng = optax.adam(optax.cosine_decay_schedule(0.01, steps)), np.random.default_rng(0)
    layers = [rng.normal(0, 0.5, (3, 64)), np.zeros((64, 4))]

    def step(carried, key):
        updates, state = optimiser.update(jax.grad(loss)(carried[0], key), carried[1])
        return (optax.apply_updates(carried[0], updates), state), None

    keys = jax.random.split(jax.random.key(0), steps)
    layers = jax.device_get(jax.lax.scan(step, (layers, optimiser.init(layers)), keys)[0][0])

    def fit(data, rng):
        mean, log_sd = np.array(network(layers, data["y"]))[:, :, None]
        return named(rng.normal(mean, np.exp(log_sd), (len(mean), 200, 2)))

    return sbcray.Study(simulate, sbcray.batched(fit), seed=1)
