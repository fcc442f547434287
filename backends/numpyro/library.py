"""NumPyro's and JAX's modules, under their usual names."""

from sbcray.backends.deferred import Deferred

jax = Deferred("jax")
jnp = Deferred("jax.numpy")
numpyro = Deferred("numpyro")
dist = Deferred("numpyro.distributions")
handlers = Deferred("numpyro.handlers")
infer = Deferred("numpyro.infer")
provenance = Deferred("numpyro.ops.provenance")
