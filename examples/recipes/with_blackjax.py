"""BlackJAX. One compiled function runs NUTS on a whole block of data sets."""

import blackjax
import jax
import jax.numpy as jnp

import sbcray
from examples.recipes.model import log_posterior, named, simulate


def chain(key, y):
    def density(position):
        return log_posterior(position, y, jnp)

    warmup_key, key = jax.random.split(key)
    adaptation = blackjax.window_adaptation(blackjax.nuts, density)
    (state, settings), _ = adaptation.run(warmup_key, jnp.zeros(2), num_steps=200)

    def step(state, key):
        state, _ = blackjax.nuts(density, **settings).step(key, state)
        return state, state.position

    return jax.lax.scan(step, state, jax.random.split(key, 500))[1]


chains = jax.jit(jax.vmap(chain))


def fit(data, rng):
    keys = jax.random.split(jax.random.key(rng.integers(2**31)), len(data["y"]))
    return [sbcray.Fit(named(one[None])) for one in jax.device_get(chains(keys, data["y"]))]


study = sbcray.Study(simulate, sbcray.batched(fit, size=50), seed=1)

if __name__ == "__main__":
    print(study.run(200))
