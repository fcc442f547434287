"""PyMC's and PyTensor's modules, under their usual names."""

from sbcray.backends.deferred import Deferred

pm = Deferred("pymc")
transforms = Deferred("pymc.distributions.transforms")
pytensor = Deferred("pytensor")
pt = Deferred("pytensor.tensor")
ptx = Deferred("pytensor.xtensor")
shapes = Deferred("pytensor.tensor.shape")
traversal = Deferred("pytensor.graph.traversal")
